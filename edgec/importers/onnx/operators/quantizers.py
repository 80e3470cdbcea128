"""QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear."""

from __future__ import annotations

import numpy as np

from edgec.importers.onnx import qdq
from edgec.importers.onnx.call import Call, Result
from edgec.importers.onnx.table import MICROSOFT, translates
from edgec.importers.onnx.tensors import element_type
from edgec.ir.dtypes import FLOAT32, INT16, INT32, UINT8, UINT16, DType
from edgec.ops.blocks import DequantizeBlocks
from edgec.ops.operator import Quantization, Value
from edgec.ops.shapes import Unsupported, positive_axis, require, with_axis

_NOTE = "Integers of 8 bits or more, or constants of 2 or 4; per tensor, per axis or blocked."


def _known(x: Value, scale: Value, zero: Value, axis: int) -> Quantization | None:
    """The quantisation, if it is constant and per tensor or per axis."""
    if scale.data is None or zero.data is None or not np.all(np.isfinite(scale.data) & (scale.data > 0)):
        return None
    if scale.size == zero.size == 1:
        return qdq.quantization_of(scale.data, zero.data)
    if len(scale.shape) > 1 or len(zero.shape) > 1:
        return None
    axis = positive_axis(axis, len(x.shape))
    return qdq.quantization_of(scale.data, zero.data, axis) if {scale.size, zero.size} <= {1, x.shape[axis]} else None


def _spread(node: Call, parameter: Value, x: Value, axis: int) -> Value:
    """A scale or a zero point, in a shape that broadcasts against x."""
    if parameter.size == 1:
        return node.reshape(parameter, ())
    axis = positive_axis(axis, len(x.shape))
    if block := node.integer("block_size", 0):
        blocks = -(-x.shape[axis] // block)
        require(parameter.shape == with_axis(x.shape, axis, blocks), "its scales do not match its blocks")
        block, before, after = min(block, x.shape[axis]), parameter.shape[: axis + 1], parameter.shape[axis + 1 :]
        repeated = node.expand(node.reshape(parameter, (*before, 1, *after)), (*before, block, *after))
        merged = node.reshape(repeated, (*before[:-1], blocks * block, *after))
        return node.slice(merged, {axis: slice(x.shape[axis])})
    return node.along(parameter, axis, x) if len(parameter.shape) == 1 else parameter


def dequantized(node: Call, x: Value, scale: Value, zero: Value | None, axis: int = 1) -> Value:
    zero = zero or node.literal(0, x.dtype)
    require(
        x.dtype == zero.dtype and x.dtype.is_integer and scale.dtype == FLOAT32, "its types do not suit dequantising"
    )
    require(x.size and scale.size and zero.size, "an input has no elements")
    if quantization := _known(x, scale, zero, axis):
        return qdq.dequantize(node, qdq.with_quantization(node, x, quantization))
    if scale.size > 1 and (block := node.integer("block_size", 0)) > 0:
        operator = DequantizeBlocks(positive_axis(axis, len(x.shape)), block)
        return node.emit(operator, x, scale, node.expand(zero, scale.shape) if zero.size == 1 else zero)
    steps = node.apply("sub", node.cast(x, INT32), node.cast(_spread(node, zero, x, axis), INT32))
    y = node.apply("mul", node.cast(steps, FLOAT32), _spread(node, scale, x, axis))
    require(y.shape == x.shape, "its scale does not broadcast to its input")
    return y


def quantized(node: Call, x: Value, scale: Value, zero: Value | None, dtype: DType, axis: int = 1) -> Value:
    """`dtype` counts only where there is no zero point."""
    zero = zero or node.literal(0, dtype)
    if zero.bits or zero.dtype not in (*qdq.BYTES, INT16, UINT16):
        raise Unsupported(f"it cannot give {zero.dtype.kind}{zero.bits or zero.dtype.bits}")
    require(scale.size and zero.size, "an input has no elements")
    x, scale = node.cast(x, FLOAT32), node.cast(scale, FLOAT32)
    if zero.dtype in qdq.BYTES and (quantization := _known(x, scale, zero, axis)):
        return qdq.quantize(node, x, Result(zero.dtype, quantization))
    steps = node.apply("round", node.apply("div", x, _spread(node, scale, x, axis)))
    shifted = node.apply("add", steps, node.cast(_spread(node, zero, x, axis), FLOAT32))
    require(shifted.shape == x.shape, "its scale does not broadcast to its input")
    return node.cast(shifted, zero.dtype)  # which saturates


@translates("DequantizeLinear", MICROSOFT + "DequantizeLinear", note=_NOTE)
def dequantize_linear(node: Call) -> Value:
    if code := node.integer("output_dtype", 0):
        require(element_type(code).is_float, "its output_dtype must be a float")
    return dequantized(node, node.input(0), node.input(1), node.optional(2), node.integer("axis", 1))


@translates("QuantizeLinear", MICROSOFT + "QuantizeLinear", note=_NOTE)
def quantize_linear(node: Call) -> Value:
    dtype = element_type(code) if (code := node.integer("output_dtype", 0)) else UINT8
    return quantized(node, node.input(0), node.input(1), node.optional(2), dtype, node.integer("axis", 1))


@translates("DynamicQuantizeLinear")
def dynamic_quantize_linear(node: Call) -> list[Value]:
    x = node.input(0)
    require(x.dtype == FLOAT32, "its input must be float32")
    flat = node.reshape(x, (x.size,))
    low = node.apply("min", node.reduce("min", flat, [0], keep=False), 0)
    span = node.apply("sub", node.apply("max", node.reduce("max", flat, [0], keep=False), 0), low)
    scale = node.apply("where", node.apply("equal", span, 0), 1, node.apply("div", span, UINT8.limits[1]))
    zero = node.apply("round", node.apply("neg", node.apply("div", low, scale)), dtype=UINT8)
    return [node.apply("steps", x, scale, zero, dtype=UINT8), scale, zero]
