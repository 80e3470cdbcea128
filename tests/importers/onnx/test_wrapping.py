"""A quantised ONNX sum stands for a real number, so it must not wrap, whatever the bias and the depth."""

import numpy as np
import pytest

from tests.support.onnx_models import F, OnnxNet

LEAST, MOST = -(2**31), 2**31 - 1
SATURATED = np.array([MOST, LEAST, MOST - 900, LEAST + 900, 0, 5000, MOST, LEAST], np.int32)
ONE, ZERO = F(1), np.int8(0)


def requantized(net, y, scale):
    return net("DequantizeLinear", net("QuantizeLinear", y, F(scale), ZERO), F(scale), ZERO)


def assert_within(net, step):
    for got, wanted in zip(net.compiled(), net.expected(), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=0, atol=step)


@pytest.mark.parametrize("kind", ["Gemm", "Conv", "depthwise", "ConvTranspose"])
@pytest.mark.parametrize("bias_is_input", [False, True])
def test_saturated_biases(kind, bias_is_input, tmp_path):
    net = OnnxNet(tmp_path)
    x_shape, w_shape = ((3, 8), (8, 8)) if kind == "Gemm" else ((1, 8, 3, 3), (8, 1 if kind[0] == "d" else 8, 2, 2))
    x = net("DequantizeLinear", net.input(*x_shape, dtype="int8"), ONE, np.int8(-7))
    w = net("DequantizeLinear", net.random(*w_shape, dtype="int8"), ONE)
    bias = net("DequantizeLinear", net.fed(SATURATED) if bias_is_input else SATURATED, ONE)
    real, other = (net("Conv", x, w, bias, group=8) if kind[0] == "d" else net(kind, x, w, bias) for _ in range(2))
    net.save(real, requantized(net, other, 2**25))
    assert_within(net, 2**10)


def test_constant_channels_fold_into_a_saturated_bias(tmp_path):
    net = OnnxNet(tmp_path)
    x = net("DequantizeLinear", net.input(2, 8, dtype="int8"), ONE)
    first = net.random(8, 16, dtype="int8") * (np.arange(16) < 4).astype(np.int8)
    bias = net("DequantizeLinear", np.full(16, 20000, np.int32), ONE)
    hidden = requantized(net, net("Gemm", x, net("DequantizeLinear", first, ONE), bias), 256)
    w = net("DequantizeLinear", np.tile(np.sign(SATURATED).astype(np.int8) * 100, (16, 1)), ONE)
    net.save(requantized(net, net("Gemm", hidden, w, net("DequantizeLinear", SATURATED, F(256))), 2**33))
    assert_within(net, 0)


@pytest.mark.parametrize("weights_are_input", [False, True])
def test_a_sum_too_deep_for_32_bits(weights_are_input, tmp_path):
    net, depth = OnnxNet(tmp_path), 40000
    weights = np.tile(np.array([255, 0, 200], np.uint8), (depth, 1))
    x = net("DequantizeLinear", net.fed(np.full((1, depth), 255, np.uint8)), ONE, np.uint8(1))
    w = net("DequantizeLinear", net.fed(weights) if weights_are_input else weights, ONE, np.uint8(2))
    net.save(requantized(net, net("MatMul", x, w), 2**25))
    assert_within(net, 0)


@pytest.mark.slow
def test_an_average_too_wide_for_32_bits(tmp_path):
    net = OnnxNet(tmp_path)
    x = net("DequantizeLinear", net.fed(np.full((1, 1, 3000, 3000), 250, np.uint8)), ONE, np.uint8(1))
    net.save(net("QuantizeLinear", net("AveragePool", x, kernel_shape=[3000, 3000]), ONE, np.uint8(0)))
    assert net.compiled()[0].item() == 249
