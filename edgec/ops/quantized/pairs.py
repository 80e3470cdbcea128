"""Finds a cheap exact form for a sum of two 8-bit tensors: two widening products, then a requantisation.

The proof is by all 65,536 pairs of inputs.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec import te
from edgec.ir.dtypes import INT16, INT32
from edgec.ops.quantized.fixed_point import Integers, channel_constant
from edgec.ops.quantized.line import find_line
from edgec.ops.quantized.scaling import Requantizer, Storage
from edgec.ops.quantized.sequences import find_shifted
from edgec.ops.quantized.staircase import Staircase, levels_of

_MOST_FRACTIONS = 96


@dataclass(frozen=True, eq=False)
class WeightedPair:
    weights: tuple[int, int]
    start: int
    requantizer: Requantizer

    def apply(self, a: te.Value, b: te.Value) -> te.Value:
        total = channel_constant(self.requantizer.offset + self.start, 0, "bias")
        for operand, weight in zip((a, b), self.weights, strict=True):
            factor = channel_constant(weight, 0, "weight", INT16)
            total += operand.astype(INT16).astype(INT32) * factor.astype(INT32)
        return self.requantizer.apply(total)


def find_weighted_pair(
    results: NDArray[Any],
    values: tuple[Integers, Integers],
    zero_points: tuple[int, int],
    slopes: tuple[float, float],
    storage: Storage,
) -> WeightedPair | None:
    """`results[i, j]` is wanted for `values[0][i]` and `values[1][j]`; it is near the sum weighted by `slopes`."""
    order = np.argsort(results, axis=None, kind="stable")
    a, b = (grid.reshape(-1)[order] for grid in np.meshgrid(*values, indexing="ij"))
    below = np.searchsorted(results.reshape(-1)[order], levels_of(storage))  # pairs whose result is under each level
    candidates = []
    for weights in _fractions(slopes):
        start = -weights[0] * zero_points[0] - weights[1] * zero_points[1]
        stairs = _staircase(a * weights[0] + b * weights[1] + start, below, storage)
        if (stairs.last >= stairs.first).any():
            continue
        slope = np.array([(abs(slopes[0]) + abs(slopes[1])) / (abs(weights[0]) + abs(weights[1]))])
        if line := find_line(stairs, slope, precise=False):
            return WeightedPair(weights, start, line)
        candidates.append((weights, start, stairs, slope))
    for weights, start, stairs, slope in candidates[:8]:
        if requantizer := find_line(stairs, slope, precise=True) or find_shifted(stairs, slope):
            return WeightedPair(weights, start, requantizer)
    return None


def _fractions(slopes: tuple[float, float]) -> list[tuple[int, int]]:
    """16-bit weights in nearly the slopes' ratio, best first. Large ones leave the multiplier fewer bits."""
    largest = max(map(abs, slopes))
    sizes = np.arange(2, 1 << 15)
    exact = sizes[:, None] * np.array(slopes) / largest
    weights = np.rint(exact).astype(np.int64)
    error = np.abs(weights - exact).sum(axis=1) * largest / sizes + sizes * 2.0**-37 + (sizes < 4 * largest)
    return [(a, b) for a, b in weights[np.argsort(error, kind="stable")[:_MOST_FRACTIONS]].tolist()]


def _staircase(sums: Integers, below: NDArray[np.intp], storage: Storage) -> Staircase:
    """`sums` are in the order of their results."""
    low, high = sums.min(keepdims=True), sums.max(keepdims=True)
    first = np.concatenate([np.minimum.accumulate(sums[::-1])[::-1], high + 1])[below]
    last = np.concatenate([low - 1, np.maximum.accumulate(sums)])[below]
    return Staircase(storage, low, high, first, last)
