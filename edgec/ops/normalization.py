"""Float operators that scale each element by statistics of its row."""

from __future__ import annotations

import math
from collections.abc import Sequence

from edgec import te
from edgec.ops.elementwise import FUNCTIONS, broadcast_read
from edgec.ops.operator import Operand, Operator, Value
from edgec.ops.reduction import reduce_over


class Softmax(Operator):
    """exp(beta * x) over its sum along `axis`, or the logarithm of that. `beta` is positive."""

    axis: int
    beta: float = 1.0
    log: bool = False
    pattern = "anchor"

    def define(self, y: Value, x: Operand) -> te.Tensor:
        axes = [self.axis]
        peak = reduce_over(te.max, x.__getitem__, x.shape, axes, "peak")

        def shifted(at: Sequence[te.Value]) -> te.Value:
            difference = x[tuple(at)] - broadcast_read(peak, at)
            return difference if self.beta == 1 else difference * self.beta

        powers = te.compute(x.shape, lambda *at: FUNCTIONS["exp"](shifted(at)), name="powers")
        if self.log:
            # The peak's own 1 stays out of the sum, or a confident row would lose its small terms to rounding.
            rest = reduce_over(
                te.sum, lambda at: te.if_then_else(powers[at] == 1, 0, powers[at]), x.shape, axes, "rest"
            )
            ties = reduce_over(te.sum, lambda at: (powers[at] == 1).astype(x.dtype), x.shape, axes, "ties")
            offset = te.compute(rest.shape, lambda *at: FUNCTIONS["log1p"](ties[at] - 1 + rest[at]), name="offset")
            return te.compute(x.shape, lambda *at: shifted(at) - broadcast_read(offset, at), name="log_softmax")
        total = reduce_over(te.sum, powers.__getitem__, x.shape, axes, "total")
        factor = te.compute(total.shape, lambda *at: 1 / total[at], name="factor")
        return te.compute(x.shape, lambda *at: powers[at] * broadcast_read(factor, at), name="softmax")


class Normalize(Operator):
    """(x - mean) / sqrt(variance + epsilon) over `axes`: the core of layer, instance and group normalisation."""

    axes: tuple[int, ...]
    epsilon: float
    centred: bool = True  # or the mean counts as 0, as in RMS normalisation
    pattern = "anchor"

    def define(self, y: Value, x: Operand) -> te.Tensor:
        count = te.cast(math.prod(x.shape[axis] for axis in self.axes), x.dtype)
        total = reduce_over(te.sum, x.__getitem__, x.shape, self.axes, "total")
        mean = te.compute(total.shape, lambda *at: total[at] / count, name="mean")

        def centred(at: Sequence[te.Value]) -> te.Value:
            return x[tuple(at)] - broadcast_read(mean, at) if self.centred else x[tuple(at)]

        # A second pass over centred values: E[x^2] - mean^2 cancels badly in float32.
        squares = reduce_over(te.sum, lambda at: centred(at) * centred(at), x.shape, self.axes, "squares")
        factor = te.compute(total.shape, lambda *at: 1 / te.sqrt(squares[at] / count + self.epsilon), name="factor")
        return te.compute(x.shape, lambda *at: centred(at) * broadcast_read(factor, at), name="normalize")


class L2Normalize(Operator):
    """x / max(length, epsilon), where the length is Euclidean along `axis`."""

    axis: int
    epsilon: float
    pattern = "anchor"

    def define(self, y: Value, x: Operand) -> te.Tensor:
        squares = reduce_over(te.sum, lambda at: x[at] * x[at], x.shape, [self.axis], "squares")
        factor = te.compute(squares.shape, lambda *at: 1 / te.max(te.sqrt(squares[at]), self.epsilon), name="factor")
        return te.compute(x.shape, lambda *at: x[at] * broadcast_read(factor, at), name="l2_normalize")
