import numpy as np
import pytest

import edgec
from edgec import script as T
from edgec import te
from edgec.graph.evaluate import evaluate
from edgec.ops.borders import BorderedConvolution
from edgec.ops.convolution import Convolution
from edgec.plan.definitions import choose_definitions
from edgec.target import load_target
from tests.support.graphs import Net, activations, operands, random_inputs
from tests.support.plans import compiled


@pytest.mark.parametrize(
    ("dtype", "size", "kernel", "stride", "dilation", "padding"),
    [
        ("int8", (7, 13), (3, 3), 1, 1, ((1, 1), (1, 1))),
        ("uint8", (10, 9), (3, 3), 2, 1, ((0, 1), (2, 0))),
        ("int8", (3, 4), (3, 5), 1, 2, ((2, 3), (4, 4))),
    ],
)
def test_a_bias_for_each_kind_of_border_gives_the_same_bytes(dtype, size, kernel, stride, dilation, padding):
    net = Net()
    x = net.input((2, *size, 32), dtype, activations(net, dtype))
    operator = Convolution((stride,) * 2, (dilation,) * 2, padding)
    graph = net.finish(net.add(operator, [x, *operands(net, x, (20, *kernel, 32))], quantized=activations(net, dtype)))
    assert isinstance(choose_definitions(graph, load_target("cortex-a76")).nodes[0].operator, BorderedConvolution)
    inputs = random_inputs(graph, net.rng)
    np.testing.assert_array_equal(compiled(graph).run(inputs)[0], evaluate(graph, inputs)[0])


@pytest.mark.parametrize(("fill", "is_skipped"), [(0, True), (1, False)])
def test_only_a_border_of_zeros_is_skipped(fill, is_skipped):
    a, b, k = te.placeholder((8,), "float32"), te.placeholder((3,), "float32"), te.reduce_axis(3)
    c = te.compute((8,), lambda i: te.sum(te.if_then_else(i + k < 8, a[i + k], fill) * b[k], axis=k), name="C")
    sch = edgec.Schedule(te.create_prim_func([a, b, c]))
    i, tap = sch.get_loops("C")
    with pytest.raises(edgec.ScheduleError, match="decompose_reduction"):
        sch.skip_zeros("C", tap)
    sch.decompose_reduction("C", i)
    sch.skip_zeros("C", tap)
    assert ("T.where" in T.to_script(sch.program)) == is_skipped
    edgec.build(sch, target="cortex-a53").check()
