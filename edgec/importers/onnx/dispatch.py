"""Chooses and runs the translation of one node."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx import defs

import edgec.importers.onnx.operators  # noqa: F401 - fills the table
from edgec.graph.control import inner_graphs
from edgec.graph.custom import add_custom, is_custom
from edgec.importers.control import TensorList
from edgec.importers.onnx import qdq
from edgec.importers.onnx.call import Call
from edgec.importers.onnx.narrow import pass_on_type
from edgec.importers.onnx.operators.control import STRUCTURAL
from edgec.importers.onnx.signature import NEWEST_OPSET, check_signature, composite_schema
from edgec.importers.onnx.table import MICROSOFT, ML, TRANSLATIONS
from edgec.ops.operator import Value
from edgec.ops.shapes import Unsupported, require


def supported_operators() -> dict[str, str]:
    """Each operator's limits, if it has any."""
    kinds = (f"{each.domain}.{each.name}".lstrip(".") for each in defs.get_all_schemas())
    composite = {kind: "By the standard's own function." for kind in kinds if composite_schema(kind, NEWEST_OPSET)}
    return composite | {kind: translation.note for kind, translation in TRANSLATIONS.items()}


def is_known(kind: str) -> bool:
    return kind in TRANSLATIONS or is_custom(kind)


def translate(node: Call) -> Sequence[Value | None]:
    if node.label in STRUCTURAL and not is_custom(node.label):
        return _structure(node)
    if any(isinstance(x, TensorList) for x in node.inputs):
        require(node.label == "Identity", "it cannot take a sequence")
        return node.inputs
    if is_custom(node.label):
        return add_custom(node, node.inputs, node.attributes, [None] * len(node.wanted))
    translation = TRANSLATIONS[node.label]
    # The last is ONNX Runtime's too, though it has no domain.
    if not node.label.startswith((MICROSOFT, ML, "SimplifiedLayerNormalization")):
        check_signature(node.label, node.opset, node.inputs, node.attributes)
    first = node.optional(0)
    source = qdq.integers_behind(node, first, bits=16) if first and translation.moves else None
    results = translation.translate(node.given(source, *node.inputs[1:]) if source else node)
    results = [results] if isinstance(results, Value) else results
    pass_on_type(node, results)
    return [qdq.dequantize(node, value) if value.quantization else value for value in results] if source else results


def _structure(node: Call) -> Sequence[Value | None]:
    """Their inputs are of any types, and sequences."""
    made: Any = TRANSLATIONS[node.label].translate(node)
    results = [made] if isinstance(made, Value) else list(made)
    for control in {node.producers[y] for y in results if y in node.producers}:
        passing = [*node.inputs, *(y for graph in inner_graphs(control) for y in graph.outputs)]
        if inner_graphs(control) and not node.draft.lengths.keys().isdisjoint(passing):
            raise Unsupported("the length of what it passes on depends on the data")
    return results
