"""What attention needs beside matrix products."""

from __future__ import annotations

import math
from collections.abc import Sequence

from edgec import te
from edgec.ir.dtypes import FLOAT32, INT32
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


class MaskedSoftmax(Operator):
    """Inputs: scores[batch, groups, S * heads, T]; perhaps a bias, which broadcasts to [batch, groups, S, heads, T].

    With `first`, query i sees the keys up to `first + i`, or only the last `window` of them. Seeing none gives 0.
    """

    heads: int  # of a group
    first: int | None = None
    window: int = 0
    pattern = "anchor"

    def shape(self, x: Shape, bias: Shape = ()) -> Shape:
        whole = (*x[:2], x[2] // self.heads, self.heads, x[3])
        require(broadcast(whole, bias) == whole, "its mask does not broadcast to its scores")
        return x

    def define(self, y: Value, x: Operand, bias: Operand | None = None) -> te.Tensor:
        rows, t = x.shape[:3], te.reduce_axis(x.shape[3], "t")

        def score(b: te.Value, g: te.Value, r: te.Value, j: te.Value) -> te.Value:
            i, value = r // self.heads, x[b, g, r, j]
            value = value + broadcast_read(bias, (b, g, i, r % self.heads, j)) if bias else value
            if self.first is None:
                return value
            age = i + self.first - j
            return te.if_then_else((age >= 0) & (age < self.window) if self.window else age >= 0, value, -math.inf)

        scores = te.compute(x.shape, score, "scores")
        peak = te.compute(rows, lambda *at: te.max(scores[*at, t], t, init=te.min_value(FLOAT32)), "peak")
        powers = te.compute(x.shape, lambda *at: normal_exp(scores[at] - peak[at[:3]]), "powers")
        total = te.compute(rows, lambda *at: te.sum(powers[*at, t], t), "total")
        share = te.compute(rows, lambda *at: 1 / te.maximum(total[at], 0.5), "share")  # the peak's power is 1
        return te.compute(x.shape, lambda *at: powers[at] * share[at[:3]], "softmax")
