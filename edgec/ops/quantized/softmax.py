"""TFLite's 8-bit softmax."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec import te
from edgec.ops.elementwise import broadcast_read
from edgec.ops.operator import Operand, Operator, Value
from edgec.ops.quantized.fixed_point import INT32_MAX, Multiplier
from edgec.ops.quantized.functions import exp_of_negative, reciprocal, tabulate
from edgec.ops.quantized.scaling import Storage
from edgec.ops.quantized.table import look_up
from edgec.ops.reduction import reduce_over

_DIFFERENCE_BITS = 5  # integer bits of beta * (x - max)
_SUM_BITS = 12  # integer bits of the sum of the powers


class QuantizedSoftmax(Operator):
    """Along the last axis. The output's type spans 0 to 1, whatever its quantisation says."""

    beta: float = 1.0
    pattern = "anchor"

    def define(self, y: Value, x: Operand) -> te.Tensor:
        dtype, axes = y.dtype, [x.ndim - 1]
        table = _powers(self.beta * float(x.value.scale))
        peak = reduce_over(te.max, x.__getitem__, x.shape, axes, "peak")
        powers = te.compute(x.shape, lambda *at: look_up(table, broadcast_read(peak, at) - x[at]), name="powers")
        total = reduce_over(te.sum, lambda at: te.rounding_shr(powers[at], _SUM_BITS), x.shape, axes, "total")
        factor = te.compute(total.shape, lambda *at: reciprocal(total[at])[0], name="factor")
        most = _SUM_BITS + 31 - dtype.bits
        shift = te.compute(total.shape, lambda *at: te.minimum(most - te.clz(total[at]), 32), name="shift")
        storage = Storage(dtype, dtype.limits[0], *dtype.limits)

        def element(*at: te.Value) -> te.Value:
            share = te.rounding_mul_high(powers[at], broadcast_read(factor, at))
            return storage.store(te.rounding_shr(share, broadcast_read(shift, at)), fits_16_bits=True)

        return te.compute(x.shape, element, name="softmax")


@lru_cache(maxsize=64)
def _powers(step: float) -> NDArray[Any]:
    """exp(-step * distance) in Q0, for each distance from the greatest byte."""
    fraction_bits = 31 - _DIFFERENCE_BITS
    multiplier = Multiplier.of(min(step * 2**fraction_bits, INT32_MAX))
    distances = np.arange(256)
    within = distances <= (2**_DIFFERENCE_BITS - 1 << fraction_bits) >> multiplier.left
    exponents = multiplier.times(-distances * within).astype(np.int32)
    return np.where(within, tabulate(lambda x: exp_of_negative(x, _DIFFERENCE_BITS), exponents), 0)
