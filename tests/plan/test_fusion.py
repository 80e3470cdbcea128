import numpy as np
import pytest

from edgec.graph.evaluate import evaluate
from edgec.ops.reduction import Reduce
from tests.support.graphs import Net, activations, layer, random_inputs
from tests.support.plans import PlannedModel, compiled


def planned(net, *outputs):
    graph = net.finish(*outputs)
    model, inputs = PlannedModel(graph, "cortex-a53"), random_inputs(graph, net.rng)
    for got, want in zip(model.run(inputs), evaluate(graph, inputs), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
    return model


def pointwise(net, x, channels=4):
    return net.convolve(x, net.weights(channels, 1, 1, x.shape[-1]))


def test_a_residual_add_and_its_activation_fuse_into_the_convolution_before_them():
    net = Net()
    x = net.input((1, 3, 3, 4))
    shortcut = net.apply("tanh", pointwise(net, x))
    model = planned(net, net.relu(net.apply("add", shortcut, pointwise(net, x))))
    assert model.layers == [("Convolution", "tanh"), ("Convolution", "add", "clip")]


def test_a_fork_that_meets_again_fuses_whole():
    net = Net()
    y = pointwise(net, net.input((1, 3, 3, 4)))
    assert planned(net, net.apply("mul", y, net.apply("sigmoid", y))).layers == [("Convolution", "sigmoid", "mul")]


def test_a_value_that_is_also_an_output_ends_its_group():
    net = Net()
    y = pointwise(net, net.input((1, 3, 3, 4)))
    assert planned(net, net.relu(y), y).layers == [("Convolution",), ("clip",)]


def test_nothing_is_computed_again_for_a_window_or_a_broadcast():
    net = Net()
    y = net.convolve(net.apply("exp", net.input((1, 3, 3, 4))), net.weights(4, 3, 3, 4), padding=1)
    model = planned(net, net.apply("mul", y, net.apply("tanh", net.input((4,)))))
    assert model.layers == [("exp",), ("tanh",), ("Convolution", "mul")]


def test_elementwise_and_injective_nodes_form_chains():
    net = Net()
    y = net.slice(net.transpose(net.apply("neg", net.input((3, 5))), 1, 0), 1, 0, 2)
    assert planned(net, net.relu(y)).layers == [("neg", "Transpose", "Slice", "clip")]


def test_a_reduction_takes_the_nodes_on_both_sides():
    net = Net()
    x = net.input((3, 5))
    mean = net.add(Reduce("mean", (1,)), [net.apply("mul", x, x)], (3, 1))
    assert planned(net, net.apply("rsqrt", mean)).layers == [("mul", "Reduce", "rsqrt")]


def test_a_long_chain_is_cut_into_equal_kernels():
    net = Net()
    x = net.input((5,))
    for _ in range(240):
        x = net.apply("neg", x)
    assert [workload.count for workload in planned(net, x).part.workloads] == [10]


@pytest.mark.parametrize(
    ("other", "merged"), [((2, 3, 5, 4), (120,)), ((4,), (30, 4)), ((3, 1, 1), (2, 3, 20)), ((), (120,))]
)
def test_an_elementwise_kernel_has_as_few_axes_as_it_can(other, merged):
    net = Net()
    model = planned(net, net.apply("add", net.input((2, 3, 5, 4)), net.input(other)))
    assert model.part.workloads[0].program.params[-1].shape == merged


@pytest.mark.parametrize(("size", "is_output", "kernels"), [(48, False, 1), (48, True, 2), (24, False, 2)])
def test_a_large_expansion_joins_its_depthwise_convolution(size, is_output, kernels):
    net = Net()
    wide = net.relu(pointwise(net, net.input((1, size, size, 4)), 32))
    y = net.convolve(wide, net.weights(32, 3, 3, 1), stride=2, padding=1)
    assert len(planned(net, y, *[wide][:is_output]).layers) == kernels


def test_a_branch_runs_to_its_end_before_the_next_starts():
    net = Net()
    x = net.input((1, 4, 4, 4))
    wide = [pointwise(net, x, 32) for _ in range(3)]
    model = planned(net, *(pointwise(net, each) for each in wide))
    assert model.entry.workspace_bytes == wide[0].nbytes


@pytest.mark.parametrize(
    ("target", "dtype", "first_kernel", "kernel", "stride", "threads"),
    [
        ("cortex-a76", "int8", 1, 3, 1, 1),
        ("cortex-a76", "uint8", 1, 5, 2, 1),
        ("cortex-a53", "int8", 3, 3, 2, 3),
        ("cortex-a72", "float32", 1, 3, 1, 4),
    ],
)
def test_rolling_rows_give_the_same_results_in_less_memory(target, dtype, first_kernel, kernel, stride, threads):
    net = Net()
    x = net.input((1, 83, 81, 3) if dtype != "float32" else (1, 43, 41, 3), dtype, activations(net, dtype))
    wide = layer(net, x, 40, first_kernel)
    graph = net.finish(layer(net, wide, 40, kernel, depthwise=True, stride=stride))
    assert len(PlannedModel(graph, target).layers) == 1
    session, inputs = compiled(graph, target, threads=threads), random_inputs(graph, net.rng)
    (want,) = evaluate(graph, inputs)
    np.testing.assert_allclose(session.run(inputs, parallel=threads > 1)[0], want, rtol=0, atol=1e-4, strict=True)
    assert session.entry.workspace_bytes < wide.nbytes / 2
