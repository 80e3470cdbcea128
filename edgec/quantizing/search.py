"""Chooses the layers to leave in float: those that do the most harm for the least gain in cycles.

The squared errors of layers roughly add up. So each layer is quantised alone to measure its harm, the layers are
ranked, and a bisection on samples that calibration did not see finds how many must stay float.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec.errors import ModelError
from edgec.quantizing.error import Tally, parts_of
from edgec.quantizing.steps import FloatModel, Ranges, Step
from edgec.runtimes.native import open_runtime

Samples = Sequence[Sequence[NDArray[Any]]]
Progress = Callable[[str, int, int], None]
Cycles = Callable[[bytes], Mapping[str, float]]  # of a model, by the tensor that each of its kernels makes
LEAST_SAMPLES = 4
_MOST_HELD_OUT, _MOST_PROBES, _MOST_GROUPS = 100, 12, 40


@dataclass(frozen=True, eq=False)
class Trial:
    content: bytes
    in_float: tuple[Step, ...]
    held_out: Tally


@dataclass(frozen=True)
class Outcome:
    """`best` is the most integer model that is within the limit, if there is one."""

    best: Trial | None
    trials: Sequence[Trial]  # the first is all on integers
    layers: Sequence[Step]


class Search:
    def __init__(self, model: FloatModel, samples: Samples, cycles: Cycles, progress: Progress) -> None:
        self._model, self._samples, self._cycles, self._progress = model, samples, cycles, progress
        exposed = open_runtime(model.content, exposed=True)
        exposed.run(samples[0])
        floats = {name for name, array in exposed.tensors().items() if array.dtype == np.float32}
        self._layers = [step for step in model.steps if step.kind == "heavy" and step.outputs[0] in floats]
        if not self._layers:
            raise ModelError("it has no float32 convolution or matrix product, so there is nothing to gain.")
        # Every third sample is held out, so that a folder in order of class or time gives both sets some of each.
        self.held_out = spread(range(len(samples))[1::3] if len(samples) > 4 else [1, 3], _MOST_HELD_OUT)
        self.seen = sorted(set(range(len(samples))) - set(self.held_out))
        self._probes = spread(self.seen, _MOST_PROBES)
        self._wanted = {}
        for indices in (self._probes, self.held_out):  # a model with state must meet them as the trials will
            reference = open_runtime(model.content)
            self._wanted.update({index: reference.run(samples[index]) for index in indices})
        self._parts = parts_of(list(self._wanted.values()))

    def run(self, limit: float) -> Outcome:
        candidates = self._calibrate()
        harms = [max(self._measure(self._build(self._layers, each), self._probes).errors) for each in candidates]
        ranges, trials = candidates[int(np.argmin(harms))], dict[int, Trial]()

        def meets(in_float: Sequence[Step]) -> bool:
            self._progress(f"Trying {len(in_float)} of {len(self._layers)} layers in float", 0, 0)
            content = self._build([layer for layer in self._layers if layer not in in_float], ranges)
            trial = trials[len(in_float)] = Trial(content, tuple(in_float), self._measure(content, self.held_out))
            return max(trial.held_out.bounds) <= limit

        if meets([]):
            return Outcome(trials[0], [trials[0]], self._layers)
        ranked = self._rank(ranges, trials[0].content, limit)
        fails, passes = 0, len(ranked)  # with all in float, there is no error and no gain
        while passes - fails > 1:
            middle = (fails + passes) // 2
            fails, passes = (fails, middle) if meets(list(chain(*ranked[:middle]))) else (middle, passes)
        best = trials.get(sum(map(len, ranked[:passes])))
        return Outcome(best, [trials[count] for count in sorted(trials)], self._layers)

    def _calibrate(self) -> list[Ranges]:
        """From each activation's extremes: over all samples, and on a typical one, which ignores outliers."""
        runtime = open_runtime(self._model.content, exposed=True)
        extremes: dict[str, list[tuple[float, float]]] = {}
        for done, index in enumerate(self.seen):
            self._progress("Calibrating", done, len(self.seen))
            inputs = self._samples[index]
            runtime.run(inputs)
            named = {socket.name: array for socket, array in zip(runtime.inputs, inputs, strict=True)}
            for name, array in (named | runtime.tensors()).items():
                if array.dtype == np.float32:
                    ends = np.nan_to_num([array.min(initial=0), array.max(initial=0)], posinf=1e30, neginf=-1e30)
                    extremes.setdefault(name, []).append((float(ends[0]), float(ends[1])))
        return [
            {name: (low([a for a, _ in ends]), high([b for _, b in ends])) for name, ends in extremes.items()}
            for low, high in ((min, max), (_mean, _mean))
        ]

    def _build(self, layers: Collection[Step], ranges: Ranges) -> bytes:
        try:
            return self._model.quantized(self._model.with_cheap_steps(layers), ranges)
        except (ValueError, RuntimeError, LookupError, AssertionError) as error:
            raise ModelError(
                f"its format's quantiser fails on it: {error}. Export it again, or simplify it."
            ) from error

    def _measure(self, content: bytes, indices: Sequence[int]) -> Tally:
        runtime, tally = open_runtime(content), Tally(self._parts)
        for index in indices:
            tally.add(runtime.run(self._samples[index]), self._wanted[index])
        return tally

    def _rank(self, ranges: Ranges, all_integer: bytes, limit: float) -> list[list[Step]]:
        """Groups of neighbouring layers, in the order in which to give them up."""
        size = -(-len(self._layers) // _MOST_GROUPS)
        groups = [self._layers[start : start + size] for start in range(0, len(self._layers), size)]
        rows = []
        for done, group in enumerate(groups):
            self._progress("Measuring each layer's harm", done, len(groups))
            rows.append(np.square(self._measure(self._build(group, ranges), self._probes).errors))
        harms = np.minimum(rows, 1e6)
        gains = self._costs(self._model.content, groups) - self._costs(all_integer, groups)
        gains = np.maximum(gains, 0) + 0.01 * np.abs(gains).mean() + 1
        left, ranked = list(range(len(groups))), []
        while left:  # the parts that are furthest beyond the limit count most
            total = harms[left].sum(axis=0)
            weights = total * (total >= min(total.max(), limit**2 / 2))
            left.remove(worst := max(left, key=lambda group: harms[group] @ weights / gains[group]))
            ranked.append(groups[worst])
        return ranked

    def _costs(self, content: bytes, groups: Sequence[Sequence[Step]]) -> NDArray[np.float64]:
        """A group that has no kernel of its own was fused into the next, and takes a share of that."""
        owners, spent = self._model.owners(), Counter[Step | None]()
        owner = None
        for name, cycles in self._cycles(content).items():
            owner = owners.get(name, owner)
            spent[owner] += round(cycles)
        costs, start = np.array([sum(spent[layer] for layer in group) for group in groups], float), 0
        for end in (np.flatnonzero(costs) + 1).tolist():
            costs[start:end], start = costs[end - 1] / (end - start), end
        return costs


def _mean(numbers: Sequence[float]) -> float:
    return float(np.mean(numbers))


def spread(indices: Sequence[int], most: int) -> list[int]:
    return [indices[number * len(indices) // most] for number in range(most)] if len(indices) > most else list(indices)
