"""Multiplication by a real number in 32-bit fixed point, as TFLite does it: in NumPy, and as an expression."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgec import te
from edgec.ir.dtypes import INT32, DType

Integers = NDArray[np.int64]
INT32_MIN, INT32_MAX = -(1 << 31), (1 << 31) - 1


def fits_int32(*values: ArrayLike) -> bool:
    return all(np.min(each) >= INT32_MIN and np.max(each) <= INT32_MAX for each in values)


def round_away(values: ArrayLike) -> NDArray[Any]:
    """C's `round`, in the values' own type."""
    whole = np.trunc(values)
    rounded: NDArray[Any] = whole + np.trunc(2 * (values - whole))
    return rounded


def rounding_mul_high(a: ArrayLike, b: ArrayLike, bits: int = 32) -> Integers:
    product = np.asarray(a, np.int64) * np.asarray(b, np.int64)
    return np.asarray(np.minimum(product + (1 << bits - 2) >> bits - 1, (1 << bits - 1) - 1))


def shift_away(values: ArrayLike, amount: ArrayLike) -> Integers:
    """A right shift that rounds halves away from zero."""
    x, half = np.asarray(values, np.int64), (np.int64(1) << np.asarray(amount, np.int64)) >> 1
    return np.asarray((x + half - ((x < 0) & (half > 0))) >> np.asarray(amount, np.int64))


def channel_constant(values: ArrayLike, channel: te.Value | int, name: str, dtype: DType = INT32) -> te.Value:
    """The element for one channel of a constant that has one for each, or one for all."""
    array = np.asarray(values).astype(dtype).reshape(-1)
    return te.constant(array, name)[channel if array.size > 1 else 0]


@dataclass(frozen=True, eq=False)
class Multiplier:
    """mantissa * 2**(exponent - 31), for each channel or for all."""

    mantissa: Integers
    exponent: Integers

    @classmethod
    def of(cls, real: ArrayLike) -> Multiplier:
        fraction, exponent = np.frexp(np.atleast_1d(np.asarray(real, np.float64)))
        mantissa = round_away(fraction * 2.0**31).astype(np.int64)
        carry = mantissa == 1 << 31
        exponent = exponent.astype(np.int64) + carry
        vanishes = exponent < -31
        return cls(np.where(vanishes, 0, mantissa >> carry), np.where(vanishes, 0, exponent))

    @property
    def real(self) -> NDArray[np.float64]:
        return self.mantissa * 2.0 ** (self.exponent - 31)

    @property
    def left(self) -> Integers:
        return np.clip(self.exponent, 0, 31)

    @property
    def right(self) -> Integers:
        return np.maximum(-self.exponent, 0)

    def times(self, values: ArrayLike) -> Integers:
        """Rounds twice: the high half of the product upwards, then the shift away from zero."""
        widened = (np.asarray(values, np.int64) << self.left).astype(np.int32)
        return shift_away(rounding_mul_high(widened, self.mantissa), self.right)

    def apply(self, value: te.Value, channel: te.Value | int = 0) -> te.Value:
        """`times`, for an int32 of a kernel."""
        if self.left.any():
            value = value << channel_constant(self.left, channel, "left_shift")
        value = te.rounding_mul_high(value, channel_constant(self.mantissa, channel, "multiplier"))
        if not self.right.any():
            return value
        # Stored negated, since a shift by lane counts leftwards. Its sign bit also says whether it can meet a tie.
        negated = channel_constant(-self.right, channel, "shift")
        negative = value if self.right.all() else value & negated
        return te.rounding_shr(value + (negative >> 31), -negated)
