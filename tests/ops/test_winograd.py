from dataclasses import replace

import numpy as np
import pytest

import edgec
from edgec.driver.options import Options
from edgec.driver.pipeline import compile_graph
from edgec.graph.evaluate import evaluate
from edgec.ops.minimal_filtering import filtering
from edgec.ops.winograd import WinogradConvolution, winograd_forms
from edgec.plan.definitions import choose_definitions, rival_definitions
from edgec.plan.partition import partition
from edgec.records import Records, key_of
from edgec.records.record import Record
from edgec.target import load_target
from tests.support.graphs import Net, activations, constant, layer, operands, quantization, random_inputs
from tests.support.plans import compiled


def forms_of(graph):
    (node,) = graph.nodes
    forms = winograd_forms(node.operator, *node.inputs[:2], node.outputs[0])
    return [replace(graph, nodes=(replace(node, operator=form),)) for form in forms]


def tiles(graph):
    return [node.operator.tile if isinstance(node.operator, WinogradConvolution) else None for node in graph.nodes]


def archived(graph, **options):
    binary = compile_graph(graph, Options("net", load_target("cortex-a76"), **options)).binary
    return sum(len(file.content) for file in binary.objects)


def stack(dtype, size, channels, count=1):
    net = Net()
    x = net.input((1, size, size, channels), dtype, activations(net, dtype))
    for _ in range(count):
        x = layer(net, x, channels, 3)
    return net.finish(x)


@pytest.mark.parametrize("is_whole", [False, True])
@pytest.mark.parametrize(("tile", "taps", "stride"), [(2, 3, 1), (4, 3, 1), (6, 3, 1), (2, 5, 1), (4, 3, 2), (2, 7, 2)])
def test_the_matrices_filter_exactly(tile, taps, stride, is_whole):
    found, rng = filtering(tile, taps, stride, is_whole), np.random.default_rng(0)
    x, w = (rng.integers(-99, 99, size).astype(object) for size in ((tile - 1) * stride + taps, taps))
    result = np.array(found.outputs) @ ((np.array(found.weights) @ w) * (np.array(found.inputs) @ x))
    assert list(result) == list(found.divisor * np.correlate(x, w)[::stride])


@pytest.mark.parametrize("seed", [*range(5), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(5, 60))])
def test_any_form_of_any_window_gives_the_direct_result(seed):
    net, dtype = Net(seed), ("float32", "int8", "uint8")[seed % 3]
    kernel = [(3, 3), (3,), (1, 3), (2, 3), (5, 5), (3, 1), (3, 3)][seed % 7]
    sizes, (depth, channels) = net.rng.integers(5, 19, len(kernel)).tolist(), net.rng.integers(3, 21, 2).tolist()
    x = net.input((1 + seed // 4 % 2, *sizes, depth), dtype, activations(net, dtype))
    stride = 2 if kernel == (3, 3) and seed % 7 else 1
    arguments = *operands(net, x, (channels, *kernel, depth)), stride, int(net.rng.integers(3))
    graph = net.finish(net.convolve(x, *arguments, quantized=activations(net, dtype)))
    forms, inputs = forms_of(graph), random_inputs(graph, net.rng)
    form = forms[net.rng.integers(len(forms))]
    library = compiled(form, ("cortex-a53", "cortex-a72")[seed % 2], threads=(1, 3)[seed % 5 == 0])
    (got,), (want,) = library.run(inputs, parallel=seed % 5 == 0), evaluate(graph, inputs)
    np.testing.assert_allclose(got, want, rtol=0, atol=2e-5 * np.abs(want).max() * (dtype == "float32"), strict=True)


@pytest.mark.parametrize("depth", [8, 224])
def test_extreme_integers_stay_exact_or_the_form_is_not_offered(depth):
    net = Net()
    x = net.input((1, 6, 6, depth), "int8", quantization(1))
    signs = np.array([np.ones((3, 3)), np.outer([1, -1, 1], [1, -1, 1])])
    weights = constant(np.repeat(127 * signs[..., None], depth, -1), np.int8, quantization(1))
    graph = net.finish(net.convolve(x, weights, quantized=quantization(1200 * depth)))
    pattern = np.array([1, -1, -1, 1, 1, -1])
    for image in (np.ones((6, 6)), np.outer(pattern, pattern), (-1) ** np.indices((6, 6)).sum(0)):
        inputs = [np.where(image > 0, -128, 127).astype(np.int8)[None, ..., None].repeat(depth, -1)]
        for form in forms_of(graph):
            np.testing.assert_array_equal(evaluate(form, inputs)[0], evaluate(graph, inputs)[0])
    assert len(forms_of(graph)) == 3
    deeper = net.input((1, 6, 6, 256), "int8", quantization(1))
    full = constant(np.full((2, 3, 3, 256), 127), np.int8, quantization(1))
    too_deep = net.finish(net.convolve(deeper, full, quantized=quantization(1e5)))
    assert [(4, 4)] not in map(tiles, forms_of(too_deep))


def test_the_choice_follows_the_core_and_the_layer():
    a76, a53 = load_target("cortex-a76"), load_target("cortex-a53")
    assert tiles(choose_definitions(stack("float32", 32, 32), a76)) == [(4, 4)]
    assert tiles(choose_definitions(stack("float32", 2, 512), a76)) == [None]  # the weights' misses outweigh it
    assert tiles(choose_definitions(stack("int8", 32, 16), a76)) == [None]
    assert tiles(choose_definitions(stack("int8", 32, 16), a53)) != [None]


def test_optimising_for_size_keeps_the_constants_small():
    graph = stack("float32", 16, 32)
    weights = sum(value.nbytes for value in graph.nodes[0].inputs[1:])
    assert archived(graph, optimize="size") < 1.3 * weights < archived(graph) / 3
    with pytest.raises(edgec.UsageError, match='optimize must be "speed" or "size"'):
        compiled(graph, optimize="small")


def test_records_overrule_the_model_between_rival_definitions():
    graph, target = stack("float32", 24, 32), load_target("cortex-a76")
    default, rival, *_ = rival_definitions(graph, target)
    keys = [key_of(partition(each, target).workloads[0].program, target, 1) for each in (default, rival)]
    for seconds, winner in ((2.0, default), (0.5, rival)):
        records = Records(
            Record(key, "winner", "board", cost=cost, default_cost=cost)
            for key, cost in zip(keys, (1.0, seconds), strict=True)
        )
        assert tiles(choose_definitions(graph, target, 1, records)) == tiles(winner)
    assert tiles(default) != tiles(rival)
