"""Weights that stay small, compiled, against LiteRT."""

import numpy as np
import pytest

import edgec
from tests.support.tflite_models import TfliteNet, assert_like_litert


def nibbles(net, *shape):
    steps = net.rng.integers(-7, 8, shape, "int8").reshape(-1).view("uint8") & 15
    scales = net.rng.uniform(0.01, 0.02, shape[0])
    return net.tensor("int4", (scales, 0), shape, data=steps[::2] | steps[1::2] << 4)


def constant_bytes(net, folder):
    (folder / "model.tflite").write_bytes(net.content())
    return edgec.compile(folder / "model.tflite", "cortex-a76").constant_bytes


@pytest.mark.parametrize("core", ["cortex-a76", "cortex-a53"])
def test_int4_weights_give_the_same_bytes(core, tmp_path):
    net = TfliteNet()
    x, between = net.input((1, 5, 4, 32), "int8", (0.02, 3)), net.tensor("int8", (0.1, -2))
    convolution = [x, nibbles(net, 32, 3, 3, 32), net.constant(net.random((32,), "int32"))]
    net.add("CONV_2D", convolution, [between], "Conv2D", strideH=1, strideW=1)
    net.add("FULLY_CONNECTED", [between, nibbles(net, 48, 640), -1], [net.output("int8", (0.2, 0))], "FullyConnected")
    assert_like_litert(net, core)
    assert constant_bytes(net, tmp_path) < 0.6 * (32 * 288 + 48 * 640)


def test_dequantised_weights_stay_packed(tmp_path):
    net = TfliteNet()
    steps, weights = net.random((64, 256), "int8"), net.tensor("float32", shape=(64, 256))
    net.add("DEQUANTIZE", [net.constant(steps, (net.rng.uniform(0.01, 0.02, 64), 0))], [weights])
    operands = [net.input((3, 256), "float32"), weights, net.constant(np.ones(64, "float32"))]
    net.add("FULLY_CONNECTED", operands, [net.output("float32")], "FullyConnected", fusedActivationFunction=1)
    assert_like_litert(net, "cortex-a76")
    assert constant_bytes(net, tmp_path) < 1.1 * steps.size
