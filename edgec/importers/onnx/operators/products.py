"""Convolutions and matrix products. Each runs on integers when both of its operands were dequantised from them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from edgec.graph.builder import Form
from edgec.importers.onnx import qdq
from edgec.importers.onnx.call import Call, Result
from edgec.importers.onnx.table import translates
from edgec.importers.onnx.windows import IMAGE_RANKS, sliding, spreading
from edgec.ir.dtypes import FLOAT32, INT32
from edgec.ops.convolution import Convolution, TransposedConvolution
from edgec.ops.matmul import MatMul
from edgec.ops.operator import Value
from edgec.ops.shapes import Shape, Unsupported, broadcast, require

Product = Callable[[Call, Sequence[Value], Result], Value]  # of the input, the weights and perhaps a bias


def _product(node: Call, build: Product, x: Value, w: Value, bias: Value | None, channel_axis: int | None) -> Value:
    """`channel_axis` is the axis of the weights along which their scale may vary."""
    x8, w8 = qdq.integers_behind(node, x, bits=16), qdq.integers_behind(node, w, channel_axis)
    if not (x8 and w8):
        return build(node, [x, w, bias] if bias else [x, w], Result(x.dtype))
    operands = [x8, w8, _integer_bias(node, bias, x8, w8)] if bias else [x8, w8]
    value = build(node, operands, Result(FLOAT32))
    if bias and operands[2].dtype.is_float:  # rounding it to a step of the sum would change the result
        return value
    return qdq.offer(node, value, lambda result: build(node, operands, result))


def _integer_bias(node: Call, bias: Value, x: Value, w: Value) -> Value:
    """The integers behind a bias, if they count in the steps of the sum, as is usual. Else the bias itself."""
    source = node.draft.dequantized_from.get(bias)
    if not (source and source.dtype == INT32 and source.quantization and x.quantization and w.quantization):
        return bias
    own, unit = source.quantization, x.quantization.scale * w.quantization.scale
    comparable = own.scale.size == unit.size or 1 in (own.scale.size, unit.size)
    return source if comparable and not own.zero_point.any() and np.allclose(own.scale, unit, 1e-6, 0) else bias


def _kernel(node: Call, x: Value, w: Value) -> Shape:
    fits = len(w.shape) == len(x.shape) and tuple(node.integers("kernel_shape", w.shape[2:])) == w.shape[2:]
    require(fits, f"weights of shape {list(w.shape)} do not suit its input and its kernel_shape")
    return w.shape[2:]


def convolve(node: Call, operands: Sequence[Value], result: Result) -> Value:
    x, w = node.channels_last(operands[0]), operands[1]
    operator = Convolution(*sliding(node, x, _kernel(node, x, w)), node.integer("group", 1), result.clamp, "even")
    return node.channels_first(node.emit(operator, x, node.channels_last(w), *operands[2:], like=result))


@translates("Conv", note="1 to 3 spatial axes.")
def conv(node: Call) -> Value:
    return _product(node, convolve, node.input(0, IMAGE_RANKS), node.input(1), node.optional(2), channel_axis=0)


def _convolve_transposed(node: Call, operands: Sequence[Value], result: Result) -> Value:
    x, w, groups = node.channels_last(operands[0]), operands[1], node.integer("group", 1)
    kernel = _kernel(node, x, w)
    require(groups > 0 and w.shape[0] % groups == 0, f"{w.shape[0]} channels do not divide into {groups} groups")
    depth, quantization = w.shape[0] // groups, w.quantization
    if quantization and w.per_axis:
        scale, zero_point = (np.tile(each, groups) for each in (quantization.scale, quantization.zero_point))
        quantization = replace(quantization, scale=scale, zero_point=zero_point, axis=0)
    grouped = node.channels_last(node.reshape(w, (groups, depth, -1)))
    weights = node.reshape(grouped, (-1, *kernel, depth), Form(w.dtype, quantization))
    operator = TransposedConvolution(*spreading(node, x, kernel), groups, result.clamp, "even")
    return node.channels_first(node.emit(operator, x, weights, *operands[2:], like=result))


@translates("ConvTranspose", note="1 to 3 spatial axes.")
def conv_transpose(node: Call) -> Value:
    return _product(node, _convolve_transposed, node.input(0, IMAGE_RANKS), node.input(1), node.optional(2), 1)


def multiply(node: Call, operands: Sequence[Value], result: Result) -> Value:
    """NumPy's matmul, after Gemm's transposes: a vector counts as a matrix, and its extra axis is then dropped."""
    a, b = operands[:2]
    flip_a, flip_b = (bool(node.integer(name, 0)) and len(x.shape) > 1 for name, x in (("transA", a), ("transB", b)))
    left, right = node.unsqueeze(a, [0] * (len(a.shape) == 1)), node.unsqueeze(b, [1] * (len(b.shape) == 1))
    operator = MatMul(flip_a, flip_b, result.clamp, "even")
    if left.size or result.quantization:
        y = node.emit(operator, left, right, *operands[2:], like=result)
    else:
        y = reduce(
            partial(node.apply, "add"),
            operands[2:],
            node.filled(operator.shape(left.shape, right.shape), 0, result.dtype),
        )
    return node.reshape(y, y.shape[:-2] + y.shape[-2:][len(a.shape) == 1 : 2 - (len(b.shape) == 1)])


@translates("MatMul")
def matmul(node: Call) -> Value:
    a, b = node.input(0), node.input(1)
    return _product(node, multiply, a, b, None, channel_axis=len(b.shape) - 1 if len(b.shape) > 1 else None)


@translates("Gemm")
def gemm(node: Call) -> Value:
    a, b, alpha, beta = node.input(0), node.input(1, [2]), node.real("alpha", 1.0), node.real("beta", 1.0)
    c, channel_axis = node.optional(2) if beta else None, 0 if node.integer("transB", 0) else 1
    if not a.dtype.is_float and not (alpha.is_integer() and beta.is_integer()):
        raise Unsupported("on integers, alpha and beta must be whole numbers")
    if c and beta != 1:
        c = node.apply("mul", c, beta)
    if alpha == 1 and (c is None or (c.size == b.shape[channel_axis] and c.shape[-1:] == (c.size,))):
        return _product(node, multiply, a, b, c and node.reshape(c, (c.size,)), channel_axis)
    y = _product(node, multiply, a, b, None, channel_axis)
    y = y if alpha == 1 else node.apply("mul", y, alpha)
    require(c is None or broadcast(y.shape, c.shape) == y.shape, f"C does not broadcast to {list(y.shape)}")
    return node.apply("add", y, c) if c else y
