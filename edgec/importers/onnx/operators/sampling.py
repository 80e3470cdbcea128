"""Operators that read an image between its pixels."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from edgec.importers.onnx.call import Call
from edgec.importers.onnx.table import translates
from edgec.importers.onnx.windows import IMAGE_RANKS, sliding
from edgec.ops.convolution import Convolution
from edgec.ops.operator import Value
from edgec.ops.sampling import RoiAlign, Sample
from edgec.ops.shapes import Unsupported, require
from edgec.ops.window import Window


@translates("GridSample", note="Floats, with 1 to 3 spatial axes.")
def grid_sample(node: Call) -> Value:
    x = node.channels_last(node.input(0, IMAGE_RANKS))
    grid, sizes, corners = node.input(1, [len(x.shape)]), np.array(x.shape[1:-1]), node.integer("align_corners", 0)
    kernel: Any = node.choice("mode", "linear", "bilinear", "nearest", "cubic", "bicubic").removeprefix("bi")
    padding = node.choice("padding_mode", "zeros", "border", "reflection")
    if not x.dtype.is_float:
        raise Unsupported("it takes only floats")
    require((grid.shape[0], grid.shape[-1]) == (x.shape[0], sizes.size), "its grid does not suit its input")
    points = node.slice(node.reshape(grid, (x.shape[0], -1, sizes.size)), {2: slice(None, None, -1)})
    halves = node.literal((sizes - bool(corners)) / 2, grid.dtype)
    points = node.apply("sub", node.apply("mul", node.apply("add", points, 1), halves), 0 if corners else 0.5)
    if padding == "reflection" and kernel == "nearest":  # a tie is rounded after it is mirrored
        period, shifted = node.apply("mul", halves, 4), node.apply("add", points, 0 if corners else 0.5)
        phase = node.apply("floor_mod", shifted, node.apply("max", period, 1e-9))
        points = node.apply("sub", node.apply("min", phase, node.apply("sub", period, phase)), 0 if corners else 0.5)
    outside: Any = {"zeros": "constant", "border": "edge"}.get(padding, "reflect" if corners else "symmetric")
    return node.channels_first(node.reshape(node.emit(Sample(kernel, outside), x, points), (*grid.shape[:-1], -1)))


@translates("RoiAlign")
def roi_align(node: Call) -> Value:
    x, boxes, images = node.channels_last(node.input(0, [4])), node.input(1, [2]), node.input(2, [1])
    size, samples = (
        (node.integer("output_height", 1), node.integer("output_width", 1)),
        node.integer("sampling_ratio", 0),
    )
    require(
        boxes.shape == (images.size, 4) and min(size) > 0 and 0 <= samples < 1 << 15, "its sizes do not suit its boxes"
    )
    modes = ("half_pixel", "output_half_pixel")[:: 1 if node.opset >= 16 else -1]
    is_centred = node.choice("coordinate_transformation_mode", *modes) == "half_pixel"
    scaled = node.apply("sub", node.apply("mul", boxes, node.real("spatial_scale", 1.0)), 0.5 * is_centred)
    start, end = node.split(scaled, 1, [2, 2])
    extent = node.apply("sub", end, start) if is_centred else node.apply("max", node.apply("sub", end, start), 1)
    operator = RoiAlign(size, samples, node.choice("mode", "avg", "max") == "max")
    return node.channels_first(node.emit(operator, x, node.concat([start, extent], 1), images))


@translates("DeformConv", note="1 to 3 spatial axes.")
def deformable_convolution(node: Call) -> Value:
    """Samples every tap of every window, and then convolves those as channels."""
    x = node.channels_last(node.input(0, IMAGE_RANKS))
    w, sets, groups = node.input(1, [len(x.shape)]), node.integer("offset_group", 1), node.integer("group", 1)
    window, batch, rank = Window(w.shape[2:], *sliding(node, x, w.shape[2:])), x.shape[0], len(x.shape) - 2
    counts, taps = window.positions(x.shape), math.prod(w.shape[2:])
    require(sets > 0, "its offset_group must be above 0")
    offsets = node.channels_last(
        node.move_axis(node.reshape(node.input(2), (batch * sets, taps, rank, math.prod(counts))), 2, 1)
    )
    firsts, steps = (np.indices(shape).reshape(rank, -1).T for shape in (counts, window.size))
    places = steps[:, None] * window.dilations + firsts * window.strides - [low for low, _ in window.padding]
    points = node.reshape(node.apply("add", offsets, node.literal(places, x.dtype)), (batch * sets, -1, rank))
    images = node.reshape(
        node.move_axis(node.reshape(x, (*x.shape[:-1], sets, -1)), -2, 1), (batch * sets, *x.shape[1:-1], -1)
    )
    samples = node.emit(Sample("linear", "constant"), images, points)
    if mask := node.optional(4):
        samples = node.apply("mul", samples, node.reshape(mask, (*samples.shape[:2], 1)))
    columns = node.transpose(node.reshape(samples, (batch, sets, taps, math.prod(counts), -1)), (0, 3, 1, 4, 2))
    operands = [node.reshape(columns, (batch, math.prod(counts), -1)), node.reshape(w, (w.shape[0], 1, -1))]
    y = node.emit(Convolution((1,), (1,), ((0, 0),), groups), *operands, *filter(None, [node.optional(3)]))
    return node.channels_first(node.reshape(y, (batch, *counts, -1)))
