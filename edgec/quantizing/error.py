"""The error of an output: the root mean square of its difference from the reference, over that of the reference.

Boxes of hundreds would hide the loss of the scores beside them. So an output that mixes ranges is cut into parts, and
its error is the worst of its own and theirs.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_GAP = 8  # between the peaks of two parts, and the least peak that may hide probabilities beside it


@dataclass(frozen=True, eq=False)
class Part:
    """The whole of an output, or some of its indices along one axis."""

    output: int
    axis: int = 0
    indices: NDArray[np.intp] | None = None

    def of(self, outputs: Sequence[NDArray[Any]]) -> NDArray[Any]:
        array = outputs[self.output]
        return array if self.indices is None else array.take(self.indices, self.axis)

    def __str__(self) -> str:
        if self.indices is None:
            return ""
        runs = np.split(self.indices, np.flatnonzero(np.diff(self.indices) > 1) + 1)
        spelt = ",".join(f"{run[0]}:{run[-1] + 1}" for run in runs[:3]) + ",..." * (len(runs) > 3)
        return f"[{':, ' * self.axis}{spelt}]"


def parts_of(samples: Sequence[Sequence[NDArray[Any]]]) -> list[Part]:
    """Given the reference's outputs for some samples."""
    parts = []
    for output, arrays in enumerate(zip(*samples, strict=True)):
        parts.append(Part(output))
        if len({array.shape for array in arrays}) == 1 and arrays[0].size:
            peaks = np.nan_to_num(np.abs(np.array(arrays, np.float32)).max(axis=0))
            others = [tuple(np.delete(range(peaks.ndim), axis)) for axis in range(peaks.ndim)]
            splits = [_ranges(peaks.max(axis=axes)) for axes in others]
            axis = max(range(len(splits)), key=lambda axis: len(splits[axis]), default=0)
            parts += [Part(output, axis, indices) for indices in splits[axis]] if splits and splits[axis][1:] else []
    return parts


def _ranges(peaks: NDArray[Any]) -> list[NDArray[np.intp]]:
    """The indices, in groups between which there is a wide gap."""
    order = np.argsort(-peaks)
    larger, smaller = peaks[order[:-1]], peaks[order[1:]]
    cuts = np.flatnonzero((larger > _GAP * smaller) & (larger > _GAP) & (smaller > 0)) + 1
    return [np.sort(group) for group in np.split(order, cuts)]


def energies(got: NDArray[Any], wanted: NDArray[Any]) -> tuple[float, float]:
    """The sums of the squares of the difference and of the reference. Equal infinities count for nothing."""
    if got.shape != wanted.shape:
        return math.inf, 1
    got, wanted = got.astype(np.float32, copy=False).ravel(), wanted.astype(np.float32, copy=False).ravel()
    if not np.isfinite(wanted).all():
        same = ~np.isfinite(wanted) & ((got == wanted) | (np.isnan(got) & np.isnan(wanted)))
        got, wanted = got[~same], wanted[~same]
    with np.errstate(all="ignore"):
        sums = [float(np.square(each, dtype=np.float64).sum()) for each in (got - wanted, wanted)]
    return (sums[0], sums[1]) if math.isfinite(sum(sums)) else (math.inf, 1)


def ratio(difference: float, reference: float) -> float:
    return math.sqrt(difference / reference) if reference else math.inf if difference else 0


class Tally:
    """Each part's error, over the samples so far."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts = parts
        self._samples: list[list[tuple[float, float]]] = []

    def add(self, got: Sequence[NDArray[Any]], wanted: Sequence[NDArray[Any]]) -> None:
        alike = [a.shape == b.shape for a, b in zip(got, wanted, strict=True)]
        self._samples.append(
            [energies(p.of(got), p.of(wanted)) if alike[p.output] else (math.inf, 1) for p in self.parts]
        )

    @property
    def errors(self) -> list[float]:
        return [ratio(*sums) for sums in np.sum(self._samples, axis=0).tolist()]

    @property
    def bounds(self) -> list[float]:
        """What each error may be on other samples: it, plus twice its standard error by the jackknife."""
        sums, count = np.array(self._samples), len(self._samples)
        with np.errstate(all="ignore"):
            without = np.array([[ratio(*each) for each in rest] for rest in (sums.sum(axis=0) - sums).clip(0).tolist()])
            spread = np.nan_to_num(without.std(axis=0) * math.sqrt(count - 1), nan=0, posinf=0)
        return list(map(float, self.errors + 2 * spread))
