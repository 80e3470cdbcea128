import numpy as np
import pytest

from edgec.errors import ModelError, UsageError
from edgec.graph.evaluate import evaluate, initial_state
from edgec.graph.model import State
from edgec.graph.optimize import optimize
from edgec.ops.elementwise import Elementwise
from edgec.ops.movement import Tile, Transpose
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
        Elementwise("neg"), [constant([1.0, 2.0], np.float32)], [net.value((2,))], "neg", fold=False
    )
    graph = net.finish(kept)
    assert (kinds(graph), kinds(optimize(graph))) == (["Elementwise"], [])
    assert evaluate(optimize(graph), [])[0].tolist() == [-1, -2]


def test_a_large_broadcast_is_not_folded():
    assert Net().add(Tile(), [constant([1.0], np.float32)], (2048, 2048)).data is None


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
