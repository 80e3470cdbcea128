"""TFLite's quantised bilinear resizing of NHWC tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec import te
from edgec.ir.dtypes import FLOAT32, INT8, INT16, INT32, INT64
from edgec.ops.operator import Operand, Operator, Value
from edgec.ops.quantized.functions import shift_away
from edgec.ops.shapes import Shape

WEIGHT_BITS = 10
_CORNERS = ((0, 0), (1, 0), (0, 1), (1, 1))
_Corner = Callable[[Sequence[te.Value], int, int], te.Value]


@dataclass(frozen=True, eq=False)
class Taps:
    """For each output along one axis, two inputs and their weights: float32, or integers in units of 2**-10."""

    sources: NDArray[Any]
    weights: NDArray[Any]


class QuantizedBilinear(Operator):
    rows: Taps
    columns: Taps
    pattern = "anchor"

    def shape(self, x: Shape) -> Shape:
        return x[0], len(self.rows.sources), len(self.columns.sources), x[3]

    def define(self, y: Value, source: Operand) -> te.Tensor:
        rows, columns = (
            te.constant(taps.sources.astype(np.int32), "sources", bounds=(0, extent - 1))
            for taps, extent in zip((self.rows, self.columns), source.shape[1:3], strict=True)
        )

        def corner(at: Sequence[te.Value], i: int, j: int) -> te.Value:
            n, y, x, c = at
            return source[n, rows[y, i], columns[x, j], c]

        blend = self._blend_reals if self.rows.weights.dtype == np.float32 else self._blend_integers
        return te.compute(y.shape, lambda *at: blend(at, corner).astype(source.dtype), name="bilinear")

    def _blend_reals(self, at: Sequence[te.Value], corner: _Corner) -> te.Value:
        down, across = (te.constant(taps.weights, "weights") for taps in (self.rows, self.columns))
        # In this order, since each operation rounds.
        a, b, d, e = (corner(at, i, j).astype(FLOAT32) * down[at[1], i] * across[at[2], j] for i, j in _CORNERS)
        return (a + b + d + e + 0.5).astype(INT32)

    def _blend_integers(self, at: Sequence[te.Value], corner: _Corner) -> te.Value:
        row_bits, column_bits = _needed_bits(self.rows), _needed_bits(self.columns)
        bits = row_bits + column_bits
        weight, total = (INT8, INT16) if bits < 7 else (INT16, INT32) if bits < 15 else (INT32, INT32)
        if corner(at, 0, 0).dtype == INT16:
            weight, total = (INT16, INT32) if bits < 15 else (INT32, INT64)
        down, across = (
            te.constant((taps.weights >> (WEIGHT_BITS - kept)).astype(weight), "weights")
            for taps, kept in ((self.rows, row_bits), (self.columns, column_bits))
        )
        a, b, d, e = (
            corner(at, i, j).astype(weight).astype(total) * (down[at[1], i] * across[at[2], j]).astype(total)
            for i, j in _CORNERS
        )
        return shift_away(a + b + d + e, bits)


def _needed_bits(taps: Taps) -> int:
    """Enlarging by a power of two leaves the weights' low bits zero, and narrower products cost less."""
    return next(bits for bits in range(1, WEIGHT_BITS + 1) if not (taps.weights % (1 << (WEIGHT_BITS - bits))).any())
