"""The k greatest or least elements of each row, by a tournament: about n + k log n steps."""

from __future__ import annotations

import math
from collections.abc import Sequence

from edgec import script as T
from edgec import te
from edgec.ir.dtypes import DType
from edgec.lang.extern import extern
from edgec.ops.movement import reshape
from edgec.ops.operator import Derived, Operand
from edgec.ops.shapes import require

_MOST_DEPTH = 12  # elements in a column, all of which are read again for each winner that it gives
_SPENT = 2**31 - 1  # the place of a column that has given every element


class TopK(Derived):
    k: int
    largest: bool = True

    def compute(self, x: Operand) -> Sequence[te.Tensor]:
        require(x.shape and 0 < self.k <= x.shape[-1], f"it takes {self.k} elements of {list(x.shape)}")
        return _top_k(x, self.k, self.largest)


def _top_k(x: te.Tensor, k: int, largest: bool) -> tuple[te.Tensor, te.Tensor]:
    """The values and their int32 places along the last axis, best first. Ties go to the lower place; NaN is worst."""
    *batch, length = x.shape
    rows = reshape(x, (math.prod(batch), length))
    width = 4 * -(-length // (4 * _MOST_DEPTH))
    depth = -(-length // width)

    # A row is laid out as `depth` lines, so that the best of every column is found a vector at a time.
    def key(row: te.Value, line: te.Value, column: te.Value) -> te.Value:
        found = _rank(rows[row, line * width + column], largest)
        return te.if_then_else(line * width + column < length, found, te.min_value(found.dtype))

    keys = te.compute((rows.shape[0], depth, width), key, name="keys")
    line = te.reduce_axis(depth, name="line")
    best = te.compute((rows.shape[0], width), lambda row, c: te.max(keys[row, line, c], line), name="best")

    def lines_after_best(row: te.Value, column: te.Value) -> te.Value:
        return te.max(te.if_then_else(keys[row, line, column] == best[row, column], depth - 1 - line, 0), line)

    places = _winners(keys, best, te.compute(best.shape, lines_after_best), k)
    values = te.compute(places.shape, lambda row, n: rows[row, places[row, n]], name="values")
    return reshape(values, (*batch, k)), reshape(places, (*batch, k))


def _rank(x: te.Value, largest: bool) -> te.Value:
    """An integer that is greater for a better element."""
    if not x.dtype.is_float:
        return x if largest else ~x
    signed = DType.of("int", x.dtype.bits)
    bits, least = te.bitcast(x if largest else -x, signed), te.min_value(signed)
    return te.if_then_else(te.isnan(x), least, te.if_then_else(bits < 0, least - bits, bits))


def _beats(key: te.Value, place: te.Value, other_key: te.Value, other_place: te.Value) -> te.Value:
    return (key > other_key) | ((key == other_key) & (place < other_place))


def _winners(keys: te.Tensor, best: te.Tensor, lines_after: te.Tensor, k: int) -> te.Tensor:
    """Node 1 of the tree is the root, node n holds the better of 2n and 2n + 1, and the columns are the leaves."""
    (rows, depth, width), dtype = keys.shape, keys.dtype
    height = (2 * width - 1).bit_length() - 1

    @T.prim_func
    def tournament(
        keys: T.Buffer((rows, depth, width), dtype),
        best: T.Buffer((rows, width), dtype),
        lines_after: T.Buffer((rows, width), "int32"),
        winners: T.Buffer((rows, k), "int32"),
    ) -> None:
        for row in range(rows):
            node_key = T.alloc_buffer((2 * width,), dtype)
            node_place = T.alloc_buffer((2 * width,), "int32")
            for leaf in range(width):
                node_key[width + leaf] = best[row, leaf]
                node_place[width + leaf] = (depth - 1 - lines_after[row, leaf]) * width + leaf
            for n in reversed(range(1, width)):
                is_left = _beats(node_key[2 * n], node_place[2 * n], node_key[2 * n + 1], node_place[2 * n + 1])
                node_key[n] = node_key[2 * n] if is_left else node_key[2 * n + 1]
                node_place[n] = node_place[2 * n] if is_left else node_place[2 * n + 1]
            for n in range(k - 1):
                won_key, won = node_key[1], node_place[1]
                winners[row, n] = won
                column = won % width
                key, place = T.min_value(dtype), T.int32(_SPENT)
                for line in T.unroll(depth):
                    other_key, other = keys[row, depth - 1 - line, column], (depth - 1 - line) * width + column
                    is_next = _beats(won_key, won, other_key, other) & (other_key >= key)
                    key, place = other_key if is_next else key, other if is_next else place
                node = width + column
                for _ in range(height + 1):
                    node_key[node] = key
                    node_place[node] = place
                    rival = max(node ^ 1, 1)
                    loses = _beats(node_key[rival], node_place[rival], key, place)
                    key, place = node_key[rival] if loses else key, node_place[rival] if loses else place
                    node = max(node >> 1, 1)
            winners[row, k - 1] = node_place[1]

    return extern(tournament, [keys, best, lines_after])[0]
