"""TFLite files as graphs."""

from __future__ import annotations

from edgec.graph.model import Graph
from edgec.importers.tflite import arithmetic, layers, lstm, movement, resize, state
from edgec.importers.tflite.flatbuffer import read_subgraphs
from edgec.importers.tflite.site import CONVERTERS
from edgec.importers.tflite.walk import Shapes, convert_model

__all__ = ["arithmetic", "layers", "load_tflite", "lstm", "movement", "resize", "state", "supported_operators"]


def load_tflite(content: bytes, shapes: Shapes | None = None) -> Graph:
    """The file's first graph. `shapes` replaces those of inputs, by their names as tensors or in a signature."""
    return convert_model(read_subgraphs(content), shapes or {})


def supported_operators() -> dict[str, tuple[str, ...]]:
    """The types of data that each builtin takes; none for those that take no data."""
    return dict(sorted({"CALL_ONCE": (), **{label: each.types for label, each in CONVERTERS.items()}}.items()))
