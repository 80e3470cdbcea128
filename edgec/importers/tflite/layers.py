"""Convolutions, matrix products and pooling."""

from __future__ import annotations

from dataclasses import replace

from edgec.graph.builder import Form
from edgec.importers.tflite.site import BYTES, FLOAT, INTEGERS, WIDE, Site, converts
from edgec.ir.dtypes import FLOAT16, FLOAT32, INT8, INT16, INT32
from edgec.ops.convolution import Convolution, TransposedConvolution
from edgec.ops.matmul import MatMul
from edgec.ops.operator import NO_CLAMP, Value
from edgec.ops.pooling import AveragePool, MaxPool
from edgec.ops.quantized.convert import Dequantize
from edgec.ops.quantized.dynamic import DynamicQuantize
from edgec.ops.shapes import MAX_RANK, Padding, Shape, Unsupported, require
from edgec.ops.window import same_padding

_Weighted = Convolution | TransposedConvolution | MatMul
_SAME, _INT32 = 0, 2  # the schema's codes
_MOST_STRIDE = 1 << 15  # and dilation, and window


def _pair(site: Site, height: str, width: str, default: int = 0) -> tuple[int, int]:
    pair = site.option(height, default), site.option(width, default)
    require(0 < min(pair) <= max(pair) < _MOST_STRIDE, f"it has {pair[0]} and {pair[1]} as {height} and {width}")
    return pair


def _sliding(site: Site, x: Shape, window: Shape) -> tuple[Shape, Shape, Padding]:
    """The strides, the dilations and the padding."""
    strides, dilations = _pair(site, "StrideH", "StrideW"), _pair(site, "DilationHFactor", "DilationWFactor", 1)
    is_same = site.option("Padding", _SAME) == _SAME
    return strides, dilations, same_padding(x, window, strides, dilations) if is_same else ((0, 0), (0, 0))


def add_weighted(
    site: Site, operator: _Weighted, x: Value, w: Value, bias: Value | None, output: Value, asymmetric: bool
) -> Value:
    """Checks the types that a contraction mixes, and adds it. `asymmetric` is for float inputs under int8 weights."""
    if bias is not None:
        if bias.dtype not in {FLOAT32: FLOAT, INT16: INTEGERS}.get(x.dtype, [INT32]):
            raise Unsupported(f"a {bias.dtype} bias is not supported with {x.dtype} inputs")
        bias = site.reshape(bias, (bias.size,))
    operator.shape(x.shape, w.shape, bias.shape if bias else None)
    channel_axis = len(w.shape) - 1 - operator.transpose_b if isinstance(operator, MatMul) else 0
    if w.dtype in BYTES and (not w.quantization or (w.scales.size > 1 and w.quantization.axis != channel_axis)):
        raise Unsupported("its 8-bit weights must have one scale, or one for each output channel")
    if x.dtype == output.dtype == FLOAT32 and w.dtype == INT8:
        return _hybrid(site, operator, x, w, bias, asymmetric)
    if x.dtype == FLOAT32 and w.dtype == FLOAT16:
        w = site.cast(w, FLOAT32)
    if x.dtype == INT16 and (w.dtype == INT8 or site.label == "BATCH_MATMUL"):
        site.same_type(x, output)
        site.quantized(x, output, *[w] * (w.dtype != INT8))
        is_narrow = site.option("QuantizedBiasType", 0) == _INT32 or (bias and bias.dtype == INT32)
        operator = operator if is_narrow or operator.rounding == "away" else replace(operator, rounding="up")
    elif site.same_type(x, w) in BYTES and output.dtype in (INT32, INT16):
        site.quantized(x, *([output] if output.dtype == INT16 else []))
    elif site.same_type(x, output) in BYTES:
        site.quantized(x, output)
    return site.emit(operator, x, w, *([bias] if bias else []), like=output)


def _hybrid(site: Site, operator: _Weighted, x: Value, w: Value, bias: Value | None, asymmetric: bool) -> Value:
    """Float activations under int8 weights: each image or row is quantised as the model runs."""
    axes = (len(x.shape) - 1,) if isinstance(operator, MatMul) else (1, 2, 3)
    steps, scale = site.emit_all(DynamicQuantize(axes, asymmetric), x)
    plain = replace(w, quantization=None) if w.data is not None else w
    result = site.emit(Dequantize(), site.emit(replace(operator, clamp=NO_CLAMP), steps, plain, like=Form(INT32)))
    result = site.apply("mul", site.apply("mul", result, scale), site.literal(w.scales))
    return site.apply("clip", site.apply("add", result, bias) if bias else result, parameters=operator.clamp)


@converts("CONV_2D DEPTHWISE_CONV_2D", WIDE)
def _convolution(site: Site) -> Value:
    x, w, is_depthwise = site.input(0, [4]), site.input(1, [4]), site.label != "CONV_2D"
    require(w.size and (w.shape[0] == 1 or not is_depthwise), f"its weights cannot have the shape {list(w.shape)}")
    w = site.transpose(w, (3, 1, 2, 0)) if is_depthwise else w
    operator = Convolution(*_sliding(site, x.shape, w.shape[1:3]), x.shape[3] // w.shape[3], site.clamp())
    asymmetric = is_depthwise or len(set(w.scales.tolist())) > 1
    return add_weighted(site, operator, x, w, site.optional(2), site.output(), asymmetric)


@converts("TRANSPOSE_CONV", WIDE, operand=2)
def _transpose_conv(site: Site) -> Value:
    shape, w, x = tuple(site.integers(0, "output shape", 4)), site.input(1, [4]), site.input(2, [4])
    require(shape[3] == w.shape[0], f"it cannot make {list(shape)} with weights {list(w.shape)}")
    strides, ones, padding = _sliding(site, shape, w.shape[1:3])
    axes = zip(x.shape[1:3], strides, w.shape[1:3], padding, shape[1:3], strict=True)
    padding = tuple((low, (extent - 1) * stride + taps - low - size) for extent, stride, taps, (low, _), size in axes)
    operator = TransposedConvolution(strides, ones, padding, 1, site.clamp())
    return add_weighted(site, operator, x, w, site.optional(3), site.output(), True)


@converts("FULLY_CONNECTED", WIDE)
def _fully_connected(site: Site) -> Value:
    x, w, asymmetric = site.input(0), site.input(1, [2]), site.option("AsymmetricQuantizeInputs", False)
    if site.option("WeightsFormat", 0):
        raise Unsupported("shuffled weights are not supported")
    operator, rows = MatMul(False, True, site.clamp(), "away"), site.reshape(x, (-1, w.shape[1]))
    result = add_weighted(site, operator, rows, w, site.optional(2), site.output(), asymmetric)
    return site.reshape(result, (*x.shape[:-1], w.shape[0])) if site.option("KeepNumDims", False) else result


@converts("BATCH_MATMUL", (FLOAT32, INT8, INT16))
def _batch_matmul(site: Site) -> Value:
    a, b, transpose_a = site.input(0, range(2, MAX_RANK + 1)), site.input(1), site.option("AdjX", False)
    if transpose_a and a.dtype == FLOAT32 != b.dtype:  # hybrid inputs are quantised by row
        a, transpose_a = site.move_axis(a, -1, -2), False
    operator = MatMul(transpose_a, site.option("AdjY", False))
    return add_weighted(site, operator, a, b, None, site.output(), site.option("AsymmetricQuantizeInputs", False))


@converts("MAX_POOL_2D AVERAGE_POOL_2D", WIDE)
def _pool(site: Site) -> Value:
    x, window = site.input(0, [4]), _pair(site, "FilterHeight", "FilterWidth")
    kind = MaxPool if site.label == "MAX_POOL_2D" else AveragePool
    return site.emit(kind(window, *_sliding(site, x.shape, window), site.clamp()), x, like=site.output(x.dtype))


@converts("L2_POOL_2D", FLOAT)
def _l2_pool(site: Site) -> Value:
    x, window = site.input(0, [4]), _pair(site, "FilterHeight", "FilterWidth")
    mean = site.emit(AveragePool(window, *_sliding(site, x.shape, window)), site.apply("pow", x, parameters=[2]))
    return site.apply("clip", site.apply("sqrt", mean), parameters=site.clamp())
