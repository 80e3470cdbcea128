"""Operators that rearrange elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import cast

import numpy as np

from edgec.importers.onnx import qdq
from edgec.importers.onnx.call import Call, positive_axes
from edgec.importers.onnx.emitter import Result, broadcast_shape
from edgec.importers.onnx.refusals import require
from edgec.importers.onnx.table import translates
from edgec.ir.dtypes import BOOL, INT32
from edgec.ops.movement import Concat, DepthToSpace, Pad, PadMode, SpaceToDepth, Tile
from edgec.ops.operator import Value


@translates("Reshape", note="Constant shape.", moves=True, takes_empty=True)
def reshape(node: Call) -> Value:
    x, shape = node.input(0), node.listed(1, "shape") or []
    if not node.integer("allowzero", 0):
        require(0 not in shape[len(x.shape) :], "its shape copies an axis that the input lacks")
        shape = [size or x.shape[axis] for axis, size in enumerate(shape)]
    require(shape.count(-1) <= 1 and min(shape, default=0) >= -1, f"{shape} is not a shape")
    if -1 in shape and (known := -math.prod(shape)) and x.size % known == 0:
        shape[shape.index(-1)] = x.size // known
    return node.reshape(x, shape)


@translates("Flatten", moves=True, takes_empty=True)
def flatten(node: Call) -> Value:
    x, axis = node.input(0), node.integer("axis", 1)
    require(abs(axis) <= len(x.shape), f"axis {axis} does not fit a tensor of rank {len(x.shape)}")
    return node.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@translates("Squeeze", note="Constant axes.", moves=True, takes_empty=True)
def squeeze(node: Call) -> Value:
    x = node.input(0)
    axes = positive_axes(
        node.listed(1, "axes") or [axis for axis, size in enumerate(x.shape) if size == 1], len(x.shape)
    )
    return node.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


@translates("Unsqueeze", note="Constant axes.", moves=True, takes_empty=True)
def unsqueeze(node: Call) -> Value:
    x, axes = node.input(0), node.listed(1, "axes") or []
    shape = list(x.shape)
    for axis in sorted(positive_axes(axes, len(shape) + len(axes))):
        shape.insert(axis, 1)
    return node.reshape(x, shape)


@translates("Transpose", takes_empty=True)
def transpose(node: Call) -> Value:
    x = node.input(0)
    permutation = node.integers("perm", range(len(x.shape))[::-1])
    require(sorted(permutation) == list(range(len(x.shape))), f"{permutation} does not permute {len(x.shape)} axes")
    if source := node.draft.dequantized_from.get(x):  # unlike other movement, this can keep a scale for each channel
        return qdq.dequantize(node, node.transpose(source, permutation))
    return node.transpose(x, permutation)


@translates("Slice", note="Constant starts, ends, axes and steps.", moves=True, takes_empty=True)
def strided_slice(node: Call) -> Value:
    x, starts, ends = node.input(0), node.listed(1, "starts") or [], node.listed(2, "ends") or []
    axes = positive_axes(node.listed(3, "axes") or range(len(starts)), len(x.shape))
    steps = node.listed(4, "steps") or [1] * len(starts)
    require(len(starts) == len(ends) == len(axes) == len(steps), "its starts, ends, axes and steps differ in length")
    require(0 not in steps, "a step is 0")
    ranges = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Going backwards from before the first element, Python takes nothing and ONNX takes that element.
        ranges[axis] = range(x.shape[axis])[max(start, -x.shape[axis]) : end : step]
    return node.slice(x, ranges)


@translates("Split", note="Constant sizes.", moves=True)
def split(node: Call) -> list[Value]:
    x, count = node.input(0), len(node.wanted)
    axis = node.axis(len(x.shape), 0)
    total, share = x.shape[axis], -(-x.shape[axis] // count)
    sizes = node.listed(1, "split") or [min(share, max(0, total - part * share)) for part in range(count)]
    fits = len(sizes) == count == node.integer("num_outputs", count) and min(sizes) >= 0 and sum(sizes) == total
    require(fits, f"{total} elements do not split into its {count} outputs as it says")
    return [node.slice(x, {axis: range(end - size, end)}) for size, end in zip(sizes, accumulate(sizes), strict=True)]


@translates("Concat", takes_empty=True)
def concat(node: Call) -> Value:
    parts = [part for part in node.all_inputs() if part.size] or node.all_inputs()
    axis = node.axis(len(parts[0].shape))
    value = join(node, parts, axis)
    if len(parts) == 1 or not all(qdq.integers_behind(node, part) for part in parts):
        return value

    def build(result: Result) -> Value:
        return node.move(Concat(axis), [qdq.quantize(node, part, result) for part in parts], value.shape)

    return qdq.offer(node, value, build)


def join(node: Call, parts: Sequence[Value], axis: int) -> Value:
    others = {(len(part.shape), part.shape[:axis], part.shape[axis + 1 :]) for part in parts}
    require(len(others) == 1, f"the shapes of its inputs differ on an axis other than {axis}")
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    return parts[0] if len(parts) == 1 else node.emit(Concat(axis), parts, shape)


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
    pads, axes = (
        node.listed(1, "pads") or [],
        positive_axes(node.listed(3, "axes") or range(len(x.shape)), len(x.shape)),
    )
    require(len(pads) == 2 * len(axes), f"it has {len(pads)} pads for {len(axes)} axes")
    before, shape, kept = [0] * len(x.shape), list(x.shape), {}
    for axis, low, high in zip(axes, pads, pads[len(axes) :], strict=False):
        kept[axis] = range(max(0, -low), x.shape[axis] - max(0, -high))  # negative pads crop
        before[axis] = max(0, low)
        shape[axis] += low + high
    if not all(kept.values()):
        require(mode == "constant", f"it crops everything away, so mode {mode} has nothing to repeat")
        return node.move(Tile(), [replace(node.literal(fill, x.dtype), quantization=x.quantization)], shape)
    x = node.slice(x, kept)
    return x if tuple(shape) == x.shape else node.move(Pad(tuple(before), mode, fill), [x], shape)


@translates("Expand", note="Constant shape.", moves=True, takes_empty=True)
def expand(node: Call) -> Value:
    return node.expand(node.input(0), broadcast_shape(node.input(0).shape, node.listed(1, "shape") or []))


@translates("Tile", note="Constant repeats.", moves=True, takes_empty=True)
def tile(node: Call) -> Value:
    x, repeats = node.input(0), node.listed(1, "repeats") or []
    require(len(repeats) == len(x.shape), f"it has {len(repeats)} repeats for {len(x.shape)} axes")
    require(min(repeats, default=0) >= 0, "a number of repeats is negative")
    return node.expand(x, [size * count for size, count in zip(x.shape, repeats, strict=True)])


@translates("Trilu", note="Constant k.")
def triangle(node: Call) -> Value:
    x = node.input(0)
    require(len(x.shape) >= 2, "its input must be a matrix")
    rows, columns = x.shape[-2:]
    k = min(max(node.scalar(1, "k") if node.optional(1) else 0, -rows), columns)
    diagonal, column = node.literal(np.arange(rows)[:, None] + k, INT32), node.literal(np.arange(columns), INT32)
    ordered = (diagonal, column) if node.integer("upper", 1) else (column, diagonal)
    return node.apply("where", node.apply("less_equal", *ordered, dtype=BOOL), x, 0)


@translates("DepthToSpace", moves=True)
def depth_to_space(node: Call) -> Value:
    x, block = node.channels_last(node.input(0, [4])), node.integer("blocksize")
    batch, height, width, depth = x.shape
    require(block > 0 and depth % block**2 == 0, f"{depth} channels do not divide into blocks of {block}")
    if node.choice("mode", "DCR", "CRD") == "CRD":
        x = _swap_channel_factors(node, x, depth // block**2)
    shape = (batch, height * block, width * block, depth // block**2)
    return node.channels_first(node.move(DepthToSpace(block), [x], shape))


@translates("SpaceToDepth", moves=True)
def space_to_depth(node: Call) -> Value:
    x, block = node.channels_last(node.input(0, [4])), node.integer("blocksize")
    batch, height, width, depth = x.shape
    require(
        block > 0 and not height % block and not width % block,
        f"{height}x{width} does not divide into blocks of {block}",
    )
    y = node.move(SpaceToDepth(block), [x], (batch, height // block, width // block, depth * block**2))
    if node.choice("mode", "DCR", "CRD") == "CRD":
        y = _swap_channel_factors(node, y, block**2)
    return node.channels_first(y)


def _swap_channel_factors(node: Call, x: Value, major: int) -> Value:
    """Channels that count as (major, minor) come out as (minor, major)."""
    factored = node.reshape(x, (*x.shape[:3], major, x.shape[3] // major))
    return node.reshape(node.transpose(factored, (0, 1, 2, 4, 3)), x.shape)
