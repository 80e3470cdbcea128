"""Quantised operators, held to the last bit, and to running on integers."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from edgec.ops.convolution import Convolution, TransposedConvolution
from edgec.ops.matmul import MatMul
from edgec.ops.pooling import AveragePool, MaxPool
from tests.support.needs import need_module
from tests.support.onnx_models import OnnxNet, assert_agree, microsoft_operators, onnx_runtime

F = np.float32
TYPES = [("int8", "int8"), ("uint8", "int8"), ("uint8", "uint8")]


def specified(net):
    return ReferenceEvaluator(net.model).run(None, net.feed)


def assert_on_integers(net):
    heavy = Convolution | TransposedConvolution | MatMul | AveragePool | MaxPool
    nodes = [node for node in net.optimized().nodes if isinstance(node.operator, heavy)]
    assert nodes
    assert {value.dtype for node in nodes for value in node.inputs[:2]} <= {"int8", "uint8"}


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(("x_type", "w_type"), TYPES)
def test_qlinear_conv_and_matmul_follow_the_specification(x_type, w_type, exact, tmp_path):
    net = OnnxNet(tmp_path)
    x = net.input(1, 6, 7, 7, dtype=x_type), *net.quantization(x_type, 1 / 32, exact=exact)
    w = (
        net.random(10, 3, 3, 3, dtype=w_type),
        net.quantization(w_type, 1 / 64, 10, exact)[0],
        net.quantization(w_type, 1)[1],
    )
    y = net.quantization(x_type, 1 / 4, exact=exact)
    conv = net("QLinearConv", *x, *w, *y, net.random(10, dtype="int32"), group=2, pads=[1, 0, 1, 2])
    b = net.random(7, 21, dtype=w_type), *net.quantization(w_type, 1 / 64, exact=exact)
    net.save(conv, net("QLinearMatMul", *x, *b, *y))
    assert_agree(net.compiled(), specified(net))
    assert_on_integers(net)


@pytest.mark.parametrize("run_time", ["", "x", "w", "xw"])
@pytest.mark.parametrize(("x_type", "w_type"), TYPES[1:])
def test_integer_products_take_zero_points_at_any_time(x_type, w_type, run_time, tmp_path):
    net = OnnxNet(tmp_path)
    x = net.input(2, 4, 5, 9, dtype=x_type)
    zeros = [
        net.input(dtype=dtype) if side in run_time else net.random(dtype=dtype)
        for side, dtype in (("x", x_type), ("w", w_type))
    ]
    conv = net(
        "ConvInteger", x, net.random(6, 2, 3, 2, dtype=w_type), *zeros, group=2, pads=[1, 2, 0, 1], dilations=[1, 2]
    )
    net.save(conv, net("MatMulInteger", x, net.random(9, 11, dtype=w_type), *zeros))
    assert_agree(net.compiled(), specified(net))
    assert_on_integers(net)


def test_matmul_integer_takes_a_zero_point_for_each_row_and_column(tmp_path):
    net = OnnxNet(tmp_path)
    a, b = net.input(5, 9, dtype="uint8"), net.input(9, 7, dtype="int8")
    net.save(net("MatMulInteger", a, b, net.input(5, dtype="uint8"), net.input(7, dtype="int8")))
    a, b, a_zero, b_zero = (array.astype(np.int32) for array in net.feed.values())
    assert_agree(net.compiled(), [(a - a_zero[:, None]) @ (b - b_zero)])


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_quantizers_round_ties_to_even_and_saturate(dtype, tmp_path):
    net = OnnxNet(tmp_path, opset=21)
    x = net.fed(np.append(np.arange(-700, 700) / 8, [1e6, -1e6]).astype(F).reshape(-1, 2))
    tensor, axis = net.quantization(dtype, 1 / 4, exact=True), net.quantization(dtype, 0.3, 2)
    steps = [net("QuantizeLinear", x, *tensor), net("QuantizeLinear", x, *axis, axis=-1)]
    dynamic = net("DynamicQuantizeLinear", net.input(33, 5), outputs=3)
    net.save(*steps, net("DequantizeLinear", steps[1], *axis), *dynamic, net("DequantizeLinear", *dynamic))
    assert_agree(net.compiled(), specified(net), tolerance=0)


def test_integer_inputs_and_outputs_carry_their_scales(tmp_path):
    net = OnnxNet(tmp_path)
    x, ambiguous = net.input(4, dtype="uint8"), net.input(4, dtype="uint8")
    y = net("Sub", net("DequantizeLinear", ambiguous, F(2)), net("DequantizeLinear", ambiguous, F(3)))
    y = net("Add", y, net("DequantizeLinear", x, F(0.5), np.uint8(7)))
    net.save(net("QuantizeLinear", y, F(4), np.int8(-3)))
    graph = net.optimized()
    forms = [value.quantization for value in (*graph.inputs, *graph.outputs)]
    assert [form and (form.scale.item(), form.zero_point.item()) for form in forms] == [(0.5, 7), None, (4, -3)]
    assert_agree(net.interpreted(), net.expected())


def qdq_conv(net, x, kind="Conv", **attributes):
    scale, _ = net.quantization("int8", 1 / 64, 8, exact=True)
    w = net("DequantizeLinear", net.random(8, 8, 3, 3, dtype="int8"), scale, axis=int(kind != "Conv"))
    return net(kind, x, w, net("DequantizeLinear", net.random(8, dtype="int32"), scale / 32, axis=0), **attributes)


def qdq_weights(net, *shape):
    quantization = net.quantization("int8", 1 / 64, shape[0], exact=True)[0], np.zeros(shape[0], np.int8)
    return net(
        "DequantizeLinear", net("QuantizeLinear", net.random(*shape), *quantization, axis=0), *quantization, axis=0
    )


GROUPS = {
    "conv": lambda n, x: qdq_conv(n, x, pads=[1, 1, 1, 1]),
    "conv and clip": lambda n, x: n("Clip", n("Relu", qdq_conv(n, x)), F(-1), F(6.125)),
    "padded conv": lambda n, x: qdq_conv(n, n("Pad", x, [0, 0, 1, 0, 0, 0, 2, 1])),
    "transposed conv": lambda n, x: qdq_conv(n, x, "ConvTranspose", strides=[2, 2]),
    "gemm": lambda n, x: n("Gemm", n("Flatten", x, axis=2), qdq_weights(n, 5, 64), n.random(5), transB=1),
    "matmul of transposed weights": lambda n, x: n("MatMul", x, n("Transpose", qdq_weights(n, 5, 8))),
    "matmul of activations": lambda n, x: n("MatMul", x, n("Transpose", x, perm=[0, 1, 3, 2])),
    "max pool": lambda n, x: n("MaxPool", x, kernel_shape=[2, 2]),
    "average pool": lambda n, x: n("AveragePool", x, kernel_shape=[2, 2], pads=[1, 1, 0, 0]),
    "global pool": lambda n, x: n("GlobalAveragePool", x),
}
PLAIN_GROUPS = {
    "add": lambda n, x, y: n("Relu", n("Add", x, y)),
    "sub": lambda n, x, y: n("Sub", x, y),
    "mul": lambda n, x, y: n("Mul", x, y),
    "concat": lambda n, x, y: n("Relu", n("Concat", x, y, axis=1)),
    "resize": lambda n, x, y: n("Resize", x, None, F([1, 1, 2, 2])),
}


@pytest.mark.parametrize("name", [*GROUPS, *PLAIN_GROUPS])
def test_a_qdq_group_gives_what_its_floats_would(name, tmp_path):
    net = OnnxNet(tmp_path)
    x_type, y_type = [("int8", "int8"), ("uint8", "uint8"), ("uint8", "int8")][len(name) % 3]
    x = net("DequantizeLinear", net.input(1, 8, 8, 8, dtype=x_type), F(1 / 32), net.quantization(x_type, 1)[1])
    if name in GROUPS:
        y = GROUPS[name](net, x)
    else:
        other = net(
            "DequantizeLinear", net.input(1, 8, 8, 8, dtype=y_type), *net.quantization(y_type, 1 / 64, exact=True)
        )
        y = PLAIN_GROUPS[name](net, x, other)
    step = 1 / 16 if name in PLAIN_GROUPS or "pool" in name else 1 / 4
    net.save(net("QuantizeLinear", y, F(step), net.quantization(y_type, 1)[1]))
    assert_agree(net.compiled(), net.expected())
    if name in GROUPS:
        assert_on_integers(net)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_onnx_runtimes_own_operators_give_its_bytes(dtype, tmp_path):
    net = OnnxNet(tmp_path)
    net.save(*microsoft_operators(net, dtype))
    assert_agree(net.compiled(), net.expected())


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_what_onnx_runtimes_quantiser_writes_runs_on_integers(form, tmp_path):
    tools = need_module("onnxruntime.quantization")
    net = OnnxNet(tmp_path)
    x = net("Relu", net("Conv", net.input(1, 3, 10, 10), net.random(8, 3, 3, 3) / 4, net.random(8), pads=[1] * 4))
    y = net("Conv", x, net.random(8, 1, 3, 3) / 3, group=8, pads=[1] * 4)
    y = net("Concat", net("Add", x, net("Mul", y, net("Sigmoid", y))), net("LeakyRelu", y), axis=1)
    y = net("Flatten", net("GlobalAveragePool", net("MaxPool", y, kernel_shape=[2, 2], strides=[2, 2])))
    source, net.path = (
        net.save(net("Gemm", y, net.random(10, 16), net.random(10), transB=1)),
        tmp_path / "quantized.onnx",
    )

    class Samples(tools.CalibrationDataReader):
        feeds = iter([net.feed])

        def get_next(self):
            return next(self.feeds, None)

    if form == "dynamic":
        tools.quantize_dynamic(source, net.path, weight_type=tools.QuantType.QUInt8)
    else:
        kind = tools.QuantType.QUInt8
        tools.quantize_static(
            source, net.path, Samples(), tools.QuantFormat[form], per_channel=True, activation_type=kind
        )
    assert_agree(net.compiled(), onnx_runtime(net.path, net.feed), tolerance=1e-2)
    products = [node for node in net.optimized().nodes if isinstance(node.operator, Convolution | MatMul)]
    assert len(products) == 3
    assert all(value.dtype in ("int8", "uint8") for node in products for value in node.inputs[:2])
