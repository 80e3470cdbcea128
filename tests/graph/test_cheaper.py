import math
from itertools import permutations

import numpy as np
import pytest

from edgec.graph.optimize import optimize
from edgec.ops.matmul import MatMul
from tests.support.graphs import Net, assert_equivalent, constant
from tests.support.plans import compiled


def functions(graph):
    return [getattr(node.operator, "function", None) for node in graph.nodes]


def spelled_gelu(order, divisor):
    net = Net()
    x = net.input((5, 7))
    erf = net.apply("erf", net.apply("div", x, constant(divisor, np.float32)))
    factors = [x, constant(0.5, np.float32), net.apply("add", erf, constant(1, np.float32))]
    a, b, c = (factors[place] for place in order)
    return net.finish(net.apply("mul", net.apply("mul", a, b), c))


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_a_gelu_is_recognised_in_any_order_and_nothing_else_is(order):
    for divisor, expected in ((math.sqrt(2), True), (1.41, False)):
        graph = spelled_gelu(order, divisor)
        assert (functions(optimize(graph)) == ["gelu"]) == expected
        assert_equivalent(graph, optimize(graph), tolerance=1e-6)


def test_gelu_keeps_its_stated_error():
    x = np.concatenate([np.linspace(-8, 8, 20001), [-1e30, 1e30, np.inf, np.nan]]).astype(np.float32)
    net = Net()
    (got,) = compiled(net.finish(net.apply("gelu", net.input(x.shape)))).run([x])
    want = x * np.vectorize(math.erfc)(x.astype(float) * -math.sqrt(0.5)) / 2
    np.testing.assert_allclose(got, want, rtol=2**-24, atol=5e-7)


def test_only_quotients_that_are_rounded_anyway_become_products():
    net = Net()
    x, three = net.input((4, 4)), constant(3, np.float32)
    root = net.apply("sqrt", net.apply("abs", net.input((4, 1))))
    sums = net.add(MatMul(), [x, x])
    graph = net.finish(net.apply("div", x, root), net.apply("div", sums, three), net.apply("div", x, three))
    assert functions(optimize(graph)).count("div") == 1
    assert_equivalent(graph, optimize(graph), tolerance=1e-6)


@pytest.mark.parametrize("scale", [1e-42, 3e-30, 0.0123, 1.9999999, 7.0, 1e36])
def test_steps_round_as_a_true_division_does(scale):
    net, scale, zero = Net(), np.float32(scale), np.uint8(101)
    ties = (np.arange(-120, 170) + 0.5).astype(np.float32) * scale
    x = (ties.view(np.int32) + np.arange(-3, 4, dtype=np.int32)[:, None]).view(np.float32)
    operands = net.input(x.shape), net.input(()), net.input((), "uint8")
    library = compiled(net.finish(net.builder.at("steps", "y").apply("steps", *operands, dtype="uint8")))
    np.testing.assert_array_equal(library.run([x, scale, zero])[0], np.clip(np.rint(x / scale) + zero, 0, 255))
