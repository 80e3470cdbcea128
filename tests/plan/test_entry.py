import numpy as np
import pytest

from edgec.graph.evaluate import evaluate, initial_state
from edgec.graph.model import State
from edgec.graph.optimize import optimize
from tests.support.graphs import Net, constant, quantization, random_inputs
from tests.support.plans import PlannedModel, compiled


def check(graph, planned_graph=None, **options):
    model, state, rng = PlannedModel(planned_graph or graph, **options), initial_state(graph), np.random.default_rng(1)
    for call in range(3):
        inputs = random_inputs(graph, rng)
        for got, want in zip(model.run(inputs, parallel=call == 1), evaluate(graph, inputs, state), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)
    return model


def random_graph(seed):
    """Rows of four integers pass through views, copies and arithmetic; any value may be an output or a new state."""
    net = Net(seed)
    rng = net.rng
    befores = [net.value((rng.integers(1, 4).item(), 4), "int32") for _ in range(rng.integers(0, 4))]
    values = [net.input((2, 4), "int32"), net.input((3, 4), "int32"), *befores]
    values.append(constant(rng.integers(-9, 9, (2, 4)), np.int32))

    def pick(rows=None):
        x = values[max(rng.integers(len(values), size=rng.integers(1, 3)))]
        while rows and x.shape[0] < rows:
            x = net.concat(0, x, pick())
        start = rng.integers(x.shape[0] - (rows or 1) + 1).item()
        return net.slice(x, 0, start, start + rows) if rows and rows < x.shape[0] else x

    for _ in range(rng.integers(1, 12)):
        x = pick()
        rows = x.shape[0]
        choices = [
            lambda x=x: net.apply("neg", x),
            lambda x=x, rows=rows: net.apply("add", x, pick(rows)),
            lambda x=x: net.apply("mul", x, pick(1)),
            lambda x=x: net.concat(0, x, pick(rng.integers(1, 3).item()), *[pick(1)][: rng.integers(2)]),
            lambda x=x, rows=rows: net.slice(x, 0, rows - 1, -1, -1),
            lambda rows=rows: pick(rng.integers(1, rows + 1).item()),
            lambda x=x, rows=rows: net.reshape(net.transpose(x, 1, 0), rows, 4),
            lambda x=x, rows=rows: net.concat(1, net.slice(x, 1, 1, 4), net.slice(pick(rows), 1, 0, 1)),
            lambda x=x, rows=rows: net.reshape(net.apply("abs", net.reshape(x, 2, 2 * rows)), rows, 4),
        ]
        values.append(choices[rng.integers(len(choices))]())
    states = [State(b, pick(b.shape[0]), rng.integers(-9, 9, b.shape, np.int32)) for b in befores]
    return net.finish(*(pick() for _ in range(rng.integers(1, 4))), states=states)


@pytest.mark.parametrize("seed", range(120))
def test_a_plan_computes_what_its_graph_does(seed):
    graph = random_graph(seed)
    check(graph, optimize(graph) if seed % 2 else graph, scratch_bytes=40 * (seed % 3))


@pytest.mark.parametrize("seed", range(10))
def test_the_library_computes_what_its_graph_does(seed):
    graph = random_graph(seed)
    session, state, rng = compiled(graph), initial_state(graph), np.random.default_rng(1)
    for _ in range(3):
        inputs = random_inputs(graph, rng)
        for got, want in zip(session.run(inputs), evaluate(graph, inputs, state), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)


def test_reshapes_of_ports_are_views():
    net = Net()
    model = check(net.finish(net.reshape(net.apply("neg", net.reshape(net.input((2, 6)), 3, 4)), 12)))
    assert model.layers == [("neg",)]
    assert model.entry.workspace_bytes == 0


def test_contiguous_slices_and_concatenations_are_views():
    net = Net()
    x = net.input((1, 6, 4))
    model = check(net.finish(net.concat(1, net.apply("neg", net.slice(x, 1, 2, 5)), net.apply("abs", x))))
    assert model.layers == [("neg",), ("abs",)]
    assert model.entry.workspace_bytes == 0


def test_outputs_that_alias_are_copied():
    net = Net()
    x = net.input((5,))
    y = net.apply("neg", x)
    model = check(net.finish(y, y, x, constant([True, False])))
    assert model.layers == [("neg",), ("copy",), ("copy",), ("copy",)]


def test_a_state_is_written_in_place_once_the_old_one_is_read():
    net = Net()
    before, x = net.value((4, 4)), net.input((4, 4))
    mixed = net.apply("add", before, x)
    after = net.transpose(mixed, 1, 0)
    model = check(net.finish(mixed, states=[State(before, after, np.ones((4, 4), np.float32))]))
    assert model.layers == [("add",), ("Transpose",)]
    assert (model.entry.workspace_bytes, model.entry.state_bytes) == (0, 64)


def test_states_may_swap():
    net = Net()
    a, b, x = net.value((3,)), net.value((3,)), net.input((3,))
    states = [State(a, b, np.zeros(3, np.float32)), State(b, a, np.ones(3, np.float32))]
    model = check(net.finish(net.apply("add", a, x), states=states))
    assert model.entry.state_bytes == 128


def test_equal_layers_share_a_workload_and_keep_their_own_weights():
    net = Net()
    x = net.input((1, 4, 4, 3))
    for _ in range(3):
        x = net.convolve(x, net.weights(3, 3, 3, 3), net.weights(3), padding=1)
    model = check(net.finish(x))
    (workload,) = model.part.workloads
    assert (workload.count, workload.operand_dtype) == (3, "float32")


def test_ports_keep_their_order_and_quantisation():
    net = Net()
    unused, x = net.input((2,)), net.input((3,), "int8", quantization(0.5, -3))
    ports = check(net.finish(net.apply("neg", x))).entry.ports
    assert [(p.name, p.access, p.scale, p.zero_point) for p in ports[:2]] == [
        (unused.name, "read", None, 0),
        (x.name, "read", 0.5, -3),
    ]
    assert ports[2].access == "write"


def test_very_many_parts_are_copied_into_place_by_shared_kernels():
    net = Net()
    x = net.input((3, 2, 5))
    parts = [net.apply("add", net.slice(x, 2, 0, 3 + n % 2), net.weights()) for n in range(40)]
    graph = net.finish(net.concat(2, *parts, x, net.weights(3, 2, 1)))
    assert len(check(graph).part.workloads) == 6
    inputs = random_inputs(graph, net.rng)
    np.testing.assert_array_equal(compiled(graph).run(inputs)[0], evaluate(graph, inputs)[0])
