"""Operators that take indices as data."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from edgec.importers.onnx.call import Call
from edgec.importers.onnx.table import translates
from edgec.ir.dtypes import FLOAT64, INT32, INT64
from edgec.ops.movement import Gather, GatherElements, GatherND
from edgec.ops.operator import Operator, Value
from edgec.ops.scatter import ScatterElements, ScatterND
from edgec.ops.shapes import Span, assume, positive_axes, require, with_axis

_CHECKED = "An index outside its axis makes the run return an error."
_MOST_SCATTERED_ROWS = 1 << 24


@translates("Gather", note=_CHECKED, moves=True)
def gather(node: Call) -> Value:
    x, indices = node.all_inputs()
    axis = node.axis(len(x.shape), 0)
    if not isinstance(x.shape[axis], int) and indices.size == 1 and (at := node.known(indices)) is not None:
        start = at.item() + x.shape[axis] * (at.item() < 0)
        require(assume(start) and assume(x.shape[axis] - 1 - start), "an index lies outside its axis")
        return node.reshape(node.slice(x, {axis: Span(start, 1)}), with_axis(x.shape, axis, *indices.shape))
    if indices.data is None or not indices.size or not isinstance(x.shape[axis], int):
        return node.gather(Gather(axis, wrap_negative=True), x, indices)
    known = np.where(indices.data < 0, indices.data + x.shape[axis], indices.data)
    first, steps = int(known.flat[0]), np.unique(np.diff(known.reshape(-1))).tolist() or [1]
    if len(steps) == 1 and steps[0] and 0 <= known.min() <= known.max() < x.shape[axis]:
        picked = node.slice(x, {axis: Span(first, known.size, steps[0])})
        return node.reshape(picked, with_axis(x.shape, axis, *known.shape))
    return node.gather(Gather(axis), x, node.literal(np.clip(known, -1, INT32.limits[1]), INT32))


@translates("GatherElements", note=_CHECKED, moves=True)
def gather_elements(node: Call) -> Value:
    return node.gather(GatherElements(node.axis(len(node.input().shape), 0)), *node.all_inputs())


@translates("GatherND", note=_CHECKED, moves=True)
def gather_nd(node: Call) -> Value:
    return node.gather(GatherND(node.integer("batch_dims", 0)), *node.all_inputs())


def _scattered(node: Call, scatter: Callable[[Any], Operator]) -> Value:
    (x, indices, updates), kind = (
        node.all_inputs(),
        node.choice("reduction", "none", "add", "mul", "max", "min", "mean"),
    )
    if not updates.size:
        return x
    if kind != "mean":
        return node.emit(scatter(kind), x, indices, updates)
    wide = FLOAT64 if x.dtype.is_float else INT64
    sums = node.emit(scatter("add"), node.cast(x, wide), indices, node.cast(updates, wide))
    counts = node.emit(scatter("add"), node.filled(x.shape, 1, wide), indices, node.filled(updates.shape, 1, wide))
    return node.apply("div" if wide.is_float else "floor_div", sums, counts, dtype=x.dtype)


@translates("ScatterElements", "Scatter", note=_CHECKED)
def scatter_elements(node: Call) -> Value:
    return _scattered(node, partial(ScatterElements, node.axis(len(node.input().shape), 0)))


@translates("TensorScatter")
def tensor_scatter(node: Call) -> Value:
    """Each place of the cache looks for the row of the update that lands on it."""
    cache, update = node.input(0), node.input(1)
    axis = node.axis(len(cache.shape), -2)
    starts = node.along(node.optional(2) or node.literal(0, INT64), 0, cache)
    rows = node.apply("sub", node.indices(cache.shape, axis, INT64), starts)
    if node.choice("mode", "linear", "circular") == "circular":
        rows = node.apply("floor_mod", rows, cache.shape[axis])
    require(len(update.shape) == len(cache.shape), "its update has the wrong rank")
    kept = node.apply("clip", rows, parameters=(0, update.shape[axis] - 1))
    moved = node.gather(GatherElements(axis), update, node.expand(kept, cache.shape))
    return node.apply("where", node.apply("equal", rows, kept), moved, cache)


@translates("ReverseSequence", note=_CHECKED)
def reverse_sequence(node: Call) -> Value:
    x = node.input(0)
    batch, time = positive_axes([node.integer("batch_axis", 1), node.integer("time_axis", 0)], len(x.shape))
    steps, lengths = node.indices(x.shape, time, INT64), node.along(node.input(1), batch, x)
    mirrored = node.apply("sub", node.apply("sub", lengths, 1), steps)
    sources = node.apply("where", node.apply("less", steps, lengths), mirrored, steps)
    return node.gather(GatherElements(time), x, node.expand(sources, x.shape))


@translates("OneHot", note="Constant depth.")
def one_hot(node: Call) -> Value:
    places, depth = node.cast(node.input(0), INT64), node.scalar(1, "depth")
    require(1 <= depth < 1 << 31, f"its depth cannot be {depth}")
    off, on = node.unstack(node.reshape(node.input(2), (2,)), 0)
    places = node.apply("where", node.apply("less", places, 0), node.apply("add", places, int(depth)), places)
    return node.one_hot(places, int(depth), node.integer("axis", -1), on, off)


@translates("ScatterND", note=_CHECKED)
def scatter_nd(node: Call) -> Value:
    x, indices, updates = node.all_inputs()
    fits = updates.shape == node.gather(GatherND(), x, indices).shape
    require(fits, f"updates of shape {list(updates.shape)} do not fit its indices")
    extents, rest = x.shape[: indices.shape[-1]], x.shape[indices.shape[-1] :]
    is_assignment = updates.size and node.attributes.get("reduction", "none") == "none"
    if indices.data is None or not is_assignment or math.prod(extents) > _MOST_SCATTERED_ROWS:
        return _scattered(node, ScatterND)
    # An assignment to a known slice is a choice for each element, which fuses with its neighbours.
    positions = indices.data.reshape(-1, len(extents))
    sources = np.full(extents, -1, np.int32)
    sources[tuple(positions.T)] = np.arange(len(positions))
    rows = node.reshape(updates, (len(positions), *rest))
    moved = node.emit(Gather(0), rows, node.literal(np.maximum(sources, 0)))
    return node.apply("where", node.literal((sources >= 0).reshape(extents + (1,) * len(rest))), moved, x)
