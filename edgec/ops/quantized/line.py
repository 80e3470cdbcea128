"""The cheapest requantisation: one multiply and two narrowings, with everything else folded into the bias.

    mul_high(sum + offset, M)  ->  >> drop, wrapped to 16 bits  ->  >> shift, saturated to 8

gives floor(((sum + offset) * M mod 2**(47 + drop)) / 2**(31 + drop + shift)), saturated. A small offset moves the
staircase only by whole sums, which seldom makes it fit. But the first narrowing discards the product's high bits, so a
large offset can leave any remainder, and that moves it by a fraction of a sum.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from edgec import te
from edgec.ir.dtypes import INT16
from edgec.ops.quantized.fixed_point import INT32_MAX, INT32_MIN, Integers, channel_constant
from edgec.ops.quantized.scaling import Requantizer, Storage
from edgec.ops.quantized.staircase import Staircase

_MOST_SHIFT = 16 - 8  # the bits that the last narrowing can spare
_USUAL_SHIFTS = (6, 3, 1)  # a shift is an immediate, so layers share code only if they agree on it
_MOST_DROP = 12  # keeps every term of the search within int64
_UNBOUND = 1 << 61
_TURNS = np.array([sign * n for n in range(4096) for sign in (1, -1)][1:], np.int64)  # wraps of the product


@dataclass(frozen=True, eq=False)
class Line(Requantizer):
    storage: Storage
    offset: Integers = field()
    multiplier: Integers
    drop: int
    shift: int

    def apply(self, total: te.Value, channel: te.Value | int = 0) -> te.Value:
        product = te.mul_high(total, channel_constant(self.multiplier, channel, "multiplier"))
        narrow = (product >> self.drop if self.drop else product).astype(INT16)
        return self.storage.saturate(narrow >> self.shift if self.shift else narrow)


def find_line(stairs: Staircase, slope: NDArray[np.float64], *, precise: bool) -> Line | None:
    """`slope` is the steps for each unit of a sum. `precise` allows a drop, for a multiplier with more bits."""
    span = stairs.high - stairs.low
    steps = (stairs.reached & stairs.missed).sum(axis=0)
    ends = np.abs(np.stack([stairs.low, stairs.high]) * slope + stairs.storage.zero_point)
    extreme = np.max(ends, where=steps > 0, initial=255.0) + 2
    steepest = np.max(slope, where=steps > 0, initial=2.0**-32)
    spare = math.ceil(-math.log2(steepest * 1.001)) - 1  # the bits by which the multiplier can grow
    most = min(_MOST_SHIFT, 14 - math.floor(math.log2(extreme)), spare)
    if most < 0 or span.max() > INT32_MAX:
        return None
    if precise:
        forms = [(min(spare - most, _MOST_DROP), most)] if spare > most else []
    else:
        usual = next((shift for shift in _USUAL_SHIFTS if shift <= most), most)
        forms = [(0, shift) for shift in dict.fromkeys([usual, most])]
    # With one step or none the slope is free, and a steeper one needs a smaller offset.
    flat = 1 / (span + 1)
    slope = np.where(steps > 1, slope, np.where(steps == 1, np.maximum(slope, flat), flat))
    for drop, shift in forms:
        if found := _search(stairs, slope, drop, shift, reach=48 if precise else 8):
            return Line(stairs.storage, *found, drop, shift)
    return None


def _search(
    stairs: Staircase, slope: NDArray[np.float64], drop: int, shift: int, reach: int
) -> tuple[Integers, Integers] | None:
    """Offsets and multipliers that fit every channel. Sums count from each channel's least."""
    unit, half_turn = 1 << 31 + drop + shift, 1 << 46 + drop
    span = stairs.high - stairs.low
    nominal = np.clip(np.rint(slope * unit), 1, INT32_MAX).astype(np.int64)
    first, last = np.minimum(stairs.first - stairs.low, span), np.maximum(stairs.last - stairs.low, 0)
    floor = np.where(stairs.reached, stairs.levels * unit, -_UNBOUND)
    ceiling = np.where(stairs.missed, stairs.levels * unit - 1, _UNBOUND)
    offsets, multipliers = np.zeros_like(nominal), np.zeros_like(nominal)
    unsolved = np.arange(nominal.size)
    for change in _TURNS[: 2 * reach + 1]:
        multiplier = np.clip(nominal[unsolved] + change, 1, INT32_MAX)
        # The constant term that the steps allow, and that keeps the narrowed value within 16 bits.
        least = (floor - first * multiplier).max(axis=0, initial=-half_turn)
        most = (ceiling - last * multiplier).min(axis=0, initial=_UNBOUND)
        most = np.minimum(most, half_turn - 1 - span[unsolved] * multiplier)
        if not change and (most - least < -reach * span).any():
            return None  # no nearby multiplier can close that gap
        start, solved = _start_within(least, most, multiplier, span[unsolved], 2 * half_turn)
        done = unsolved[solved]
        offsets[done], multipliers[done] = start[solved] - stairs.low[done], multiplier[solved]
        if solved.all():
            return offsets, multipliers
        if solved.any():
            unsolved, first, last, floor, ceiling = (a[..., ~solved] for a in (unsolved, first, last, floor, ceiling))
    return None


def _start_within(
    least: Integers, most: Integers, multiplier: Integers, span: Integers, turn: int
) -> tuple[Integers, NDArray[np.bool_]]:
    """An int32, with `span` more above it, whose product with the multiplier lies in [least, most] modulo `turn`."""
    starts, solved = np.zeros_like(least), np.zeros(least.size, np.bool_)
    most_turns = np.where(least <= most, (multiplier << 31) // turn + 1, -1)
    for begin in range(0, _TURNS.size, 256):
        rows = np.flatnonzero(~solved & (most_turns >= abs(_TURNS[begin])))
        if not rows.size:
            break
        turns = _TURNS[begin : begin + 256]
        turns = turns[np.abs(turns) <= most_turns.max()]
        start, excess = np.divmod(most[rows, None] + turns * turn, multiplier[rows, None])
        fits = (excess <= (most - least)[rows, None]) & (start >= INT32_MIN) & (start <= INT32_MAX - span[rows, None])
        starts[rows], solved[rows] = start[np.arange(rows.size), fits.argmax(axis=1)], fits.any(axis=1)
    return starts, solved
