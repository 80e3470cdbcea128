"""Model files as graphs."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from edgec.errors import ModelError, UsageError
from edgec.importers.kinds import kind_of
from edgec.importers.settings import ModelSettings

if TYPE_CHECKING:
    from edgec.graph.model import Graph


def load_model(path: str | os.PathLike[str], settings: ModelSettings | None = None) -> Graph:
    """Reads a TFLite, ONNX or GGUF file, known by its content."""
    path, settings = Path(path), settings or ModelSettings()
    try:
        # Each format's schema takes a while to import.
        if (kind := kind_of(path)) == "gguf":
            from edgec.importers.gguf import load_gguf

            return load_gguf(path, settings)
        if settings.context:
            raise UsageError(f"{path}: only a GGUF model has a context. Leave that option out.")
        if kind == "onnx":
            from edgec.importers.onnx import load_onnx

            return load_onnx(path, settings)
        from edgec.importers.tflite import load_tflite

        return load_tflite(path.read_bytes(), settings)
    except OSError as error:
        raise ModelError(f"{path}: cannot be read: {error.strerror}. Check the path and its permissions.") from None
    except ModelError as error:
        error.args = (f"{path}: {error}",)
        raise
