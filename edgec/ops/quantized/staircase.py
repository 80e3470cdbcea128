"""Requantisation as a rising staircase of at most 255 steps.

Two functions that never fall, and that agree on both sides of every step, agree on the whole range. That makes a
check of 510 sums a proof for all of them.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgec.ops.quantized.fixed_point import Integers
from edgec.ops.quantized.scaling import Rescale, Storage

_FAR = 1 << 40  # beyond every int32


@dataclass(frozen=True, eq=False)
class Staircase:
    """Rows are the stored values above the least, and columns are channels."""

    storage: Storage
    low: Integers  # each channel's least sum
    high: Integers
    first: Integers  # the least sum whose result reaches the level; above `high` if none does
    last: Integers  # the greatest sum whose result is under the level; below `low` if none is

    @property
    def levels(self) -> Integers:
        return levels_of(self.storage)

    @property
    def reached(self) -> NDArray[np.bool_]:
        return self.first <= self.high

    @property
    def missed(self) -> NDArray[np.bool_]:
        return self.last >= self.low

    def agrees(self, steps: Callable[[Integers], Integers]) -> NDArray[np.bool_]:
        """For each channel, whether a function that never falls gives these results, less the zero point."""
        goal = self.levels - self.storage.zero_point
        rises = (steps(np.minimum(self.first, self.high)) >= goal) | ~self.reached
        waits = (steps(np.maximum(self.last, self.low)) < goal) | ~self.missed
        return np.asarray((rises & waits).all(axis=0))


def levels_of(storage: Storage) -> Integers:
    return np.arange(storage.low + 1, storage.high + 1, dtype=np.int64)[:, None]


def staircase_of(rescale: Rescale, low: Integers, high: Integers) -> Staircase:
    """The reference must not overflow between `low` and `high`."""
    goal = levels_of(rescale.storage) - rescale.storage.zero_point
    if multiplier := rescale.multiplier:
        # Undo the shift, whose ties go down below zero, and then the rounding multiply.
        right = multiplier.right
        product = (goal << right) - ((1 << right) >> 1) + ((goal <= 0) & (right > 0))
        product = np.clip(product, -(1 << 31), 1 << 31)
        factor = np.maximum(multiplier.mantissa << multiplier.left, 1)
        edge = -(((1 << 30) - (product << 31)) // factor)
        edge = np.where(multiplier.mantissa > 0, edge, np.where(goal > 0, _FAR, -_FAR))
    else:
        estimate = (goal - 0.5) / np.maximum(rescale.scale, 1 / _FAR)
        edge = np.floor(np.clip(estimate, -_FAR, _FAR)).astype(np.int64) - 1
        for _ in range(3):  # the estimate is off by less than 1
            edge += rescale.steps(edge) < goal
    return Staircase(rescale.storage, low, high, np.maximum(edge, low), np.minimum(edge - 1, high))
