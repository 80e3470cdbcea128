from functools import partial

import numpy as np
import pytest

from edgec.graph import optimize as passes
from edgec.graph.evaluate import evaluate
from edgec.graph.ranges import channel_ranges
from edgec.graph.weighted import WeightedSum
from edgec.ops.convolution import Convolution
from edgec.ops.matmul import MatMul
from edgec.ops.movement import Pad
from edgec.ops.pooling import AveragePool, MaxPool
from edgec.ops.quantized.binary import QuantizedAdd
from edgec.ops.quantized.table import LookupTable
from tests.support.graphs import Net, activations, assert_equivalent, constant, layer, operands, random_inputs

optimize = partial(passes.optimize, lanes=4)


def start(net, dtype):
    return layer(net, net.input((1, 5, 4, 3), dtype, activations(net, dtype)), 8)


def widths(graph):
    return [node.outputs[0].shape[-1] for node in graph.nodes]


def random_network(seed):
    net = Net(seed)
    rng, dtype = net.rng, ("int8", "uint8", "float32")[seed % 3]
    x = start(net, dtype)

    def some(count):
        return np.flatnonzero(rng.random(count) < rng.choice([0, 0.5, 0.8])).tolist()

    def dense(x, channels):
        return layer(net, x, channels, rng.choice([1, 1, 3]).item(), dead=some(channels), unread=some(x.shape[-1]))

    for _ in range(rng.integers(2, 4)):
        x = dense(x, count := rng.integers(5, 30).item())
        window = ((3, 3), (1, 1), (1, 1), ((1, 1), (1, 1)))
        match rng.integers(7):
            case 0 | 1:
                x = layer(net, x, count, 3, depthwise=True, dead=some(count))
            case 2 if dtype == "float32":
                x = net.apply("add", x, dense(x, count))
            case 2:
                x = net.add(QuantizedAdd(), [x, dense(x, count)], quantized=activations(net, dtype))
            case 3:
                x = net.add(MaxPool(*window) if rng.integers(2) else AveragePool(*window), [x])
            case 4:
                x = net.add(Pad(((0, 0), (1, 0), (0, 0), (0, 0)), value=3), [x], (1, x.shape[1] + 1, *x.shape[2:]))
            case 5 if dtype == "float32":
                x = net.apply("prelu", net.apply("sub", x, net.weights(count)), net.weights(x.shape[2], count))
            case 5:
                x = net.add(LookupTable(rng.permutation(256).astype(dtype)), [x])
    rows = net.reshape(x, x.size // x.shape[-1], x.shape[-1])
    weights, bias = operands(net, rows, (7, x.shape[-1]))
    product = MatMul(transpose_b=True, rounding="away")
    return net.finish(net.add(product, [rows, weights, bias], (rows.shape[0], 7), quantized=activations(net, dtype)))


@pytest.mark.parametrize("seed", range(45))
def test_pruning_changes_no_result(seed):
    graph = random_network(seed)
    assert_equivalent(graph, optimize(graph), calls=1)


def test_the_random_networks_do_lose_channels():
    assert sum(sum(widths(optimize(graph))) < sum(widths(graph)) for graph in map(random_network, range(12))) >= 8


@pytest.mark.parametrize("seed", range(15))
def test_every_value_lies_in_its_range(seed):
    graph = random_network(seed)
    ranges = channel_ranges(graph)
    opened = type(graph)(graph.inputs, tuple(ranges), graph.nodes)
    for found, array in zip(
        ranges.values(), evaluate(opened, random_inputs(graph, np.random.default_rng(0))), strict=True
    ):
        assert (found.low - 1e-4 <= array).all() and (array <= found.high + 1e-4).all()


@pytest.mark.parametrize("dtype", ["int8", "uint8", "float32"])
@pytest.mark.parametrize(("dead", "unread", "left"), [(16, 0, 16), (0, 16, 16), (13, 12, 8), (4, 0, 32), (32, 0, 8)])
def test_constant_and_unused_channels_go_in_whole_vectors(dtype, dead, unread, left):
    net = Net()
    x = layer(net, layer(net, start(net, dtype), 32), 32, 3, depthwise=True, dead=range(dead))
    graph = net.finish(layer(net, x, 5, unread=range(32 - unread, 32)))
    assert widths(optimize(graph)) == [8, left, left, 5]
    assert_equivalent(graph, optimize(graph))


@pytest.mark.parametrize(("padding", "left"), [(0, 8), (1, 24)])
def test_a_constant_that_meets_padding_is_not_constant(padding, left):
    net = Net()
    weights = np.concatenate([np.zeros((16, 1, 1, 8)), np.ones((8, 1, 1, 8))])
    x = net.convolve(start(net, "float32"), constant(weights, np.float32), constant(np.full(24, 0.5), np.float32))
    x = net.convolve(x, constant(np.full((24, 3, 3, 1), 0.1), np.float32), padding=padding)
    graph = net.finish(layer(net, x, 5))
    assert widths(optimize(graph)) == [8, left, left, 5]
    assert_equivalent(graph, optimize(graph))


@pytest.mark.parametrize(("count", "rounded"), [(13, 16), (6, 8), (12, 12), (18, 20), (1, 1), (5, 5)])
def test_channels_are_added_only_where_they_cost_little(count, rounded):
    net = Net()
    graph = net.finish(layer(net, layer(net, start(net, "int8"), count), 5, 3))
    assert widths(optimize(graph)) == [8, rounded, 5]
    assert_equivalent(graph, optimize(graph))


def test_an_output_keeps_its_constant_channels():
    net = Net()
    x = layer(net, start(net, "int8"), 32, dead=range(24))
    graph = net.finish(x, layer(net, x, 5))
    assert widths(optimize(graph)) == [8, 32, 5]
    assert_equivalent(graph, optimize(graph))


@pytest.mark.parametrize("seed", range(40))
def test_the_kinds_of_border_are_those_of_every_position(seed):
    size, taps, stride, dilation, before, count = np.random.default_rng(seed).integers(1, [12, 6, 4, 4, 9, 20]).tolist()
    net = Net(seed)
    operands = [net.input((1, size, 1)), net.weights(1, taps, 1)]
    y = net.add(
        Convolution(
            (stride,), (dilation,), ((before, (count - 1) * stride + (taps - 1) * dilation + 1 - size - before),)
        ),
        operands,
        (1, count, 1),
    )
    (mask,) = WeightedSum.of(net.finish(y).nodes[0]).borders
    index = np.arange(count)[:, None] * stride + np.arange(taps) * dilation - before
    assert set(map(tuple, mask)) == set(map(tuple, (index >= 0) & (index < size)))
