"""Any function of one byte."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec import te
from edgec.ir.dtypes import DTYPES, INT8, INT32, UINT8, DType
from edgec.ops.operator import Operand, Operator, Value, clamped


def every_byte(dtype: DType) -> NDArray[Any]:
    """The 256 values of an 8-bit type, in the order of a table's entries."""
    return np.arange(256, dtype=np.uint8).view(dtype)


def look_up(table: NDArray[Any], byte: te.Value) -> te.Value:
    return te.constant(table, "table")[byte.astype(UINT8).astype(INT32)]


class LookupTable(Operator):
    table: NDArray[Any]  # the result for each of `every_byte`
    pattern = "elementwise"

    def define(self, y: Value, x: Operand) -> te.Tensor:
        return te.compute(y.shape, lambda *at: by_table(self.table.astype(y.dtype), x[at]), name="looked_up")


def by_table(table: NDArray[Any], byte: te.Value) -> te.Value:
    """`look_up`, or one or two instructions where the table only flips the sign bit or clamps."""
    if table.dtype.name in (INT8, UINT8):
        for flip in (0, 128):
            plain = (every_byte(UINT8) ^ flip).view(table.dtype)
            low, high = int(table.min()), int(table.max())
            if np.array_equal(table, np.clip(plain, low, high)):
                value = te.bitcast(te.bitcast(byte, UINT8) ^ flip if flip else byte, table.dtype)
                return clamped(value, (low, high), DTYPES[table.dtype.name].limits)
    return look_up(table, byte)
