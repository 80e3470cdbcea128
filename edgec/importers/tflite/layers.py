"""Convolutions, matrix products and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from edgec.importers.limits import check_tensor
from edgec.importers.tflite.site import BYTES, REAL, Site, converts
from edgec.importers.tflite.tensors import Unsupported
from edgec.ir.dtypes import FLOAT16, FLOAT32, INT8, INT16, INT32, INT64
from edgec.ops.activation import NO_CLAMP
from edgec.ops.convolution import Convolution, TransposedConvolution
from edgec.ops.elementwise import Elementwise
from edgec.ops.matmul import MatMul
from edgec.ops.operator import Value
from edgec.ops.pooling import AveragePool, MaxPool
from edgec.ops.quantized.convert import Dequantize
from edgec.ops.quantized.dynamic import DynamicQuantize
from edgec.ops.quantized.scaling import scales
from edgec.ops.window import Padding

_SAME = 0
_MOST_STRIDE = 1 << 15  # and dilation, and window


def _pair(site: Site, height: str, width: str, default: int = 0) -> tuple[int, int]:
    pair = site.option(height, default), site.option(width, default)
    site.require(0 < min(pair) <= max(pair) < _MOST_STRIDE, f"has {pair[0]} and {pair[1]} as {height} and {width}")
    return pair


def _slide(
    site: Site, extents: Sequence[int], window: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> tuple[list[int], Padding]:
    """The number of windows along each axis, and the padding."""
    positions, padding = [], []
    for extent, size, stride, dilation in zip(extents, window, strides, dilations, strict=True):
        reach = (size - 1) * dilation + 1
        count = -(-(extent if site.option("Padding", _SAME) == _SAME else extent - reach + 1) // stride)
        site.require(count > 0, f"has a window of {reach} over an axis of {extent}")
        total = max((count - 1) * stride + reach - extent, 0)
        positions.append(count)
        padding.append((total // 2, total - total // 2))
    return positions, tuple(padding)


def _check_padded(x: Value, padding: Padding) -> None:
    spatial = [extent + sum(sides) for extent, sides in zip(x.shape[1:3], padding, strict=True)]
    check_tensor(x.name, (x.shape[0], *spatial, x.shape[3]), x.dtype)


def add_weighted(
    site: Site,
    operator: Convolution | TransposedConvolution | MatMul,
    operands: tuple[Value, Value, Value | None],
    channel_axis: int,
    output: Value,
    asymmetric: bool = False,
) -> Value:
    """Checks the types that a contraction mixes, and adds it."""
    x, w, bias = operands
    if bias is not None:
        site.require(bias.size == output.shape[-1], f"has {bias.size} biases for {output.shape[-1]} channels")
        if bias.dtype != (INT32 if x.dtype in BYTES else FLOAT32):
            raise Unsupported(f"a {bias.dtype} bias is not supported with {x.dtype} inputs")
        bias = site.reshaped(bias, (bias.size,))
    if w.dtype in BYTES and (not w.quantization or (scales(w).size > 1 and w.quantization.axis != channel_axis)):
        raise Unsupported("its 8-bit weights must have one scale, or one for each output channel")
    if x.dtype == output.dtype == FLOAT32 and w.dtype == INT8:
        return _hybrid(site, operator, x, w, bias, output, asymmetric)
    if x.dtype == FLOAT32 and w.dtype == FLOAT16:
        w = site.derive(Elementwise("cast"), [w], w.shape, FLOAT32)
    if site.same_type(x, w) in BYTES and output.dtype in (INT32, INT16):
        site.quantized(x, *([output] if output.dtype == INT16 else []))
    elif site.same_type(x, output) in BYTES:
        site.quantized(x, output)
    return site.emit(operator, [x, w, *([bias] if bias else [])], output)


def _hybrid(
    site: Site,
    operator: Convolution | TransposedConvolution | MatMul,
    x: Value,
    w: Value,
    bias: Value | None,
    output: Value,
    asymmetric: bool,
) -> Value:
    """Float activations under int8 weights: each image or row is quantised as the model runs."""
    axes = (len(x.shape) - 1,) if isinstance(operator, MatMul) else (1, 2, 3)
    steps = Value(x.name, x.shape, INT16 if asymmetric else INT8)
    scale = Value(x.name, tuple(1 if axis in axes else size for axis, size in enumerate(x.shape)), FLOAT32)
    steps, scale = site.builder.add(DynamicQuantize(axes, asymmetric), [x], [steps, scale], site.record.label)
    plain = replace(w, quantization=None) if w.data is not None else w
    result = site.derive(replace(operator, clamp=NO_CLAMP), [steps, plain], output.shape, INT32)
    result = site.derive(Dequantize(), [result], output.shape, FLOAT32)
    weight_scales = Value(w.name, scales(w).shape, FLOAT32, data=scales(w))
    for function, operand in (("mul", scale), ("mul", weight_scales), ("add", bias)):
        if operand is not None:
            result = site.derive(Elementwise(function), [result, operand], output.shape)
    return site.emit(Elementwise("clip", operator.clamp), [result], output)


def _convolve(site: Site, x: Value, w: Value, asymmetric: bool) -> Value:
    depth = w.shape[3]
    site.require(
        w.size and x.size and x.shape[3] % depth == 0, f"has weights {list(w.shape)} for an input {list(x.shape)}"
    )
    groups = x.shape[3] // depth
    site.require(w.shape[0] % groups == 0, f"cannot share {w.shape[0]} channels among {groups} groups")
    strides, dilations = _pair(site, "StrideH", "StrideW"), _pair(site, "DilationHFactor", "DilationWFactor", 1)
    positions, padding = _slide(site, x.shape[1:3], w.shape[1:3], strides, dilations)
    _check_padded(x, padding)
    operator = Convolution(strides, dilations, padding, groups, site.clamp())
    output = site.output((x.shape[0], *positions, w.shape[0]))
    return add_weighted(site, operator, (x, w, site.optional(2)), 0, output, asymmetric)


@converts("CONV_2D", REAL)
def _conv_2d(site: Site) -> Value:
    w = site.input(1, rank=4)
    return _convolve(site, site.input(0, rank=4), w, asymmetric=len(set(scales(w).tolist())) > 1)


@converts("DEPTHWISE_CONV_2D", REAL)
def _depthwise_conv_2d(site: Site) -> Value:
    w = site.input(1, rank=4)
    site.require(w.shape[0] == 1, f"has weights of shape {list(w.shape)}")
    return _convolve(site, site.input(0, rank=4), site.transposed(w, (3, 1, 2, 0)), asymmetric=True)


@converts("TRANSPOSE_CONV", REAL, operand=2)
def _transpose_conv(site: Site) -> Value:
    shape, w, x = site.integers(0, "output shape", 4), site.input(1, rank=4), site.input(2, rank=4)
    fits = w.size and x.shape[3] == w.shape[3] and shape[3] == w.shape[0] and min(shape) > 0
    site.require(fits, f"cannot make {shape} from {list(x.shape)} with weights {list(w.shape)}")
    strides = _pair(site, "StrideH", "StrideW")
    _, padding = _slide(site, shape[1:3], w.shape[1:3], strides, (1, 1))
    check_tensor(w.name, (w.shape[0], w.shape[1] + strides[0], w.shape[2] + strides[1], w.shape[3]), INT64)
    check_tensor(x.name, (x.shape[0], shape[1] + 2 * strides[0], shape[2] + 2 * strides[1], shape[3]), x.dtype)
    operator = TransposedConvolution(strides, (1, 1), padding, 1, site.clamp())
    return add_weighted(site, operator, (x, w, site.optional(3)), 0, site.output((x.shape[0], *shape[1:])), True)


@converts("FULLY_CONNECTED", REAL)
def _fully_connected(site: Site) -> Value:
    x, w = site.input(0), site.input(1, rank=2)
    if site.option("WeightsFormat", 0):
        raise Unsupported("shuffled weights are not supported")
    units, depth = w.shape
    keep = site.option("KeepNumDims", False)
    fits = w.size and (x.shape[-1:] == (depth,) if keep else x.size % depth == 0)
    site.require(fits, f"has weights {list(w.shape)} for an input {list(x.shape)}")
    rows = x.size // depth
    operator = MatMul(False, True, site.clamp(), "away")
    operands = site.reshaped(x, (rows, depth)), w, site.optional(2)
    result = add_weighted(
        site, operator, operands, 0, site.output((rows, units)), site.option("AsymmetricQuantizeInputs", False)
    )
    return site.finish(result, (*x.shape[:-1], units)) if keep and len(x.shape) != 2 else result


@converts("BATCH_MATMUL", (FLOAT32, INT8))
def _batch_matmul(site: Site) -> Value:
    a, b, transpose_a, transpose_b = (
        site.input(0),
        site.input(1),
        site.option("AdjX", False),
        site.option("AdjY", False),
    )
    problem = f"cannot multiply {list(a.shape)} by {list(b.shape)}"
    site.require(min(len(a.shape), len(b.shape)) >= 2, problem)
    if transpose_a and a.dtype != b.dtype:  # hybrid inputs are quantised by row
        a, transpose_a = site.transposed(a, (*range(len(a.shape) - 2), len(a.shape) - 1, len(a.shape) - 2)), False
    (rows, depth), (b_depth, columns) = a.shape[-2:][:: 1 - 2 * transpose_a], b.shape[-2:][:: 1 - 2 * transpose_b]
    site.require(depth == b_depth, problem)
    output = site.output((*site.broadcast(a.shape[:-2], b.shape[:-2]), rows, columns))
    operator = MatMul(transpose_a, transpose_b)
    asymmetric = site.option("AsymmetricQuantizeInputs", False)
    return add_weighted(site, operator, (a, b, None), len(b.shape) - 1 - transpose_b, output, asymmetric)


def _pool(kind: type[MaxPool | AveragePool], site: Site) -> Value:
    x = site.input(0, rank=4)
    window, strides = _pair(site, "FilterHeight", "FilterWidth"), _pair(site, "StrideH", "StrideW")
    positions, padding = _slide(site, x.shape[1:3], window, strides, (1, 1))
    _check_padded(x, padding)
    output = site.output((x.shape[0], *positions, x.shape[3]), x.dtype)
    return site.emit(kind(window, strides, (1, 1), padding, site.clamp()), [x], output)


converts("MAX_POOL_2D", REAL)(partial(_pool, MaxPool))
converts("AVERAGE_POOL_2D", REAL)(partial(_pool, AveragePool))
