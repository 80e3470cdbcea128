"""Pooling. Each pool runs with its channels last, between transposes that the graph's passes cancel."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from edgec.graph.shape_arithmetic import is_symbolic
from edgec.importers.onnx import qdq
from edgec.importers.onnx.call import Call, Result
from edgec.importers.onnx.table import translates
from edgec.importers.onnx.windows import IMAGE_RANKS, per_axis, sliding, spreading
from edgec.ir.dtypes import INT64
from edgec.ops.convolution import TransposedConvolution
from edgec.ops.movement import Gather
from edgec.ops.operator import Value
from edgec.ops.pooling import AveragePool, MaxPool, MaxPoolPlaces
from edgec.ops.scatter import ScatterElements
from edgec.ops.shapes import MAX_RANK, Unsupported, check_tensor, require
from edgec.ops.window import Window, reach


def _windows(node: Call, x: Value) -> dict[str, Any]:
    """A pool's geometry over a tensor whose channels are last."""
    if "Global" in node.label:
        kernel = x.shape[1:-1]
    else:
        require(node.integers("kernel_shape"), "its kernel_shape is empty")
        kernel = per_axis(node, "kernel_shape", len(x.shape) - 2, 1)
    strides, dilations, padding = sliding(node, x, kernel)
    # Rounding up allows a last window, unless it would start in the padding.
    axes = zip(strides, map(reach, kernel, dilations), padding, strict=True) if node.integer("ceil_mode", 0) else ()
    overhang = tuple(max(0, min(stride, width - after) - 1) for stride, width, (_, after) in axes)
    return {"window": kernel, "strides": strides, "dilations": dilations, "padding": padding, "overhang": overhang}


@translates("MaxPool", "GlobalMaxPool", note="1 to 3 spatial axes.", moves=True)
def max_pool(node: Call) -> list[Value]:
    x = node.channels_last(node.input(0, IMAGE_RANKS))
    greatest = node.emit(MaxPool(**_windows(node, x)), x, like=x)
    if not node.wants(1):
        return [node.channels_first(greatest)]
    places, (batch, *spatial, channels) = node.emit(MaxPoolPlaces(**_windows(node, x)), x, greatest), x.shape
    if node.integer("storage_order", 0):
        places = node.emit(
            Gather(0), node.literal(np.arange(math.prod(spatial)).reshape(spatial[::-1]).T.ravel()), places
        )
    starts = np.arange(batch * channels).reshape(batch, *[1] * len(spatial), channels) * math.prod(spatial)
    return [
        node.channels_first(y) for y in (greatest, node.apply("add", node.cast(places, INT64), node.literal(starts)))
    ]


@translates("MaxUnpool", note="Constant output_shape.")
def max_unpool(node: Call) -> Value:
    x, places = node.input(0, range(3, MAX_RANK + 1)), node.input(1)
    kernel = per_axis(node, "kernel_shape", len(x.shape) - 2, 1)
    spread = TransposedConvolution(*spreading(node, node.channels_last(x), kernel))
    shape = (*x.shape[:2], *spread.positions(node.channels_last(x).shape, (1, *kernel, 1)))
    flat = node.reshape(zeros := node.filled(node.listed(2, "output_shape") or shape, 0, x.dtype), (-1,))
    return node.reshape(
        node.emit(ScatterElements(0), flat, *(node.reshape(each, (-1,)) for each in (places, x))), zeros.shape
    )


@translates("LpPool", "GlobalLpPool", note="1 to 3 spatial axes.")
def norm_pool(node: Call) -> Value:
    x, order = node.channels_last(node.input(0, IMAGE_RANKS)), node.integer("p", 2)
    require(order > 0, "p must be above 0")
    pool = AveragePool(**_windows(node, x), count_padding=True)
    pool = replace(pool, padding=pool.sliding.padding, overhang=())
    total = node.apply(
        "mul", node.emit(pool, node.apply("pow", node.apply("abs", x), parameters=[order])), math.prod(pool.window)
    )
    return node.channels_first(node.apply("pow", total, parameters=[1 / order]))


@translates("Col2Im", note="Constant shapes.")
def columns_to_image(node: Call) -> Value:
    x, image, block = (
        node.input(0, [3]),
        node.listed(1, "image_shape") or [],
        tuple(node.listed(2, "block_shape") or ()),
    )
    require(len(image) == len(block) > 0 and min(*image, *block) > 0, "its shapes do not suit each other")
    zeros = node.filled((1, *image, 1), 0, x.dtype)
    strides, dilations, padding = sliding(node, zeros, block)
    counts = Window(block, strides, dilations, padding).positions(zeros.shape)
    # Each tap of each window goes to one place, which is what a transposed convolution by an identity does.
    taps, batch = math.prod(block), x.shape[0]
    columns = node.reshape(node.channels_last(node.reshape(x, (-1, taps, x.shape[2]))), (-1, *counts, taps))
    check_tensor(node.name, (taps, taps), x.dtype)
    axes = zip(counts, strides, map(reach, block, dilations), padding, image, strict=True)
    crops = tuple((low, (count - 1) * stride + width - low - size) for count, stride, width, (low, _), size in axes)
    identity = node.literal(np.eye(taps).reshape(1, *block, taps), x.dtype)
    return node.reshape(
        node.emit(TransposedConvolution(strides, dilations, crops), columns, identity), (batch, -1, *image)
    )


@translates("AveragePool", "GlobalAveragePool", note="1 to 3 spatial axes.")
def average_pool(node: Call) -> Value:
    def build(source: Value, result: Result) -> Value:
        x, counted = node.channels_last(source), bool(node.integer("count_include_pad", 0))
        pool = AveragePool(**_windows(node, x), clamp=result.clamp, count_padding=counted, rounding="even")
        if counted and max(pool.dilations) > 1 and pool.shape(x.shape) != replace(pool, overhang=()).shape(x.shape):
            raise Unsupported("with dilations, ceil_mode and count_include_pad together, runtimes disagree on it")
        return node.channels_first(node.emit(pool, x, like=result))

    x = node.input(0, IMAGE_RANKS)
    if node.label.startswith("Global") and is_symbolic(x.shape[2:]):
        return node.channels_first(node.reduce("mean", node.channels_last(x), range(1, len(x.shape) - 1)))
    value, integers = build(x, Result(x.dtype)), qdq.integers_behind(node, x)
    return qdq.offer(node, value, lambda result: build(integers, result)) if integers else value
