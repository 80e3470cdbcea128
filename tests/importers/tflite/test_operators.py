"""Every operator, over its options and types, against LiteRT's reference kernels."""

import ctypes
import itertools
import zlib
from ctypes.util import find_library

import numpy as np
import pytest

from edgec.importers.tflite import arithmetic, supported_operators
from edgec.ops.quantized.fixed_point import Multiplier
from tests.support.tflite_cases import MAKERS, add_case, case
from tests.support.tflite_models import TfliteNet, assert_like_litert, compiled

LABELS = sorted({label for label, _ in MAKERS})
CORES = ("cortex-a76", "cortex-a53", "cortex-a72", "cortex-a55")
LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "ADD", "AVERAGE_POOL_2D", "MAX_POOL_2D", "SOFTMAX")


def types_of(label):
    return [dtype for each, dtype in MAKERS if each == label]


def test_every_supported_operator_has_a_case():
    elsewhere = {
        "Convolution2DTransposeBias",
        "Landmarks2TransformMatrix",
        "TransformLandmarks",
        "TransformTensorBilinear",
    }
    assert set(supported_operators()) == {
        *LABELS,
        *elsewhere,
        "IF",
        "WHILE",
        "RANGE",
        "READ_VARIABLE",
        "ASSIGN_VARIABLE",
        "CALL_ONCE",
    }


@pytest.mark.parametrize("label", LABELS)
def test_options_in_the_interpreter(label):
    for dtype, seed in itertools.product(types_of(label), range(8 if "LSTM" in label else 3)):
        assert_like_litert(case(label, dtype, seed))


@pytest.mark.parametrize("label", LABELS)
def test_compiled_for_each_type(label):
    net = TfliteNet(zlib.crc32(label.encode()))
    for dtype in types_of(label):
        add_case(net, label, dtype)
    assert_like_litert(net, net.pick(*CORES), calls=3)


@pytest.mark.slow
@pytest.mark.parametrize("label", LABELS)
def test_many_more_shapes_and_scales(label, monkeypatch):
    if label == "GELU":  # LiteRT's table has the last bit of the host's tanhf, which need not be rounded correctly
        tanhf = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)(("tanhf", ctypes.CDLL(find_library("m"))))
        monkeypatch.setattr(arithmetic, "_tanh", np.vectorize(tanhf, [np.float32]))
    tolerance = 1e-4 if label == "CONV_2D" else 1e-5  # a clamp can leave outputs far smaller than their terms
    for dtype, seed in itertools.product(types_of(label), range(8, 48)):
        assert_like_litert(case(label, dtype, seed), CORES[seed % 4] if seed < 12 else None, tolerance=tolerance)


def test_a_hybrid_product_scales_each_row_of_each_batch_by_itself():
    net, rng = TfliteNet(), np.random.default_rng(0)
    x = np.float32(rng.uniform(-1, 1, (3, 2, 5, 16)) * rng.uniform(0.1, 10, (3, 2, 5, 1)))
    w = rng.integers(-127, 128, (16, 8), np.int8)
    operands = [net.input(x.shape, "float32"), net.constant(w, (0.01, 0))]
    net.add("BATCH_MATMUL", operands, [net.output("float32")], "BatchMatMul")
    step = np.abs(x).max(-1, keepdims=True) / 127
    np.testing.assert_allclose(compiled(net.content(), CORES[0])(x)[0], np.round(x / step) @ w * step * 0.01, 1e-5)


@pytest.mark.parametrize("label", ["TANH", "LOGISTIC", "EXP", "GELU", "LOG", "RSQRT", "LEAKY_RELU"])
def test_every_int16(label):
    for seed, step in enumerate([2.0**-12, 2.0**-11, 1.3e-4, 7.7e-4]):
        net = case(label, "int16", seed)
        values = np.arange(0 if label in ("LOG", "RSQRT") else -(2**15), 2**15)
        x = net.graph.tensors[net.graph.inputs[0]]
        x.shape, x.quantization.scale, net.domains[net.graph.inputs[0]] = [values.size], [step], (values, values)
        assert_like_litert(net, calls=1)


@pytest.mark.parametrize("label", ["ADD_N", "CUMSUM"])
def test_the_int8_sums_that_only_micro_has(label):
    net, x = TfliteNet(), np.random.default_rng(0).integers(-40, 40, (3, 50), np.int8)
    inputs = (
        [net.input([50], "int8", (0.1, 0)) for _ in x] if label == "ADD_N" else [net.input([3, 50], "int8", (0.1, 0))]
    )
    net.add(label, inputs + [net.constant(0)] * (label == "CUMSUM"), [net.output("int8", (0.07, 3))])
    (found,) = compiled(net.content(), "cortex-a53")(*(x if label == "ADD_N" else [x]))
    sums = x.sum(axis=0) if label == "ADD_N" else x.cumsum(axis=0)
    np.testing.assert_array_equal(found, np.clip(np.rint(sums / 0.7) + 3, -128, 127))


@pytest.mark.parametrize("core", CORES)
@pytest.mark.parametrize("label", LAYERS)
def test_int8_layers_of_random_shapes(label, core):
    net = TfliteNet([CORES.index(core), LAYERS.index(label)])
    for _ in range(3):
        add_case(net, label, "int8")
    assert_like_litert(net, core)


@pytest.mark.parametrize("core", CORES[:2])
def test_every_remainder_of_a_tile(core):
    """Channels, depths and widths each take every remainder by 16, 4 and 5."""
    net = TfliteNet(1)
    for n in range(16):
        channels, depth, encoding = 17 + n, 1 + (5 * n) % 16, net.encoding("int8")
        weights = net.constant(
            net.random([channels, 1, 1, depth], "int8"), (net.rng.uniform(0.001, 0.002, channels), 0)
        )
        inputs = [net.input([1, 1, 1 + n % 10, depth], "int8", encoding), weights, net.constant([0] * channels)]
        net.add("CONV_2D", inputs, [net.output("int8", (encoding[0], -128))], "Conv2D", strideH=1, strideW=1)
    assert_like_litert(net, core)


@pytest.mark.parametrize(
    ("label", "dtype"),
    [*itertools.product(("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"), ("int8", "uint8"))],
)
def test_sums_beside_each_step(label, dtype):
    """At sums near 2**28, multiplying the scales in float32 rather than float64 moves a step by several units."""
    for seed in range(3):
        net = TfliteNet(seed)
        zero, ones = np.iinfo(dtype).min + 128, {"strideH": 1, "strideW": 1}
        x_scale, w_scale, y_scale = np.float32(net.rng.uniform([1e-3, 1e-4, 0.5], [2e-3, 2e-4, 0.6])).tolist()
        steps = np.rint((np.arange(-127, 128) - 0.5) * y_scale / x_scale / w_scale).astype(np.int32)
        bias = net.constant(steps, (x_scale * w_scale, 0))
        shape = {"DEPTHWISE_CONV_2D": [1, 1, 1, 255], "FULLY_CONNECTED": [255, 1]}.get(label, [255, 1, 1, 1])
        weights = net.constant(np.full(shape, zero + 1, dtype), (w_scale, zero))
        x, y = (
            net.input([1, 8, 8, 1], dtype, (x_scale, zero), (zero - 20, zero + 20)),
            net.output(dtype, (y_scale, zero)),
        )
        if label == "TRANSPOSE_CONV":
            net.add(label, [net.constant([1, 8, 8, 255]), weights, x, bias], [y], "TransposeConv", **ones)
        elif label == "FULLY_CONNECTED":
            net.add(label, [x, weights, bias], [y], "FullyConnected")
        else:
            net.add(label, [x, weights, bias], [y], "Conv2D" if label == "CONV_2D" else "DepthwiseConv2D", **ones)
        assert_like_litert(net)


def test_batch_matmul_beside_each_step():
    """It has no bias, so a long column of weights carries each sum to its step, and the last input sweeps across."""
    for seed in range(2):
        net, depth = TfliteNet(seed), 2048
        x_scale, w_scale, y_scale = np.float32(net.rng.uniform([1e-3, 1e-3, 0.4], [1.1e-3, 1.1e-3, 0.5])).tolist()
        steps = np.rint((np.arange(100, 128) - 0.5) * y_scale / x_scale / w_scale / 255).astype(np.int64)
        weights = np.vstack([(steps + np.arange(depth)[:, None]) // depth, np.ones_like(steps)]).astype(np.int8)
        x = np.full((256, depth + 1), 127)
        x[:, -1] = np.arange(-128, 128)
        inputs = [net.input(x.shape, "int8", (x_scale, -128), (x, x)), net.constant(weights, (w_scale, 0))]
        net.add("BATCH_MATMUL", inputs, [net.output("int8", (y_scale, 0))], "BatchMatMul")
        assert_like_litert(net, calls=1)


@pytest.mark.parametrize(("label", "dtype"), [*itertools.product(("ADD", "SUB", "MUL"), ("int8", "uint8"))])
def test_all_pairs_of_bytes(label, dtype):
    for seed in range(4):
        net = TfliteNet(seed)
        values = np.arange(256, dtype=np.uint8).view(dtype)
        column = net.constant(values[:, None], net.encoding(dtype))
        y = net.output(dtype, net.encoding(dtype, 0.03, 0.3))
        net.add(label, [column, net.input([256], dtype, net.encoding(dtype), (values, values))], [y], label.title())
        assert_like_litert(net, calls=1)


@pytest.mark.parametrize("label", ["MUL", "PRELU", "LEAKY_RELU", "RELU", "ABS", "QUANTIZE", "SUM"])
def test_scales_for_which_precision_decides(label):
    """Of many scales, those whose float32 and float64 multipliers give different bytes for some input."""
    rng, values = np.random.default_rng(0), np.arange(-128, 128, dtype=np.int8)
    x_scale, y_scale = rng.uniform([[0.01], [0.02]], [[0.02], [0.04]], (2, 20000)).astype(np.float32)
    factor = 101 if label in ("MUL", "PRELU") else 1  # the other operand
    other = np.float32({"LEAKY_RELU": 1.4, "MUL": 0.009, "PRELU": 0.009}.get(label, 1))
    sign = -1 if label in ("PRELU", "LEAKY_RELU") else 1
    reals = x_scale * other / y_scale, x_scale.astype(np.float64) * other / y_scale
    narrow, wide = (Multiplier.of(real).times(np.arange(128)[:, None] * sign * factor) for real in reals)
    telling = np.flatnonzero((narrow != wide).any(axis=0))[:3]
    assert len(telling)
    for n in telling:
        net = TfliteNet()
        inputs = [net.input([256, 1], "int8", (x_scale[n], 0), (values[:, None], values[:, None]))]
        inputs += (
            [net.constant(np.int8([factor]), (other, 0))] if factor > 1 else [net.constant([1])] * (label == "SUM")
        )
        options = {"MUL": {"table": "Mul"}, "LEAKY_RELU": {"table": "LeakyRelu", "alpha": other}}.get(label, {})
        net.add(label, inputs, [net.output("int8", (y_scale[n], 0))], **options)
        assert_like_litert(net, calls=1)


def test_average_over_more_terms_than_a_multiply_can_divide():
    for side in (45, 46):
        net = TfliteNet(side)
        x, y = net.input([1, side, side + 1, 8], "uint8", (0.1, 0)), net.output("uint8", (0.1, 0))
        net.add(
            "AVERAGE_POOL_2D", [x], [y], "Pool2D", padding=1, strideH=1, strideW=1, filterHeight=side, filterWidth=side
        )
        assert_like_litert(net)


def test_float16_weights():
    net = TfliteNet()
    weights = net.tensor("float32", shape=[5, 3, 3, 4])
    net.add("DEQUANTIZE", [net.constant(net.random([5, 3, 3, 4], "float16"))], [weights])
    inputs = [net.input([1, 6, 6, 4], "float32"), weights, net.constant(net.random([5], "float32"))]
    net.add("CONV_2D", inputs, [net.output("float32")], "Conv2D", strideH=1, strideW=1)
    assert_like_litert(net, "cortex-a53")


def test_shape_arithmetic_is_folded():
    net = TfliteNet()
    x = net.input([2, 3, 4], "float32")
    shape, first, doubled, target = (net.tensor("int32") for _ in range(4))
    net.add("SHAPE", [x], [shape], "Shape", outType=net.schema.TensorType.INT32)
    net.add("STRIDED_SLICE", [shape, *map(net.constant, ([0], [1], [1]))], [first], "StridedSlice", shrinkAxisMask=1)
    net.add("MUL", [first, net.constant(2)], [doubled], "Mul")
    net.add("PACK", [doubled, net.constant(-1)], [target], "Pack", valuesCount=2)
    net.add("RESHAPE", [x, target], [net.output("float32")])
    assert_like_litert(net, "cortex-a76")


@pytest.mark.parametrize("factors", [(1, 2), (2, 2), (4, 4), (4, 8), (16, 16), (64, 64), (64, 128)])
def test_bilinear_enlarging_on_each_side_of_a_narrower_product(factors):
    net, encoding = TfliteNet(3), (0.5, -7)
    inputs = [net.input([1, 2, 2, 19], "int8", encoding), net.constant([2 * factor for factor in factors])]
    net.add("RESIZE_BILINEAR", inputs, [net.output("int8", encoding)], "ResizeBilinear", halfPixelCenters=True)
    assert_like_litert(net, "cortex-a76", calls=1)
