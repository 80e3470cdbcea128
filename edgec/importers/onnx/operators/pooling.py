"""Pooling. Each pool runs with its channels last, between transposes that the graph's passes cancel."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from edgec.importers.onnx import qdq
from edgec.importers.onnx.call import Call, Result
from edgec.importers.onnx.table import translates
from edgec.importers.onnx.windows import IMAGE_RANKS, per_axis, sliding
from edgec.ops.operator import Value
from edgec.ops.pooling import AveragePool, MaxPool
from edgec.ops.shapes import Unsupported, require
from edgec.ops.window import reach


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


@translates("MaxPool", "GlobalMaxPool", note="1 to 3 spatial axes. No output of indices.", moves=True)
def max_pool(node: Call) -> Value:
    if node.wants(1):
        raise Unsupported("its second output, the indices, is not implemented")
    x = node.channels_last(node.input(0, IMAGE_RANKS))
    return node.channels_first(node.emit(MaxPool(**_windows(node, x)), x, like=x))


@translates("AveragePool", "GlobalAveragePool", note="1 to 3 spatial axes.")
def average_pool(node: Call) -> Value:
    def build(source: Value, result: Result) -> Value:
        x, counted = node.channels_last(source), bool(node.integer("count_include_pad", 0))
        pool = AveragePool(**_windows(node, x), clamp=result.clamp, count_padding=counted, rounding="even")
        if counted and max(pool.dilations) > 1 and pool.shape(x.shape) != replace(pool, overhang=()).shape(x.shape):
            raise Unsupported("with dilations, ceil_mode and count_include_pad together, runtimes disagree on it")
        return node.channels_first(node.emit(pool, x, like=result))

    x = node.input(0, IMAGE_RANKS)
    value, integers = build(x, Result(x.dtype)), qdq.integers_behind(node, x)
    return qdq.offer(node, value, lambda result: build(integers, result)) if integers else value
