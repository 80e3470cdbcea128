"""Pooling. Each pool runs with its channels last, between transposes that the graph's passes cancel."""

from __future__ import annotations

from edgec.importers.onnx import qdq
from edgec.importers.onnx.call import Call
from edgec.importers.onnx.emitter import Result
from edgec.importers.onnx.refusals import Unsupported, require
from edgec.importers.onnx.table import translates
from edgec.importers.onnx.windows import IMAGE_RANKS, Windows, per_axis, sliding
from edgec.ops.operator import Value
from edgec.ops.pooling import AveragePool, MaxPool


def _windows(node: Call, x: Value) -> tuple[tuple[int, ...], Windows]:
    require(x.size, "its input has no elements")
    if "Global" in node.label:
        kernel = x.shape[1:-1]
    else:
        require(node.integers("kernel_shape"), "its kernel_shape is empty")
        kernel = per_axis(node, "kernel_shape", len(x.shape) - 2, 1)
    return kernel, sliding(node, x, kernel)


@translates("MaxPool", "GlobalMaxPool", note="1 to 3 spatial axes. No output of indices.", moves=True)
def max_pool(node: Call) -> Value:
    if node.wants(1):
        raise Unsupported("its second output, the indices, is not implemented")
    x = node.channels_last(node.input(0, IMAGE_RANKS))
    kernel, windows = _windows(node, x)
    operator = MaxPool(kernel, windows.strides, windows.dilations, windows.padding)
    return node.channels_first(node.move(operator, [x], (x.shape[0], *windows.positions, x.shape[-1])))


@translates("AveragePool", "GlobalAveragePool", note="1 to 3 spatial axes.")
def average_pool(node: Call) -> Value:
    def build(source: Value, result: Result) -> Value:
        x = node.channels_last(source)
        kernel, windows = _windows(node, x)
        counted = bool(node.integer("count_include_pad", 0))
        if counted and max(windows.dilations) > 1 and windows != sliding(node.given(ceil_mode=0), x, kernel):
            raise Unsupported(
                "with dilations, ceil_mode and count_include_pad together, runtimes disagree on its result"
            )
        operator = AveragePool(
            kernel, windows.strides, windows.dilations, windows.padding, result.clamp, counted, "even"
        )
        return node.channels_first(node.emit(operator, [x], (x.shape[0], *windows.positions, x.shape[-1]), result))

    x = node.input(0, IMAGE_RANKS)
    value, integers = build(x, Result(x.dtype)), qdq.integers_behind(node, x)
    return qdq.offer(node, value, lambda result: build(integers, result)) if integers else value
