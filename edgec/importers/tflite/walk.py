"""Converts a file's operators in order, and gathers every one that it cannot."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from edgec.errors import ModelError, UsageError
from edgec.graph.builder import GraphBuilder
from edgec.graph.custom import add_custom, is_custom
from edgec.graph.model import Graph
from edgec.importers.control import Unavailable
from edgec.importers.declarations import check_declared_shape
from edgec.importers.limits import MAX_NESTING, check_node_count
from edgec.importers.ports import Ports
from edgec.importers.settings import ModelSettings
from edgec.importers.tflite.audio import convert_with_complex
from edgec.importers.tflite.flatbuffer import OperatorRecord, SubgraphRecord, TensorRecord, custom_attributes, damaged
from edgec.importers.tflite.site import CONVERTERS, Converter, Site
from edgec.importers.tflite.tensors import declared_value
from edgec.importers.tflite.variables import Variables
from edgec.importers.unsupported import UnsupportedOperators
from edgec.ops.operator import Value
from edgec.ops.shapes import Invalid, Unsupported, assumptions, check_tensor, require


def convert_model(subgraphs: Sequence[SubgraphRecord], settings: ModelSettings) -> Graph:
    try:
        return _convert_model(subgraphs, settings)
    except Invalid as misfit:
        if settings.shapes:
            raise UsageError(f"{misfit}. Give --shape sizes that the model can take, or leave it out.") from None
        raise damaged(str(misfit)) from None


def _convert_model(subgraphs: Sequence[SubgraphRecord], settings: ModelSettings) -> Graph:
    main, roots = subgraphs[0], [subgraphs[0], *(graph for graph in subgraphs[1:] if graph.signatures)]
    if any(operator.label == "edgetpu-custom-op" for operator in main.operators):
        raise ModelError(
            "this model is compiled for the Edge TPU. Use the .tflite file that edgetpu_compiler was given."
        )
    file, first = _File(subgraphs), Variables()
    try:
        _initialise(file, roots, first)
    except Unsupported as reason:
        file.reasons["CALL_ONCE"] = str(reason)
    ports = Ports(
        settings,
        [graph.tensors[index].name for graph in roots for index in graph.inputs],
        [main.tensors[index].name for index in main.outputs],
        [tensor.name for tensor in main.tensors],
        {
            alias: graph.tensors[index].name
            for graph in roots[::-1]
            for alias, index in graph.aliases.items()
            if index in range(len(graph.tensors))
        },
    )
    if ports.feeds and len(roots) > 1:
        raise UsageError("--state is for a model with one signature. Keep the state in variables, which they share.")
    walks, given = [_Walk(file, graph, GraphBuilder(), Variables(initial=first.initial)) for graph in roots], []
    for walk in walks:
        with assumptions() as assumed:
            given.append((walk.bind_inputs(ports), assumed))
            walk.run([operator for operator in walk.graph.operators if not _is_call_once(operator)])
    if file.reasons:
        counts = Counter(operator.label for graph in subgraphs for operator in graph.operators)
        raise UnsupportedOperators(file.reasons, counts)
    graphs, named = [], {tensor.name: index for index, tensor in enumerate(main.tensors)}
    for walk, (inputs, assumed) in zip(walks, given, strict=True):
        is_chosen = walk.graph is main and (settings.keep or settings.state)
        indices = [named[name] for name in ports.outputs] if is_chosen else walk.graph.outputs
        outputs = walk.outputs(indices)
        for value, record in zip(outputs, (walk.graph.tensors[index] for index in indices), strict=True):
            if record.shape[record.is_complex :] and not settings.shapes:  # the file's shapes go with its own inputs
                check_declared_shape(value, record.signature)
        states = walk.variables.states([each.variables for each in walks])
        if ports.feeds:
            states += ports.states(inputs, walk.outputs([named[name] for name in ports.feeds]), walk.builder.producers)
        graph = walk.builder.finish(ports.arguments(inputs), outputs, states)
        graphs.append(replace(graph, requirements=tuple(dict.fromkeys(assumed))))
    entries = {key: graph for root, graph in zip(roots, graphs, strict=True) for key in root.signatures}
    return replace(graphs[0], entries=entries if len(roots) > 1 or len(entries) > 1 else {})


@dataclass
class _File:
    subgraphs: Sequence[SubgraphRecord]
    reasons: dict[str, str] = field(default_factory=dict)
    constants: dict[TensorRecord, Value] = field(default_factory=dict)
    operators_seen: int = 0


def _is_call_once(operator: OperatorRecord) -> bool:
    return operator.is_builtin and operator.label == "CALL_ONCE"


def _initialise(file: _File, roots: Sequence[SubgraphRecord], variables: Variables) -> None:
    """Runs now what the model would run in its first call."""
    operators = [operator for graph in roots for operator in graph.operators if _is_call_once(operator)]
    for index in dict.fromkeys(operator.options.get("InitSubgraphIndex", 0) for operator in operators):
        if not 0 < index < len(file.subgraphs):
            raise damaged(f"CALL_ONCE refers to graph {index}, which it cannot call")
        _Walk(file, file.subgraphs[index], GraphBuilder(), variables).run(file.subgraphs[index].operators)
    variables.end_initialisation()


class _Walk:
    def __init__(
        self, file: _File, graph: SubgraphRecord, builder: GraphBuilder, variables: Variables, depth: int = 0
    ) -> None:
        self.file, self.graph, self.builder, self.variables, self.depth = file, graph, builder, variables, depth
        self.values: dict[int, Value | None] = {}  # None where an unsupported operator left no usable value
        self.written = {index for operator in graph.operators for index in operator.outputs}

    def bind_inputs(self, ports: Ports) -> list[Value]:
        if len(set(self.graph.inputs)) < len(self.graph.inputs):
            raise damaged("it lists one tensor as two inputs")
        inputs = ports.bind([self._input(index, ports) for index in self.graph.inputs])
        self.values.update(zip(self.graph.inputs, inputs, strict=True))
        return inputs

    def _call(self, index: int, inputs: Sequence[Value]) -> list[Value]:
        require(0 < index < len(self.file.subgraphs), f"it cannot call graph {index}")
        require(self.depth < MAX_NESTING, f"its subgraphs nest deeper than the limit of {MAX_NESTING}")
        graph = self.file.subgraphs[index]
        require(len(inputs) == len(graph.inputs), f"graph {index} takes {len(graph.inputs)} inputs, not {len(inputs)}")
        self.file.operators_seen += len(graph.operators)
        check_node_count(self.file.operators_seen)
        walk = _Walk(self.file, graph, self.builder, self.variables, self.depth + 1)
        walk.values.update(zip(graph.inputs, inputs, strict=True))
        walk.run(graph.operators)
        if self.file.reasons:
            raise Unavailable
        return [walk._read(each, "an output") for each in graph.outputs]

    def _input(self, index: int, ports: Ports) -> Value:
        record = self.graph.tensors[index]
        try:
            value = declared_value(replace(record, content=None))
        except Unsupported as reason:
            raise ModelError(f"input {record.name!r} cannot be compiled: {reason}. Export it as numbers.") from None
        example = "x".join("N" if size < 0 else str(size) for size in record.signature)
        shape = record.shape
        if (given := ports.shapes.get(record.name)) is None:
            # An exporter stores 1 for a size that it leaves open.
            if open_axes := [axis for axis in range(1, len(shape)) if record.signature[axis] < 0 and shape[axis] <= 1]:
                example = "x".join("N" if axis in open_axes else str(size) for axis, size in enumerate(shape))
                raise UsageError(
                    f"axis {open_axes[0]} of input {record.name!r} has no fixed size. "
                    f"Give one with --shape {record.name}={example}, with a number or a range such as 1..64 for each N."
                )
        elif len(given) != len(shape):
            raise UsageError(f"input {record.name!r} has the shape {example}, so give it {len(record.shape)} sizes.")
        else:
            name = next((alias for alias, own in self.graph.aliases.items() if own == index), record.name)
            shape = tuple(ports.size(name, axis, "", extent) for axis, extent in enumerate(given))
        check_tensor(record.name, shape, value.dtype)
        if 0 in shape and given is None:
            raise ModelError(f"input {record.name!r} is empty. Give it a size with --shape.")
        return replace(value, shape=shape, data=None)

    def outputs(self, indices: Sequence[int]) -> list[Value]:
        if not self.graph.outputs:
            raise damaged("it has no outputs")
        try:
            outputs = [self._read(index, "an output") for index in indices]
        except Unsupported as reason:
            raise ModelError(f"an output cannot be compiled: {reason}. Export it as numbers.") from None
        if any(value in self.variables.handles or not value.size for value in outputs):
            raise ModelError("an output is empty or is a handle. Export the model without it.")
        return outputs

    def run(self, operators: Sequence[OperatorRecord]) -> None:
        positions = {operator: position for position, operator in enumerate(self.graph.operators)}
        for operator in operators:
            try:
                results = self._convert(operator, positions[operator])
            except Unsupported as reason:
                self.file.reasons.setdefault(operator.label, str(reason))
            except (Unavailable, ModelError):
                if not self.file.reasons:  # otherwise the fault may lie in what stands in for an earlier output
                    raise
            else:
                self.values.update(zip(operator.outputs, results, strict=True))
                continue
            self.values.update({index: self._stand_in(index) for index in operator.outputs})

    def _stand_in(self, index: int) -> Value | None:
        try:
            return replace(declared_value(self.graph.tensors[index]), data=None)
        except (Unsupported, ModelError):
            return None

    def _read(self, index: int, reader: str) -> Value:
        record = self.graph.tensors[index]
        if index in self.values:
            if (value := self.values[index]) is None:
                raise Unavailable
            return value
        if index in self.written:
            raise damaged(
                f"{reader} reads {record.name!r} before it is written, so the graph is cyclic or out of order"
            )
        value = self.file.constants.get(record) or declared_value(record)
        if record.is_variable:
            return self.variables.read(record, value)
        if value.data is None:
            raise damaged(f"{reader} reads {record.name!r}, which has no data and which nothing writes")
        self.values[index] = self.file.constants[record] = value
        return value

    def _convert(self, operator: OperatorRecord, position: int) -> Sequence[Value]:
        label, custom = operator.label, is_custom(operator.label)
        converter = CONVERTERS.get(label) if operator.is_builtin == label.isupper() else None
        if not custom and converter is None:
            raise Unsupported("not supported" if operator.is_builtin else "a custom operator that has no definition")
        reader = f"operator {position} ({label})"
        inputs = tuple(None if index < 0 else self._read(index, reader) for index in operator.inputs)
        name = self.graph.tensors[operator.outputs[0]].name if operator.outputs else ""
        shared: dict[str, Any] = {"producers": self.builder.producers, "variables": self.variables, "call": self._call}
        site = Site(label=label, name=name, inputs=inputs, record=operator, tensors=self.graph.tensors, **shared)
        try:
            with site.refusing_open_sizes():
                return self._results(site, None if custom else converter)
        except Invalid as problem:
            raise Invalid(f"{reader} is invalid: {problem}") from None

    def _results(self, site: Site, converter: Converter | None) -> Sequence[Value]:
        outputs, handles = site.record.outputs, self.variables.handles.keys()
        fresh = len(set(outputs)) == len(outputs) and self.values.keys().isdisjoint(outputs)
        require(fresh, "it writes a tensor that has a value already")
        require(handles.isdisjoint(site.inputs[site.label.endswith("_VARIABLE") :]), "it takes a handle as data")
        if converter is None:
            declared = [site.output(index=index) for index in range(len(outputs))]
            converted: Value | Sequence[Value] = add_custom(site, site.inputs, custom_attributes(site.record), declared)
        elif converter.types and (dtype := site.input(converter.operand).dtype) not in converter.types:
            raise Unsupported(f"{dtype} is not supported, only {', '.join(converter.types)}")
        else:
            converted = convert_with_complex(site, converter.convert)
        results = [converted] if isinstance(converted, Value) else converted
        require(len(results) == len(outputs), f"it lists {len(outputs)} outputs, not {len(results)}")
        return [x if x in handles else site.as_declared(x, index) for index, x in enumerate(results)]
