"""QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from edgec.importers.onnx import qdq
from edgec.importers.onnx.call import Call, Result
from edgec.importers.onnx.narrow import code_of, converted, limits_of, narrow_name, port_type
from edgec.importers.onnx.table import MICROSOFT, translates
from edgec.importers.onnx.tensors import element_type
from edgec.ir.dtypes import FLOAT32, INT16, INT32, UINT8, UINT16, DType
from edgec.ir.packed import PACKED_TYPES
from edgec.ops.blocks import DequantizeBlocks
from edgec.ops.operator import Quantization, Value
from edgec.ops.shapes import Unsupported, positive_axis, require, with_axis

_NOTE = "Integers, and floats of 4 bits; per tensor, per axis or blocked."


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
    if narrow_name(code_of(node, x)) == "float4_e2m1fn":
        return node.apply("mul", x, _spread(node, scale, x, axis))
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
    if zero.dtype not in (*qdq.BYTES, INT16, UINT16):
        raise Unsupported(f"it cannot give {zero.dtype}")
    require(scale.size and zero.size, "an input has no elements")
    x, scale = node.cast(x, FLOAT32), node.cast(scale, FLOAT32)
    if quantization := _known(x, scale, zero, axis):
        return qdq.quantize(node, x, Result(zero.dtype, quantization))
    steps = node.apply("round", node.apply("div", x, _spread(node, scale, x, axis)))
    shifted = node.apply("add", steps, node.cast(_spread(node, zero, x, axis), FLOAT32))
    require(shifted.shape == x.shape, "its scale does not broadcast to its input")
    return node.cast(shifted, zero.dtype)  # which saturates


@translates("DequantizeLinear", MICROSOFT + "DequantizeLinear", note=_NOTE)
def dequantize_linear(node: Call) -> Value:
    if code := node.integer("output_dtype", 0):
        require(narrow_name(code) == "bfloat16" or element_type(code).is_float, "its output_dtype must be a float")
    return dequantized(node, node.input(0), node.input(1), node.optional(2), node.integer("axis", 1))


@translates("QuantizeLinear", MICROSOFT + "QuantizeLinear", note=_NOTE)
def quantize_linear(node: Call) -> Value:
    x, scale, zero, axis = node.input(0), node.input(1), node.optional(2), node.integer("axis", 1)
    code = code_of(node, zero) if zero else node.integer("output_dtype", 0) or TensorProto.UINT8
    if (name := narrow_name(code)) == "float4_e2m1fn":
        return converted(
            node, node.apply("div", node.cast(x, FLOAT32), _spread(node, node.cast(scale, FLOAT32), x, axis)), code
        )
    y = quantized(node, x, scale, zero, port_type(code), axis)
    return node.apply("clip", y, parameters=limits_of(name)) if name in PACKED_TYPES else y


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
