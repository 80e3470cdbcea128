"""Requantisation on the float pipes, where a multiply costs half of what a 32-bit integer one does.

The floats from 2**23 to 2**24 are the whole numbers, in the order of their bits. So a bias can make a sum's bits such
a float, and a fused multiply-add into the same range leaves the rounded result in the low bits:

    bits(fma(float(sum + offset), M, C))  ->  wrapped to 16 bits  ->  saturated to 8

C is whole, but a large offset times M can leave any fraction, which moves the staircase to where it fits. Where the
reference rounds twice and ties go away from zero, this gives its first rounding. A second multiply-add then divides
by slightly less than the power of two, which tips each tie outwards.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from edgec import te
from edgec.ir.dtypes import FLOAT32, INT16, INT32
from edgec.ops.quantized.fixed_point import Integers, Multiplier, channel_constant
from edgec.ops.quantized.scaling import Requantizer, Storage
from edgec.ops.quantized.staircase import Staircase

Reals = NDArray[np.float64]
_FIRST, _FIRST_BITS, _MIDDLE = 1 << 23, 0x4B000000, 3 << 22
_TIP = 2.0**-22
_SHIFTS = (3, 13)  # between which the tip decides ties and nothing else
_CHANGES = (0, 1, -1, 2, -2, 3, -3, 5, -5, 8, -8, 16, -16)  # of a multiplier's last bits
_TRIED_TURNS = np.arange(8192).reshape(-1, 256) * 7919


@dataclass(frozen=True, eq=False)
class FloatLine(Requantizer):
    storage: Storage
    offset: Integers = field()
    stages: tuple[tuple[Reals, Reals], ...]  # each a factor and an addend, which float32 holds exactly

    def apply(self, total: te.Value, channel: te.Value | int = 0) -> te.Value:
        value = te.bitcast(total, FLOAT32)
        for stage in self.stages:
            value = te.fma(value, *(channel_constant(each, channel, "line", FLOAT32) for each in stage))
        return self.storage.saturate(te.bitcast(value, INT32).astype(INT16))

    def steps(self, sums: Integers) -> Integers:
        value = (sums + self.offset).astype(np.int32).view(np.float32)
        for factor, addend in self.stages:
            value = (value * factor + addend).astype(np.float32)
        return value.view(np.int32).astype(np.int64) - (_FIRST_BITS + _MIDDLE - _FIRST) - self.storage.zero_point


def find_float_line(stairs: Staircase, slope: Reals, *, twice: bool) -> FloatLine | None:
    """`slope` is the steps for each unit of a sum."""
    span, zero = stairs.high - stairs.low, stairs.storage.zero_point
    if span.max() >= _FIRST:
        return None
    # With one step or none the slope is free.
    slope = np.maximum(slope * (stairs.reached & stairs.missed).any(axis=0), 1 / (span + 1))
    if slope.max() >= 1:
        return None
    shift, steps = np.clip(Multiplier.of(slope).right, *_SHIFTS) * twice, stairs.levels - zero
    goals = (steps << shift) - (1 << shift) // 2 + (steps <= 0) if twice else stairs.levels
    if not (found := _search(stairs, goals, slope * 2.0**shift, np.minimum(32000 << shift, 1 << 22))):
        return None
    offset, factor, addend = found
    second = (1 + _TIP) / 2.0**shift, _MIDDLE - _MIDDLE / 2.0**shift + zero
    stages = [(factor, addend + _MIDDLE * (1 - _TIP)), second] if twice else [(factor, addend + _MIDDLE)]
    line = FloatLine(stairs.storage, offset + _FIRST_BITS - _FIRST, tuple(stages))
    fits = np.abs(line.steps(np.stack([stairs.low, stairs.high])) + zero).max() < 1 << 15
    return line if fits and stairs.agrees(line.steps).all() else None


def _search(stairs: Staircase, goals: Integers, slope: Reals, limit: Integers) -> tuple[Integers, Reals, Reals] | None:
    """With these, round((sum + offset) * factor + addend) reaches each goal at its step, and stays under the limit."""
    mantissa, exponent = np.frexp(slope)
    unit, span = 1 << 24 - exponent.astype(np.int64), stairs.high - stairs.low
    nominal, bound = np.rint(mantissa * 2**24).astype(np.int64), (limit - 8) * unit
    first, last = np.minimum(stairs.first - stairs.low, span), np.maximum(stairs.last - stairs.low, 0)
    edges, margin = goals * unit - unit // 2, 1 + (unit >> 28)  # no tie, even after a rounding to float64
    starts, multipliers, addends = np.zeros((3, span.size), np.int64)
    for change in _CHANGES:
        if not (todo := np.flatnonzero(multipliers == 0)).size:
            break
        # Sums count from each channel's least, and results in parts of `unit`.
        multiplier = np.minimum(nominal + change, 1 << 24)
        least = np.where(stairs.reached, edges + margin - first * multiplier, -bound).max(axis=0, initial=-(1 << 62))
        most = np.where(stairs.missed, edges - margin - last * multiplier, bound).min(axis=0, initial=1 << 62)
        least, most = np.maximum(least, -bound), np.minimum(most, bound - span * multiplier)
        if not change and (most - least < min(_CHANGES) * span).any():
            return None
        for turns in _TRIED_TURNS:
            if not (todo := todo[(least <= most)[todo] & (multipliers[todo] == 0)]).size:
                break
            low, high, by, one, room = (each[todo, None] for each in (least, most, multiplier, unit, _FIRST - span))
            addend = (high - _FIRST * by) // one - turns % (room * by // one + 1)
            start = np.minimum((high - addend * one) // by, _FIRST + room - 1)
            fits = start * by + addend * one >= low
            solved = np.flatnonzero(fits.any(axis=1))
            chosen = solved, fits.argmax(axis=1)[solved]
            done = todo[solved]
            starts[done], multipliers[done], addends[done] = start[chosen], multiplier[done], addend[chosen]
    return (starts - stairs.low, multipliers / unit, addends.astype(np.float64)) if multipliers.all() else None
