import numpy as np
import pytest

from edgec.graph.optimize import optimize
from edgec.ops.movement import Pad, Reshape, Tile
from edgec.ops.normalization import Normalize, Softmax
from edgec.ops.quantized.convert import Dequantize, Quantize
from edgec.ops.reduction import ArgReduce, Reduce
from edgec.ops.resize import Pick
from tests.support.graphs import Net, assert_equivalent, kinds, quantization
from tests.support.plans import PlannedModel


def convolve_nchw(net, x, channels=4):
    inside = net.convolve(net.transpose(x, 0, 2, 3, 1), net.weights(channels, 1, 1, x.shape[1]))
    return net.transpose(inside, 0, 3, 1, 2)


def squeeze_and_excite(net, x):
    pooled = net.add(Reduce("mean", (2, 3)), [x], (*x.shape[:2], 1, 1))
    return net.apply("mul", x, net.apply("sigmoid", convolve_nchw(net, pooled)))


def requantize_by_channel(net, x):
    quantized = net.add(Quantize("even"), [x], dtype="int8", quantized=quantization([0.1, 0.2, 0.3, 0.4], 1, axis=1))
    return net.add(Dequantize(), [quantized], dtype="float32")


BETWEEN_CONVOLUTIONS = {
    "activation": lambda net, x: net.apply("tanh", x),
    "channel constant": lambda net, x: net.apply("prelu", x, net.weights(4, 1, 1)),
    "residual": lambda net, x: net.apply("add", x, convolve_nchw(net, x)),
    "concat": lambda net, x: net.concat(1, x, convolve_nchw(net, x, 2), net.weights(1, 1, 5, 3)),
    "slice": lambda net, x: net.slice(x, 2, 4, 0, -2),
    "pad": lambda net, x: net.add(Pad(((0, 0), (0, 0), (1, 1), (2, 0)), "reflect"), [x], (1, 4, 7, 5)),
    "resize": lambda net, x: net.add(Pick((None, None, np.arange(10) // 2, None)), [x], (1, 4, 10, 3)),
    "tile": lambda net, x: net.add(Tile((1, 2, 1, 2)), [x], (1, 8, 5, 6)),
    "softmax": lambda net, x: net.add(Softmax(1), [x]),
    "instance norm": lambda net, x: net.add(Normalize((2, 3), 1e-5), [x]),
    "squeeze and excite": squeeze_and_excite,
    "per-axis quantisation": requantize_by_channel,
}


@pytest.mark.parametrize("between", BETWEEN_CONVOLUTIONS)
def test_an_nchw_model_is_transposed_only_at_its_edges(between):
    net = Net()
    x = BETWEEN_CONVOLUTIONS[between](net, convolve_nchw(net, net.input((1, 2, 5, 3))))
    graph = net.finish(convolve_nchw(net, x))
    assert kinds(optimize(graph)).count("Transpose") == 2
    assert_equivalent(graph, optimize(graph))


def random_step(net, x, earlier):
    rng, rank = net.rng, len(x.shape)
    axis = rng.integers(rank).item()
    dropped = x.shape[:axis] + x.shape[axis + 1 :]
    partners = [v for v in earlier if v.dtype == x.dtype and v.shape in (x.shape, x.shape[1:], x.shape[-1:])]
    match rng.integers(9):
        case 0 | 1 | 2:
            return net.transpose(x, *rng.permutation(rank).tolist())
        case 3:
            return net.apply("sub", partners[rng.integers(len(partners))], x)
        case 4:
            return net.apply("mul", x, net.weights(*(n if rng.integers(2) else 1 for n in x.shape[axis:])))
        case 5 if rank > 2:
            return net.add(Reduce("max", (axis,), keep=False), [x], dropped)
        case 6:
            return net.reshape(x, *(rng.permutation(x.shape).tolist() if rng.integers(2) else (1, *x.shape)))
        case 7:
            return net.concat(axis, x, net.slice(x, axis, 0, 1))
    return net.apply("neg", x)


@pytest.mark.parametrize("seed", range(80))
def test_random_layouts_keep_their_results(seed):
    net = Net(seed)
    values = [net.input((2, 3, 3, 2)), net.input((3, 2))]
    for _ in range(10):
        values.append(random_step(net, values[max(net.rng.integers(len(values), size=3))], values))
    last = values[-1]
    graph = net.finish(last, values[-3], net.add(ArgReduce("max", (0,), keep=False), [last], last.shape[1:], "int64"))
    assert_equivalent(graph, optimize(graph), calls=1, tolerance=0)


def test_cancelled_transposes_keep_the_quantisation_that_a_reader_sees():
    net = Net()
    turned = net.transpose(net.input((2, 3), "int8", quantization(0.5, 1)), 1, 0)
    relabelled = net.add(Reshape(), [turned], quantized=quantization(0.25, -7))
    graph = net.finish(net.add(Dequantize(), [net.transpose(relabelled, 1, 0)], dtype="float32"))
    assert kinds(optimize(graph)) == ["Dequantize"]
    assert_equivalent(graph, optimize(graph))


def test_elementwise_nodes_fuse_across_a_reshape():
    net = Net()
    flat = net.reshape(net.convolve(net.input((1, 3, 2, 4)), net.weights(5, 1, 1, 4)), 6, 5)
    graph = net.finish(net.apply("sigmoid", net.apply("prelu", flat, net.weights(5))))
    assert PlannedModel(optimize(graph)).layers == [("Convolution", "prelu", "sigmoid")]
    assert_equivalent(graph, optimize(graph))
