"""Subgraphs, signatures and sizes chosen at run time."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import edgec
from edgec.graph.evaluate import evaluate
from edgec.importers.settings import ModelSettings
from edgec.importers.tflite import load_tflite
from tests.support.needs import need_module, need_shared
from tests.support.tflite_models import TfliteNet, assert_like_litert

F = "float32"


def test_a_loop_runs_a_branch_until_the_data_stops_it():
    net = TfliteNet()
    start = net.input((1,), F, domain=(0.1, 4))
    net.add("WHILE", [start], [net.output(F, shape=(1,))], "While", condSubgraphIndex=1, bodySubgraphIndex=2)
    net.begin_graph()
    net.add(
        "LESS", [net.input((1,), F, domain=(0.1, 4)), net.constant(np.float32([50]))], [net.output("bool", shape=(1,))]
    )
    net.begin_graph()
    x, is_small = net.input((1,), F, domain=(0.1, 4)), net.tensor("bool", shape=(1,))
    net.add("LESS", [x, net.constant(np.float32([9]))], [is_small])
    net.add("IF", [is_small, x], [net.output(F, shape=(1,))], "If", thenSubgraphIndex=3, elseSubgraphIndex=4)
    for label in ("ADD", "MUL"):
        net.begin_graph()
        net.add(label, [net.input((1,), F, domain=(0.1, 4))] * 2, [net.output(F, shape=(1,))])
    assert_like_litert(net, "cortex-a76")


@pytest.mark.parametrize("label", ["RESIZE_NEAREST_NEIGHBOR", "RESIZE_BILINEAR"])
@pytest.mark.parametrize("options", [{}, {"alignCorners": True}, {"halfPixelCenters": True}])
def test_ranges_give_what_each_size_does(label, options):
    net = TfliteNet()
    x, y = net.input((1, 1, 1, 2), F, name="x"), net.tensor(F)
    net.add(
        "CONV_2D",
        [x, net.constant(net.random((3, 3, 3, 2), F)), net.constant(net.random((3,), F))],
        [y],
        "Conv2D",
        strideW=2,
        strideH=2,
    )
    net.add(label, [y, net.constant([8, 4])], [net.output(F)], label.title().replace("_", ""), **options)
    ranged = load_tflite(net.content(), ModelSettings({"x": (1, (1, 12), (1, 12), 2)}))
    for height, width in net.rng.integers(1, 13, (3, 2)).tolist():
        image = net.random((1, height, width, 2), F)
        fixed = load_tflite(net.content(), ModelSettings({"x": image.shape}))
        assert_allclose(evaluate(ranged, [image])[0], evaluate(fixed, [image])[0], atol=1e-3)


def test_a_range_follows_an_open_size():
    net = TfliteNet()
    x, shape, length = net.input((1,), F, name="x"), net.tensor("int32"), net.tensor("int32")
    net.add("SHAPE", [x], [shape])
    net.add("SQUEEZE", [shape], [length], "Squeeze")
    net.add("RANGE", [net.constant(1), length, net.constant(2)], [net.output("int32")])
    graph = load_tflite(net.content(), ModelSettings({"x": ((1, 9),)}))
    for count in (1, 4, 9):
        assert evaluate(graph, [np.zeros(count, F)])[0].tolist() == list(range(1, count, 2))


def test_each_signature_is_an_entry():
    path = need_shared("cases/two_signatures.tflite")
    oracle = need_module("ai_edge_litert.interpreter").Interpreter(str(path))
    library, net = edgec.compile(path, "cortex-a76", name="net"), TfliteNet()
    assert len(library.binary.entries) == 3
    for key in [*oracle.get_signature_list()] * 2:
        runner = oracle.get_signature_runner(key)
        (entry,) = (each for each in library.binary.entries if each.name == f"net_{key}")
        ports = {each["name"]: (name, each) for name, each in runner.get_input_details().items()}
        feed = {ports[p.name][0]: net.random(p.shape, p.dtype) for p in entry.ports if p.access == "read"}
        for got, wanted in zip(library.run(*feed.values(), entry=key), runner(**feed).values(), strict=True):
            assert_allclose(got, wanted, 1e-5, 1e-5)
