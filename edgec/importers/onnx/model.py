"""Reads a file, and translates its nodes in order."""

from __future__ import annotations

import itertools
from collections import ChainMap, Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    OperatorSetIdProto,
    TensorProto,
    helper,
)

from edgec.errors import ModelError
from edgec.graph.builder import GraphBuilder
from edgec.graph.model import Graph
from edgec.importers.control import TensorList, Unavailable
from edgec.importers.declarations import check_declared_shape
from edgec.importers.limits import MAX_NESTING, check_node_count
from edgec.importers.onnx.call import Call, Draft, Subgraph
from edgec.importers.onnx.dispatch import is_known, translate
from edgec.importers.onnx.inputs import describe, model_inputs
from edgec.importers.onnx.narrow import decoded, encoded, narrow_name
from edgec.importers.onnx.ordering import names_read, needed_in_order
from edgec.importers.onnx.qdq import with_input_scales
from edgec.importers.onnx.signature import OLDEST_OPSET, check_signature, composite_schema, standard_function
from edgec.importers.onnx.table import ML
from edgec.importers.onnx.tensors import TensorReader, text
from edgec.importers.ports import OpenShapes, Ports
from edgec.importers.settings import ModelSettings
from edgec.importers.unsupported import UnsupportedOperators
from edgec.ops.operator import Value
from edgec.ops.selection import Compact
from edgec.ops.shapes import Invalid, Unsupported, assumptions, require

# What a name stands for: a value, the refusal of a stored tensor, or None after a node that was refused.
Binding = Value | Unsupported | None


def load_onnx(path: Path, settings: ModelSettings) -> Graph:
    try:
        model = ModelProto.FromString(path.read_bytes())
    except DecodeError:
        raise ModelError("it is cut off or damaged: it does not parse as ONNX. Download or export it again.") from None
    if not model.graph.output or not model.opset_import:
        raise ModelError("it is cut off or damaged: it has no outputs or no opset. Download or export it again.")
    try:
        with np.errstate(all="ignore"), assumptions() as assumed:  # constants may overflow, as they would at run time
            graph = _Translator(model, TensorReader(path)).graph(settings)
        return replace(graph, requirements=tuple(dict.fromkeys(assumed)))
    except OpenShapes as error:
        describe(error, model.graph)
        raise
    except Invalid as problem:
        cure = "Check the sizes given with --shape, or export" if settings.shapes else "Export"
        raise ModelError(f"{problem}. {cure} the model again; onnx.checker.check_model may say more.") from None


@dataclass(frozen=True)
class _Scope:
    """The main graph, a subgraph, or one call of a function that the file defines."""

    names: ChainMap[str, Binding]
    opset: int
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    depth: int = 0


class _Translator:
    def __init__(self, model: ModelProto, reader: TensorReader) -> None:
        self._model, self._reader = model, reader
        self._builder, self._draft = GraphBuilder(), Draft()
        self._functions = {(_qualified(each.domain, each.name), each.overload): each for each in model.functions}
        self._reasons: dict[str, str] = {}
        self._counts: Counter[str] = Counter()
        self._nodes_seen = 0

    def graph(self, settings: ModelSettings) -> Graph:
        proto = self._model.graph
        check_node_count(len(proto.node))
        scope = _Scope(ChainMap(self._stored(proto)), _default_opset(self._model.opset_import, OLDEST_OPSET))
        declared = [info for info in proto.input if text(info.name) not in scope.names]
        names = [text(info.name) for info in declared]
        tensors = dict.fromkeys([*names, *scope.names, *(text(name) for node in proto.node for name in node.output)])
        shapes = {text(info.name): info.type.tensor_type.shape.dim for info in proto.output}
        ports = Ports(settings, names, [text(info.name) for info in proto.output], tensors.keys() | shapes.keys())
        inputs = ports.bind(model_inputs(declared, ports))
        codes = {text(info.name): info.type.tensor_type.elem_type for info in (*proto.input, *proto.output)}
        for given in inputs:
            wide = scope.names[given.name] = decoded(self._builder.at("Cast", given.name), given, codes[given.name])
            self._draft.narrow[wide] = codes[given.name]
        results = self._run(proto.node, [*ports.outputs, *ports.feeds], scope)
        if self._reasons:
            raise UnsupportedOperators(self._reasons, dict(self._counts))
        outputs, afters, lengths = list[Value](), list[Value](), {}
        for place, (own, value) in enumerate(zip([*ports.outputs, *ports.feeds], results, strict=True)):
            out, is_state = self._builder.at("Identity", own), place >= len(ports.outputs)
            length = self._draft.lengths.get(value) if isinstance(value, Value) else None
            if not isinstance(value, Value) or isinstance(value, TensorList) or (is_state and length):
                raise ModelError(f"output {own!r} is of an unsupported type. Leave it out with --keep.")
            if length:
                name = f"{out.name}_length"
                while name in codes:
                    name += "_"
                lengths[out.at("Identity", name).named(length.count)] = out.name, length.axis
                value = out.emit(Compact(length.axis), value, length.count) if length.axis else value
            if narrow_name(code := codes.get(own, 0)) or code == TensorProto.FLOAT16:
                value = encoded(out, value, code)
            if is_state:
                afters.append(value)
                continue
            outputs.append(out.named(value))
            if (dimensions := shapes.get(own)) and not length:
                check_declared_shape(outputs[-1], [dimension.dim_value for dimension in dimensions])
        states = ports.states(inputs, afters, self._builder.producers)
        graph = self._builder.finish(ports.arguments(inputs), [*outputs, *lengths], states)
        graph = replace(graph, measured={x.name: y for x, y in lengths.items()})
        narrow = {name: held for name, code in codes.items() if (held := narrow_name(code))}
        return with_input_scales(replace(graph, narrow=narrow))

    def _stored(self, graph: GraphProto) -> dict[str, Binding]:
        stored: dict[str, Binding] = {}
        dense = [(text(tensor.name), tensor) for tensor in graph.initializer]
        for name, tensor in [*dense, *((text(each.values.name), each) for each in graph.sparse_initializer)]:
            try:
                stored[name] = value = self._builder.at("", name).literal(self._reader.read(tensor))
                if narrow_name(code := getattr(tensor, "data_type", 0)):
                    self._draft.narrow[value] = code
            except Unsupported as refusal:
                stored[name] = refusal
        return stored

    def _run(self, nodes: Sequence[NodeProto], outputs: Sequence[str], scope: _Scope) -> list[Binding]:
        self._nodes_seen += len(nodes)
        check_node_count(self._nodes_seen)
        if scope.depth > MAX_NESTING:
            raise ModelError(f"its functions and branches nest deeper than the limit of {MAX_NESTING}. Inline them.")
        ordered = needed_in_order(nodes, scope.names, outputs)
        readers = defaultdict(list, {name: ["output"] for name in outputs})
        for node in ordered:
            for name in names_read(node):
                readers[name].append(text(node.op_type))
        for node in ordered:
            names = [text(name) for name in node.output]
            results = self._node(node, [bool(name and readers[name]) for name in names], scope)
            for position, name in enumerate(names):
                scope.names[name] = result = results[position] if position < len(results) else None
                # Where something else needs the floats too, an integer form would compute them a second time.
                kinds = [kind for kind in readers[name] if kind != "Shape"]
                if isinstance(result, Value) and len(kinds) > 1 and set(kinds) != {"QuantizeLinear"}:
                    self._draft.integer_forms.pop(result, None)
        return [scope.names[name] for name in outputs]

    def _node(self, node: NodeProto, wanted: Sequence[bool], scope: _Scope) -> Sequence[Binding]:
        """The node's results; none if it, or a node before it, is unsupported."""
        kind, name = _qualified(node.domain, node.op_type), text(node.output[wanted.index(True)])
        self._counts[kind] += 1
        protos = _attribute_protos(node, scope)
        if function := self._functions.get((kind, node.overload)):
            return self._inline(node, function, protos, scope)
        composite = composite_schema(kind, scope.opset)
        try:
            if not is_known(kind) and not composite:
                raise Unsupported("not implemented")
            inputs = [scope.names[text(each)] if each else None for each in node.input]
            if refusals := [binding for binding in inputs if isinstance(binding, Unsupported)]:
                raise refusals[0]
            if any(each and binding is None for each, binding in zip(node.input, inputs, strict=True)):
                return []
            values = [binding if isinstance(binding, Value) else None for binding in inputs]
            attributes = {key: self._attribute(proto, scope) for key, proto in protos.items()}
            common: dict[str, Any] = {"producers": self._builder.producers, "draft": self._draft, "opset": scope.opset}
            call = Call(label=kind, name=name, inputs=values, attributes=attributes, wanted=wanted, **common)
            with call.refusing_open_sizes():
                results = _translated(call, composite is not None)
            if results is None:
                settled = helper.make_node(text(node.op_type), node.input, node.output, domain=text(node.domain))
                for key, proto in protos.items():
                    settled.attribute.append(proto)
                    settled.attribute[-1].name = key
                return self._inline(node, standard_function(settled, composite, scope.opset, values), protos, scope)
            require(not any(wanted[len(results) :]), f"it has only {len(results)} output(s)")
            return results
        except Unavailable:
            return []
        except Unsupported as refusal:
            self._reasons.setdefault(kind, str(refusal))
            return []
        except Invalid as problem:
            raise Invalid(f"the {kind} node that makes {name!r} is invalid: {problem}") from None

    def _subgraph(
        self,
        graph: GraphProto,
        stored: Mapping[str, Binding],
        scope: _Scope,
        inputs: Sequence[Value],
        wanted: Iterable[bool] = itertools.repeat(True),
    ) -> list[Value]:
        require(len(graph.input) == len(inputs), f"its subgraph takes {len(graph.input)} inputs, not {len(inputs)}")
        names = scope.names.new_child({**stored, **{text(x.name): y for x, y in zip(graph.input, inputs, strict=True)}})
        outputs, shared = (
            [text(info.name) for info in itertools.compress(graph.output, wanted)],
            dict(self._draft.shared),
        )
        results = self._run(graph.node, outputs, replace(scope, names=names, depth=scope.depth + 1))
        self._draft.shared = shared  # what it has added may stay inside it
        if refusals := [each for each in results if not isinstance(each, Value)]:
            raise refusals[0] or Unavailable
        return [each for each in results if isinstance(each, Value)]

    def _inline(
        self, node: NodeProto, function: FunctionProto, arguments: Mapping[str, AttributeProto], scope: _Scope
    ) -> list[Binding]:
        given = {
            text(formal): scope.names[text(actual)]
            for formal, actual in zip(function.input, node.input, strict=False)
            if actual
        }
        fits = len(node.input) <= len(function.input) and len(node.output) <= len(function.output)
        require(fits, f"a call of the function {text(function.name)!r} has too many inputs or outputs")
        body = list(function.node)
        if omitted := {text(formal) for formal in function.input} - given.keys():
            body = [_without_inputs(inner, omitted) for inner in body]
        defaults = {text(attribute.name): attribute for attribute in function.attribute_proto}
        opset = _default_opset(function.opset_import, scope.opset)
        inner = _Scope(ChainMap(given), opset, {**defaults, **arguments}, scope.depth + 1)
        outputs = [text(formal) if actual else "" for formal, actual in zip(function.output, node.output, strict=False)]
        results = iter(self._run(body, list(filter(None, outputs)), inner))
        return [next(results) if name else None for name in outputs]

    def _attribute(self, proto: AttributeProto, scope: _Scope) -> Any:
        match proto.type:
            case AttributeProto.GRAPH:
                return Subgraph(len(proto.g.output), partial(self._subgraph, proto.g, self._stored(proto.g), scope))
            case AttributeProto.TENSOR:
                return self._reader.read(proto.t)
            case AttributeProto.SPARSE_TENSOR:
                return self._reader.read(proto.sparse_tensor)
            case AttributeProto.STRING:
                return text(proto.s)
            case AttributeProto.STRINGS:
                return [text(each) for each in proto.strings]
        require(proto.type, f"its attribute {text(proto.name)!r} has no type")
        return helper.get_attribute_value(proto)


def _translated(call: Call, is_composite: bool) -> Sequence[Value | None] | None:
    """None where only the standard's own function for the operator can serve."""
    try:
        if is_known(call.label):
            return translate(call)
    except Unsupported:
        if not is_composite:
            raise
    if "." not in call.label:
        check_signature(call.label, call.opset, call.inputs, call.attributes)
    return None


def _qualified(domain: str, name: str) -> str:
    return text(name) if domain in ("", "ai.onnx") else f"{text(domain)}.{text(name)}"


def _default_opset(imports: Sequence[OperatorSetIdProto], otherwise: int) -> int:
    opset = max((each.version for each in imports if each.domain in ("", "ai.onnx")), default=otherwise)
    if any(each.domain == ML[:-1] for each in imports):  # converters declare the oldest that their few nodes allow
        return max(opset, OLDEST_OPSET)
    if opset < OLDEST_OPSET:
        raise ModelError(
            f"it uses opset {opset}, and edgec reads {OLDEST_OPSET} and later. "
            "Export it again, or convert it with onnx.version_converter."
        )
    return opset


def _attribute_protos(node: NodeProto, scope: _Scope) -> dict[str, AttributeProto]:
    """Inside a function, an attribute may refer to one of the call's; if the call has none, it is left out."""
    found = {text(a.name): scope.arguments.get(text(a.ref_attr_name)) if a.ref_attr_name else a for a in node.attribute}
    return {name: proto for name, proto in found.items() if proto is not None}


def _without_inputs(node: NodeProto, omitted: set[str]) -> NodeProto:
    copy = NodeProto()
    copy.CopyFrom(node)
    for position, name in enumerate(node.input):
        if name in omitted:
            copy.input[position] = ""
    return copy
