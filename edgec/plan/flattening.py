"""Merges the axes of elementwise kernels, so that a short last axis does not leave vector lanes empty."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from edgec.graph.model import Node
from edgec.ops.operator import Value


def merge_axes(nodes: Sequence[Node]) -> tuple[list[Node], dict[Value, Value]]:
    """Equivalent nodes on values of the least rank, and the original of each new value, which has the same bytes."""
    values = list(dict.fromkeys(value for node in nodes for value in (*node.inputs, *node.outputs)))
    if not all(node.is_elementwise for node in nodes) or any(value.per_axis for value in values):
        return list(nodes), {}
    whole = nodes[-1].outputs[0].shape
    shapes = [(1,) * (len(whole) - len(value.shape)) + value.shape for value in values]
    axes = [axis for axis, extent in enumerate(whole) if extent != 1]
    runs = [list(run) for _, run in groupby(axes, key=lambda axis: [shape[axis] != 1 for shape in shapes])] or [[]]
    merged = {
        value: value.reshaped(tuple(math.prod(shape[axis] for axis in run) for run in runs))
        for value, shape in zip(values, shapes, strict=True)
    }
    rewritten = [
        replace(node, inputs=tuple(merged[v] for v in node.inputs), outputs=tuple(merged[v] for v in node.outputs))
        for node in nodes
    ]
    return rewritten, {new: old for old, new in merged.items()}
