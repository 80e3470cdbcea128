"""Operators that take indices as data."""

from __future__ import annotations

import math

import numpy as np

from edgec.importers.onnx.call import Call
from edgec.importers.onnx.table import translates
from edgec.ir.dtypes import INT32
from edgec.ops.movement import Gather, GatherElements, GatherND
from edgec.ops.operator import Value
from edgec.ops.shapes import Span, Unsupported, require, with_axis

_CHECKED = "An index outside its axis makes the run return an error."
_MOST_SCATTERED_ROWS = 1 << 24


@translates("Gather", note=_CHECKED, moves=True)
def gather(node: Call) -> Value:
    x, indices = node.all_inputs()
    axis = node.axis(len(x.shape), 0)
    if indices.data is None or not indices.size:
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


@translates("ScatterND", note="Constant indices and no reduction, as in an assignment to a slice.")
def scatter_nd(node: Call) -> Value:
    x, indices, updates = node.all_inputs()
    node.choice("reduction", "none")
    fits = updates.shape == node.gather(GatherND(), x, indices).shape
    require(fits, f"updates of shape {list(updates.shape)} do not fit its indices")
    extents, rest = x.shape[: indices.shape[-1]], x.shape[indices.shape[-1] :]
    if math.prod(extents) > _MOST_SCATTERED_ROWS:
        raise Unsupported(f"it indexes more than {_MOST_SCATTERED_ROWS:,} positions")
    positions = node.constant(1, "indices").reshape(-1, len(extents))
    if not updates.size:
        return x
    sources = np.full(extents, -1, np.int32)
    sources[tuple(positions.T)] = np.arange(len(positions))
    rows = node.reshape(updates, (len(positions), *rest))
    moved = node.emit(Gather(0), rows, node.literal(np.maximum(sources, 0)))
    return node.apply("where", node.literal((sources >= 0).reshape(extents + (1,) * len(rest))), moved, x)
