"""Runs two models on the same samples, and measures how far the second is from the first."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec.errors import UsageError
from edgec.quantizing.error import Tally, energies, parts_of, ratio
from edgec.quantizing.search import Progress, Samples, spread
from edgec.runtimes.native import Socket, open_runtime

Array = NDArray[Any]
_MOST_PROBES = 16  # samples for finding an output's parts, and for the errors of the layers


@dataclass(frozen=True)
class OutputError:
    name: str
    error: float
    parts: dict[str, float]  # by their indices, if it mixes ranges
    top1_agreement: float | None  # for an output that is one list of scores

    @property
    def worst(self) -> float:
        return max([self.error, *self.parts.values()])


@dataclass(frozen=True)
class Differences:
    samples: int
    outputs: list[OutputError]
    layers: dict[str, float]  # the error of each activation that both models name, in order
    accuracy: tuple[float, float] | None  # of the reference and of the model


class _Pair:
    """Both take the reference's inputs, and give real outputs in its order."""

    def __init__(self, reference: Path | bytes, model: Path | bytes, exposed: bool = False) -> None:
        self.first, self.second = (open_runtime(each, exposed=exposed) for each in (reference, model))
        self._inputs = _matched("inputs", self.first.inputs, self.second.inputs)
        self._outputs = _matched("outputs", self.first.outputs, self.second.outputs)
        self.clipped = 0.0  # the largest share of an input that lay outside its type's range

    def run(self, sample: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        own = [self._stored(socket, array) for socket, array in zip(self.first.inputs, sample, strict=True)]
        other = list(own)
        for socket, array, index in zip(self.first.inputs, own, self._inputs, strict=True):
            other[index] = self._stored(self.second.inputs[index], socket.real(array))
        wanted = [socket.real(array) for socket, array in zip(self.first.outputs, self.first.run(own), strict=True)]
        results = self.second.run(other)
        return [self.second.outputs[index].real(results[index]) for index in self._outputs], wanted

    def _stored(self, socket: Socket, array: Array) -> Array:
        if not socket.scale or array.dtype == socket.dtype:
            return array.astype(socket.dtype, copy=False)
        steps, limits = np.rint(array / socket.scale) + socket.zero_point, np.iinfo(socket.dtype)
        self.clipped = max(self.clipped, float(np.mean((steps < limits.min - 2) | (steps > limits.max + 2))))
        return np.asarray(steps.clip(limits.min, limits.max), socket.dtype)


def _matched(kind: str, first: Sequence[Socket], second: Sequence[Socket]) -> list[int]:
    """For each of the first, its place among the second: by name if all agree, and otherwise in order."""
    names = [each.name for each in second]
    by_name = sorted(names) == sorted(each.name for each in first)
    order = [names.index(each.name) for each in first] if by_name else list(range(len(second)))
    for socket, index in zip(first, order, strict=False):
        sizes = zip(socket.shape, second[index].shape, strict=False)
        if any(a and b and a != b for a, b in sizes):
            order = []
    if len(order) != len(first):
        said = (", ".join(f"{each.name!r} {list(each.shape)}" for each in sockets) for sockets in (first, second))
        raise UsageError(f"the models have different {kind}: {' against '.join(said)}. Compare two forms of one model.")
    return order


def _is_scores(array: Array) -> bool:
    return array.size > 1 and array.size == max(array.shape)


def differences(
    reference: Path | bytes, model: Path | bytes, samples: Samples, labels: Sequence[int] | None, progress: Progress
) -> Differences:
    pair, probes = _Pair(reference, model), spread(range(len(samples)), _MOST_PROBES)
    seen = [pair.run(samples[index])[1] for index in probes]
    tally, scored = Tally(parts_of(seen)), [index for index, array in enumerate(seen[0]) if _is_scores(array)]
    if labels is not None and not (scored and 0 <= min(labels) <= max(labels) < seen[0][scored[0]].size):
        outputs = f"{seen[0][scored[0]].size} classes" if scored else "no output that is one list of scores"
        raise UsageError(f"the labels run from {min(labels)} to {max(labels)}, but the model has {outputs}.")
    pair, picks = _Pair(reference, model), []  # from a fresh state
    for done, sample in enumerate(samples):
        progress("Comparing", done, len(samples))
        got, wanted = pair.run(sample)
        tally.add(got, wanted)
        picks.append([(wanted[index].argmax(), got[index].argmax()) for index in scored])
    if pair.clipped > 0.25:
        warnings.warn(
            f"up to {pair.clipped:.0%} of a sample lies outside the range of a quantised input. Check the data's "
            "range, or --mean and --std.",
            stacklevel=1,
        )
    choices = np.array(picks).reshape(len(samples), -1, 2).swapaxes(0, 1) if scored else np.zeros((0, 0, 2))
    agreement = {index: float(np.mean(each[:, 0] == each[:, 1])) for index, each in zip(scored, choices, strict=True)}
    results = []
    for index, socket in enumerate(pair.first.outputs):
        errors = {
            str(part): error for part, error in zip(tally.parts, tally.errors, strict=True) if part.output == index
        }
        results.append(OutputError(socket.name, errors.pop(""), errors, agreement.get(index)))
    right = None if labels is None else tuple(np.mean(labels == choices[0].T, axis=1).tolist())
    layers = _layer_errors(_Pair(reference, model, exposed=True), [samples[index] for index in probes], progress)
    layers.update({each.name: each.worst for each in results if each.parts and each.name in layers})
    return Differences(len(samples), results, layers, right)


def _layer_errors(pair: _Pair, samples: Samples, progress: Progress) -> dict[str, float]:
    sums: dict[str, Array] = {}
    for done, sample in enumerate(samples):
        progress("Comparing layers", done, len(samples))
        pair.run(sample)
        own = pair.second.tensors()
        for name, wanted in pair.first.tensors().items():
            if name in own and own[name].shape == wanted.shape:
                sums[name] = np.add(sums.get(name, 0), energies(own[name], wanted))
    return {name: ratio(*each.tolist()) for name, each in sums.items()}
