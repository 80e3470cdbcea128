import numpy as np
import pytest

import edgec
from edgec import te
from edgec.errors import ModelError, UsageError
from edgec.graph import custom
from edgec.graph.optimize import optimize
from tests.support.graphs import Net, constant, quantization
from tests.support.plans import PlannedModel


@pytest.fixture(autouse=True)
def no_definitions(monkeypatch):
    monkeypatch.setattr(custom, "_DEFINITIONS", {})


def test_a_definition_sees_its_node_and_gives_the_shapes():
    @edgec.custom_operator("Rows")
    def rows(node):
        x, omitted, count = node.inputs
        assert omitted is None and node.output_quantization[1] is None
        zero, k = int(node.input_quantization[0].zero_point[0]), te.reduce_axis(x.shape[1])
        sums = te.compute((int(count.data),), lambda i: te.sum(x[i, k].astype("int32") - zero, axis=k))
        return x, te.compute(sums.shape, lambda i: sums[i] * node.attributes["gain"])

    net = Net()
    inputs = [net.input((3, 4), "int8", quantization(0.5, 7)), None, constant(2, np.int32)]
    outputs = custom.add_custom(net.builder.at("Rows", "y"), inputs, {"gain": 3}, [net.value((), "int8"), None])
    x = np.arange(12, dtype=np.int8).reshape(3, 4)
    same, sums = PlannedModel(optimize(net.finish(*outputs))).run([x])
    np.testing.assert_array_equal(same, x, strict=True)
    assert sums.tolist() == ((x[:2] - 7).sum(axis=1) * 3).tolist()
    assert custom.custom_names() == ["Rows"]


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        (lambda node: node.attributes["gain"], "the definition of Bad failed: KeyError: 'gain'"),
        (lambda node: None, r"returned None. It must return a te.compute for each of the operator's 1 output"),
        (lambda node: node.inputs * 2, "It must return a te.compute for each"),
        (lambda node: te.compute(2, lambda i: i), r"computes int32, but the model declares 'v2' as float32"),
        (lambda node: te.compute(2, lambda i: node.inputs[0][i + 1]), r"the definition of Bad .*outside"),
        (lambda node: te.placeholder(2, name="stray"), r"the definition of Bad .*stray"),
    ],
)
def test_a_faulty_definition_gets_a_message(definition, message):
    edgec.custom_operator("Bad")(definition)
    net = Net()
    with pytest.raises(ModelError, match=message):
        PlannedModel(
            net.finish(*custom.add_custom(net.builder.at("Bad", "y"), [net.input((2,))], {}, [net.value((2,))]))
        )


def test_the_decorator_needs_a_name():
    with pytest.raises(UsageError, match="needs the name"):
        edgec.custom_operator(print)
