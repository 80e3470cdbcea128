"""Operators on quantised tensors, ONNX's own and those that ONNX Runtime's quantiser writes.

Each is defined as dequantise, a float operator, quantise. That is a QDQ group, and so becomes an integer operator.
"""

from __future__ import annotations

from dataclasses import replace

from edgec.importers.onnx import qdq
from edgec.importers.onnx.call import Call
from edgec.importers.onnx.operators import arithmetic, integer_products, movement, pooling, products, reductions
from edgec.importers.onnx.operators.quantizers import dequantized, dynamic_quantize_linear, quantized
from edgec.importers.onnx.table import MICROSOFT, translates
from edgec.importers.onnx.windows import IMAGE_RANKS
from edgec.ir.dtypes import BOOL, FLOAT32
from edgec.ops.operator import Value
from edgec.ops.shapes import require


def _real(node: Call, position: int, axis: int = 1) -> Value:
    """The floats of an input that its scale and zero point follow."""
    return dequantized(node, node.input(position), node.input(position + 1), node.optional(position + 2), axis)


def _stored(node: Call, y: Value, position: int, like: int = 0) -> Value:
    """The result, given where its scale and zero point are, and which input has its type."""
    return quantized(node, y, node.input(position), node.optional(position + 1), node.input(like).dtype)


def _bias(node: Call, position: int, factor: float = 1) -> Value | None:
    """An int32 bias counts in steps of the input's scale times the weights'."""
    if (bias := node.optional(position)) is None:
        return None
    require(node.input(1).dtype == node.input(4).dtype == FLOAT32, "its scales must be floats")
    unit = node.apply("mul", node.apply("mul", node.input(1), node.input(4)), factor)
    return dequantized(node, bias, unit, None, axis=-1)


@translates("QLinearConv", note="1 to 3 spatial axes.")
def conv(node: Call) -> Value:
    return _stored(node, products.conv(node.given(_real(node, 0), _real(node, 3, axis=0), _bias(node, 8))), 6)


@translates("QLinearMatMul")
def matmul(node: Call) -> Value:
    y = products.matmul(node.given(_real(node, 0, axis=-2), _real(node, 3, axis=-1)))
    return quantized(node, y, node.input(6), node.input(7), node.input(7).dtype, axis=-2)


@translates(MICROSOFT + "QGemm")
def gemm(node: Call) -> Value:
    weights = _real(node, 3, axis=0 if node.integer("transB", 0) else 1)
    y = products.gemm(node.given(_real(node, 0), weights, _bias(node, 6, node.real("alpha", 1.0)), beta=1.0))
    return _stored(node, y, 7) if node.optional(7) else y


@translates(MICROSOFT + "QLinearAdd", MICROSOFT + "QLinearMul")
def binary(node: Call) -> Value:
    return _stored(node, arithmetic.binary(node, node.label[-3:].lower(), _real(node, 0), _real(node, 3)), 6)


@translates(MICROSOFT + "QLinearSigmoid", MICROSOFT + "QLinearLeakyRelu")
def unary(node: Call) -> Value:
    return _stored(node, arithmetic.function(node.label.partition("QLinear")[2], node.given(_real(node, 0))), 3)


@translates(MICROSOFT + "QLinearSoftmax")
def softmax(node: Call) -> Value:
    plain = replace(node.given(_real(node, 0), axis=node.integer("axis", -1)), opset=node.integer("opset", 13))
    return _stored(node, reductions.softmax(plain), 3)


@translates(MICROSOFT + "QLinearAveragePool", MICROSOFT + "QLinearGlobalAveragePool")
def average_pool(node: Call) -> Value:
    x, last = node.input(0, IMAGE_RANKS), node.integer("channels_last", 0)
    real = _real(node.given(node.channels_first(x) if last else x, *node.inputs[1:]), 0)
    y = _stored(node, pooling.average_pool(node.given(real)), 3)
    return node.channels_last(y) if last else y


@translates(MICROSOFT + "QLinearReduceMean")
def reduce_mean(node: Call) -> Value:
    x = _real(node, 0)
    axes = node.integers("axes") or range(len(x.shape))
    return _stored(node, node.reduce("mean", x, axes, keep=bool(node.integer("keepdims", 1))), 3)


@translates(MICROSOFT + "QLinearConcat")
def concat(node: Call) -> Value:
    parts = [_real(node, position) for position in range(2, max(3, len(node.inputs)), 3)]
    return _stored(node, movement.concat(node.given(*parts)), 0, like=2)


@translates(MICROSOFT + "QLinearWhere")
def where(node: Call) -> Value:
    sides = [_stored(node, _real(node, position), 7, like=1) for position in (1, 4)]
    require(node.input(0).dtype == BOOL, "its condition must be a bool")
    return node.apply("where", node.input(0), *sides)


@translates(MICROSOFT + "MatMulIntegerToFloat")
def matmul_integer_to_float(node: Call) -> Value:
    a, b, a_scale, b_scale = (node.input(position) for position in range(4))
    a_zero, b_zero, bias = (node.optional(position) for position in range(4, 7))
    matching = all(x.dtype in qdq.BYTES and (zero or x).dtype == x.dtype for x, zero in ((a, a_zero), (b, b_zero)))
    require(matching and all(x.dtype == FLOAT32 for x in (a_scale, b_scale, bias or a_scale)), "its types do not match")
    sums = integer_products.matmul_integer(node.given(a, b, a_zero, b_zero))
    y = node.apply("mul", node.cast(sums, FLOAT32), node.apply("mul", a_scale, b_scale))
    return node.apply("add", y, bias) if bias else y


@translates(MICROSOFT + "DynamicQuantizeMatMul")
def dynamic_quantize_matmul(node: Call) -> Value:
    a, scale, zero = dynamic_quantize_linear(node)
    return matmul_integer_to_float(
        node.given(a, node.input(1), scale, node.input(2), zero, node.optional(3), node.optional(4))
    )
