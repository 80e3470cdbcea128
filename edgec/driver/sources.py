"""Loads what a user names as SOURCE: `model.tflite`, `model.onnx` or `kernel.py[:function]`."""

from __future__ import annotations

import operator
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from edgec.errors import UsageError
from edgec.importers.settings import Extent, ModelSettings
from edgec.ir.sizes import UNBOUNDED
from edgec.package.names import default_library_name

if TYPE_CHECKING:
    from edgec.driver.kernels import Kernels
    from edgec.graph.model import Graph

Shapes = Mapping[str, Sequence[int]]
Ranges = Mapping[str, Sequence[Extent]]


@dataclass(frozen=True)
class Source:
    path: Path
    functions: tuple[str, ...] = ()  # of a kernel file; none means all

    @staticmethod
    def parse(source: str | os.PathLike[str]) -> Source:
        if not isinstance(source, str | os.PathLike):
            raise UsageError(
                f"a source is the path of a model or a kernel file, not a {type(source).__name__}. "
                "Give a program to edgec.build."
            )
        text = os.path.expanduser(source)
        if not os.path.exists(text) and (match := re.fullmatch(r"(.*\.py):([^/:]*)", text, re.IGNORECASE | re.DOTALL)):
            return Source(Path(match[1]), tuple(name.strip() for name in match[2].split(",") if name.strip()))
        return Source(Path(text))

    @property
    def is_kernel_file(self) -> bool:
        return self.path.suffix.lower() == ".py"

    @property
    def default_name(self) -> str:
        return default_library_name(self.functions[0] if len(self.functions) == 1 else self.path.stem)


def load_source(source: str | os.PathLike[str], settings: ModelSettings | None = None) -> Graph | Kernels:
    """A model's graph before any pass, or a file's kernels by name."""
    parsed = Source.parse(source)
    if not parsed.is_kernel_file:
        from edgec.importers import load_model

        return load_model(parsed.path, settings)
    if settings not in (None, ModelSettings()):
        raise UsageError(f"{parsed.path}: a kernel declares its own shapes. Leave the options for models out.")
    from edgec.driver.kernel_file import load_kernels

    return load_kernels(parsed.path, parsed.functions)


def model_settings(
    shapes: Ranges | None = None,
    context: int | None = None,
    values: Mapping[str, Any] | None = None,
    keep: Sequence[str] = (),
    state: Mapping[str, str] | None = None,
) -> ModelSettings:
    if not isinstance(keep, list | tuple) or not all(isinstance(name, str) for name in keep):
        raise UsageError(f"keep must be a list of tensors' names, as in ['logits'], not {keep!r}.")
    state = {} if state is None else state
    if not isinstance(state, Mapping) or not all(isinstance(name, str) for name in (*state, *state.values())):
        raise UsageError(f"state must give the input that an output feeds, as in {{'h_next': 'h'}}, not {state!r}.")
    return ModelSettings(_checked_shapes(shapes), context, _checked_values(values), tuple(keep), dict(state))


def _checked_shapes(shapes: Ranges | None) -> dict[str, tuple[Extent, ...]]:
    def extent(given: Any) -> Extent:
        low, high = map(operator.index, given if isinstance(given, tuple | list) else (given, given))
        if not 0 <= low <= high < UNBOUNDED:
            raise ValueError
        return low if low == high else (low, high)

    try:
        return {name + "": tuple(map(extent, shape)) for name, shape in (shapes or {}).items()}
    except (AttributeError, TypeError, ValueError):
        raise UsageError(
            f"shapes must give inputs' sizes or their ranges, as in {{'input': (1, 3, 8, (1, 64))}}, not {shapes!r}."
        ) from None


def _checked_values(values: Mapping[str, Any] | None) -> dict[str, Any]:
    with suppress(AttributeError, TypeError, ValueError):
        arrays = {name + "": np.asarray(value) for name, value in (values or {}).items()}
        if all(array.dtype.kind in "biuf" for array in arrays.values()):
            return {name: array.tolist() for name, array in arrays.items()}
    raise UsageError(f"values must give inputs' numbers, as in {{'rate': 16000}}, not {values!r}.")
