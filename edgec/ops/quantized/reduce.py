"""TFLite's 8-bit sums, means and L2 normalisation."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from edgec import te
from edgec.ir.dtypes import INT32, UINT8
from edgec.ops.elementwise import broadcast_read
from edgec.ops.operator import Operand, Operator, Value
from edgec.ops.quantized.fixed_point import Multiplier, channel_constant
from edgec.ops.quantized.functions import inverse_sqrt, scaled
from edgec.ops.quantized.scaling import Rescale, Storage, ratio
from edgec.ops.quantized.sequences import cheapest_requantizer
from edgec.ops.reduction import Reduction, reduce_over


class QuantizedSum(Reduction):
    """Of the kind "sum" or "mean"."""

    def define(self, output: Value, x: Operand) -> te.Tensor:
        zero, count, multiplier = x.value.zero_point, self.count(x), Multiplier.of(ratio(x.value, output))
        if self.kind == "mean":
            shift = np.minimum(count.bit_length() - 1, 31 + multiplier.exponent)
            multiplier = Multiplier((multiplier.mantissa << shift) // count, multiplier.exponent - shift)
        low, high = ((end - zero) * count for end in x.dtype.limits)
        requantizer = cheapest_requantizer(Rescale.by(multiplier, Storage.of(output)), low, high)
        add = partial(te.sum, init=channel_constant(requantizer.offset - zero * count, 0, "bias"))
        sums = reduce_over(add, lambda at: x[at].astype(INT32), x.shape, self.axes, "sums", self.keep)
        return te.compute(output.shape, lambda *at: requantizer.apply(sums[at]), name="requantized")


class QuantizedL2Normalize(Operator):
    """Along the last axis. The output's type spans -1 to 1, whatever its quantisation says."""

    pattern = "anchor"

    def define(self, y: Value, x: Operand) -> te.Tensor:
        zero = channel_constant(x.value.zero_point, 0, "zero_point")

        def steps(at: Sequence[te.Value]) -> te.Value:
            return x[at].astype(INT32) - zero

        squares = reduce_over(te.sum, lambda at: steps(at) * steps(at), x.shape, [x.ndim - 1], "squares")
        factor, shift = te.compute(squares.shape, lambda *at: inverse_sqrt(squares[at]), name="inverse_length")
        storage = Storage(x.dtype, x.dtype.limits[0] + 128, *x.dtype.limits)
        early = 7 * (x.dtype == UINT8)  # the two types take the factor of 128 on different sides of a rounding

        def element(*at: te.Value) -> te.Value:
            exponent = 7 - early - broadcast_read(shift, at)
            return storage.store(scaled(steps(at) << early, broadcast_read(factor, at), exponent))

        return te.compute(x.shape, element, name="l2_normalize")
