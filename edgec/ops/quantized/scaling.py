"""What it means to rescale a sum to a quantised tensor. `sequences` finds cheaper ways to the same bytes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgec import te
from edgec.ir.dtypes import FLOAT64, INT8, INT16, INT32, UINT8, DType
from edgec.ops.operator import NO_CLAMP, Clamp, Value, clamped
from edgec.ops.quantized.fixed_point import Integers, Multiplier, channel_constant, round_away

# double: `Multiplier.times`. away, even: a float64 product, rounded once, with ties as named.
# up: the same by a multiplier of 16 bits, as TFLite rescales 64-bit sums.
Rounding = Literal["double", "away", "even", "up"]


def ratio(a: Value, b: Value) -> float:
    """Of the scales, in float64."""
    return float(a.scale) / float(b.scale)


def product_scale(a: Value, b: Value, output: Value, rounding: Rounding) -> NDArray[np.float64]:
    """What turns a sum of products of `a` and `b` into steps of `output`."""
    if rounding == "even":
        return (a.scale * b.scales / output.scale).astype(np.float64)
    return b.scales.astype(np.float64) * float(a.scale) / float(output.scale)


@dataclass(frozen=True)
class Storage:
    """How a result is stored: its type, its zero point, and the range that its activation leaves."""

    dtype: DType
    zero_point: int
    low: int
    high: int

    @classmethod
    def of(cls, output: Value, clamp: Clamp = NO_CLAMP, rounding: Rounding = "double") -> Storage:
        least, most = output.dtype.limits
        with np.errstate(over="ignore"):
            steps = np.clip(np.float32(np.array(clamp)) / output.scale, -(2.0**32), 2.0**32)
        ends = (np.rint(steps) if rounding == "even" else round_away(steps)).astype(np.int64) + output.zero_point
        low, high = np.clip(ends, least, most).tolist()
        return cls(output.dtype, output.zero_point, low, high)

    def stored(self, steps: ArrayLike) -> NDArray[Any]:
        """Whole steps from the zero point, as they are stored."""
        values: NDArray[Any] = np.clip(np.asarray(steps, np.float64) + self.zero_point, self.low, self.high)
        return values.astype(self.dtype)

    def store(self, steps: te.Value, *, fits_16_bits: bool = False) -> te.Value:
        """`stored`, for an int32 of a kernel. `fits_16_bits` promises that of the steps, with the zero point or not."""
        if self.dtype in (INT8, UINT8):
            steps = steps.astype(INT16) if fits_16_bits else te.sat_cast(steps, INT16)
        if self.zero_point:
            offset = channel_constant(self.zero_point, 0, "zero_point", steps.dtype)
            steps = steps + offset if fits_16_bits else te.sat_add(steps, offset)
        return self.saturate(steps)

    def saturate(self, value: te.Value) -> te.Value:
        """Narrows a value that includes the zero point."""
        return clamped(te.sat_cast(value, self.dtype), (self.low, self.high), self.dtype.limits)


class Requantizer(ABC):
    """Turns an int32 sum into a stored value."""

    offset: Integers = np.zeros(1, np.int64)  # the caller adds it to each channel's sum, with wrapping

    @abstractmethod
    def apply(self, total: te.Value, channel: te.Value | int = 0) -> te.Value: ...


@dataclass(frozen=True, eq=False)
class Rescale(Requantizer):
    """The reference for int32 sums: by a `Multiplier` if there is one, else by a float64 product."""

    scale: NDArray[np.float64]  # for each channel, or for all
    storage: Storage
    multiplier: Multiplier | None
    rounding: Rounding = "double"

    @classmethod
    def of(cls, real: ArrayLike, storage: Storage, rounding: Rounding) -> Rescale:
        if rounding == "double":
            return cls.by(Multiplier.of(real), storage)
        if rounding == "up":
            exact = Multiplier.of(real)
            real = np.minimum(exact.mantissa + 2**15 >> 16, 2**15 - 1) * 2.0 ** (exact.exponent - 15)
        return cls(np.atleast_1d(np.asarray(real, np.float64)), storage, None, rounding)

    @classmethod
    def by(cls, multiplier: Multiplier, storage: Storage) -> Rescale:
        return cls(multiplier.real, storage, multiplier)

    def steps(self, sums: Integers) -> NDArray[Any]:
        """The rounded products, with channels on the last axis."""
        if self.multiplier:
            return self.multiplier.times(sums)
        product = sums * self.scale
        return (
            np.floor(product + 0.5)
            if self.rounding == "up"
            else (np.rint if self.rounding == "even" else round_away)(product)
        )

    def apply(self, total: te.Value, channel: te.Value | int = 0) -> te.Value:
        if self.multiplier:
            return self.storage.store(self.multiplier.apply(total, channel))
        product = total.astype(FLOAT64) * channel_constant(self.scale, channel, "scale", FLOAT64)
        if self.rounding == "up":
            return self.storage.store(te.floor(product + 0.5).astype(INT32))
        return self.storage.store((te.round if self.rounding == "even" else te.round_away)(product).astype(INT32))
