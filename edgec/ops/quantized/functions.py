"""The fixed-point functions behind TFLite's softmax, division, normalisation and LSTM, to the last bit.

Values are int16 or int32. Qn has a sign bit, n integer bits, and the rest as its fraction; a product of Qm and Qn
is Q(m+n).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec import te
from edgec.ir.dtypes import INT32, INT64
from edgec.ir.interpreter import interpret

_times = te.rounding_mul_high


def tabulate(function: Callable[[te.Value], te.Value], arguments: NDArray[Any]) -> NDArray[Any]:
    """The function's value for each argument, computed now."""
    x = te.placeholder(arguments.shape, arguments.dtype, name="x")
    y = te.compute(x.shape, lambda i: function(x[i]), name="y")
    return np.asarray(interpret(te.create_prim_func([x, y]), {"x": arguments})["y"])


def shift_away(x: te.Value, amount: te.Value | int) -> te.Value:
    """A right shift, by up to the width, that rounds halves away from zero."""
    sign = x >> x.dtype.bits - 1
    if isinstance(amount, int):
        return te.rounding_shr(te.sat_add(x, sign), amount) if amount else x
    return te.rounding_shr(te.sat_add(x, te.if_then_else(amount > 0, sign, 0)), amount)


def _doubled(x: te.Value, times: int) -> te.Value:
    for _ in range(times):
        x = te.sat_add(x, x)
    return x


def _fixed(real: float, integer_bits: int, like: te.Value) -> int:
    return min(round(real * 2 ** (like.dtype.bits - 1 - integer_bits)), like.dtype.limits[1])


def exp_of_negative(x: te.Value, integer_bits: int) -> te.Value:
    """Q0. A series around -1/8 covers the last quarter, and each higher bit of -x contributes one factor."""
    fraction_bits, quarter = x.dtype.bits - 1 - integer_bits, _fixed(0.25, integer_bits, x)
    part = (x & quarter - 1) - quarter
    t = (part << integer_bits) + _fixed(1 / 8, 0, x)
    t2 = _times(t, t)
    tail = shift_away(_times(shift_away(_times(t2, t2), 2) + _times(t2, t), _fixed(1 / 3, 0, x)) + t2, 1)
    centre = _fixed(math.exp(-1 / 8), 0, x)
    result = te.sat_add(_times(t + tail, centre), centre)
    for power in range(-2, min(integer_bits, 5)):
        has_bit = (part - x) & 1 << fraction_bits + power != 0
        result = te.if_then_else(has_bit, _times(result, _fixed(math.exp(-(2**power)), 0, x)), result)
    if integer_bits > 5:
        result = te.if_then_else(x < _fixed(-32, integer_bits, x), 0, result)
    return te.if_then_else(x == 0, _fixed(1, 0, x), result)


def _two_over_one_plus(x: te.Value) -> te.Value:
    """Q2, for a Q0 that is not negative, by three of Newton's steps."""
    half = (x >> 1) + _fixed(0.5, 0, x)
    estimate = _times(half, _fixed(-32 / 17, 2, x)) + _fixed(48 / 17, 2, x)
    for _ in range(3):
        estimate += _doubled(_times(estimate, _fixed(1, 2, x) - _times(half, estimate)), 2)
    return estimate


def reciprocal(x: te.Value) -> tuple[te.Value, te.Value]:
    """For a positive int32: r in Q0 and the leading zeros h, such that 1 / x = r * 2**(h - 31)."""
    zeros = te.clz(x)
    return _doubled(_two_over_one_plus(x << zeros & INT32.limits[1]), 1), zeros


def logistic(x: te.Value, integer_bits: int) -> te.Value:
    """Q0."""
    upper = _doubled(_two_over_one_plus(exp_of_negative(-abs(x), integer_bits)), 1)
    return te.if_then_else(x == 0, _fixed(0.5, 0, x), te.if_then_else(x > 0, upper, _fixed(1, 0, x) - upper))


def tanh(x: te.Value, integer_bits: int) -> te.Value:
    """Q0."""
    magnitude = _doubled(_two_over_one_plus(exp_of_negative(-abs(x), integer_bits + 1)) - _fixed(1, 2, x), 2)
    return te.if_then_else(x == 0, 0, te.if_then_else(x > 0, magnitude, -magnitude))


def inverse_sqrt(x: te.Value) -> tuple[te.Value, te.Value]:
    """For an int32: r in Q0 and a shift s >= 0, such that 1 / sqrt(x) = r * 2**-s. Below 2 the result is 1."""
    pairs = (te.clz(x) - 1 >> 1) - 1  # of bits, by which x moves into [2**27, 2**29)
    half = shift_away(te.if_then_else(pairs < 0, x >> 2, x << 2 * pairs) >> 1, 1)
    estimate = te.const(_fixed(1, 3, x))
    for _ in range(5):
        cube = _doubled(_times(_times(estimate, estimate), estimate), 6)
        estimate = _doubled(_times(estimate, _fixed(1.5, 3, x)) - _times(half, cube), 3)
    root = _times(estimate, _fixed(math.sqrt(0.5), 0, x)) << te.maximum(pairs - 11, 0)
    return te.if_then_else(x <= 1, _fixed(1, 0, x), root), te.if_then_else(x <= 1, 0, te.maximum(11 - pairs, 0))


def scaled(x: te.Value, mantissa: te.Value, exponent: te.Value) -> te.Value:
    """x * mantissa * 2**(exponent - 31), rounded twice, for an exponent that is not known until the model runs."""
    return shift_away(_times(x << te.maximum(exponent, 0), mantissa), te.clip(-exponent, 0, 32))


def logarithm(x: te.Value, integer_bits: int) -> te.Value:
    """Q5, for an int32 of at least 1. A rational function covers half an octave, around 2**-0.25."""

    def q0(real: float) -> int:
        return _fixed(real, 0, x)

    root, quarter = 2**0.25, _fixed(0.25, 6, x)
    zeros, shifted_zeros = te.clz(x), te.clz(_times(x, q0(0.5**0.5))) - 1
    lower = _doubled(_times(x << zeros - 1, q0(0.5**0.5)), 1)
    r = te.minimum(lower, te.sat_cast(x.astype(INT64) << shifted_zeros.astype(INT64), INT32))
    octaves = te.maximum((integer_bits - zeros << 25) + quarter, (integer_bits - shifted_zeros << 25) - quarter)
    p, q = (r.astype(INT64) + q0(1 / root) + 1 >> 1).astype(INT32), (r - q0(1 / root)) * 2
    square = _times(q, q)
    above = _times(q, r) + _times(_times(q, square), q0(11 / 240 * root))
    below = _times(p, q0(2 / root - root) + q + _times(square, q0(root / 20))) + _times(q, q0(root / 4))
    quotient = _times(shift_away(above, 6), _doubled(_two_over_one_plus(below), 1))
    return _doubled(_times(octaves, q0(math.log(2))) + quotient, 1)
