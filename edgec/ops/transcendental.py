"""The functions that models use beyond those of `edgec.te`, and float64 forms of the exponentials and logarithms.

Each takes a float of any width. The others of float64 have float32's precision.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from edgec import te
from edgec.ir.dtypes import FLOAT32, FLOAT64

_LN2 = math.log(2)
_LN2_PARTS = (0.693359375, -2.1219444005469057e-4)  # the first has so few bits that its multiples are exact
_FRACTION_BITS, _BIAS = 52, 1023
_ROOT_OF_HALF = 0x3FE6A09E667F3BCD  # its bits


def _series(x: te.Value, coefficients: Sequence[float]) -> te.Value:
    total = te.const(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = te.fma(total, x, coefficient)
    return total


def _with_sign_of(magnitude: te.Value, x: te.Value) -> te.Value:
    return te.if_then_else(x == 0, x, te.if_then_else(x < 0, -magnitude, magnitude))


def _power_of_two(n: te.Value) -> te.Value:
    return te.bitcast(n + _BIAS << _FRACTION_BITS, FLOAT64)


def _small_expm1(r: te.Value) -> te.Value:
    """For |r| <= ln(2) / 2."""
    return r * _series(r, [1 / math.factorial(k) for k in range(1, 14)])


def in_single(function: Callable[..., te.Value]) -> Callable[..., te.Value]:
    return lambda x: function(x.astype(FLOAT32)).astype(x.dtype)


def exp(x: te.Value) -> te.Value:
    if x.dtype != FLOAT64:
        return te.exp(x)
    x = te.clip(x, -746, 710)
    whole = te.round(x * (1 / _LN2))
    r, n = x - whole * _LN2_PARTS[0] - whole * _LN2_PARTS[1], whole.astype("int64")
    return (1 + _small_expm1(r)) * _power_of_two(n >> 1) * _power_of_two(n - (n >> 1))  # two steps reach subnormals


def expm1(x: te.Value) -> te.Value:
    return te.if_then_else(abs(x) < _LN2 / 2, _small_expm1(x), exp(x) - 1) if x.dtype == FLOAT64 else te.expm1(x)


def log(x: te.Value) -> te.Value:
    if x.dtype != FLOAT64:
        return te.log(x)
    subnormal = x < 2.0**-1022
    bits = te.bitcast(te.if_then_else(subnormal, x * 2.0**54, x), "int64")
    n = bits - _ROOT_OF_HALF >> _FRACTION_BITS
    near_one = te.bitcast(bits - (n << _FRACTION_BITS), FLOAT64)
    s = (near_one - 1) / (near_one + 1)
    regular = te.if_then_else(subnormal, n - 54, n).astype(FLOAT64) * _LN2
    regular += s * _series(s * s, [2 / (2 * k + 1) for k in range(11)])
    edge = te.if_then_else(x == 0, -math.inf, te.if_then_else(x < 0, math.nan, x))
    return te.if_then_else((x > 0) & (x < math.inf), regular, edge)


def log1p(x: te.Value) -> te.Value:
    if x.dtype != FLOAT64:
        return te.log1p(x)
    total = x + 1
    lost = te.if_then_else((total > 0) & (total < 2.0**53), (x - (total - 1)) / total, 0)
    return te.if_then_else(total == 1, x, log(total) + lost)


def tanh(x: te.Value) -> te.Value:
    if x.dtype != FLOAT64:
        return te.tanh(x)
    grown = expm1(te.minimum(abs(x), 20) * 2)
    return _with_sign_of(grown / (grown + 2), x)


def sigmoid(x: te.Value) -> te.Value:
    if x.dtype != FLOAT64:
        return te.sigmoid(x)
    small = exp(-abs(x))
    return te.if_then_else(x < 0, small, 1) / (small + 1)


def log_add_exp(a: te.Value, b: te.Value) -> te.Value:
    """Equal infinities have no difference."""
    return te.maximum(a, b) + te.if_then_else(a == b, _LN2, log1p(exp(-abs(a - b))))


def _half_exp(x: te.Value) -> te.Value:
    """exp(x) / 2, which is finite a little beyond where exp(x) is."""
    root = exp(x * 0.5)
    return root * 0.5 * root


def sinh(x: te.Value) -> te.Value:
    grown = expm1(abs(x))
    return _with_sign_of(te.if_then_else(abs(x) > 20, _half_exp(abs(x)), (grown + grown / (grown + 1)) * 0.5), x)


def cosh(x: te.Value) -> te.Value:
    half = _half_exp(abs(x))
    return half + 0.25 / half


def asinh(x: te.Value) -> te.Value:
    a = abs(x)
    return _with_sign_of(te.if_then_else(a > 1e9, log(a) + _LN2, log1p(a + a * a / (1 + te.sqrt(1 + a * a)))), x)


def acosh(x: te.Value) -> te.Value:
    return te.if_then_else(x > 1e9, log(x) + _LN2, log1p(x - 1 + te.sqrt(x - 1) * te.sqrt(x + 1)))


def atanh(x: te.Value) -> te.Value:
    return _with_sign_of(log1p(2 * abs(x) / (1 - abs(x))) * 0.5, x)


def _angle(rise: te.Value, run: te.Value) -> te.Value:
    """In the first quadrant. It is measured from the nearest of 0, 45 and 90 degrees, where the series is short."""
    low, high = rise <= run * math.tan(math.pi / 8), rise * math.tan(math.pi / 8) > run
    above = te.if_then_else(low, rise, te.if_then_else(high, -run, rise - run))
    t = above / te.if_then_else(low, run, te.if_then_else(high, rise, rise + run))
    base = te.if_then_else(low, 0, te.if_then_else(high, te.const(math.pi / 2, t.dtype), math.pi / 4))
    return base + t * _series(t * t, [(-1) ** k / (2 * k + 1) for k in range(20 if t.dtype == FLOAT64 else 9)])


def atan(x: te.Value) -> te.Value:
    return _with_sign_of(_angle(abs(x), te.const(1, x.dtype)), x)


def asin(x: te.Value) -> te.Value:
    return _with_sign_of(_angle(abs(x), te.sqrt((1 - x) * (1 + x))), x)


def acos(x: te.Value) -> te.Value:
    return 2 * _angle(te.sqrt(1 - x), te.sqrt(1 + x))
