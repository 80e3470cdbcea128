"""Matrices of small integers with a scale for each block of a row, which are unpacked only in registers."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Generic, TypeVar

import numpy as np

from edgec import te
from edgec.ir.dtypes import FLOAT32, INT8, INT32, UINT16, UINT32, DType
from edgec.ops.movement import data_index
from edgec.ops.operator import Operand, Operator, Value
from edgec.ops.shapes import Shape, require, with_axis

_T = TypeVar("_T", Value, Operand)
_ORIGIN = np.float32(3 << 22)  # adding an integer under 2**22 to its bits adds that integer to its value
TILE_ROWS = 4
LEAST_PACKED = 4096  # weights. Fewer would save less than the code that unpacks them takes.


@dataclass(frozen=True)
class Format:
    """How many of an operator's inputs are planes, scales and offsets of a `Matrix`, in that order.

    With a `tile`, planes are [N / 4, K / tile, 4, tile] and factors [N / 4, blocks, 4]. No schedule lays those out
    again, so several kernels can read one copy.
    """

    planes: int
    scales: int
    offsets: int
    tile: int = 0


@dataclass(frozen=True)
class Matrix(Generic[_T]):
    """weight[n, k] = steps * (the product of `scales`) - (the product of `offsets`, if there are any).

    `planes` are [N, K] and hold the bits of the steps, highest first. The first gives the sign, and must be unsigned
    or a whole byte if there are offsets. A lone plane may also be float, or uint16 for the bits of a bfloat16.
    Each factor is [N, blocks], for any number of equal blocks.
    """

    planes: tuple[_T, ...]
    scales: tuple[_T, ...] = ()
    offsets: tuple[_T, ...] = ()
    tile: int = 0

    @staticmethod
    def of(form: Format, inputs: Sequence[_T]) -> Matrix[_T]:
        first, second = form.planes, form.planes + form.scales
        offsets = tuple(inputs[second : second + form.offsets])
        return Matrix(tuple(inputs[:first]), tuple(inputs[first:second]), offsets, form.tile)

    @property
    def form(self) -> Format:
        return Format(len(self.planes), len(self.scales), len(self.offsets), self.tile)

    @property
    def parts(self) -> tuple[_T, ...]:
        return self.planes + self.scales + self.offsets

    @property
    def depth(self) -> int:
        return int(self.planes[0].shape[1]) * (self.tile or 1)

    @property
    def block_sizes(self) -> list[int]:
        return [self.depth // factor.shape[1] for factor in (*self.scales, *self.offsets)]


def _steps(w: Matrix[Operand], n: te.Value, k: te.Value) -> tuple[te.Value, float]:
    """An element, and what one step of it is worth.

    Signed fields go to the top of their byte, which takes one instruction where extending the sign takes two.
    """
    at = (n // TILE_ROWS, k // w.tile, n % TILE_ROWS, k % w.tile) if w.tile else (n, k)
    first = w.planes[0]
    if first.dtype == UINT16:
        return te.bitcast(first[at].astype(UINT32) << 16, FLOAT32), 1
    if not first.value.bits:
        return first[at], 1
    widths = [plane.value.bits for plane in w.planes]
    spare = 8 - sum(widths) if first.dtype.is_signed else 0
    shifts = [spare + sum(widths[place + 1 :]) for place in range(len(widths))]
    fields = [plane[at] << shift if shift else plane[at] for plane, shift in zip(w.planes, shifts, strict=True)]
    return reduce(operator.or_, (te.bitcast(field, INT8) for field in fields)), 2.0**-spare


def _factors(w: Matrix[Operand], factors: Sequence[Operand], n: te.Value, k: te.Value, size: int) -> list[te.Value]:
    """Those of the `k`th block of `size` elements."""
    places = [k // (w.depth // factor.shape[1] // size) for factor in factors]
    at = [(n // TILE_ROWS, place, n % TILE_ROWS) if w.tile else (n, place) for place in places]
    return [factor[index].astype(FLOAT32) for factor, index in zip(factors, at, strict=True)]


class QuantizeBlocks(Operator):
    """Outputs: int8 steps, and a scale for each block of the last axis."""

    block: int

    def infer(self, *inputs: Value) -> Sequence[Value]:
        (x,) = inputs
        scales = Value(x.name, (*x.shape[:-1], x.shape[-1] // self.block), FLOAT32)
        return [Value(x.name, x.shape, INT8, bounds=(-127, 127)), scales]

    def define(self, y: Value, x: Operand) -> Sequence[te.Tensor]:
        block, k = self.block, te.reduce_axis(self.block)
        blocks = (*x.shape[:-1], x.shape[-1] // block)
        peak = te.compute(blocks, lambda *at: te.max(abs(x[*at[:-1], at[-1] * block + k]), axis=k), "peak")
        inverse = te.compute(blocks, lambda *at: 127 / te.maximum(peak[at], 1e-30), "inverse")

        def step(*at: te.Value) -> te.Value:
            return te.round(x[at] * inverse[*at[:-1], at[-1] // block]).astype(INT32).astype(INT8)

        return te.compute(x.shape, step, "steps"), te.compute(blocks, lambda *at: peak[at] * (1 / 127), "scales")


class BlockMatMul(Operator):
    """x[..., K] times the transpose of a `Matrix`, summed a block at a time.

    Inputs: the matrix's parts; x as floats, or as both outputs of `QuantizeBlocks`; and if there are offsets, its
    `BlockSums`.
    """

    form: Format
    columns: int
    block: int
    pattern = "anchor"

    def infer(self, *inputs: Value) -> Sequence[Value]:
        x = inputs[len(Matrix.of(self.form, inputs).parts)]
        return [Value(x.name, (*x.shape[:-1], self.columns), FLOAT32)]

    def define(self, y: Value, *inputs: Operand) -> te.Tensor:
        w, block = Matrix.of(self.form, inputs), self.block
        x, *rest = inputs[len(w.parts) :]
        is_integer, k = x.dtype == INT8, te.reduce_axis(block)
        # A factor that several blocks share does not follow the inner axis, and so is not repeated when it is packed.
        members = max(w.block_sizes, default=block) // block
        groups, unit = w.depth // block // members, _steps(w, k, k)[1]
        # Loading this where a sum starts, and taking it off, costs half of what converting the sum does.
        origin = te.constant(np.full(4, _ORIGIN).view(np.int32), "origin")

        def block_sum(*at: te.Value) -> te.Value:
            *row, group, member, n = at
            place, dtype = (group * members + member) * block + k, INT32 if is_integer else FLOAT32
            product = x[*row, place].astype(dtype) * _steps(w, n, place)[0].astype(dtype)
            return te.sum(product, axis=k, init=origin[n % 4] if is_integer else None)

        sums = te.compute((*x.shape[:-1], groups, members, self.columns), block_sum, "sums")

        def total(*at: te.Value) -> te.Value:
            *row, n = at
            group, member = te.reduce_axis(groups, "group"), te.reduce_axis(members, "member")
            place, term = group * members + member, sums[*row, group, member, n]
            own = [rest[0][*row, place]] if is_integer else []
            term = te.bitcast(term, FLOAT32) - _ORIGIN if is_integer else term
            if scales := [*_factors(w, w.scales, n, place, block), *own]:
                term *= reduce(operator.mul, scales)
            if w.offsets:
                term -= reduce(operator.mul, _factors(w, w.offsets, n, place, block)) * rest[-1][*row, place]
            return te.sum(term, axis=[group, member])

        result = te.compute(y.shape, total, "total")
        return result if unit == 1 else te.compute(y.shape, lambda *at: result[at] * unit, "product")

    def macs(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> int:
        return outputs[0].size * Matrix.of(self.form, inputs).depth


class BlockSums(Operator):
    """The sum of each block of the last axis. Inputs: floats, or both outputs of `QuantizeBlocks`."""

    block: int

    def shape(self, x: Shape, scales: Shape | None = None) -> Shape:
        return (*x[:-1], x[-1] // self.block)

    def dtype(self, *inputs: DType) -> DType:
        return FLOAT32

    def define(self, y: Value, x: Operand, scales: Operand | None = None) -> te.Tensor:
        k, dtype = te.reduce_axis(self.block), INT32 if scales else FLOAT32
        sums = te.compute(y.shape, lambda *at: te.sum(x[*at[:-1], at[-1] * self.block + k].astype(dtype), k), "sums")
        return te.compute(y.shape, lambda *at: sums[at].astype(FLOAT32) * scales[at], "scaled") if scales else sums


class BlockGather(Operator):
    """Rows of a `Matrix`, as floats. Inputs: its parts, then the indices."""

    form: Format
    rows: int
    wrap_negative: bool = False

    def infer(self, *inputs: Value) -> Sequence[Value]:
        return [Value(inputs[-1].name, (*inputs[-1].shape, Matrix.of(self.form, inputs).depth), FLOAT32)]

    def define(self, y: Value, *inputs: Operand) -> te.Tensor:
        w, indices = Matrix.of(self.form, inputs), inputs[-1]

        def row(*at: te.Value) -> te.Value:
            # The rows that pad the last tile are out of range too.
            index = data_index(indices[at], self.rows, self.wrap_negative)
            return te.if_then_else(index < self.rows, index, -1)

        rows = te.compute(indices.shape, row, "rows")

        def element(*at: te.Value) -> te.Value:
            n, k = rows[at[:-1]], at[-1]
            steps, unit = _steps(w, n, k)
            value = reduce(operator.mul, _factors(w, w.scales, n, k, 1), steps.astype(FLOAT32))
            value = value if unit == 1 else value * unit
            return value - reduce(operator.mul, _factors(w, w.offsets, n, k, 1)) if w.offsets else value

        return te.compute(y.shape, element, "gather")


class DequantizeBlocks(Operator):
    """(x - zero) * scale, where the last two inputs have an element for each block of `axis`."""

    axis: int
    block: int

    def shape(self, x: Shape, scale: Shape, zero: Shape) -> Shape:
        blocks = with_axis(x, self.axis, -(-x[self.axis] // self.block))
        require(scale == zero == blocks, "its scales do not match its blocks")
        return x

    def dtype(self, *inputs: DType) -> DType:
        return FLOAT32

    def define(self, y: Value, x: Operand, scale: Operand, zero: Operand) -> te.Tensor:
        def element(*at: te.Value) -> te.Value:
            own = (*at[: self.axis], at[self.axis] // self.block, *at[self.axis + 1 :])
            return (x[at].astype(INT32) - zero[own].astype(INT32)).astype(FLOAT32) * scale[own]

        return te.compute(y.shape, element, "dequantized")
