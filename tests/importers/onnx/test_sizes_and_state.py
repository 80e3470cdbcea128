"""Sizes chosen at run time, branches, loops and state, against ONNX Runtime and against builds for one size."""

import subprocess

import numpy as np
import pytest
from onnx import TensorProto, ValueInfoProto, helper

import edgec
from edgec.driver.sources import load_source, model_settings
from edgec.graph.control import Branch, Repeat, all_nodes
from edgec.graph.evaluate import evaluate
from edgec.graph.optimize import optimize
from tests.support.command import edgec as command
from tests.support.needs import need_tool
from tests.support.onnx_models import OnnxNet, assert_agree, onnx_runtime

A76, F, WHOLE = "cortex-a76", np.float32, np.int64


def subgraph(net, build, inputs=()):
    """Moves the nodes that `build` adds into a graph. Each input is a name and a type."""
    start = len(net.graph.node)
    outputs = [net("Identity", each) for each in build(*(name for name, _ in inputs))]
    nodes = [node for node in net.graph.node[start:] if node.op_type != "Constant"]
    declared = [
        helper.make_tensor_value_info(name, code, None if code == TensorProto.FLOAT else []) for name, code in inputs
    ]
    graph = helper.make_graph(nodes, "inner", declared, [ValueInfoProto(name=name) for name in outputs])
    for number in range(start, len(net.graph.node)):  # dead nodes keep later names apart
        net.graph.node[number].CopyFrom(helper.make_node("Constant", [], [f"unused{number}"], value_int=0))
    return graph


def size(net, x, axis):
    return net("Gather", net("Shape", x), WHOLE([axis]))


def attention(net):
    x = net.fed(net.random(1, 1, 8), [1, "n", 8])
    shape = net("Concat", WHOLE([1]), size(net, x, 1), WHOLE([2, 4]), axis=0)
    q, k = (net("Reshape", net("MatMul", x, net.random(8, 8)), shape) for _ in range(2))
    scores = net("MatMul", net("Transpose", q, perm=[0, 2, 1, 3]), net("Transpose", k, perm=[0, 2, 3, 1]))
    return [net("MatMul", net("Softmax", net("Trilu", scores, upper=0)), net("Transpose", k, perm=[0, 2, 1, 3]))]


def positions(net):
    x = net.fed(net.random(1, 1, 8), [1, "n", 8])
    places = net("Range", WHOLE(0), net("Squeeze", size(net, x, 1)), WHOLE(1))
    y = net("Add", x, net("Gather", net.random(40, 8), places))
    ones = net("ConstantOfShape", net("Shape", x))
    return [net("ReduceMean", y, WHOLE([1])), net("Gather", y, WHOLE(-1), axis=1), net("Concat", y, ones, axis=1)]


def pyramid(net):
    x = net.fed(net.random(1, 4, 1, 1), [1, 4, "height", "width"])
    y = net("Relu", net("Conv", x, net.random(8, 4, 3, 3), pads=[1] * 4, strides=[2, 2]))
    y = net("Conv", y, net.random(8, 1, 3, 3), pads=[1] * 4, group=8)
    back = net("Concat", WHOLE([1, 8]), size(net, x, 2), size(net, x, 3), axis=0)
    resized = net("Resize", y, None, F([1, 1, 2, 2])), net("Resize", y, None, None, back, mode="linear")
    return [*resized, net("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), net("GlobalAveragePool", y)]


def batch(net):
    x = net.fed(net.random(1, 2, 9), ["batch", 2, 9])
    y = net("Flatten", net("Conv", x, net.random(3, 2, 3)))
    return [net("LogSoftmax", net("Gemm", y, net.random(21, 5), net.random(5)))]


def scanned(net):
    x, w = net.fed(net.random(1, 6), ["n", 6]), net.constant(net.random(6, 6))

    def step(state, row):
        return [net("Tanh", net("Add", net("MatMul", state, w), row))] * 2

    body = subgraph(net, step, [("state", TensorProto.FLOAT), ("row", TensorProto.FLOAT)])
    return net("Scan", net.random(6), x, outputs=2, body=body, num_scan_inputs=1, scan_input_directions=[1])


SIZED = {
    attention: (1, (1, 40), 8),
    positions: (1, (1, 40), 8),
    pyramid: (1, 4, (2, 19), (2, 19)),
    batch: ((1, 9), 2, 9),
    scanned: ((1, 20), 6),
}


def random_shapes(net, ranges, count):
    ends = np.array([each if isinstance(each, tuple) else (each, each) for each in ranges]).T
    return [*ends.tolist(), *net.rng.integers(*ends, (count, len(ranges)), endpoint=True).tolist()]


@pytest.mark.parametrize("build", SIZED)
def test_a_graph_with_ranges_equals_the_runtime(tmp_path, build):
    net = OnnxNet(tmp_path)
    graph = optimize(load_source(net.save(*build(net)), model_settings({"x0": SIZED[build]})))
    for shape in random_shapes(net, SIZED[build], 2):
        x = net.random(*shape)
        assert_agree(evaluate(graph, [x]), onnx_runtime(net.path, {"x0": x}), 1e-4)


@pytest.mark.parametrize("build", [scanned, *(pytest.param(each, marks=pytest.mark.slow) for each in list(SIZED)[:-1])])
def test_a_library_for_a_range_equals_one_for_each_size(tmp_path, build):
    net = OnnxNet(tmp_path)
    library = edgec.compile(net.save(*build(net)), A76, shapes={"x0": SIZED[build]})
    library.check(runtime=True)
    for shape in random_shapes(net, SIZED[build], 2)[2:]:
        x = net.random(*shape)
        assert_agree(library.run(x), edgec.compile(net.path, A76, shapes={"x0": shape}).run(x), 1e-4)


@pytest.mark.parametrize(
    ("ranges", "core", "threads"),
    [
        ((1, 4, (2, 200), (2, 90)), A76, 1),
        pytest.param((1, 4, (2, 200), 90), "cortex-a53", 3, marks=pytest.mark.slow),
        pytest.param(((1, 3), 4, 60, (2, 200)), "cortex-a72", 1, marks=pytest.mark.slow),
    ],
)
def test_an_image_of_open_size_passes_through_its_layers_by_rows(tmp_path, ranges, core, threads):
    net = OnnxNet(tmp_path)
    x = net.fed(net.random(1, 4, 8, 8), ["batch", 4, "height", "width"])
    wide = net("Conv", net("Conv", x, net.random(32, 4, 1, 1)), net.random(32, 1, 3, 3), group=32, pads=[1] * 4)
    y = net("Conv", net("MaxPool", wide, kernel_shape=[2, 2], strides=[2, 2]), net.random(4, 32, 1, 1))
    library = edgec.compile(net.save(y), core, shapes={"x0": ranges}, threads=threads)
    least, _, *others = random_shapes(net, ranges, 3)
    assert library.workspace_bytes < 32 * 4 * np.prod(random_shapes(net, ranges, 0)[1]) / 4
    for shape in (least, *others):
        x = net.random(*shape)
        assert_agree(library.run(x), onnx_runtime(net.path, {"x0": x}), 1e-4)


def test_a_branch_and_a_loop_follow_the_data(tmp_path):
    net = OnnxNet(tmp_path)
    x, limit = net.input(4), net.fed(WHOLE(0))

    def step(trip, going, y):
        sides = {"then_branch": lambda: [net("Add", y, x)], "else_branch": lambda: [net("Mul", y, F(1.5))]}
        is_even = net("Equal", net("Mod", trip, WHOLE(2)), WHOLE(0))
        y = net("If", is_even, **{name: subgraph(net, side) for name, side in sides.items()})
        return [net("Less", net("ReduceMax", net("Abs", y), keepdims=0), F(100)), y]

    body = subgraph(net, step, [("trip", TensorProto.INT64), ("going", TensorProto.BOOL), ("y", TensorProto.FLOAT)])
    library = edgec.compile(net.save(net("Loop", limit, np.True_, x, body=body)), A76)
    assert {Branch, Repeat} <= {type(node.operator) for node in all_nodes(net.optimized())}
    for trips in (0, 1, 4, 1000):
        net.feed[limit] = np.array(trips)
        assert_agree(library.run(*net.feed.values()), net.expected())


def test_a_sequence_of_a_known_length_leaves_no_trace(tmp_path):
    net = OnnxNet(tmp_path)
    rows = net("SplitToSequence", net.input(5, 3), WHOLE(2))
    rows = net("SequenceInsert", net("SequenceErase", rows, WHOLE(0)), net("SequenceAt", rows, WHOLE(-1)), WHOLE(0))
    net.save(net("ConcatFromSequence", rows, axis=0), net("SequenceLength", rows))
    assert_agree(net.interpreted(), net.expected())


def test_an_embedding_that_is_also_the_output_layer_is_stored_once(tmp_path):
    net = OnnxNet(tmp_path)
    table = net.constant(net.random(4099, 64))
    y = net("MatMul", net("Gather", table, net.fed(WHOLE([[4098, -2, 17]]), [1, "n"])), net("Transpose", table))
    library = edgec.compile(net.save(y), A76, shapes={"x0": (1, (1, 4))})
    assert library.constant_bytes < 1.05 * 4099 * 64 * 4
    assert_agree(library.run(*net.feed.values()), net.expected())
    with pytest.raises(edgec.EdgecError, match="index"):
        library.run(WHOLE([[4099]]))


@pytest.fixture(scope="module")
def cached(tmp_path_factory):
    """Attends to all that it has been given, scaled by a gain."""
    net = OnnxNet(tmp_path_factory.mktemp("cached"))
    x, past = net.fed(net.random(1, 8), ["n", 8], "x"), net.fed(net.random(0, 8), ["past", 8], "past.keys")
    net.graph.node.append(helper.make_node("Concat", [past, x], ["present.keys"], axis=0))
    scores = net("MatMul", net("Mul", x, net.fed(F(0.5), name="gain")), net("Transpose", "present.keys"))
    net.save(y := net("MatMul", net("Softmax", scores), "present.keys"), "present.keys", scores)
    shapes = {"x": ((1, 3), 8), "past.*": ((0, 6), 8)}
    return net, {"shapes": shapes, "values": {"gain": 0.5}, "keep": [y], "state": {"present.*": "past.*"}}


@pytest.fixture(scope="module")
def library(cached):
    return edgec.compile(cached[0].path, A76, name="net", **cached[1])


def test_a_state_grows_until_it_is_full(cached, library):
    net, past = cached[0], np.zeros((0, 8), F)
    assert "int32_t n, void *workspace, void *state);" in library.header
    for count in (3, 2, 2, 1):
        x = net.random(count, 8)
        if len(past) + count > 6:
            with pytest.raises(edgec.UsageError, match="is full"):
                library.run(x)
            continue
        y, past, _ = onnx_runtime(net.path, net.feed | {"x": x, "past.keys": past})
        assert_agree(library.run(x), [y])
    library.check()


def test_a_refused_call_changes_nothing(library, tmp_path):
    library.export(tmp_path)
    (tmp_path / "main.c").write_text("""
        #include <string.h>
        #include "net.h"
        static _Alignas(64) char work[NET_WORKSPACE_BYTES + 1], state[NET_STATE_BYTES], before[NET_STATE_BYTES];
        int main(void) {
            float x[32] = {1, 2, 3}, y[32], untouched[32] = {0};
            net_reset(state);
            if (net_run(x, y, 3, work, state) || net_run(x, y, 2, work, state)) return 1;
            memcpy(before, state, sizeof state);
            memset(y, 0, sizeof y);
            if (net_run(x, y, 0, work, state) != NET_SIZE_OUT_OF_RANGE) return 2;
            if (net_run(x, y, 4, work, state) != NET_SIZE_OUT_OF_RANGE) return 3;
            if (net_run(x, y, 2, work, state) != NET_STATE_FULL) return 4;
            if (memcmp(before, state, sizeof state) || memcmp(y, untouched, sizeof y)) return 5;
            return net_run(x, y, 1, work, state);
        }""")
    subprocess.run([need_tool("aarch64-linux-gnu-gcc"), "-static", "main.c", "libnet.a"], cwd=tmp_path, check=True)
    subprocess.run([need_tool("qemu-aarch64", "qemu-aarch64-static"), "a.out"], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"keep": ["presnt.keys"]}, "Did you mean 'present.keys'"),
        ({"values": {"gain": [1, 2]}}, "--value does not suit input 'gain'"),
        ({"values": {"x": 1}}, "--value needs a fixed shape"),
        ({"shapes": {"x": (1, 8), "past.keys": (4, 8)}}, "give that one a range"),
        ({"shapes": {"x": ((3, 1), 8)}}, "sizes or their ranges"),
        ({"state": {"present.*": "past.keys"}}, "as many stars"),
        ({"keep": ["present.keys"]}, "a caller cannot know it"),
    ],
)
def test_options_that_do_not_suit_the_model_are_refused(cached, change, message):
    with pytest.raises(edgec.EdgecError, match=message):
        edgec.compile(cached[0].path, A76, **cached[1] | change)


def test_inspect_needs_no_options_and_suggests_them(tmp_path):
    net = OnnxNet(tmp_path)
    x, past = net.fed(net.random(1, 2), [1, "n"], "x"), net.fed(net.random(1, 2), [1, "past"], "past.keys")
    net.graph.node.append(helper.make_node("Concat", [past, x], ["present.keys"], axis=1))
    shown = command("inspect", net.save(net("ReduceSum", "present.keys"), "present.keys")).output
    options = [line.split() for line in shown.replace("PAST", "6").replace("..N", "..3").splitlines() if "  --" in line]
    assert options == [["--shape", "x=1x1..3"], ["--shape", "past.keys=1x0..6"], ["--state", "present.keys=past.keys"]]
    assert "past is from 0 to 6" in command("inspect", net.path, *(word for each in options for word in each)).output
