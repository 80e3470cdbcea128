"""Chooses and runs the translation of one node."""

from __future__ import annotations

from collections.abc import Sequence

import edgec.importers.onnx.operators  # noqa: F401 - fills the table
from edgec.graph.custom import add_custom, is_custom
from edgec.importers.onnx import qdq
from edgec.importers.onnx.call import Call
from edgec.importers.onnx.signature import check_signature
from edgec.importers.onnx.table import MICROSOFT, TRANSLATIONS
from edgec.ops.operator import Value
from edgec.ops.shapes import Unsupported

BRANCH = "If"  # has no translation: the branch that a constant condition picks takes its place


def supported_operators() -> dict[str, str]:
    """Each operator's limits, if it has any."""
    return {BRANCH: "Constant condition.", **{kind: translation.note for kind, translation in TRANSLATIONS.items()}}


def check_known(kind: str) -> None:
    if kind != BRANCH and kind not in TRANSLATIONS and not is_custom(kind):
        raise Unsupported("not implemented")


def translate(node: Call) -> Sequence[Value]:
    if is_custom(node.label):
        return add_custom(node, node.inputs, node.attributes, [None] * len(node.wanted))
    translation = TRANSLATIONS[node.label]
    # The second is ONNX Runtime's too, though it has no domain.
    if not node.label.startswith((MICROSOFT, "SimplifiedLayerNormalization")):
        check_signature(node.label, node.opset, node.inputs, node.attributes)
    first = node.optional(0)
    source = qdq.integers_behind(node, first) if first and translation.moves else None
    results = translation.translate(node.given(source, *node.inputs[1:]) if source else node)
    results = [results] if isinstance(results, Value) else results
    return [qdq.dequantize(node, value) for value in results] if source else results
