"""Chooses the cheapest sequence of operations that is proved to requantise as the reference does."""

from __future__ import annotations

from collections import OrderedDict
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgec import te
from edgec.ir.dtypes import INT8, UINT8
from edgec.ops.quantized.fixed_point import INT32_MAX, Integers, Multiplier, channel_constant
from edgec.ops.quantized.float_line import find_float_line
from edgec.ops.quantized.line import find_line
from edgec.ops.quantized.scaling import Requantizer, Rescale, Storage
from edgec.ops.quantized.staircase import Staircase, staircase_of

_MOST_PROVED_CHANNELS = 1 << 15  # a proof holds tens of kilobytes for each
_MOST_REMEMBERED = 1024  # layers; a compile defines each several times


@dataclass(frozen=True, eq=False)
class Shifted(Requantizer):
    """A doubling high multiply, rounded or not; the sign if ties go away from zero; and a rounding shift."""

    storage: Storage
    multiplier: Integers
    shift: Integers
    rounds_product: bool
    ties_away: bool
    fits_16_bits: bool

    def steps(self, sums: Integers) -> Integers:
        product = sums * self.multiplier + (self.rounds_product << 30) >> 31
        if self.ties_away:
            product += product >> 63
        return product + ((1 << self.shift) >> 1) >> self.shift

    def apply(self, total: te.Value, channel: te.Value | int = 0) -> te.Value:
        multiply = te.rounding_mul_high if self.rounds_product else te.mul_high
        product = multiply(total, channel_constant(self.multiplier, channel, "multiplier"))
        if self.ties_away:
            product += product >> 31
        if self.shift.size == 1 and 1 <= self.shift[0] <= 16:  # a constant shift can join the narrowing
            return self.storage.store(te.rounding_shr(product, int(self.shift[0])))
        # Stored negated, since a shift by lane counts leftwards.
        steps = te.rounding_shr(product, -channel_constant(-self.shift, channel, "shift"))
        return self.storage.store(steps, fits_16_bits=self.fits_16_bits)


_remembered: OrderedDict[tuple[object, ...], Requantizer] = OrderedDict()


def cheapest_requantizer(rescale: Rescale, low: ArrayLike, high: ArrayLike, in_floats: bool = False) -> Requantizer:
    """Equal to `rescale` for the sums from `low` to `high`, which are given for each channel or for all."""
    least, most = (np.asarray(end, np.int64).reshape(-1) for end in (low, high))
    if rescale.scale.size == 1:
        least, most = least.min(keepdims=True), most.max(keepdims=True)
    least, most, _ = np.broadcast_arrays(least, most, rescale.scale)
    arrays = [rescale.scale, least, most, *([rescale.multiplier.exponent] if rescale.multiplier else [])]
    key = (rescale.storage, rescale.rounding, in_floats, *(array.tobytes() for array in arrays))
    if (found := _remembered.get(key)) is None:
        found = _remembered[key] = _proved(rescale, least, most, in_floats) or rescale
        if len(_remembered) > _MOST_REMEMBERED:
            _remembered.popitem(last=False)
    return found


def _proved(rescale: Rescale, low: Integers, high: Integers, in_floats: bool) -> Requantizer | None:
    multiplier = rescale.multiplier or Multiplier.of(rescale.scale)
    magnitude = np.maximum(-low, high)
    if rescale.storage.dtype not in (INT8, UINT8) or multiplier.left.any() or magnitude.max() > INT32_MAX:
        return None
    if low.size > _MOST_PROVED_CHANNELS:
        return None
    stairs = staircase_of(rescale, low, high)
    for harder in (False, True):
        in_float = find_float_line(stairs, rescale.scale, twice=harder) if in_floats else None
        if line := in_float or find_line(stairs, rescale.scale, precise=harder):
            return line
    return find_shifted(stairs, rescale.scale)


def find_shifted(stairs: Staircase, slope: NDArray[np.float64]) -> Shifted | None:
    multiplier = Multiplier.of(slope)
    if multiplier.left.any():
        return None
    fits = bool((np.maximum(-stairs.low, stairs.high) * slope).max() < 32000)
    for ties_away in (False, True):
        for rounds_product, changes in ((True, (0,)), (False, (0, 1, -1, 2, -2))):
            plain = Shifted(stairs.storage, multiplier.mantissa, multiplier.right, rounds_product, ties_away, fits)
            if shifted := _nudged(plain, stairs, changes):
                return shifted
    return None


def _nudged(plain: Shifted, stairs: Staircase, changes: tuple[int, ...]) -> Shifted | None:
    """The sequence with each channel's multiplier moved by the first change that makes it exact."""
    chosen, solved = plain.multiplier, np.zeros(plain.multiplier.size, np.bool_)
    for change in changes:
        trial = replace(plain, multiplier=np.clip(plain.multiplier + change, 0, INT32_MAX))
        exact = stairs.agrees(trial.steps)
        chosen, solved = np.where(exact & ~solved, trial.multiplier, chosen), solved | exact
        if solved.all():
            return replace(plain, multiplier=chosen)
        if solved.size > 8 and solved.mean() < 0.25:
            break  # the form is wrong, and not just the last bit
    return None
