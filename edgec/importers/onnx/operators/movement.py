"""Operators that rearrange elements."""

from __future__ import annotations

import math
from typing import Any, cast

from edgec.importers.onnx import qdq
from edgec.importers.onnx.call import Call
from edgec.importers.onnx.table import translates
from edgec.ir.dtypes import BOOL, INT32
from edgec.ir.sizes import largest, maximum, minimum
from edgec.ops.movement import DepthToSpace, PadMode, SpaceToDepth
from edgec.ops.operator import Value
from edgec.ops.shapes import MAX_RANK, positive_axes, require


@translates("Reshape", note="Constant shape.", moves=True)
def reshape(node: Call) -> Value:
    x, shape = node.input(0), node.listed(1, "shape") or []
    if not node.integer("allowzero", 0):
        require(0 not in shape[len(x.shape) :], "its shape copies an axis that the input lacks")
        shape = [size or x.shape[axis] for axis, size in enumerate(shape)]
    return node.reshape(x, shape)


@translates("Flatten", moves=True)
def flatten(node: Call) -> Value:
    x, axis = node.input(0), node.integer("axis", 1)
    require(abs(axis) <= len(x.shape), f"axis {axis} does not fit a tensor of rank {len(x.shape)}")
    return node.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@translates("Squeeze", note="Constant axes.", moves=True)
def squeeze(node: Call) -> Value:
    return node.squeeze(node.input(0), node.listed(1, "axes") or [])


@translates("Unsqueeze", note="Constant axes.", moves=True)
def unsqueeze(node: Call) -> Value:
    return node.unsqueeze(node.input(0), node.listed(1, "axes") or [])


@translates("Transpose")
def transpose(node: Call) -> Value:
    x = node.input(0)
    permutation = node.integers("perm", range(len(x.shape))[::-1])
    if source := node.draft.dequantized_from.get(x):  # unlike other movement, this can keep a scale for each channel
        return qdq.dequantize(node, node.transpose(source, permutation))
    return node.transpose(x, permutation)


@translates("Slice", note="Constant starts, ends, axes and steps.", moves=True)
def strided_slice(node: Call) -> Value:
    x, starts, ends = node.input(0), node.listed(1, "starts") or [], node.listed(2, "ends") or []
    axes = positive_axes(node.listed(3, "axes") or range(len(starts)), len(x.shape))
    steps = node.listed(4, "steps") or [1] * len(starts)
    require(len(starts) == len(ends) == len(axes) == len(steps), "its starts, ends, axes and steps differ in length")
    if (
        (length := node.draft.lengths.get(x))
        and axes == [length.axis]
        and (starts, steps) == ([0], [1])
        and ends[0] >= 0
    ):
        most = min(ends[0], x.shape[length.axis])  # the best few detections
        return node.with_length(
            node.plain.slice(x, {axes[0]: slice(most)}), axes[0], node.apply("min", length.count, most)
        )
    # Going backwards from before the first element, Python takes nothing and ONNX takes that element.
    starts = [maximum(start, -x.shape[axis]) for start, axis in zip(starts, axes, strict=True)]
    return node.slice(x, dict(zip(axes, map(slice, starts, ends, steps), strict=True)))


@translates("Split", note="Constant sizes.", moves=True)
def split(node: Call) -> list[Value]:
    x, count = node.input(0), len(node.wanted)
    axis = node.axis(len(x.shape), 0)
    total, share = x.shape[axis], -(-x.shape[axis] // count)
    sizes: Any = node.listed(1, "split") or [minimum(share, maximum(0, total - part * share)) for part in range(count)]
    require(len(sizes) == count == node.integer("num_outputs", count), f"its sizes are not for {count} outputs")
    return node.split(x, axis, sizes)


@translates("Concat")
def concat(node: Call) -> Value:
    parts, axis = [part for part in node.all_inputs() if part.size] or node.all_inputs(), node.integer("axis")
    value = node.concat(parts, axis)
    if len(parts) == 1 or not all(qdq.integers_behind(node, part) for part in parts):
        return value
    return qdq.offer(node, value, lambda result: node.concat([qdq.quantize(node, x, result) for x in parts], axis))


@translates("Pad", note="Constant pads and axes.")
def pad(node: Call) -> Value:
    x, fill = node.input(0), node.optional(2)
    fill = fill if fill and fill.size else node.literal(node.real("value", 0.0), x.dtype)
    require(fill.size == 1, "its constant_value must be one number")
    source = qdq.integers_behind(node, x)
    if source and source.quantization and fill.data is not None and fill.data.item() == 0:
        return qdq.dequantize(node, _pad(node, source, int(source.quantization.zero_point[0])))
    if fill.data is not None:
        return _pad(node, x, fill.data.item())
    inside = _pad(node, node.filled(x.shape, True, BOOL), False)
    return node.apply("where", inside, _pad(node, x, 0), node.reshape(fill, ()))


def _pad(node: Call, x: Value, fill: float) -> Value:
    mode = cast(PadMode, node.choice("mode", "constant", "reflect", "edge", "wrap"))
    pads, rank = node.listed(1, "pads") or [], len(x.shape)
    axes = positive_axes(node.listed(3, "axes") or range(rank), rank)
    require(len(pads) == 2 * len(axes), f"it has {len(pads)} pads for {len(axes)} axes")
    sides = dict(zip(axes, zip(pads, pads[len(axes) :], strict=False), strict=True))
    return node.pad(x, [sides.get(axis, (0, 0)) for axis in range(rank)], mode, fill)


@translates("Expand", note="Constant shape.", moves=True)
def expand(node: Call) -> Value:
    return node.expand(node.input(0), node.listed(1, "shape") or [])


@translates("Tile", note="Constant repeats.", moves=True)
def tile(node: Call) -> Value:
    return node.tile(node.input(0), node.listed(1, "repeats") or [])


@translates("Trilu", note="Constant k.")
def triangle(node: Call) -> Value:
    x = node.input(0, range(2, MAX_RANK + 1))
    rows, columns = x.shape[-2:]
    k = minimum(maximum(node.scalar(1, "k") if node.optional(1) else 0, -largest(rows)), largest(columns))
    diagonal, column = node.unsqueeze(node.arange(k, rows, INT32), [1]), node.arange(0, columns, INT32)
    ordered = (diagonal, column) if node.integer("upper", 1) else (column, diagonal)
    return node.apply("where", node.apply("less_equal", *ordered), x, 0)


@translates("DepthToSpace", moves=True)
def depth_to_space(node: Call) -> Value:
    x, block = node.channels_last(node.input(0, [4])), node.integer("blocksize")
    if node.choice("mode", "DCR", "CRD") == "CRD":
        x = _swap_channel_factors(node, x, DepthToSpace(block).shape(x.shape)[3])
    return node.channels_first(node.emit(DepthToSpace(block), x))


@translates("SpaceToDepth", moves=True)
def space_to_depth(node: Call) -> Value:
    block = node.integer("blocksize")
    y = node.emit(SpaceToDepth(block), node.channels_last(node.input(0, [4])))
    if node.choice("mode", "DCR", "CRD") == "CRD":
        y = _swap_channel_factors(node, y, block**2)
    return node.channels_first(y)


def _swap_channel_factors(node: Call, x: Value, major: int) -> Value:
    """Channels that count as (major, minor) come out as (minor, major)."""
    factored = node.reshape(x, (*x.shape[:3], major, -1))
    return node.reshape(node.transpose(factored, (0, 1, 2, 4, 3)), x.shape)
