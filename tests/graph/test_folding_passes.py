import numpy as np
import pytest

from edgec.graph.evaluate import evaluate
from edgec.graph.optimize import optimize
from edgec.ops.convolution import TransposedConvolution
from edgec.ops.matmul import MatMul
from edgec.ops.movement import Pad
from edgec.ops.normalization import Softmax
from edgec.ops.pooling import AveragePool, MaxPool
from edgec.ops.quantized.convert import Dequantize, Quantize
from edgec.ops.quantized.table import LookupTable
from tests.support.graphs import Net, assert_equivalent, constant, kinds, quantization, random_inputs
from tests.support.plans import compiled


def assert_optimized_to(graph, expected):
    optimized = optimize(graph)
    assert kinds(optimized) == expected
    assert_equivalent(graph, optimized)


LAYERS = {
    "dense": lambda net, x: net.convolve(x, net.weights(4, 3, 3, 4), net.weights(4), padding=1),
    "depthwise": lambda net, x: net.convolve(x, net.weights(4, 3, 3, 1)),
    "matmul": lambda net, x: net.add(MatMul(), [x, net.weights(4, 4)]),
    "fully connected": lambda net, x: net.add(MatMul(transpose_b=True), [x, net.weights(4, 4), net.weights(4)]),
    "transposed": lambda net, x: net.add(
        TransposedConvolution((2, 2), (1, 1), ((0, 0), (0, 0))), [x, net.weights(4, 2, 2, 4)], (1, 8, 8, 4)
    ),
}


@pytest.mark.parametrize("layer", LAYERS)
def test_batch_norm_bias_and_clips_fold_into_the_layer_before(layer):
    net = Net()
    y = LAYERS[layer](net, net.input((1, 4, 4, 4)))
    y = net.apply("add", net.weights(4), net.apply("mul", y, net.weights(1, 1, 4)))
    y = net.apply("div", net.apply("sub", net.weights(), net.apply("sub", y, net.weights(4))), net.weights(4))
    graph = net.finish(net.apply("clip", net.relu(y), parameters=(-1.0, 6.0)))
    assert_optimized_to(graph, kinds(graph)[:1])


@pytest.mark.parametrize(
    "after",
    [
        lambda net, y: [net.apply("mul", net.relu(y), net.weights(4))],
        lambda net, y: [net.apply("add", y, net.weights(4, 1))],
        lambda net, y: [net.apply("div", net.weights(4), y)],
        lambda net, y: [net.relu(y), y],
    ],
    ids=["after the clamp", "along another axis", "reciprocal", "with a second reader"],
)
def test_other_arithmetic_stays(after):
    net = Net()
    graph = net.finish(*after(net, LAYERS["dense"](net, net.input((1, 4, 4, 4)))))
    assert_optimized_to(graph, ["Convolution", "Elementwise"])


@pytest.mark.parametrize(("weight", "factor"), [(1e30, 1e30), (1.0, np.inf), (np.inf, 2.0)])
def test_weights_that_are_not_finite_are_left_alone(weight, factor):
    net = Net()
    y = net.add(MatMul(), [net.input((1, 3)), constant(np.diag([weight, 1, 0]), np.float32)])
    y = net.add(MatMul(), [net.apply("mul", y, constant(factor, np.float32)), constant(np.full((3, 3), np.inf, "f"))])
    graph, x = net.finish(y), [np.float32([[1e-30, 1, 1]])]
    assert kinds(optimize(graph)) == kinds(graph)
    np.testing.assert_array_equal(evaluate(optimize(graph), x), evaluate(graph, x))


def padded(net, x, value, before=(0, 1, 0, 0), after=(0, 1, 2, 0), mode="constant"):
    return net.add(
        Pad(tuple(zip(before, after, strict=True)), mode, value), [x], np.add(x.shape, np.add(before, after)).tolist()
    )


@pytest.mark.parametrize(
    ("options", "folds"),
    [
        ({"value": -5}, True),
        ({"value": 0}, False),
        ({"value": -5, "mode": "edge"}, False),
        ({"value": -5, "before": (0, 1, 1, 1)}, False),
    ],
)
def test_a_pad_of_the_zero_point_folds_into_a_convolution(options, folds):
    net = Net()
    x = padded(net, net.input((1, 5, 4, 2), "int8", quantization(0.1, -5)), **options)
    weights = constant(net.rng.integers(-127, 128, (3, 3, 3, x.shape[-1])), np.int8, quantization(0.01))
    graph = net.finish(net.convolve(x, weights, stride=2, padding=1, quantized=quantization(0.5, 3)))
    assert_optimized_to(graph, ["Pad", "Convolution"][folds:])


@pytest.mark.parametrize(
    ("pool", "value", "after_relu", "window", "folds"),
    [
        (MaxPool, -np.inf, False, 3, True),
        (MaxPool, 0, False, 3, False),
        (MaxPool, 0, True, 3, True),
        (MaxPool, 0, True, 2, False),  # the last window holds only padding
        (AveragePool, 0, False, 3, True),
        (AveragePool, 1, False, 3, False),
    ],
)
def test_a_pad_folds_into_a_pool_only_where_that_is_exact(pool, value, after_relu, window, folds):
    net = Net()
    x = LAYERS["dense"](net, net.input((1, 4, 4, 4)))
    x = padded(net, net.relu(x) if after_relu else x, value)
    operator = pool((window, window), (1, 1), (1, 1), ((0, 0), (0, 0)))
    graph = net.finish(net.add(operator, [x], (1, 7 - window, 7 - window, 4)))
    assert_optimized_to(graph, ["Convolution", *["Pad"][folds:], pool.__name__])


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_float_function_between_bytes_becomes_one_table(dtype):
    net = Net()
    x = net.add(Dequantize(), [net.input((4, 300), dtype, quantization(0.05, 20))], dtype="float32")
    swish = net.apply("mul", net.apply("mul", x, net.apply("sigmoid", x)), net.weights(1))
    y = net.add(Quantize("even"), [swish], dtype="int8", quantized=quantization(0.04, -9))
    graph = net.finish(net.add(LookupTable(net.rng.integers(0, 256, 256, np.uint8)), [y], dtype="uint8"))
    assert_optimized_to(graph, ["LookupTable"])


def test_a_round_trip_through_floats_vanishes():
    net = Net()
    x = net.input((900,), "int8", quantization(0.05, 20))
    real = net.add(Dequantize(), [x], dtype="float32")
    assert_optimized_to(net.finish(net.add(Quantize("even"), [real], dtype="int8", quantized=x.quantization)), [])


def test_a_function_that_varies_by_channel_is_no_table():
    net = Net()
    real = net.add(Dequantize(), [net.input((50, 4), "int8", quantization(0.05))], dtype="float32")
    y = net.add(Quantize("even"), [net.apply("mul", real, net.weights(4))], dtype="int8", quantized=quantization(0.1))
    assert_optimized_to(net.finish(y), ["Dequantize", "Elementwise", "Quantize"])


def test_fp16_covers_the_layers_and_leaves_the_edges_and_the_softmax():
    net = Net()
    x = net.relu(LAYERS["dense"](net, net.input((1, 4, 4, 4))))
    y = net.apply("mul", net.apply("add", x, LAYERS["matmul"](net, x)), constant(0.1, np.float32))
    huge = net.add(MatMul(), [y, constant(np.full((4, 1), 1e6), np.float32)], (1, 4, 4, 1))
    graph = net.finish(net.add(Softmax(3), [y]), huge)
    half = optimize(graph, fp16=True)
    types = [(node.label, node.outputs[0].dtype) for node in half.nodes if node.label != "cast"]
    assert [label for label, dtype in types if dtype == "float16"] == ["Convolution", "MatMul", "add", "mul"]
    inputs = random_inputs(graph, net.rng)
    for got, want in zip(compiled(graph, fp16=True).run(inputs), evaluate(graph, inputs), strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-2 * np.abs(want).max(), strict=True)
