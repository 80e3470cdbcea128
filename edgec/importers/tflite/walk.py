"""Converts a file's operators in order, and gathers every one that it cannot."""

from __future__ import annotations

import difflib
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from edgec.errors import ModelError, UsageError
from edgec.graph.builder import GraphBuilder
from edgec.graph.custom import add_custom, is_custom
from edgec.graph.model import Graph
from edgec.importers.declarations import check_declared_shape
from edgec.importers.tflite.audio import convert_with_complex
from edgec.importers.tflite.flatbuffer import OperatorRecord, SubgraphRecord, custom_attributes, damaged
from edgec.importers.tflite.site import CONVERTERS, Converter, Site
from edgec.importers.tflite.tensors import declared_value
from edgec.importers.tflite.variables import Variables
from edgec.importers.unsupported import UnsupportedOperators
from edgec.ops.operator import Value
from edgec.ops.shapes import Invalid, Unsupported, check_tensor, require

Shapes = Mapping[str, Sequence[int]]


class _Unavailable(Exception):
    """An input comes from an operator that is reported already."""


def convert_model(subgraphs: Sequence[SubgraphRecord], shapes: Shapes) -> Graph:
    try:
        return _convert_model(subgraphs, shapes)
    except Invalid as misfit:
        if shapes:
            raise UsageError(f"{misfit}. Give --shape sizes that the model can take, or leave it out.") from None
        raise damaged(str(misfit)) from None


def _convert_model(subgraphs: Sequence[SubgraphRecord], shapes: Shapes) -> Graph:
    main = subgraphs[0]
    if any(operator.label == "edgetpu-custom-op" for operator in main.operators):
        raise ModelError(
            "this model is compiled for the Edge TPU. Use the .tflite file that edgetpu_compiler was given."
        )
    builder, variables = GraphBuilder(), Variables()
    reasons: dict[str, str] = {}
    try:
        _initialise(subgraphs, builder, variables, reasons)
    except Unsupported as reason:
        reasons["CALL_ONCE"] = str(reason)
    walk = _Walk(main, builder, variables, reasons)
    inputs = walk.bind_inputs(shapes)
    walk.run([operator for operator in main.operators if not _is_call_once(operator)])
    if reasons:
        raise UnsupportedOperators(reasons, Counter(operator.label for operator in main.operators))
    outputs = walk.outputs()
    for value, record in zip(outputs, (main.tensors[index] for index in main.outputs), strict=True):
        if record.shape[record.is_complex :] and not shapes:  # the file's shapes go with its own inputs
            check_declared_shape(value, record.signature)
    if others := [repr(key) for graph in subgraphs[1:] for key in graph.signatures]:
        warnings.warn(
            f"the model has several signatures, and only the first is compiled, without {', '.join(others)}. "
            "Convert each signature to a file of its own.",
            stacklevel=2,
        )
    return builder.finish(inputs, outputs, variables.states())


def _is_call_once(operator: OperatorRecord) -> bool:
    return operator.is_builtin and operator.label == "CALL_ONCE"


def _initialise(
    subgraphs: Sequence[SubgraphRecord], builder: GraphBuilder, variables: Variables, reasons: dict[str, str]
) -> None:
    """Runs now what the model would run in its first call."""
    calls = [
        operator.options.get("InitSubgraphIndex", 0) for operator in subgraphs[0].operators if _is_call_once(operator)
    ]
    for index in dict.fromkeys(calls):
        if not 0 < index < len(subgraphs):
            raise damaged(f"CALL_ONCE refers to graph {index}, which it cannot call")
        _Walk(subgraphs[index], builder, variables, reasons).run(subgraphs[index].operators)
    variables.end_initialisation()


class _Walk:
    def __init__(
        self, graph: SubgraphRecord, builder: GraphBuilder, variables: Variables, reasons: dict[str, str]
    ) -> None:
        self.graph, self.builder, self.variables, self.reasons = graph, builder, variables, reasons
        self.values: dict[int, Value | None] = {}  # None where an unsupported operator left no usable value
        self.written = {index for operator in graph.operators for index in operator.outputs}

    def bind_inputs(self, shapes: Shapes) -> list[Value]:
        graph = self.graph
        if len(set(graph.inputs)) < len(graph.inputs):
            raise damaged("it lists one tensor as two inputs")
        names = {graph.tensors[index].name: index for index in graph.inputs}
        names |= {name: index for name, index in graph.aliases.items() if index in graph.inputs}
        for name in shapes:
            if name not in names:
                close = "".join(f" Did you mean {each!r}?" for each in difflib.get_close_matches(name, names, 1))
                raise UsageError(
                    f"the model has no input {name!r}.{close} Its inputs are {', '.join(map(repr, names))}."
                )
        given = {names[name]: tuple(shape) for name, shape in shapes.items()}
        inputs = [self._input(index, given.get(index)) for index in graph.inputs]
        self.values.update(zip(graph.inputs, inputs, strict=True))
        return inputs

    def _input(self, index: int, shape: tuple[int, ...] | None) -> Value:
        record = self.graph.tensors[index]
        try:
            value = declared_value(replace(record, content=None))
        except Unsupported as reason:
            raise ModelError(f"input {record.name!r} cannot be compiled: {reason}. Export it as numbers.") from None
        example = "x".join("N" if size < 0 else str(size) for size in record.signature)
        if shape is None:
            shape = record.shape
            # An exporter stores 1 for a size that it leaves open.
            if open_axes := [axis for axis in range(1, len(shape)) if record.signature[axis] < 0 and shape[axis] <= 1]:
                example = "x".join("N" if axis in open_axes else str(size) for axis, size in enumerate(shape))
                raise UsageError(
                    f"axis {open_axes[0]} of input {record.name!r} has no fixed size. "
                    f"Give one with --shape {record.name}={example}, with a number for each N."
                )
        elif len(shape) != len(record.shape):
            raise UsageError(f"input {record.name!r} has the shape {example}, so give it {len(record.shape)} sizes.")
        check_tensor(record.name, shape, value.dtype)
        if 0 in shape:
            raise ModelError(f"input {record.name!r} is empty. Give it a size with --shape.")
        return replace(value, shape=shape, data=None)

    def outputs(self) -> list[Value]:
        if not self.graph.outputs:
            raise damaged("it has no outputs")
        try:
            outputs = [self._read(index, "an output") for index in self.graph.outputs]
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
                self.reasons.setdefault(operator.label, str(reason))
            except (_Unavailable, ModelError):
                if not self.reasons:  # otherwise the fault may lie in what stands in for an earlier output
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
                raise _Unavailable
            return value
        if index in self.written:
            raise damaged(
                f"{reader} reads {record.name!r} before it is written, so the graph is cyclic or out of order"
            )
        value = declared_value(record)
        if record.is_variable:
            return self.variables.read(record, value)
        if value.data is None:
            raise damaged(f"{reader} reads {record.name!r}, which has no data and which nothing writes")
        self.values[index] = value
        return value

    def _convert(self, operator: OperatorRecord, position: int) -> Sequence[Value]:
        label, custom = operator.label, is_custom(operator.label)
        converter = CONVERTERS.get(label) if operator.is_builtin == label.isupper() else None
        if not custom and converter is None:
            raise Unsupported("not supported" if operator.is_builtin else "a custom operator that has no definition")
        reader = f"operator {position} ({label})"
        inputs = tuple(None if index < 0 else self._read(index, reader) for index in operator.inputs)
        name = self.graph.tensors[operator.outputs[0]].name if operator.outputs else ""
        shared: dict[str, Any] = {"producers": self.builder.producers, "variables": self.variables}
        site = Site(label=label, name=name, inputs=inputs, record=operator, tensors=self.graph.tensors, **shared)
        try:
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
