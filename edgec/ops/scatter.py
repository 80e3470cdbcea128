"""Operators that write to chosen places of their output."""

from __future__ import annotations

from collections.abc import Sequence

from edgec import script as T
from edgec import te
from edgec.lang.extern import extern
from edgec.ops.operator import Operand, Operator, Value
from edgec.ops.shapes import Shape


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
