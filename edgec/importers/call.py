"""One operator of a file, in any format, as its translation sees it. Every accessor checks what it returns."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from edgec.graph.builder import GraphBuilder
from edgec.graph.custom import Custom
from edgec.graph.model import Node
from edgec.graph.packed_weights import stays_packed
from edgec.ops.operator import Value
from edgec.ops.reduction import Accumulate
from edgec.ops.shapes import Invalid, Span, Unsupported, check_tensor, positive_axis, require, with_axis

# Import folds what shapes may depend on. Larger work on constants is left to the graph's passes.
_MOST_FOLDED_ELEMENTS = 1 << 20
_MOST_FOLDED_MACS = 1 << 22


@dataclass(frozen=True, kw_only=True)
class OperatorCall(GraphBuilder):
    inputs: Sequence[Value | None]

    def add(self, node: Node, *, fold: bool = True) -> tuple[Value, ...]:
        most = max(value.size for value in node.outputs)
        if stays_packed(node):
            return super().add(node, fold=False)
        if most and not all(value.size for value in node.inputs) and not isinstance(node.operator, Custom):
            raise Unsupported("an input has no elements")
        is_small = most <= max(_MOST_FOLDED_ELEMENTS, sum(value.size for value in node.inputs))
        return super().add(node, fold=is_small and node.operator.macs(node.inputs, node.outputs) <= _MOST_FOLDED_MACS)

    def accumulate(self, function: str, x: Value, axis: int, exclusive: bool, reverse: bool) -> Value:
        axis, step = positive_axis(axis, len(x.shape)), -1 if reverse else 1
        if not x.size:
            return x
        totals = self.emit(Accumulate(function), self.slice(self.move_axis(x, axis, 0), {0: slice(None, None, step)}))
        kept = Span((not exclusive) + (x.shape[axis] - 1) * reverse, x.shape[axis], step)
        return self.move_axis(self.slice(totals, {0: kept}), 0, axis)

    def stack(self, parts: Sequence[Value], axis: int) -> Value:
        return self.concat([self.unsqueeze(part, [axis]) for part in parts], axis)

    def unstack(self, x: Value, axis: int) -> list[Value]:
        axis = positive_axis(axis, len(x.shape))
        return [self.squeeze(part, [axis]) for part in self.split(x, axis, [1] * x.shape[axis])]

    def one_hot(self, places: Value, depth: int, axis: int, on: Value | float, off: Value) -> Value:
        places = self.unsqueeze(places, [axis])
        check_tensor(self.name, shape := with_axis(places.shape, axis % len(places.shape), depth), off.dtype)
        return self.apply("where", self.apply("equal", places, self.indices(shape, axis, places.dtype)), on, off)

    def optional(self, position: int) -> Value | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def input(self, position: int = 0, ranks: Collection[int] | None = None) -> Value:
        value = self.optional(position)
        if value is None:
            raise Invalid(f"its input {position} is missing")
        fits = ranks is None or len(value.shape) in ranks
        require(fits, f"its input {position} cannot have the shape {list(value.shape)}")
        return value

    def all_inputs(self) -> list[Value]:
        return [self.input(position) for position in range(max(len(self.inputs), 1))]

    def constant(self, position: int, role: str) -> NDArray[Any]:
        data = self.input(position).data
        if data is None:
            raise Unsupported(f"its {role} must be known at compile time, and must not depend on an input's values")
        return data

    def scalar(self, position: int, role: str) -> Any:
        data = self.constant(position, role)
        require(data.size == 1, f"its {role} must be one number")
        return data.item()
