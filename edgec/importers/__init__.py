"""Model files as graphs."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from edgec.errors import ModelError
from edgec.importers.kinds import kind_of

if TYPE_CHECKING:
    from edgec.graph.model import Graph


def load_model(path: str | os.PathLike[str], shapes: Mapping[str, tuple[int, ...]] | None = None) -> Graph:
    """Reads a TFLite or ONNX file, known by its content. `shapes` gives inputs their sizes, by name."""
    path = Path(path)
    try:
        # Each format's schema takes a while to import.
        if kind_of(path) == "onnx":
            from edgec.importers.onnx import load_onnx

            return load_onnx(path, shapes)
        from edgec.importers.tflite import load_tflite

        return load_tflite(path.read_bytes(), shapes)
    except OSError as error:
        raise ModelError(f"{path}: cannot be read: {error.strerror}. Check the path and its permissions.") from None
    except ModelError as error:
        error.args = (f"{path}: {error}",)
        raise
