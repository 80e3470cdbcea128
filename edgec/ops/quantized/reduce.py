"""TFLite's 8-bit sums, means and L2 normalisation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from edgec import te
from edgec.ir.dtypes import INT32, UINT8
from edgec.ops.elementwise import broadcast_read
from edgec.ops.operator import Operand, Operator, Value
from edgec.ops.quantized.fixed_point import Multiplier, channel_constant
from edgec.ops.quantized.functions import inverse_sqrt, scaled
from edgec.ops.quantized.scaling import Rescale, Storage, ratio, zero_point
from edgec.ops.quantized.sequences import cheapest_requantizer
from edgec.ops.reduction import reduce_over


@dataclass(frozen=True)
class QuantizedSum(Operator):
    """The output may keep the reduced axes or drop them."""

    axes: tuple[int, ...]
    mean: bool = False
    pattern: ClassVar = "anchor"

    def define(self, inputs: Sequence[Operand], outputs: Sequence[Value]) -> Sequence[te.Tensor]:
        (source,), (output,) = inputs, outputs
        x, zero = source.tensor, zero_point(source.value)
        count = math.prod(x.shape[axis] for axis in self.axes)
        multiplier = Multiplier.of(ratio(source.value, output))
        if self.mean:
            shift = np.minimum(count.bit_length() - 1, 31 + multiplier.exponent)
            multiplier = Multiplier((multiplier.mantissa << shift) // count, multiplier.exponent - shift)
        low, high = ((end - zero) * count for end in x.dtype.limits)
        requantizer = cheapest_requantizer(Rescale.by(multiplier, Storage.of(output)), low, high)
        add = partial(te.sum, init=channel_constant(requantizer.offset - zero * count, 0, "bias"))
        sums = reduce_over(add, lambda at: x[at].astype(INT32), x.shape, self.axes, "sums", len(output.shape) == x.ndim)
        return [te.compute(output.shape, lambda *at: requantizer.apply(sums[at]), name="requantized")]


@dataclass(frozen=True)
class QuantizedL2Normalize(Operator):
    """Along the last axis. The output's type spans -1 to 1, whatever its quantisation says."""

    pattern: ClassVar = "anchor"

    def define(self, inputs: Sequence[Operand], outputs: Sequence[Value]) -> Sequence[te.Tensor]:
        x, zero = inputs[0].tensor, channel_constant(zero_point(inputs[0].value), 0, "zero_point")

        def steps(at: Sequence[te.Value]) -> te.Value:
            return x[at].astype(INT32) - zero

        squares = reduce_over(te.sum, lambda at: steps(at) * steps(at), x.shape, [x.ndim - 1], "squares")
        factor, shift = te.compute(squares.shape, lambda *at: inverse_sqrt(squares[at]), name="inverse_length")
        storage = Storage(x.dtype, x.dtype.limits[0] + 128, *x.dtype.limits)
        early = 7 * (x.dtype == UINT8)  # the two types take the factor of 128 on different sides of a rounding

        def element(*at: te.Value) -> te.Value:
            exponent = 7 - early - broadcast_read(shift, at)
            return storage.store(scaled(steps(at) << early, broadcast_read(factor, at), exponent))

        return [te.compute(x.shape, element, name="l2_normalize")]
