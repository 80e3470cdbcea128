"""Scaled dot-product attention."""

from __future__ import annotations

import math
from collections.abc import Sequence

from edgec import te
from edgec.ir.dtypes import FLOAT32, INT32, DType
from edgec.lang.transcendental import normal_exp
from edgec.ops.elementwise import broadcast_read
from edgec.ops.operator import Operand, Operator, Value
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
    """Inputs: queries[batch, S, groups, heads of a group, D]; keys and values, [batch, groups, T, D] in any float type;
    and perhaps a bias for the scores, which broadcasts to [batch, groups, S, heads of a group, T].

    With `first`, query i sees the keys up to `first + i`, or only the last `window` of them. Seeing none gives 0.
    """

    scale: float
    first: int | None = None
    window: int = 0
    softcap: float = 0
    pattern = "anchor"

    def shape(self, q: Shape, k: Shape, v: Shape, bias: Shape = ()) -> Shape:
        fits = k == (*v[:3], q[4]) and v[:2] == q[:3:2]
        require(fits, f"keys {list(k)} and values {list(v)} do not suit its queries")
        scores = (*v[:2], q[1], q[3], v[2])
        require(broadcast(scores, bias) == scores, "its mask does not broadcast to its scores")
        return (*q[:4], v[3])

    def dtype(self, *inputs: DType) -> DType:
        return FLOAT32

    def define(self, y: Value, q: Operand, k: Operand, v: Operand, bias: Operand | None = None) -> te.Tensor:
        (batch, queries, groups, heads, depth), length = q.shape, v.shape[2]
        # All the queries that meet one key are the rows of one product.
        rows, d, t = (batch, groups, queries * heads), te.reduce_axis(depth, "d"), te.reduce_axis(length, "t")
        factor = self.scale / (self.softcap or 1)
        scaled = te.compute((*rows, depth), lambda b, g, r, e: q[b, r // heads, g, r % heads, e] * factor, "queries")

        def product(b: te.Value, g: te.Value, r: te.Value, j: te.Value) -> te.Value:
            return te.sum(scaled[b, g, r, d] * k[b, g, j, d].astype(FLOAT32), d)

        products = te.compute((*rows, length), product, "products")

        def score(b: te.Value, g: te.Value, r: te.Value, j: te.Value) -> te.Value:
            value = te.tanh(products[b, g, r, j]) * self.softcap if self.softcap else products[b, g, r, j]
            value = value + broadcast_read(bias, (b, g, r // heads, r % heads, j)) if bias else value
            if self.first is None:
                return value
            age = r // heads + self.first - j
            return te.if_then_else((age >= 0) & (age < self.window) if self.window else age >= 0, value, -math.inf)

        scores = te.compute(products.shape, score, "scores")
        peak = te.compute(rows, lambda *at: te.max(scores[*at, t], t, init=te.min_value(FLOAT32)), "peak")
        powers = te.compute(scores.shape, lambda *at: normal_exp(scores[at] - peak[at[:3]]), "powers")
        total = te.compute(rows, lambda *at: te.sum(powers[*at, t], t), "total")
        share = te.compute(rows, lambda *at: 1 / te.maximum(total[at], 0.5), "share")  # the peak's power is 1

        def weighted(b: te.Value, g: te.Value, r: te.Value, e: te.Value) -> te.Value:
            return te.sum(powers[b, g, r, t] * v[b, g, t, e].astype(FLOAT32), t)

        sums = te.compute((*rows, v.shape[3]), weighted, "sums")

        def result(b: te.Value, i: te.Value, g: te.Value, h: te.Value, e: te.Value) -> te.Value:
            return sums[b, g, i * heads + h, e] * share[b, g, i * heads + h]

        return te.compute(y.shape, result, "attention")

    def macs(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> int:
        return (inputs[0].size + outputs[0].size) * inputs[2].shape[2]
