"""Scaled dot-product attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from edgec import te
from edgec.ir.dtypes import FLOAT32, INT32, DType
from edgec.ops.elementwise import broadcast_read
from edgec.ops.operator import Operand, Operator, Value
from edgec.ops.reduction import reduce_over
from edgec.ops.shapes import Shape, broadcast, require


class Positions(Operator):
    """`length` whole numbers from `first`. It has no inputs."""

    first: int
    length: int

    def infer(self, *inputs: Value) -> Sequence[Value]:
        return [Value("positions", (self.length,), INT32)]

    def define(self, y: Value) -> te.Tensor:
        def position(i: te.Value) -> te.Value:
            return i + self.first

        return te.compute(y.shape, position, "positions")


class Attention(Operator):
    """Inputs: queries[batch, S, groups, heads of a group, D]; keys and values, [batch, T, groups, D] in any float type;
    and perhaps a bias for the scores, which broadcasts to [batch, groups, S, heads of a group, T].

    With `first`, query i sees the keys up to `first + i`, or only the last `window` of them. Seeing none gives 0.
    """

    scale: float
    first: int | None = None
    window: int = 0
    softcap: float = 0
    groups_first: bool = False  # keys and values are [batch, groups, T, D]
    pattern = "anchor"

    def shape(self, q: Shape, k: Shape, v: Shape, bias: Shape = ()) -> Shape:
        batch, length, groups, depth = self._at(*k)
        fits = (batch, groups, depth) == q[::2] and k[:3] == v[:3]
        require(fits, f"keys {list(k)} and values {list(v)} do not suit its queries")
        scores = (batch, groups, q[1], q[3], length)
        require(broadcast(scores, bias) == scores, "its mask does not broadcast to its scores")
        return (*q[:4], v[3])

    def dtype(self, *inputs: DType) -> DType:
        return FLOAT32

    def _at(self, *index: Any) -> tuple[Any, ...]:
        return (index[0], index[2], index[1], index[3]) if self.groups_first else index

    def define(self, y: Value, q: Operand, k: Operand, v: Operand, bias: Operand | None = None) -> te.Tensor:
        (batch, queries, groups, heads, depth), length = q.shape, k.shape[1 + self.groups_first]
        shape, d, t = (batch, groups, queries, heads, length), te.reduce_axis(depth, "d"), te.reduce_axis(length, "t")

        def product(b: te.Value, g: te.Value, i: te.Value, h: te.Value, j: te.Value) -> te.Value:
            return te.sum(q[b, i, g, h, d] * k[self._at(b, j, g, d)].astype(FLOAT32), d)

        products = te.compute(shape, product, "products")

        def score(*at: te.Value) -> te.Value:
            value = products[at] * (self.scale / (self.softcap or 1))
            value = te.tanh(value) * self.softcap if self.softcap else value
            value = value + broadcast_read(bias, at) if bias else value
            if self.first is None:
                return value
            age = at[2] + self.first - at[4]
            return te.if_then_else((age >= 0) & (age < self.window) if self.window else age >= 0, value, -math.inf)

        scores = te.compute(shape, score, "scores")
        peak = te.compute(shape[:4], lambda *at: te.max(scores[*at, t], t, init=te.min_value(FLOAT32)), "peak")
        powers = te.compute(shape, lambda *at: te.exp(scores[at] - peak[at[:4]]), "powers")
        total = reduce_over(te.sum, powers.__getitem__, shape, [4], "total", keep=False)
        factor = te.compute(total.shape, lambda *at: 1 / te.maximum(total[at], 0.5), "factor")  # the peak's is 1

        def weighted(b: te.Value, i: te.Value, g: te.Value, h: te.Value, e: te.Value) -> te.Value:
            return te.sum(powers[b, g, i, h, t] * v[self._at(b, t, g, e)].astype(FLOAT32), t)

        sums = te.compute(y.shape, weighted, "sums")
        return te.compute(y.shape, lambda b, i, g, h, e: sums[b, i, g, h, e] * factor[b, g, i, h], "attention")

    def macs(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> int:
        return (inputs[0].size + outputs[0].size) * inputs[1].shape[1 + self.groups_first]
