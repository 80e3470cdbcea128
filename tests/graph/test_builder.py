import itertools

import numpy as np
import pytest

from edgec.errors import ModelError, UsageError
from edgec.graph.evaluate import evaluate, initial_state
from edgec.graph.model import Node, State
from edgec.graph.optimize import optimize
from edgec.ir.sizes import SizeVariable, shape_at
from edgec.ops.convolution import Convolution
from edgec.ops.elementwise import Elementwise
from edgec.ops.matmul import MatMul
from edgec.ops.movement import Tile, Transpose
from edgec.ops.shapes import Span
from edgec.ops.window import same_padding
from tests.support.graphs import Net, constant, kinds


def test_nodes_of_constants_are_folded():
    net, table = Net(), np.arange(6, dtype=np.int64).reshape(2, 3)
    folded = net.slice(
        net.reshape(net.apply("mul", net.transpose(constant(table), 1, 0), constant(2, np.int64)), 6), 0, 1, 4
    )
    np.testing.assert_array_equal(folded.data, (table.T * 2).ravel()[1:4], strict=True)
    assert net.finish(folded).nodes == ()


def test_a_node_that_was_kept_is_folded_by_the_passes():
    net = Net()
    (kept,) = net.builder.add(
        Node(Elementwise("neg"), (constant([1.0, 2.0], np.float32),), (net.value((2,)),), "neg"), fold=False
    )
    graph = net.finish(kept)
    assert (kinds(graph), kinds(optimize(graph))) == (["Elementwise"], [])
    assert evaluate(optimize(graph), [])[0].tolist() == [-1, -2]


def test_a_large_broadcast_is_not_folded():
    assert Net().add(Tile((2048, 2048)), [constant([1.0], np.float32)], (2048, 2048)).data is None


def test_dead_nodes_go_and_unused_inputs_stay():
    net = Net()
    x, unused = net.input((2,)), net.input((2,))
    net.apply("abs", net.apply("neg", unused))
    graph = net.finish(net.apply("exp", x))
    assert ([node.label for node in graph.nodes], graph.inputs) == (["exp"], (x, unused))


def test_evaluate_carries_state_from_call_to_call():
    net = Net()
    before, x = net.value((1,), "int32"), net.input((1,), "int32")
    graph = net.finish(before, states=[State(before, net.apply("add", before, x), np.array([5]))])
    state, step = initial_state(graph), [np.array([2], np.int32)]
    assert [evaluate(graph, step, state)[0].item() for _ in range(3)] == [5, 7, 9]
    assert evaluate(graph, step)[0].item() == 5
    with pytest.raises(UsageError, match="takes 1 inputs, but 0"):
        evaluate(graph, [])


def test_an_operator_that_disagrees_with_the_declared_type_is_refused():
    net = Net()
    graph = net.finish(net.add(Transpose((1, 0)), [net.input((2, 3))], (3, 2), "int8"))
    with pytest.raises(ModelError, match=r"computes float32\[3, 2\], but the model declares 'v2' as int8\[3, 2\]"):
        evaluate(graph, [np.zeros((2, 3), np.float32)])


def test_a_span_is_what_python_slices():
    ends = [None, *range(-7, 8)]
    for extent, start, stop, step in itertools.product((0, 1, 5), ends, ends, (1, 2, -1, -3)):
        first, length, stride = Span.of(slice(start, stop, step), extent)
        assert [first + i * stride for i in range(length)] == list(range(extent)[start:stop:step])


def test_shapes_are_inferred_over_symbolic_sizes():
    def shapes(n):
        net = Net()
        out, x = net.builder, net.input((1, n, 9, 4))
        padding = same_padding(x.shape, (3, 3), (2, 2), (1, 1))
        y = out.emit(Convolution((2, 2), (1, 1), padding), x, net.weights(6, 3, 3, 4))
        rows = out.reshape(out.concat([y, out.slice(y, {1: slice(1, -1, 2)})], 1), (-1, 6))
        product = out.emit(MatMul(transpose_b=True), out.pad(rows, [(1, 2), (0, 0)]), rows)
        return [*y.shape, *product.shape, *out.expand(out.reduce("sum", product, [1]), (2, 1, 3)).shape]

    n = SizeVariable("n", 5, 40)
    for size in range(5, 41):
        assert shape_at(shapes(n), {n: size}) == tuple(shapes(size))
