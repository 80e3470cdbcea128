"""One operator of a file, in any format, as its translation sees it. Every accessor checks what it returns."""

from __future__ import annotations

import math
import operator
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec.graph.builder import GraphBuilder
from edgec.graph.custom import Custom
from edgec.graph.model import Node
from edgec.graph.packed_weights import stays_packed
from edgec.graph.shape_arithmetic import is_symbolic
from edgec.ir.dtypes import INT32, INT64, DType
from edgec.ir.sizes import UndecidedSize, ceil_div, largest, maximum, variables
from edgec.ops.movement import Gather
from edgec.ops.operator import Value
from edgec.ops.reduction import Accumulate
from edgec.ops.resize import Pick
from edgec.ops.shapes import Invalid, Span, Unsupported, check_tensor, positive_axis, require, with_axis

# Import folds what shapes may depend on. Larger work on constants is left to the graph's passes.
_MOST_FOLDED_ELEMENTS = 1 << 20
_MOST_FOLDED_MACS = 1 << 22
_LONGEST_RANGE = 1 << 24


@dataclass(frozen=True, kw_only=True)
class OperatorCall(GraphBuilder):
    inputs: Sequence[Value | None]

    def add(self, node: Node, *, fold: bool = True) -> tuple[Value, ...]:
        most = max(largest(value.size) for value in node.outputs)
        if stays_packed(node):
            return super().add(node, fold=False)
        if most and not all(value.size for value in node.inputs) and not isinstance(node.operator, Custom):
            raise Unsupported("an input has no elements")
        is_small = most <= max(_MOST_FOLDED_ELEMENTS, sum(largest(value.size) for value in node.inputs))
        macs = largest(node.operator.macs(node.inputs, node.outputs))
        return super().add(node, fold=is_small and macs <= _MOST_FOLDED_MACS)

    @contextmanager
    def refusing_open_sizes(self) -> Iterator[None]:
        """For a translation that needs a number where it meets a size that is chosen at run time."""
        try:
            yield
        except (UndecidedSize, TypeError) as error:
            given = [x for x in self.inputs if x]
            sizes = [size for x in given for size in x.shape]
            sizes += [
                size for x in given if x.data is None and (known := self.known(x)) is not None for size in known.flat
            ]
            if not (names := ", ".join(map(str, variables(*sizes)))):
                raise
            raise Unsupported(f"it needs a fixed size where it meets {names}") from error

    def range(self, start: Any, limit: Any, delta: Any, dtype: DType) -> Value:
        if is_symbolic((start, limit)):
            length = maximum(ceil_div(limit - start, operator.index(delta)), 0)
            steps = self.arange(0, length, dtype)
            return self.apply("add", self.apply("mul", steps, delta), self.sizes(start, dtype))
        require(delta and math.isfinite(count := (limit - start) / delta), "it never ends")
        if count > _LONGEST_RANGE:
            raise Unsupported(f"it has more than {_LONGEST_RANGE:,} elements")
        return self.literal(start + np.arange(max(0, math.ceil(count))) * delta, dtype)

    def stretch(self, x: Value, axis: int, length: Any, line: tuple[Any, Any, Any], linear: bool = False) -> Value:
        """Resizes an axis of an open size. With `line` as (a, b, c), element i is at (a * i + b) / c."""
        times = length // x.shape[axis]
        is_whole = not linear and not is_symbolic((times, *line)) and length == times * x.shape[axis]
        if is_whole and line[0] * times == line[2] and 0 <= line[1] < line[0]:
            return self.emit(Pick(tuple(times if each == axis else None for each in range(len(x.shape)))), x)
        (step, offset, divisor), old = (self.sizes(size, INT64) for size in line), x.shape[axis]
        places = self.apply("add", self.apply("mul", self.arange(0, length, INT64), step), offset)
        below = self.apply("floor_div", places, divisor)

        def at(indices: Value) -> Value:
            inside = self.apply("min", self.apply("max", indices, 0), self.sizes(old - 1, INT64), dtype=INT32)
            return self.emit(Gather(axis), x, inside)

        if not linear:
            return at(below)
        rest, whole = (self.cast(each, x.dtype) for each in (self.apply("floor_mod", places, divisor), divisor))
        low, share = (
            at(below),
            self.along(self.apply("div", rest, whole), axis, x.reshaped(with_axis(x.shape, axis, length))),
        )
        return self.apply("add", low, self.apply("mul", self.apply("sub", at(self.apply("add", below, 1)), low), share))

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
        """Its elements may be sizes that are chosen at run time."""
        data = self.known(self.input(position))
        if data is None:
            raise Unsupported(f"its {role} must be known at compile time, and must not depend on an input's values")
        return data

    def scalar(self, position: int, role: str) -> Any:
        data = self.constant(position, role)
        require(data.size == 1, f"its {role} must be one number")
        return data.item()
