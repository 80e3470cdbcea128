"""One ONNX node as its translation sees it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from edgec.graph.builder import Form, GraphBuilder
from edgec.graph.lengths import Length, add_with_lengths
from edgec.graph.model import Node
from edgec.importers.call import OperatorCall
from edgec.ops.movement import Reshape
from edgec.ops.operator import NO_CLAMP, Clamp, Value
from edgec.ops.shapes import Unsupported, positive_axis, require


@dataclass(frozen=True)
class Result(Form):
    """The form in which an operator is asked for its output, with a clamp in real numbers."""

    clamp: Clamp = NO_CLAMP


@dataclass(frozen=True)
class Subgraph:
    """An attribute that is a graph."""

    outputs: int
    run: Callable[
        ..., list[Value]
    ]  # translates it for the inputs, and perhaps for a mask of the outputs that are wanted


@dataclass
class Draft:
    """What is known of the values so far that lets QDQ groups become integer operators."""

    dequantized_from: dict[Value, Value] = field(default_factory=dict)
    # How to compute a float value again, straight into the integers that a QuantizeLinear asks for; and its clamp.
    integer_forms: dict[Value, tuple[Callable[[Result], Value], Clamp]] = field(default_factory=dict)
    narrow: dict[Value, int] = field(default_factory=dict)  # the code of a type that is computed in a wider one
    lengths: dict[Value, Length] = field(default_factory=dict)
    shared: dict[tuple[Any, ...], Value] = field(default_factory=dict)  # conversions that several readers may ask for


@dataclass(frozen=True, kw_only=True)
class Call(OperatorCall):
    draft: Draft
    opset: int
    attributes: Mapping[str, Any]  # numbers, strings, arrays, and lists of them
    wanted: Sequence[bool]  # for each of the node's outputs, whether anything reads it

    def add(self, node: Node, *, fold: bool = True) -> tuple[Value, ...]:
        if self.draft.lengths.keys().isdisjoint(node.inputs):
            return super().add(node)
        return add_with_lengths(self.plain, node, self.draft.lengths)

    @property
    def plain(self) -> GraphBuilder:
        """A builder that sees the whole room of a tensor whose length depends on the data."""
        return GraphBuilder(producers=self.producers, label=self.label, name=self.name)

    def with_length(self, x: Value, axis: int, count: Value) -> Value:
        """Only the first `count` positions of that axis are in use."""
        if count.data is not None:
            return self.plain.slice(x, {axis: slice(int(count.data))})
        (x,) = self.plain.add(Node(Reshape(), (x,), (replace(x, data=None),), self.label), fold=False)
        self.draft.lengths[x] = Length(axis, count)
        return x

    def given(self, *inputs: Value | None, **attributes: Any) -> Call:
        """The same node with other inputs, for a translation that builds on another."""
        return replace(self, inputs=inputs, attributes={**self.attributes, **attributes})

    def wants(self, position: int) -> bool:
        return position < len(self.wanted) and self.wanted[position]

    def channels_last(self, x: Value) -> Value:
        return self.move_axis(x, 1, -1)

    def channels_first(self, x: Value) -> Value:
        return self.move_axis(x, -1, 1)

    def listed(self, position: int, role: str) -> list[Any] | None:
        """A short constant input, or the attribute `role` that older opsets have in its place."""
        if self.optional(position) is None:
            return self.integers(role) if role in self.attributes else None
        data = self.constant(position, role)
        require(data.ndim <= 1 and data.size <= 1 << 16, f"its {role} cannot have the shape {list(data.shape)}")
        return list(data.reshape(-1).tolist())

    def attribute(self, name: str, kind: type, default: Any = None) -> Any:
        value = self.attributes.get(name, default)
        require(value is not None, f"its attribute {name} is missing")
        require(isinstance(value, kind), f"its attribute {name} has the wrong type")
        return value

    def integer(self, name: str, default: int | None = None) -> int:
        return int(self.attribute(name, int, default))

    def real(self, name: str, default: float | None = None) -> float:
        return float(self.attribute(name, float, default))

    def several(self, name: str, kind: type, default: Sequence[Any] | None = None) -> list[Any]:
        values = self.attribute(name, list, None if default is None else list(default))
        require(all(isinstance(value, kind) for value in values), f"its attribute {name} has the wrong type")
        return list(values)

    def integers(self, name: str, default: Sequence[int] | None = None) -> list[int]:
        return self.several(name, int, default)

    def choice(self, name: str, *options: str) -> str:
        """A string attribute. The first option is the default."""
        value = str(self.attribute(name, str, options[0])) or options[0]
        if value not in options:
            raise Unsupported(f"its {name} is {value!r}, and must be {' or '.join(map(repr, options))}")
        return value

    def axis(self, rank: int, default: int | None = None) -> int:
        return positive_axis(self.integer("axis", default), rank)
