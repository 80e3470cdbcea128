import numpy as np
import pytest

from edgec.graph.evaluate import evaluate
from edgec.ops.matmul import MatMul
from edgec.ops.normalization import Softmax
from edgec.plan.pipelines import kernel_groups
from edgec.target import load_target
from tests.support.graphs import Net, activations, layer, random_inputs
from tests.support.plans import compiled


def anchors(graph):
    return [len(group.anchors) for group in kernel_groups(graph, load_target("cortex-a76")) if group.anchors]


def checked_workspace(graph, target="cortex-a76", threads=1):
    session, inputs = compiled(graph, target, threads=threads), random_inputs(graph, np.random.default_rng(0))
    for got, want in zip(session.run(inputs, parallel=threads > 1), evaluate(graph, inputs), strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-4, strict=True)
    return session.entry.workspace_bytes


@pytest.mark.parametrize(
    ("dtype", "size", "threads"), [("int8", 62, 1), pytest.param("float32", 33, 3, marks=pytest.mark.slow)]
)
def test_an_inverted_residual_is_one_kernel(dtype, size, threads):
    net = Net()
    x = net.input((1, size, size, 8), dtype, activations(net, dtype))
    wide = layer(net, layer(net, x, 40), 40, 3, depthwise=True)
    y = layer(net, wide, 8)
    graph = net.finish(net.apply("add", x, y) if dtype == "float32" else y)
    assert anchors(graph) == [3]
    assert checked_workspace(graph, threads=threads) < wide.nbytes / 2


def test_attention_never_holds_all_its_scores():
    net = Net()
    q, k, v = (net.input((1, 2, 301, 8)) for _ in range(3))
    scores = net.add(MatMul(transpose_b=True), [q, k])
    weights = net.add(Softmax(2), [net.reshape(scores, 2, 301, 301)])
    graph = net.finish(net.add(MatMul(), [weights, net.reshape(v, 2, 301, 8)]))
    assert anchors(graph) == [3]
    assert checked_workspace(graph) < scores.nbytes / 4


def test_layers_stay_apart_where_each_band_would_read_large_weights_again():
    net = Net()
    wide = layer(net, net.input((1, 14, 14, 512)), 1024)
    assert anchors(net.finish(layer(net, wide, 1024, 3, depthwise=True))) == [1, 1]


def test_a_tensor_that_others_read_is_stored_whole():
    net = Net()
    wide = layer(net, net.input((1, 40, 40, 4)), 64)
    narrow = layer(net, wide, 64, 3, depthwise=True)
    assert anchors(net.finish(narrow)) == [2]
    assert anchors(net.finish(narrow, net.reshape(wide, 1600, 64))) == [1, 1]
