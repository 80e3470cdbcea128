"""Transcendental functions as straight-line arithmetic, which vectorises and needs no libm.

They take float32, or float16 by way of it, and are within 3 ulp. Coefficients are minimax fits, lowest power first.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from edgec.errors import ProgramError
from edgec.ir.dtypes import FLOAT16, FLOAT32, FLOAT64, INT32
from edgec.lang import functions as f
from edgec.lang.value import Scalar, Value, as_value, number, unify

__all__ = ["cos", "erf", "exp", "expm1", "log", "log1p", "power", "sigmoid", "sin", "tanh"]

_EXPM1 = (0.49999997, 0.16666546, 0.04166744, 0.008366253, 0.0013870283)  # (e^r - 1 - r) / r^2, |r| <= ln(2) / 2
# (log(1 + r) - r) / r^2, for 1 + r between sqrt(1/2) and sqrt(2)
_LOG1P = (-0.49999988, 0.33333325, -0.2500161, 0.20002013, -0.1660843, 0.14180596, -0.132475, 0.12914729, -0.0762317)
# -log(erfc(x)) / x - 1, from 0 to 4
_ERF = (0.12837921, 0.63661623, 0.10281739, -0.01933354, 0.00022703382, 0.0012328629, -0.00037303075, 3.943392e-05)
# The eighth root of the normal distribution's tail, from 0 to 5.5
_TAIL = (0.9170041, -0.091460116, -0.031908188, -7.277386e-4, 1.5791907e-3, -1.8618342e-5, -4.012249e-5, 3.59902e-6)
_SIN = (-0.1666666, 0.008333069, -0.00019809778, 2.6061032e-06)  # (sin(r) - r) / r^3 in r^2, |r| <= pi / 2

_LN2 = math.log(2)
_LN2_HIGH = 0.693359375  # so few bits that its multiples are exact
_PI_PARTS = (3.141592502593994, 1.5099578831723193e-07, 1.0780605716316238e-14)  # the first two have 24 bits
_ROUNDER = 3 << 22  # a float32 this large has its units in its lowest bits
_SIGN = -(1 << 31)


def _in_float32(function: Callable[[Value], Value]) -> Callable[[Scalar], Value]:
    @functools.wraps(function)
    def widened(x: Scalar) -> Value:
        value = x if isinstance(x, Value) else f.const(x, FLOAT32)
        _check_type(function.__name__, value)
        return function(value.astype(FLOAT32)).astype(value.dtype)

    return widened


def _check_type(name: str, x: Value) -> None:
    if x.dtype not in (FLOAT16, FLOAT32):
        raise ProgramError(f'{name} takes float16 or float32, not {x.dtype}. Convert it with .astype("float32").')


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = f.const(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = f.fma(result, x, coefficient) if x.dtype == FLOAT32 else result * x + coefficient
    return result


def _with_sign_of(magnitude: Value, x: Value) -> Value:
    return f.bitcast(f.bitcast(abs(magnitude), INT32) | f.bitcast(x, INT32) & _SIGN, FLOAT32)


def _power_of_two(n: Value) -> Value:
    return f.bitcast(n + 127 << 23, FLOAT32)


def _reduce_exp(x: Value) -> tuple[Value, Value]:
    """The int32 n and the remainder r of x = n * ln(2) + r."""
    n = f.round(x * (1 / _LN2))
    return n.astype(INT32), f.fma(n, _LN2_HIGH - _LN2, f.fma(n, -_LN2_HIGH, x))


def _expm1(x: Value) -> Value:
    """For |x| < 87."""
    n, r = _reduce_exp(x)
    scale = _power_of_two(n)
    return f.fma(f.fma(r * r, _polynomial(r, _EXPM1), r), scale, scale - 1)


def _reduce_log(x: Value) -> tuple[Value, Value]:
    """The int32 n and the r near 0 of x = 2^n * (1 + r), for a positive finite x."""
    subnormal = x < 2.0**-126
    bits = f.bitcast(f.if_then_else(subnormal, x * 2.0**24, x), INT32)
    n = bits - 0x3F3504F3 >> 23  # the bits of sqrt(1/2)
    return f.if_then_else(subnormal, n - 24, n), f.bitcast(bits - (n << 23), FLOAT32) - 1


def _log_at_edges(x: Value, regular: Value) -> Value:
    positive = f.if_then_else(x < math.inf, regular, math.inf)
    return f.if_then_else(x > 0, positive, f.if_then_else(x == 0, f.const(-math.inf, regular.dtype), math.nan))


@_in_float32
def exp(x: Value) -> Value:
    """e to the power x."""
    n, r = _reduce_exp(f.clip(x, -104, 89))
    # Scaling in two steps reaches subnormals and infinity. For NaN, n is 0 and the bits pass through.
    half = n >> 1
    scaled = f.bitcast(_polynomial(r, (1, 1, *_EXPM1)), INT32) + (half << 23)
    return f.bitcast(scaled, FLOAT32) * _power_of_two(n - half)


@_in_float32
def normal_exp(x: Value) -> Value:
    """exp for less: it gives 0 in place of a subnormal, and infinity from 88.4."""
    x = f.clip(x, -88, 89)
    biased = f.fma(x, 1 / _LN2, _ROUNDER + 127)
    r = f.fma(biased - (_ROUNDER + 127), -_LN2, x)
    return _polynomial(r, (1, 1, *_EXPM1)) * f.bitcast(f.bitcast(biased, INT32) << 23, FLOAT32)


@_in_float32
def expm1(x: Value) -> Value:
    """exp(x) - 1, accurate near 0."""
    return f.if_then_else(x > 80, exp(x), _with_sign_of(_expm1(f.maximum(x, -80)), x))


@_in_float32
def log(x: Value) -> Value:
    """The natural logarithm: -inf at 0, NaN below."""
    n, r = _reduce_log(x)
    return _log_at_edges(x, f.fma(n.astype(FLOAT32), _LN2, f.fma(r * r, _polynomial(r, _LOG1P), r)))


@_in_float32
def log1p(x: Value) -> Value:
    """log(1 + x), accurate near 0."""
    total = x + 1
    lost = f.if_then_else((total > 0) & (total < 2.0**24), (x - (total - 1)) / total, 0)
    return f.if_then_else(total == 1, x, log(total) + lost)


@_in_float32
def tanh(x: Value) -> Value:
    """The hyperbolic tangent."""
    grown = _expm1(f.minimum(abs(x), 10) * 2)
    return _with_sign_of(grown / (grown + 2), x)


@_in_float32
def sigmoid(x: Value) -> Value:
    """1 / (1 + exp(-x))."""
    small = exp(-abs(x))
    return f.if_then_else(x < 0, small, 1) / (small + 1)


@_in_float32
def erf(x: Value) -> Value:
    """The error function."""
    size = f.minimum(abs(x), 4)
    return _with_sign_of(_expm1(-f.fma(size, _polynomial(size, _ERF), size)), x)


@_in_float32
def gelu(x: Value) -> Value:
    """x times the normal distribution up to x. Apart from its last rounding, the error is absolute: under 5e-7."""
    size = f.minimum(abs(x), 5.5)
    return f.fma(-size, _whole_power(_polynomial(size, _TAIL), 8), f.maximum(x, 0))


def _sine(x: Value, half_turns: float) -> Value:
    """sin(x + half_turns * pi)."""
    wide = x.astype(FLOAT64)
    n = f.round(wide * (1 / math.pi) + half_turns)
    for part in _PI_PARTS:
        wide = wide - (n - half_turns) * part
    r = f.clip(wide.astype(FLOAT32), -math.pi / 2, math.pi / 2)
    result = f.clip(f.fma(r * r, _polynomial(r * r, _SIN) * r, r), -1, 1)
    return f.if_then_else(n.astype(INT32) & 1 == 1, -result, result)


@_in_float32
def sin(x: Value) -> Value:
    """The sine. Beyond 1e8 it loses accuracy, but stays between -1 and 1."""
    return f.if_then_else(x == 0, x, _sine(x, 0))


@_in_float32
def cos(x: Value) -> Value:
    """The cosine. Beyond 1e8 it loses accuracy, but stays between -1 and 1."""
    return _sine(x, 0.5)


def power(base: Scalar, exponent: Scalar) -> Value:
    """`base ** exponent`, with C's special cases. An integer needs a whole exponent known at compile time."""
    if not isinstance(exponent, Value):
        value, n = as_value(base), number(exponent)
        if value.dtype.is_integer and isinstance(n, int):
            if not 0 <= n <= value.dtype.bits:
                raise ProgramError(
                    f"an integer's exponent must be from 0 to its width. Convert {value.dtype} to a float."
                )
            return _whole_power(value, n)
        if value.dtype.is_float and n in (-1, 0, 1, 2, 3, 4):
            return 1 / value if n < 0 else _whole_power(value, int(n))
    x, y = map(Value, unify(base, exponent))
    _check_type("a power with this exponent", x)
    return _real_power(x.astype(FLOAT32), y.astype(FLOAT32)).astype(x.dtype)


Value.__pow__, Value.__rpow__ = power, lambda exponent, base: power(Value(unify(base, exponent)[0]), exponent)


def _whole_power(x: Value, n: int) -> Value:
    if n < 2:
        return x if n else f.const(1, x.dtype)
    root = _whole_power(x, n // 2)
    return root * root * x if n % 2 else root * root


def _real_power(x: Value, y: Value) -> Value:
    # An error in y * log(x) is a relative error in the result, so that product is formed in float64.
    n, r = _reduce_log(abs(x))
    s = r.astype(FLOAT64) / (r.astype(FLOAT64) + 2)
    logarithm = n.astype(FLOAT64) * _LN2 + s * _polynomial(s * s, [2 / (2 * k + 1) for k in range(7)])
    product = f.clip(_log_at_edges(abs(x), logarithm) * y, -110, 110)
    high = product.astype(FLOAT32)
    size = f.if_then_else((abs(x) == 1) | (y == 0), 1, exp(high) * (1 + (product - high).astype(FLOAT32)))
    whole = f.floor(y) == y
    signed = f.if_then_else(whole & (f.floor(y * 0.5) != y * 0.5), _with_sign_of(size, x), size)
    return f.if_then_else(~whole & (x < 0) & (x > -math.inf), math.nan, signed)
