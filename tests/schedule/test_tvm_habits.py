"""Sequences of primitives, and forms of their arguments, that TVM's tutorials use."""

import random
from contextlib import suppress

import numpy as np
import pytest

import edgec
from edgec import script as T
from edgec import te
from tests.support.random_programs import random_program
from tests.support.schedules import assert_compiles_to_same_results, assert_same_results, kernel, matmul, stencil


@pytest.mark.parametrize("columns", [8, 7])
@pytest.mark.parametrize("depth", [0, 2])
def test_blockize_then_decompose_then_tensorize(columns, depth):
    schedule = matmul(3, columns, 5, "float32")
    i, j, k = schedule.get_loops("C")
    j0, j1 = schedule.split(j, factors=[None, 4])
    schedule.reorder(j0, k, j1)
    block = schedule.blockize(j1)
    init = schedule.decompose_reduction(block, [i, j0, k][depth])
    schedule.vectorize(*schedule.get_loops(*schedule.get_child_blocks(init)))
    schedule.tensorize(block, "fmla_lane")
    assert_same_results(schedule)
    assert_compiles_to_same_results(schedule)


@pytest.mark.parametrize(
    ("make", "block", "is_loaded"),
    [
        (lambda: matmul(3, 4, 5), "C", False),
        (lambda: stencil(8, reach=3), "B", False),
        (lambda: stencil(8, reach=3), "C", False),
        (lambda: kernel("for i in range(8):\n B[i] += A[i]"), "B", True),
        (lambda: kernel("for i, k in T.grid(8, 8):\n if k < i:\n  B[i] = M[i, k]"), "B", True),
    ],
)
def test_reindex_copies_a_result_in_only_if_its_old_values_count(make, block, is_loaded):
    """A needless copy would make an output an input too, or read an intermediate that nothing has written."""
    schedule = make()
    schedule.reindex(block, ("write", 0))
    assert any(each.name.endswith("_load") for each in schedule.get_blocks()) == is_loaded
    assert_same_results(schedule)


INIT = "with T.block('B'):\n  vi, vk = T.axis.remap('SR', [i, k])\n  with T.init():\n   {}\n  B[vi] += M[vi, vk]"


@pytest.mark.parametrize(
    "body",
    [
        INIT.format("B[vi] = B[vi + 1]"),
        INIT.format("B[vi + 1] = 0"),
        "if B[0] < 5:\n  B[i] += M[i, k]",
        "for r in range(B[0] % 3):\n  B[i] += M[i, k]",
    ],
)
def test_reindex_refuses_a_result_that_the_nest_also_uses_elsewhere(body):
    schedule = kernel(f"for i, k in T.grid(7, 8):\n {body}")
    with pytest.raises(edgec.ScheduleError, match="only this block may use the buffer"):
        schedule.reindex("B", ("write", 0))


def test_reindex_of_a_result_is_refused_or_right_in_random_programs():
    accepted = 0
    for seed in range(60):
        rng = random.Random(seed)
        schedule = edgec.Schedule(random_program(rng))
        block = rng.choice(schedule.get_blocks())
        with suppress(edgec.ScheduleError):
            schedule.reindex(block, ("write", 0), rng.choice([None, *schedule.get_loops(block)]))
            accepted += 1
        assert_same_results(schedule)
    assert accepted > 20


@pytest.mark.parametrize("zero", [0, np.float32(0), T.float32(0)])
def test_numbers_may_be_numpys_or_the_dialects(zero):
    schedule = matmul(3, 7, 5, "float32")
    schedule.transform_layout("C", ("read", np.int64(1)), lambda k, j: [te.floordiv(j, 4), k, te.floormod(j, 4)], zero)
    assert schedule.get("B_global").body.buffer.shape == (2, 5, 4)
    assert_same_results(schedule)


def test_a_tile_may_have_no_limit():
    schedule = matmul(64, 2, 2)
    assert schedule.sample_perfect_tile(schedule.get_loops("C")[0], 2, -1, decision=[1, 64]) == [1, 64]


def test_a_pass_may_work_on_the_text():
    x, table = te.placeholder(4, "int32", "X"), te.constant([1, 2, 3, 4])
    schedule = edgec.Schedule(te.create_prim_func([x, te.compute(4, lambda i: x[i] * 2 + table[i])]))
    schedule.apply_pass(lambda program: T.from_source(T.to_script(program).replace("X[vi] * 2", "(X[vi] << 1)")))
    assert "<<" in T.to_script(schedule.program)
    assert edgec.build(schedule, "cortex-a53").run(np.ones(4, "int32"))[0].tolist() == [3, 4, 5, 6]


def test_a_prefetch_that_is_written_out_needs_a_distance():
    schedule = kernel("for i in T.serial(8, annotations={'prefetch.0': 'far'}):\n B[i] = A[i]")
    with pytest.raises(edgec.ProgramError, match="must be a number of iterations"):
        edgec.build(schedule, "cortex-a53")


def test_an_init_keeps_the_kinds_of_its_loops_and_the_module_and_trace_show(capsys):
    schedule = matmul(4, 8, 5, "float32")
    i, j, k = schedule.get_loops("C")
    schedule.reorder(k, j)
    schedule.parallel(i)
    schedule.vectorize(j)
    init = schedule.decompose_reduction("C", i)
    assert [schedule.get(loop).kind for loop in schedule.get_loops(init)] == ["parallel", "vectorized"]
    assert T.structurally_equal(schedule.mod["main"], schedule.program)
    schedule.mod.show()
    schedule.trace.show()
    assert capsys.readouterr().out == f"{schedule.mod.script()}\n{schedule.trace}\n"
    assert_compiles_to_same_results(schedule)
