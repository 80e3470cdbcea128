"""Chooses and runs the translation of one node."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import defs

import edgec.importers.onnx.operators  # noqa: F401 - fills the table
from edgec.graph.custom import add_custom, is_custom
from edgec.importers.onnx import qdq
from edgec.importers.onnx.call import Call
from edgec.importers.onnx.narrow import pass_on_type
from edgec.importers.onnx.signature import NEWEST_OPSET, check_signature, composite_schema
from edgec.importers.onnx.table import MICROSOFT, ML, TRANSLATIONS
from edgec.ops.operator import Value

BRANCH = "If"  # has no translation: the branch that a constant condition picks takes its place


def supported_operators() -> dict[str, str]:
    """Each operator's limits, if it has any."""
    kinds = (f"{each.domain}.{each.name}".lstrip(".") for each in defs.get_all_schemas())
    composite = {kind: "By the standard's own function." for kind in kinds if composite_schema(kind, NEWEST_OPSET)}
    return composite | {
        BRANCH: "Constant condition.",
        **{kind: translation.note for kind, translation in TRANSLATIONS.items()},
    }


def is_known(kind: str) -> bool:
    return kind == BRANCH or kind in TRANSLATIONS or is_custom(kind)


def translate(node: Call) -> Sequence[Value]:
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
