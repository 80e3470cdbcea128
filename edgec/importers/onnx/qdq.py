"""Quantising and dequantising, in a way that turns a QDQ group into one integer operator.

`dequantize` notes which integers a float value came from. A translation that finds such integers behind its inputs
offers an integer form of its result, and `quantize` takes that offer. The float nodes are then dead, and dropped.

    x8 -> DequantizeLinear -> Conv -> Relu -> QuantizeLinear -> y8      becomes      x8 -> Convolution(clamp) -> y8
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec.graph.builder import Form, same_quantization
from edgec.graph.model import Graph, Node
from edgec.importers.onnx.call import Call, Result
from edgec.ir.dtypes import INT8, UINT8, DType
from edgec.ops.movement import Reshape
from edgec.ops.operator import NO_CLAMP, Quantization, Value
from edgec.ops.quantized.convert import Dequantize, Quantize

BYTES = (INT8, UINT8)


def quantization_of(scale: NDArray[Any], zero_point: NDArray[Any], axis: int = 0) -> Quantization:
    scales, zero_points = np.broadcast_arrays(scale.reshape(-1), zero_point.reshape(-1))
    if np.all(scales == scales[0]) and np.all(zero_points == zero_points[0]):
        scales, zero_points, axis = scales[:1], zero_points[:1], 0
    return Quantization(scales.astype(np.float32), zero_points.astype(np.int32), axis)


def _key(dtype: DType, quantization: Quantization | None) -> tuple[Any, ...]:
    if quantization is None:
        return (dtype,)
    return dtype, quantization.scale.tobytes(), quantization.zero_point.tobytes(), quantization.axis


def with_quantization(out: Call, x: Value, quantization: Quantization) -> Value:
    """The same bytes under a scale. In ONNX it is the reader that says what a tensor's integers mean."""
    return out.reshape(x, x.shape, Form(x.dtype, quantization))


def with_input_scales(graph: Graph) -> Graph:
    """Gives an integer input the scale that all of its readers give it, so that the header can state it."""
    readers, inputs, views = graph.readers(), [], []
    for value in graph.inputs:
        seen = [node.outputs[0] if node and isinstance(node.operator, Reshape) else value for node in readers[value]]
        if seen and seen[0].quantization and len({_key(each.dtype, each.quantization) for each in seen}) == 1:
            scaled = replace(value, quantization=seen[0].quantization)
            views.append(Node(Reshape(), (scaled,), (value,), "DequantizeLinear"))
            value = scaled
        inputs.append(value)
    return replace(graph, inputs=tuple(inputs), nodes=(*views, *graph.nodes))


def integers_behind(out: Call, x: Value, axis: int | None = None, bits: int = 8) -> Value | None:
    """The tensor of at most `bits` that x was dequantised from, with one scale, or one for each index of `axis`."""
    source = out.draft.dequantized_from.get(x)
    if source is None or source.quantization is None or source.dtype.bits > bits:
        return None
    return source if not source.per_axis or source.quantization.axis == axis else None


def dequantize(out: Call, x: Value) -> Value:
    result = out.emit(Dequantize(), x)
    out.draft.dequantized_from[result] = x
    return result


def offer(out: Call, x: Value, build: Callable[[Result], Value]) -> Value:
    """Notes that `build` computes x in integers, and returns x."""
    out.draft.integer_forms[x] = build, NO_CLAMP
    return x


def clip(out: Call, x: Value, low: float, high: float) -> Value:
    """A clip, which an integer form of x takes over as its clamp."""
    result = out.apply("clip", x, parameters=(low, high))
    if (form := out.draft.integer_forms.get(x)) and low <= high:
        least, most = (min(max(bound, low), high) for bound in form[1])
        out.draft.integer_forms[result] = form[0], (least, most)
    return result


def quantize(out: Call, x: Value, result: Result) -> Value:
    key = (x, result.clamp, *_key(result.dtype, result.quantization))
    if key not in out.draft.shared:
        out.draft.shared[key] = _quantize(out, x, result)
    return out.draft.shared[key]


def _quantize(out: Call, x: Value, result: Result) -> Value:
    assert result.quantization is not None
    if result.clamp != NO_CLAMP:
        x = clip(out, x, *result.clamp)
    source = out.draft.dequantized_from.get(x)
    if source and source.dtype == result.dtype and same_quantization(source.quantization, result.quantization):
        return source
    scale = result.quantization.scale
    if (form := out.draft.integer_forms.get(x)) and scale.size == 1:
        # On the grid of the result, a bound means the same however an operator rounds it.
        low, high = (float(np.rint(np.float32(bound) / scale[0])) * float(scale[0]) for bound in form[1])
        return form[0](replace(result, clamp=(low, high)))
    return out.emit(Quantize("even"), x, like=result)
