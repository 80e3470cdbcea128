"""TFLite's quantised softmax, and its logarithm."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec import te
from edgec.ir.dtypes import INT16, INT32
from edgec.ops.elementwise import broadcast_read
from edgec.ops.operator import Operand, Operator, Value
from edgec.ops.quantized.fixed_point import INT32_MAX, INT32_MIN, Multiplier
from edgec.ops.quantized.functions import exp_of_negative, logarithm, reciprocal, shift_away, tabulate
from edgec.ops.quantized.scaling import Storage
from edgec.ops.quantized.steps import interpolation
from edgec.ops.quantized.table import look_up
from edgec.ops.reduction import reduce_over

_DIFFERENCE_BITS = 5  # integer bits of beta * (x - max)
_SUM_BITS = 12  # integer bits of the sum of the powers


class QuantizedSoftmax(Operator):
    """Along the last axis. The output's type spans 0 to 1, whatever its quantisation says."""

    beta: float = 1.0
    pattern = "anchor"

    def define(self, y: Value, x: Operand) -> te.Tensor:
        dtype, (_, powers, total) = y.dtype, _sums(x, self.beta * float(x.value.scale))
        factor = te.compute(total.shape, lambda *at: reciprocal(total[at])[0], name="factor")
        most = _SUM_BITS + 31 - dtype.bits
        shift = te.compute(total.shape, lambda *at: te.minimum(most - te.clz(total[at]), 32), name="shift")
        storage = Storage(dtype, dtype.limits[0], *dtype.limits)

        def element(*at: te.Value) -> te.Value:
            share = te.rounding_mul_high(powers[at], broadcast_read(factor, at))
            return storage.store(te.rounding_shr(share, broadcast_read(shift, at)), fits_16_bits=True)

        return te.compute(x.shape, element, name="softmax")


class QuantizedLogSoftmax(Operator):
    """Along the last axis, of bytes. The output's type spans -16 to 0."""

    pattern = "anchor"

    def define(self, y: Value, x: Operand) -> te.Tensor:
        (peak, _, total), exponents = _sums(x, float(x.value.scale)), _exponents(float(x.value.scale))
        offset = te.compute(total.shape, lambda *at: logarithm(total[at], _SUM_BITS), name="offset")
        storage = Storage(y.dtype, y.dtype.limits[1], *y.dtype.limits)

        def element(*at: te.Value) -> te.Value:
            exponent = look_up(exponents, broadcast_read(peak, at) - x[at])
            return storage.store(shift_away(te.sat_sub(exponent, broadcast_read(offset, at)), 27 - _DIFFERENCE_BITS))

        return te.compute(x.shape, element, name="log_softmax")


class WideSoftmax(Operator):
    """Along the last axis, of int16. The powers and the reciprocal of their sum come from tables."""

    beta: float = 1.0
    pattern = "anchor"

    def define(self, y: Value, x: Operand) -> te.Tensor:
        axes, (low, high) = [x.ndim - 1], INT16.limits
        multiplier = Multiplier.of(float(x.value.scale * np.float32(self.beta)) / (10 / 65535))
        exp = interpolation(np.exp, (np.float32(10 / 65535), high), (np.float32(2 / 65535), 0), np.float64)
        inverse = interpolation(
            lambda x: 1 / (1 + x), (np.float32(1 / 65535), low), (np.float32(2 / 65535), 0), np.float64
        )
        peak = reduce_over(te.max, x.__getitem__, x.shape, axes, "peak")

        def power(*at: te.Value) -> te.Value:
            distance = x[at].astype(INT32) - broadcast_read(peak, at).astype(INT32)
            return exp(te.clip(multiplier.apply(distance) + high, low, high))

        powers = te.compute(x.shape, power, name="powers")
        total = reduce_over(te.sum, powers.__getitem__, x.shape, axes, "total")

        def reciprocal(*at: te.Value) -> tuple[te.Value, te.Value]:
            zeros = te.clz(total[at])
            return inverse(te.clip(te.rounding_shr(total[at] << zeros - 1, 14) - 3 * 2**15, low, high)), 31 - zeros

        factor, shift = te.compute(total.shape, reciprocal, name="reciprocal")

        def element(*at: te.Value) -> te.Value:
            share = te.rounding_shr(powers[at] * broadcast_read(factor, at), broadcast_read(shift, at))
            return te.clip(share, 0, high).astype(INT16)

        return te.compute(x.shape, element, name="softmax")


def _sums(x: te.Tensor, step: float) -> tuple[te.Tensor, te.Tensor, te.Tensor]:
    """Each row's greatest byte, each element's power, and their sum."""
    table, axes = _powers(step), [x.ndim - 1]
    peak = reduce_over(te.max, x.__getitem__, x.shape, axes, "peak")
    powers = te.compute(x.shape, lambda *at: look_up(table, broadcast_read(peak, at) - x[at]), name="powers")
    return peak, powers, reduce_over(te.sum, lambda at: te.rounding_shr(powers[at], _SUM_BITS), x.shape, axes, "total")


def _exponents(step: float) -> NDArray[Any]:
    """-step * distance in Q5, for each distance from the greatest byte; the least int32 where that is below -31."""
    fraction_bits = 31 - _DIFFERENCE_BITS
    multiplier = Multiplier.of(min(step * 2**fraction_bits, INT32_MAX))
    distances = np.arange(256)
    within = distances <= (2**_DIFFERENCE_BITS - 1 << fraction_bits) >> multiplier.left
    return np.where(within, multiplier.times(-distances * within), INT32_MIN).astype(np.int32)


@lru_cache(maxsize=64)
def _powers(step: float) -> NDArray[Any]:
    """Their powers, in Q0."""
    exponents = _exponents(step)
    return np.where(exponents > INT32_MIN, tabulate(lambda x: exp_of_negative(x, _DIFFERENCE_BITS), exponents), 0)
