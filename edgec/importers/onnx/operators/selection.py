"""Operators that choose elements. Most give a length that depends on the data."""

from __future__ import annotations

import math

import numpy as np

from edgec.importers.onnx.call import Call
from edgec.importers.onnx.table import translates
from edgec.ir.dtypes import BOOL, FLOAT32, INT32, INT64
from edgec.ops.movement import Gather, Reshape
from edgec.ops.operator import Value
from edgec.ops.scatter import ScatterElements
from edgec.ops.selection import FirstEqual, Positions
from edgec.ops.suppression import Suppress
from edgec.ops.top_k import TopK

_VARYING = "Its length depends on the data."


@translates("TopK", note="Constant k.")
def top_k(node: Call) -> list[Value]:
    x, k = node.input(0), node.scalar(1, "k") if node.optional(1) else node.integer("k")
    axis = node.axis(len(x.shape), -1)
    values, places = node.emit_all(TopK(k, bool(node.integer("largest", 1))), node.move_axis(x, axis, -1))
    return [node.move_axis(each, -1, axis) for each in (values, node.cast(places, INT64))]


def _chosen(node: Call, x: Value, axis: int, mask: Value) -> Value:
    """The positions of an axis where a vector of bools is true."""
    if not mask.size:
        return node.slice(x, {axis: slice(0)})
    places, count = node.emit_all(Positions(), mask)
    return node.with_length(node.emit(Gather(axis), x, places), axis, count)


@translates("NonZero", note=_VARYING)
def non_zero(node: Call) -> Value:
    x = node.input() if node.input().shape else node.reshape(node.input(), (1,))
    flat, count = node.emit_all(Positions(), node.cast(node.reshape(x, (-1,)), BOOL))
    strides = node.literal([[math.prod(x.shape[axis + 1 :])] for axis in range(len(x.shape))], INT32)
    places = node.apply("floor_mod", node.apply("floor_div", flat, strides), node.literal(np.c_[list(x.shape)], INT32))
    return node.with_length(node.cast(places, INT64), 1, count)


@translates("Compress", note=_VARYING)
def compress(node: Call) -> Value:
    x = node.input() if "axis" in node.attributes else node.reshape(node.input(), (-1,))
    axis = node.axis(len(x.shape), 0)
    return _chosen(node, x, axis, node.slice(node.input(1, [1]), {0: slice(x.shape[axis])}))


@translates("Unique", note=_VARYING)
def unique(node: Call) -> list[Value]:
    x = node.input() if "axis" in node.attributes else node.reshape(node.input(), (-1,))
    axis = node.axis(len(x.shape), 0)
    order, first = node.emit_all(FirstEqual(), node.reshape(node.move_axis(x, axis, 0), (x.shape[axis], -1)))
    every, zeros = node.indices(order.shape, 0), node.filled(order.shape, 0, INT32)
    order = order if node.integer("sorted", 1) else every
    is_first = node.apply("equal", node.emit(Gather(0), first, order), order)
    places, count = node.emit_all(Positions(), is_first)
    leaders = node.emit(Gather(0), order, places)
    ranks = node.accumulate("add", node.cast(is_first, INT32), 0, exclusive=True, reverse=False)
    inverse = node.emit(Gather(0), node.emit(ScatterElements(0), zeros, order, ranks), first)
    counts = node.emit(ScatterElements(0, "add"), zeros, inverse, node.filled(order.shape, 1, INT32))
    values = node.with_length(node.emit(Gather(axis), x, leaders), axis, count)
    leaders, counts = (node.with_length(node.cast(each, INT64), 0, count) for each in (leaders, counts))
    return [values, leaders, node.cast(inverse, INT64), counts]


@translates("NonMaxSuppression", note=f"Constant max_output_boxes_per_class. {_VARYING}")
def non_max_suppression(node: Call) -> Value:
    boxes, scores = node.input(0, [3]), node.input(1, [3])
    most = min(node.scalar(2, "max_output_boxes_per_class") if node.optional(2) else 0, boxes.shape[1])
    if most <= 0 or not scores.size:
        return node.filled((0, 3), 0, INT64)
    if length := node.draft.lengths.get(scores):  # a threshold has left only some candidates
        is_used = node.apply("less", node.indices(scores.shape, length.axis), length.count)
        scores, boxes = node.plain.apply("where", is_used, scores, -math.inf), node.plain.emit(Reshape(), boxes)
    if node.integer("center_point_box", 0):
        centre, size = node.split(boxes, 2, [2, 2])
        boxes = node.concat([node.apply(side, centre, node.apply("mul", size, 0.5)) for side in ("sub", "add")], 2)
    limits = [node.optional(n) or node.literal(default, FLOAT32) for n, default in ((3, 0), (4, -math.inf), (5, 0))]
    kept, _, counts = node.emit_all(
        Suppress(most), boxes, scores, node.concat([node.reshape(x, (1,)) for x in limits], 0)
    )
    is_kept = node.apply("less", node.indices(kept.shape, 2), node.unsqueeze(counts, [2]))
    places, count = node.emit_all(Positions(), node.reshape(is_kept, (-1,)))
    groups = node.apply("floor_div", places, most)
    columns = [node.apply(part, groups, kept.shape[1]) for part in ("floor_div", "floor_mod")]
    rows = node.stack([*columns, node.emit(Gather(0), node.reshape(kept, (-1,)), places)], 1)
    return node.with_length(node.cast(rows, INT64), 0, count)
