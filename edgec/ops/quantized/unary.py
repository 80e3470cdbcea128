"""TFLite's functions of one 8-bit tensor, as tables for `LookupTable`.

Whether scales are combined in float32 or float64 follows the reference, since a last bit can move an entry.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec import te
from edgec.ops.operator import NO_CLAMP, Clamp, Value
from edgec.ops.quantized.fixed_point import Integers, Multiplier, round_away, rounding_mul_high, shift_away
from edgec.ops.quantized.functions import inverse_sqrt, scaled, tabulate
from edgec.ops.quantized.scaling import Storage, ratio
from edgec.ops.quantized.table import every_byte

Table = NDArray[Any]
RealFunction = Callable[[NDArray[np.float32]], NDArray[Any]]


def _steps(x: Value) -> Integers:
    return every_byte(x.dtype).astype(np.int64) - x.zero_point


def through_reals(function: RealFunction, x: Value, y: Value) -> Table:
    with np.errstate(all="ignore"):
        results = function(_steps(x).astype(np.float32) * x.scale).astype(np.float32) * (1 / y.scale)
    return Storage.of(y).stored(round_away(np.clip(np.nan_to_num(results), -1024, 1024)))


def clip(x: Value, y: Value, clamp: Clamp = NO_CLAMP) -> Table:
    return Storage.of(y, clamp).stored(Multiplier.of(ratio(x, y)).times(_steps(x)))


def absolute(x: Value, y: Value) -> Table:
    return Storage.of(y).stored(Multiplier.of(ratio(x, y)).times(np.abs(_steps(x))))


def leaky_relu(x: Value, y: Value, alpha: float) -> Table:
    below = Multiplier.of(float(x.scale) * alpha / float(y.scale)).times(_steps(x))
    return np.where(_steps(x) >= 0, clip(x, y), Storage.of(y).stored(below))


def concatenated(x: Value, y: Value) -> Table:
    """How CONCATENATION brings a uint8 input to the output's quantisation."""
    factor = x.scale * (1 / y.scale)
    return Storage.of(y).stored(round_away(every_byte(x.dtype) * factor + np.float32(-x.zero_point) * factor))


def rsqrt(x: Value, y: Value) -> Table:
    """Zero and below give the greatest output."""

    def in_20_bits(steps: te.Value) -> te.Value:
        root, shift = inverse_sqrt(steps)
        return scaled(te.const(1), root, 20 - shift)

    real = Multiplier.of(1 / float(np.sqrt(x.scale) * y.scale))
    results = Multiplier(real.mantissa, real.exponent - 20).times(tabulate(in_20_bits, _steps(x).astype(np.int32)))
    return Storage.of(y).stored(np.where(_steps(x) > 0, results, 1024))


def hard_swish(x: Value, y: Value) -> Table:
    """In 16 bits: x on the output's scale, times a gate that maps [-3, 3] to [0, 1]."""

    def in_16_bits(real: np.float32) -> tuple[int, int]:
        multiplier = Multiplier.of(real)
        return min(int(multiplier.mantissa[0]) + 2**15 >> 16, 2**15 - 1), int(multiplier.exponent[0])

    def saturated(values: Integers) -> Integers:
        return np.clip(values, -(2**15), 2**15 - 1)

    fine, fine_scale = _steps(x) << 7, x.scale / 128
    factor, exponent = in_16_bits(fine_scale / np.float32(3 / 32768))
    gate = rounding_mul_high(saturated(fine << min(max(exponent - 1, 0), 16)), factor, 16)
    gate = (saturated(gate * 2) if exponent > 0 else shift_away(gate, -exponent)) + 2**15 >> 1
    factor, exponent = in_16_bits(fine_scale / y.scale)
    product = np.trunc(gate * rounding_mul_high(fine, factor, 16) / 2**15)
    return Storage.of(y).stored(shift_away(product, -exponent) if exponent <= 0 else product * 2.0**exponent)
