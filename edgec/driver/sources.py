"""Loads what a user names as SOURCE: `model.tflite`, `model.onnx` or `kernel.py[:function]`."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from edgec.errors import UsageError
from edgec.importers.settings import ModelSettings
from edgec.package.names import default_library_name

if TYPE_CHECKING:
    from edgec.driver.kernels import Kernels
    from edgec.graph.model import Graph

Shapes = Mapping[str, Sequence[int]]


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


def model_settings(shapes: Shapes | None = None, context: int | None = None) -> ModelSettings:
    return ModelSettings(checked_shapes(shapes), context)


def checked_shapes(shapes: Shapes | None) -> dict[str, tuple[int, ...]]:
    try:
        checked = {name: tuple(size.__index__() for size in shape) for name, shape in (shapes or {}).items()}
        if all(isinstance(name, str) and min(shape, default=1) > 0 for name, shape in checked.items()):
            return checked
    except (AttributeError, TypeError):
        pass
    raise UsageError(f"shapes must give inputs' positive sizes, as in {{'input': (1, 3, 8, 8)}}, not {shapes!r}.")
