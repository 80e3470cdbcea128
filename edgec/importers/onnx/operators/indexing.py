"""Operators that take indices as data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec.importers.onnx.call import Call
from edgec.importers.onnx.refusals import Unsupported, require
from edgec.importers.onnx.table import translates
from edgec.ir.dtypes import INT32
from edgec.ops.movement import Gather, GatherElements, GatherND
from edgec.ops.operator import Value

_CHECKED = "An index outside its axis makes the run return an error."
_MOST_SCATTERED_ROWS = 1 << 24


def _in_range(indices: NDArray[Any], extents: Sequence[int]) -> NDArray[Any]:
    """Constant indices, with negative ones counted from the end. Several extents go with the last axis."""
    sizes = np.array(extents, np.int64).squeeze()
    require(np.all((-sizes <= indices) & (indices < sizes)), f"an index lies outside an axis of {sizes}")
    return np.asarray(indices % sizes)


@translates("Gather", note=_CHECKED, moves=True)
def gather(node: Call) -> Value:
    x, indices = node.all_inputs()
    axis = node.axis(len(x.shape), 0)
    extent, shape = x.shape[axis], x.shape[:axis] + indices.shape + x.shape[axis + 1 :]
    if indices.data is None or not indices.size:
        return node.move(Gather(axis, wrap_negative=True), [x, indices], shape)
    known = _in_range(indices.data, [extent])
    first, steps = int(known.flat[0]), np.unique(np.diff(known.reshape(-1))).tolist() or [1]
    if len(steps) == 1 and steps[0]:
        return node.reshape(node.slice(x, {axis: range(first, first + steps[0] * known.size, steps[0])}), shape)
    return node.move(Gather(axis), [x, node.literal(known, INT32)], shape)


@translates("GatherElements", note=_CHECKED, moves=True)
def gather_elements(node: Call) -> Value:
    x = node.input(0)
    indices, axis = node.input(1, [len(x.shape)]), node.axis(len(x.shape), 0)
    fits = all(size <= x.shape[other] for other, size in enumerate(indices.shape) if other != axis)
    require(fits, f"indices of shape {list(indices.shape)} do not fit {list(x.shape)}")
    if indices.data is not None:
        _in_range(indices.data, [x.shape[axis]])
    return node.move(GatherElements(axis), [x, indices], indices.shape)


def _indexed_axes(x: Value, indices: Value, batch: int) -> tuple[int, ...]:
    fits = 0 <= batch < len(indices.shape) and 0 < indices.shape[-1] <= len(x.shape) - batch
    require(
        fits and x.shape[:batch] == indices.shape[:batch],
        f"indices of shape {list(indices.shape)} do not fit {list(x.shape)}",
    )
    return x.shape[batch : batch + indices.shape[-1]]


@translates("GatherND", note=_CHECKED, moves=True)
def gather_nd(node: Call) -> Value:
    (x, indices), batch = node.all_inputs(), node.integer("batch_dims", 0)
    extents = _indexed_axes(x, indices, batch)
    if indices.data is not None:
        _in_range(indices.data, extents)
    return node.move(GatherND(batch), [x, indices], indices.shape[:-1] + x.shape[batch + len(extents) :])


@translates("ScatterND", note="Constant indices and no reduction, as in an assignment to a slice.")
def scatter_nd(node: Call) -> Value:
    x, indices, updates = node.all_inputs()
    node.choice("reduction", "none")
    extents = _indexed_axes(x, indices, 0)
    rest = x.shape[len(extents) :]
    require(
        updates.shape == indices.shape[:-1] + rest, f"updates of shape {list(updates.shape)} do not fit its indices"
    )
    if math.prod(extents) > _MOST_SCATTERED_ROWS:
        raise Unsupported(f"it indexes more than {_MOST_SCATTERED_ROWS:,} positions")
    positions = _in_range(node.constant(1, "indices"), extents).reshape(-1, len(extents))
    if not updates.size:
        return x
    sources = np.full(extents, -1, np.int32)
    sources[tuple(positions.T)] = np.arange(len(positions))
    rows = node.reshape(updates, (len(positions), *rest))
    moved = node.emit(Gather(0), [rows, node.literal(np.maximum(sources, 0))], x.shape)
    return node.apply("where", node.literal((sources >= 0).reshape(extents + (1,) * len(rest))), moved, x)
