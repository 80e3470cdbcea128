"""Operators that write to places which their inputs give. Updates apply in order, so the last of equal places wins."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Literal

from edgec import script as T
from edgec import te
from edgec.ir.dtypes import INT32
from edgec.lang.extern import extern
from edgec.ops.movement import GatherElements, GatherND, data_index, reshape
from edgec.ops.operator import Derived, Operand, Operator, Value
from edgec.ops.shapes import Shape, require

Combination = Literal["none", "add", "mul", "max", "min"]

_OF_NUMBERS: dict[str, Callable[[te.Value, te.Value], te.Value]] = {
    "none": lambda old, new: new,
    "add": operator.add,
    "mul": operator.mul,
    "max": te.maximum,
    "min": te.minimum,
}
_OF_BOOLS = _OF_NUMBERS | {"add": operator.or_, "max": operator.or_, "mul": operator.and_, "min": operator.and_}


class ScatterElements(Derived):
    """Inputs: data, indices, updates. The inverse of `GatherElements`."""

    axis: int
    combination: Combination = "none"

    def compute(self, data: Operand, indices: Operand, updates: Operand) -> Sequence[te.Tensor]:

        GatherElements(self.axis).shape(data.shape, indices.shape)
        require(updates.shape == indices.shape, "its updates and its indices differ in shape")

        def place(*at: te.Value) -> te.Value:
            return _row([indices[at] if axis == self.axis else i for axis, i in enumerate(at)], data.shape)

        return [_scatter(data, te.compute(indices.shape, place, name="rows"), updates, data.ndim, self.combination)]


class ScatterND(Derived):
    """Inputs: data, indices, updates. The inverse of `GatherND`."""

    combination: Combination = "none"

    def compute(self, data: Operand, indices: Operand, updates: Operand) -> Sequence[te.Tensor]:
        fits = updates.shape == GatherND().shape(data.shape, indices.shape)
        require(fits, f"updates of shape {list(updates.shape)} do not fit its indices")
        *outer, depth = indices.shape
        rows = te.compute(outer, lambda *at: _row([indices[*at, n] for n in range(depth)], data.shape), name="rows")
        return [_scatter(data, rows, updates, depth, self.combination)]


class UpdateSlice(Derived):
    """Inputs: data, a smaller box, and where that starts. A start moves back until the box fits."""

    def compute(self, data: Operand, box: Operand, starts: Operand) -> Sequence[te.Tensor]:
        fits = starts.shape == (data.ndim,) == (box.ndim,) and all(map(operator.le, box.shape, data.shape))
        require(fits, f"a box of {list(box.shape)} does not fit {list(data.shape)}")

        def element(*at: te.Value) -> te.Value:
            index, inside = list(at), []
            for axis, (size, extent) in enumerate(zip(box.shape, data.shape, strict=True)):
                if size < extent:
                    offset = at[axis] - te.clip(starts[axis], 0, extent - size).astype(INT32)
                    index[axis] = te.clip(offset, 0, size - 1)
                    inside.append(offset == index[axis])
            return te.if_then_else(te.all(*inside), box[index], data[at])

        return [te.compute(data.shape, element, name="updated")]


def _row(position: Sequence[te.Value], shape: Sequence[int]) -> te.Value:
    """Counted row-major. It is -1, which the run reports, if any index lies outside its axis."""
    row, inside = te.const(0), []
    for stored, extent in zip(position, shape, strict=False):
        index = data_index(stored, extent)
        row = row * extent + index
        inside += [index >= 0, index < extent]
    return te.if_then_else(te.all(*inside), row, -1)


def _scatter(data: te.Tensor, rows: te.Tensor, updates: te.Tensor, depth: int, combination: str) -> te.Tensor:
    height, width, count = math.prod(data.shape[:depth]), math.prod(data.shape[depth:]), math.prod(rows.shape)
    dtype = data.dtype
    combine = (_OF_BOOLS if dtype == "bool" else _OF_NUMBERS)[combination]

    @T.prim_func
    def scatter(
        old: T.Buffer((height, width), dtype),
        places: T.Buffer((count,), "int32"),
        new: T.Buffer((count, width), dtype),
        scattered: T.Buffer((height, width), dtype),
    ):
        for i, j in T.grid(height, width):
            scattered[i, j] = old[i, j]
        for n in range(count):
            row = places[n]
            for j in range(width):
                scattered[row, j] = combine(scattered[row, j], new[n, j])

    operands = reshape(data, (height, width)), reshape(rows, (count,)), reshape(updates, (count, width))
    return reshape(extern(scatter, operands)[0], data.shape)


class SpreadRows(Operator):
    """Puts the equal parts of a vector `pitch` elements apart, and leaves what lies between them untouched."""

    rows: int
    pitch: int

    def shape(self, x: Shape) -> Shape:
        return ((self.rows - 1) * self.pitch + x[0] // self.rows,)

    def define(self, y: Value, x: Operand) -> Sequence[te.Tensor]:
        rows, pitch, width = self.rows, self.pitch, x.shape[0] // self.rows

        @T.prim_func
        def spread(packed: T.Buffer(x.shape, x.dtype), apart: T.Buffer(y.shape, x.dtype)):
            for row, i in T.grid(rows, width):
                apart[row * pitch + i] = packed[row * width + i]

        return extern(spread, [x])
