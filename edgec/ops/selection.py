"""Operators whose results have a length that depends on the data. Each gives room for the largest, and that length."""

from __future__ import annotations

import math
from collections.abc import Sequence

from edgec import script as T
from edgec import te
from edgec.lang.extern import extern
from edgec.ops.movement import reshape
from edgec.ops.operator import Derived, Operand


class Positions(Derived):
    """Where a vector of bools is true, in order, and how often. The rest of the positions are valid indices."""

    def compute(self, x: Operand) -> Sequence[te.Tensor]:
        (length,) = x.shape

        @T.prim_func
        def positions(
            mask: T.Buffer((length,), "bool"), found: T.Buffer((length,), "int32"), count: T.Buffer((), "int32")
        ):
            for i in range(length):
                found[i] = 0
            n = 0
            for i in range(length):
                found[n] = i
                n += T.int32(mask[i])
            count[()] = n

        return extern(positions, [x])


class FirstEqual(Derived):
    """For a matrix: its rows' numbers in their lexicographic order, and for each row the first that equals it.

    NaNs come last, and are equal.
    """

    def compute(self, x: Operand) -> Sequence[te.Tensor]:
        (length, width), dtype = x.shape, x.dtype
        passes = (length - 1).bit_length()

        def compared(a: te.Value, b: te.Value) -> te.Value:
            if not dtype.is_float:
                return (a > b).astype("int32") - (a < b).astype("int32")
            return ((a > b) | te.isnan(a)).astype("int32") - ((a < b) | te.isnan(b)).astype("int32")

        @T.prim_func
        def merge_sort(
            rows: T.Buffer((length, width), dtype),
            order: T.Buffer((length,), "int32"),
            first: T.Buffer((length,), "int32"),
        ):
            merged = T.alloc_buffer((length,), "int32")
            for k in range(length):
                order[k] = k
                first[k] = 0
            for level in range(passes):
                run = 1 << level
                i, j, middle, end = 0, 0, 0, 0
                for k in range(length):
                    if k == end:
                        i, middle, end = k, min(k + run, length), min(k + 2 * run, length)
                        j = middle
                    sign = 1 if i == middle else -1 if j == end else 0
                    for c in range(width):
                        if sign == 0:
                            sign = compared(rows[order[i], c], rows[order[j], c])
                    merged[k] = order[j if sign > 0 else i]
                    i, j = i + T.int32(sign <= 0), j + T.int32(sign > 0)
                for k in range(length):
                    order[k] = merged[k]
            leader = order[0]
            for k in range(length):
                for c in range(width):
                    if compared(rows[order[k], c], rows[leader, c]) != 0:
                        leader = order[k]
                first[order[k]] = leader

        return extern(merge_sort, [x])


class Compact(Derived):
    """Inputs: x, and how many positions of `axis` are in use. Gives those as a dense tensor, in the same room."""

    axis: int

    def compute(self, x: Operand, count: Operand) -> Sequence[te.Tensor]:
        rows, inner, dtype = math.prod(x.shape[: self.axis]), math.prod(x.shape[self.axis + 1 :]), x.dtype
        width = x.shape[self.axis] * inner

        @T.prim_func
        def compact(
            roomy: T.Buffer((rows, width), dtype), n: T.Buffer((), "int32"), dense: T.Buffer((rows * width,), dtype)
        ):
            for row, i in T.grid(rows, width):
                dense[row * width + i] = roomy[row, i]
            for row in range(1, rows):
                for i in range(n[()] * inner):
                    dense[row * n[()] * inner + i] = roomy[row, i]

        return [reshape(extern(compact, [reshape(x, (rows, width)), count])[0], x.shape)]
