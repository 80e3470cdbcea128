"""`edgec quantize` and `edgec compare`."""

from __future__ import annotations

import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from edgec.driver.labels import read_labels
from edgec.driver.options import Progress
from edgec.driver.rough_cycles import RoughCycles
from edgec.driver.samples import Samples, read_samples
from edgec.driver.sources import Shapes
from edgec.errors import ModelError, UsageError
from edgec.images.preprocessing import Layout, Preprocessing
from edgec.importers import load_model
from edgec.importers.kinds import kind_of
from edgec.importers.settings import ModelSettings
from edgec.quantizing.comparing import Differences, differences
from edgec.quantizing.search import LEAST_SAMPLES, Outcome, Search, Trial, spread
from edgec.quantizing.steps import FloatModel
from edgec.runtimes.native import open_runtime
from edgec.target import Target

_LEAST_SAVING = 0.25  # of the cycles that 8 bits throughout would save. With less, a model is as good as float.
_USUAL_SWING = 0.02, 25  # of a trained network's first layer from picture to picture, as a root mean square


@dataclass(frozen=True)
class Comparison:
    """Pairs are of the reference and the model."""

    differences: Differences
    target: str
    file_bytes: tuple[int, int]
    cycles: tuple[float | None, float | None]  # None for a model that edgec cannot compile


@dataclass(frozen=True)
class Option:
    """One mixture of float and integer layers that the search tried."""

    float_layers: list[str]
    error: float  # of the worst output, on the samples that were held out
    max_error: float  # the least limit that it meets
    speedup: float


@dataclass(frozen=True)
class Quantized:
    """Where the limit cannot be met with any real gain, there is no `content`, and the rest is of the first option."""

    content: bytes | None
    layers: int
    chosen: Option
    options: list[Option]
    comparison: Comparison


@contextmanager
def _about(path: Path) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None


def compare(
    reference: Path,
    model: Path,
    data: Path,
    labels: Path | None,
    target: Target,
    shapes: Shapes,
    how: Preprocessing,
    progress: Progress,
) -> Comparison:
    for path in (model, reference):
        with _about(path):
            kind_of(path)
            inputs = open_runtime(path).inputs
    samples = read_samples(data, inputs, shapes, how, progress)
    found = differences(reference, model, samples, read_labels(labels, samples.names) if labels else None, progress)
    rough = RoughCycles(target, progress)

    def cycles(path: Path) -> float | None:
        names = (each.name for each in open_runtime(path).inputs)
        own = dict(zip(names, samples.shapes.values(), strict=True))
        try:
            return sum(
                rough.by_layer(
                    load_model(path, ModelSettings(samples.shapes if own.keys() == samples.shapes.keys() else own))
                ).values()
            )
        except ModelError as error:
            warnings.warn(f"there is no estimate of cycles for {' '.join(str(error).split())}", stacklevel=1)
            return None

    sizes = reference.stat().st_size, model.stat().st_size
    return Comparison(found, target.name, sizes, (cycles(reference), cycles(model)))


def quantize(
    path: Path, data: Path, limit: float, target: Target, shapes: Shapes, how: Preprocessing, progress: Progress
) -> Quantized:
    progress("Reading", 0, 0)
    with _about(path):
        model = _float_model(path)
        inputs = open_runtime(model.content).inputs
    samples = read_samples(data, inputs, shapes, how, progress)
    if len(samples) < LEAST_SAMPLES:
        raise UsageError(f"{data} holds {len(samples)} sample(s). Give at least {LEAST_SAMPLES}, and better 100.")
    rough = RoughCycles(target, progress)

    @cache
    def cycles(content: bytes) -> dict[str, float]:
        with tempfile.TemporaryDirectory() as folder:
            (copy := Path(folder, path.name)).write_bytes(content)
            try:
                return rough.by_layer(load_model(copy, ModelSettings(samples.shapes)))
            except ModelError as error:
                raise ModelError(str(error).removeprefix(f"{copy}: ")) from None

    with _about(path):
        before = sum(cycles(model.content).values())
        search = Search(model, samples, cycles, progress)
        _check_range(model, samples, data)
        outcome = search.run(limit)
        after = {trial: sum(cycles(trial.content).values()) for trial in _worth_telling(outcome)}
    first, best = outcome.trials[0], outcome.best
    if best and best is not first and before - after[best] < _LEAST_SAVING * (before - after[first]):
        best = None
    options = {
        trial: Option(
            [step.outputs[0] for step in model.steps if step in trial.in_float],
            max(trial.held_out.errors),
            max(trial.held_out.bounds),
            before / spent,
        )
        for trial, spent in after.items()
    }
    shown = best or first
    found = differences(model.content, shown.content, [samples[index] for index in search.held_out], None, progress)
    comparison = Comparison(found, target.name, (len(model.content), len(shown.content)), (before, after[shown]))
    return Quantized(
        best.content if best else None, len(outcome.layers), options[shown], list(options.values()), comparison
    )


def _float_model(path: Path) -> FloatModel:
    if kind_of(path) == "onnx":
        from edgec.quantizing.onnx_format import OnnxModel

        return OnnxModel(path)
    from edgec.quantizing.tflite_format import TfliteModel

    return TfliteModel(path)


def _worth_telling(outcome: Outcome) -> list[Trial]:
    """Each has more layers in float than the last, and less error."""
    kept: list[Trial] = []
    for trial in outcome.trials:
        if not kept or max(trial.held_out.bounds) < max(kept[-1].held_out.bounds):
            kept.append(trial)
        if trial is outcome.best:
            break
    return kept


def _check_range(model: FloatModel, samples: Samples, data: Path) -> None:
    """Training leaves a first layer's outputs near 1, so pictures on the wrong scale stand out there."""
    first = next(step for step in model.steps if step.kind == "heavy")
    if len(samples.shapes) > 1 or not Layout.of(*samples.shapes.values()):
        return
    runtime, outputs, probes = open_runtime(model.content, exposed=True), [], spread(range(len(samples)), 8)
    for index in probes:
        runtime.run(samples[index])
        outputs.append(runtime.tensors().get(first.outputs[0], np.ones(1) * index))
    swing, values = float(np.sqrt(np.var(outputs, axis=0).mean())), np.array([samples[index][0] for index in probes])
    if not _USUAL_SWING[0] < swing < _USUAL_SWING[1]:
        warnings.warn(
            f"{data} gives the model values of {values.min():.3g} to {values.max():.3g}, which seem too "
            f"{'large' if swing > 1 else 'small'} for it: its first layer varies by {swing:.2g}. Normalise them as in "
            "training, with --mean and --std.",
            stacklevel=1,
        )
