"""TFLite files as graphs."""

from __future__ import annotations

import importlib
import pkgutil

from edgec.graph.model import Graph
from edgec.importers.settings import ModelSettings
from edgec.importers.tflite.flatbuffer import read_subgraphs
from edgec.importers.tflite.site import CONVERTERS
from edgec.importers.tflite.walk import convert_model

for _module in pkgutil.iter_modules(__path__):  # they fill CONVERTERS
    importlib.import_module(f"{__name__}.{_module.name}")


def load_tflite(content: bytes, settings: ModelSettings | None = None) -> Graph:
    """The file's first graph, with an entry for each signature if it has several."""
    return convert_model(read_subgraphs(content), settings or ModelSettings())


def supported_operators() -> dict[str, tuple[str, ...]]:
    """The types of data that each builtin takes; none for those that take no data."""
    return dict(sorted({"CALL_ONCE": (), **{label: each.types for label, each in CONVERTERS.items()}}.items()))
