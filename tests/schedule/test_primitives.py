"""What each primitive makes of a program."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import edgec
from edgec import script as T
from edgec import te
from edgec.ir.expr import TRUE, Call, Const
from edgec.ir.interpreter import interpret
from edgec.ir.stmt import Allocate
from edgec.ir.visit import map_expressions, rewrite
from edgec.schedule.schedule import Schedule
from edgec.schedule.tree import all_buffers
from tests.support.enumeration import events
from tests.support.schedules import (
    assert_compiles_to_same_results,
    assert_same_results,
    kernel,
    matmul,
    random_arrays,
    stencil,
)


def extents(schedule, block):
    return [schedule.get(loop).extent for loop in schedule.get_loops(block)]


def names(schedule):
    return [block.name for block in schedule.get_blocks()]


def buffer_named(schedule, name):
    return next(buffer for buffer in all_buffers(schedule.program) if buffer.name == name)


def runs(schedule, block):
    return sum(event.block == block for event in events(schedule.program.body))


def test_skew_and_reorder_make_a_wavefront():
    schedule = kernel("for i in range(1, 8):\n for j in range(1, 8):\n  M[i, j] = M[i - 1, j] + M[i, j - 1]")
    i, wave = schedule.skew(*schedule.get_loops("M"), factor=1)
    schedule.reorder(wave, i)
    schedule.parallel(i)
    assert (schedule.get(wave).start.value, schedule.get(wave).stop.value) == (2, 15)
    assert schedule.get("M").predicate is TRUE
    assert_same_results(schedule)
    assert_compiles_to_same_results(schedule)


def test_a_triangle_is_transposed_without_a_guard():
    schedule = kernel("for i in range(8):\n for j in range(i + 1):\n  M[i, j] = N[j, i]")
    i, j = schedule.get_loops("M")
    schedule.reorder(j, i)
    assert schedule.get(i).start is j.var and schedule.get("M").predicate is TRUE
    assert_same_results(schedule)


@pytest.mark.parametrize("tail", ["guard", "peel", "overlap"])
@pytest.mark.parametrize("rows", range(4, 9))
def test_every_tail_of_a_split(tail, rows):
    schedule = matmul(rows, 3, 2)
    schedule.split(schedule.get_loops("C")[0], [None, 4], tail)
    assert extents(schedule, "C")[:2] == [rows // 4 if tail == "peel" else -(-rows // 4), 4]
    assert (schedule.get("C").predicate is TRUE) == (tail != "guard" or rows % 4 == 0)
    assert ("C_tail" in names(schedule)) == (tail == "peel" and rows % 4 > 0)
    assert_same_results(schedule)


def test_a_loop_whose_bounds_are_data_is_split():
    schedule = kernel("for i in range(8):\n for k in range(T.max(A[i], 0), T.min(B[i], 8)):\n  C[i] += M[i, k]")
    schedule.split(schedule.get_loops("C")[1], [None, 3])
    schedule.parallel(schedule.get_loops("C")[0])
    assert_same_results(schedule)
    assert_compiles_to_same_results(schedule)


def test_tile_fuse_and_partition():
    schedule = matmul(8, 6, 5)
    i0, j0, _, _ = schedule.tile(schedule.get_loops("C")[:2], [4, 2])
    parts = schedule.loop_partition(schedule.fuse(i0, j0), [1, None, 2])
    assert [schedule.get(part).extent for part in parts] == [1, 3, 2]
    assert names(schedule) == ["C", "C_part1", "C_part2"] and extents(schedule, "C") == [1, 4, 2, 5]
    assert_same_results(schedule)


def test_a_shifted_consumer_merges_with_its_producer_and_parts_again():
    schedule = kernel("for i in range(8):\n B[i] = A[i] * 2\nfor j in range(7):\n C[j] = B[j + 1] - B[j]")
    merged = schedule.merge(schedule.get_loops("B")[0], schedule.shift(schedule.get_loops("C")[0], 1))
    assert schedule.get_loops("B") == schedule.get_loops("C") == [merged]
    assert_same_results(schedule)
    assert schedule.distribute(merged) == [*schedule.get_loops("B"), *schedule.get_loops("C")]
    assert_same_results(schedule)


def test_merge_steps_over_a_statement_that_must_come_first():
    schedule = kernel("for i in range(8):\n B[i] = 1\nA[3] = 7\nfor j in range(8):\n C[j] = A[j] + B[j]")
    schedule.merge(*schedule.get_loops("B"), *schedule.get_loops("C"))
    assert names(schedule) == ["A", "B", "C"]
    assert_same_results(schedule)


@pytest.mark.parametrize(("primitive", "block"), [("compute_inline", "L"), ("reverse_compute_inline", "M")])
def test_a_temporary_inside_a_loop_is_inlined(primitive, block):
    schedule = kernel(
        "for t in range(8):\n L = T.alloc_buffer((8,), 'int32')\n"
        " for i in range(8):\n  L[i] = N[t, i] * t\n for i in range(8):\n  M[t, i] = L[i] + 1"
    )
    getattr(schedule, primitive)(block)
    assert len(names(schedule)) == 1 and all_buffers(schedule.program) == list(schedule.program.params)
    assert_same_results(schedule)


def test_reverse_inline_guards_what_the_consumer_left_out():
    x = te.placeholder((8,), "int32", name="X")
    doubled = te.compute((8,), lambda i: x[i] * 2, name="B")
    schedule = Schedule(te.create_prim_func([x, te.compute((5,), lambda i: doubled[i] + 1, name="C")]))
    schedule.reverse_compute_inline("C")
    assert runs(schedule, "B") == 5
    assert_same_results(schedule)


def test_compute_at_takes_a_window_and_the_allocation_along():
    schedule = stencil(10, reach=3)
    outer, _ = schedule.split(schedule.get_loops("C")[0], [None, 4])
    schedule.compute_at("B", outer)
    assert extents(schedule, "B") == [2, 6] and isinstance(schedule.get(outer).body, Allocate)
    assert schedule.get_producers("C") == [schedule.get_block("B")]
    assert_same_results(schedule)


@pytest.mark.parametrize(("stride", "padding"), list(itertools.product((1, 2), (0, 1))))
def test_reverse_compute_at_runs_a_window_once_its_last_element_is_there(stride, padding):
    schedule = stencil(11, reach=3, stride=stride, padding=padding)
    expected = runs(schedule, "C")
    outer, _ = schedule.split(schedule.get_loops("B")[0], [None, 4])
    schedule.reverse_compute_at("C", outer)
    assert schedule.get_loops("C")[0] == outer and runs(schedule, "C") == expected
    assert_same_results(schedule)


def test_reverse_compute_at_follows_a_decomposed_reduction():
    schedule = matmul(6, 5, 4)
    i, j, _ = schedule.get_loops("C")
    copy = schedule.cache_write("C", 0, "register")
    schedule.decompose_reduction("C", j)
    schedule.reverse_compute_at(copy, i)
    assert names(schedule) == ["C_init", "C", "C_register"] and isinstance(schedule.get(i).body, Allocate)
    assert_same_results(schedule)


def test_a_consumer_follows_a_producer_with_two_branches():
    schedule = kernel(
        "L = T.alloc_buffer((8,), 'int32')\nfor i in range(8):\n with T.block('L'):\n  v = T.axis.spatial(8, i)\n"
        "  if v < 3:\n   L[v] = 1\n  else:\n   L[v] = A[v]\nfor j in range(8):\n C[j] = L[j] + 1"
    )
    schedule.reverse_compute_at("C", schedule.split(*schedule.get_loops("L"), [None, 4])[0])
    assert runs(schedule, "C") == 8
    assert_same_results(schedule)


def test_a_blockized_tile_moves_as_a_whole():
    schedule = stencil(16, reach=1)
    tile = schedule.blockize(schedule.split(schedule.get_loops("B")[0], [None, 4])[1])
    assert [(it.start, it.stop) for it in schedule.get(tile).iterators] == [(0, 4)]
    schedule.compute_at(tile, schedule.split(schedule.get_loops("C")[0], [None, 8])[0])
    assert extents(schedule, tile) == [2, 2] and schedule.get_child_blocks(tile) == [schedule.get_block("B")]
    assert_same_results(schedule)


@pytest.mark.parametrize(("stride", "padding", "tile"), list(itertools.product((1, 2), (0, 1), (1, 2, 3))))
@pytest.mark.parametrize("is_split", [False, True])
def test_a_rolling_buffer_computes_each_element_once(stride, padding, tile, is_split):
    schedule = stencil(13, reach=3, stride=stride, padding=padding)
    outer, _ = schedule.split(schedule.get_loops("C")[0], [None, tile])
    schedule.compute_at("B", outer)
    if is_split:
        schedule.split(schedule.get_loops("B")[-1], [None, 2])
    schedule.rolling_buffer("B", 0)
    assert buffer_named(schedule, "B").shape == ((tile - 1) * stride + 3,) and runs(schedule, "B") == 13
    assert is_split or extents(schedule, "B")[-1] == tile * stride
    assert_same_results(schedule)


def test_two_stages_roll_under_one_loop():
    x = te.placeholder((14,), "int32", name="X")
    first = te.compute((14,), lambda i: x[i] * 3, name="A")
    second = te.compute((12,), lambda i: first[i] - first[i + 2], name="B")
    schedule = Schedule(te.create_prim_func([x, te.compute((10,), lambda i: second[i] * second[i + 2], name="C")]))
    (loop,) = schedule.get_loops("C")
    for primitive, block, argument in [("compute_at", "B", loop), ("rolling_buffer", "B", 0)]:
        getattr(schedule, primitive)(block, argument)
    schedule.compute_at("A", loop)
    schedule.rolling_buffer("A", 0)
    assert (runs(schedule, "A"), runs(schedule, "B")) == (14, 12)
    assert_same_results(schedule)
    assert_compiles_to_same_results(schedule)


def test_cache_write_copies_in_only_what_is_updated():
    update = kernel("for i in range(8):\n for k in range(8):\n  C[i] += M[i, k]")
    update.cache_write("C", "C", "register")
    triangle = kernel("for i in range(8):\n for j in range(i):\n  M[i, j] = N[j, i]")
    triangle.cache_write("M", 0)
    assert names(update) == ["C_register_load", "C", "C_register"] and names(triangle) == ["M", "M_global"]
    assert_same_results(update)
    assert_same_results(triangle)


def test_a_cached_box_may_hold_elements_that_were_never_written():
    schedule = kernel(
        "L = T.alloc_buffer((8,), 'int32')\nfor i in range(4):\n L[2 * i] = A[i]\nfor i in range(4):\n B[i] = L[2 * i]"
    )
    schedule.cache_read("B", "L")
    assert_same_results(schedule)


@pytest.mark.parametrize(("depth", "which"), list(itertools.product((3, 8, 9), (0, 1))))
@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_rfactor_makes_a_reducing_loop_parallel(depth, which, dtype):
    schedule = matmul(2, 3, depth, dtype)
    loop = schedule.split(schedule.get_loops("C")[2], [None, 4])[which]
    partial = schedule.rfactor(loop, -1)
    schedule.parallel(loop)
    assert buffer_named(schedule, partial.name).shape == (2, 3, 4 if which else -(-depth // 4))
    assert_same_results(schedule)


def test_a_constant_is_packed_with_padding():
    weights = te.constant(np.arange(15, dtype="int32").reshape(3, 5), name="W")
    x, k = te.placeholder((3,), "int32", name="X"), te.reduce_axis(3, "k")
    result = te.compute((5,), lambda j: te.sum(x[k] * weights[k, j], axis=k), name="C")
    schedule = Schedule(te.create_prim_func([x, result]))
    schedule.transform_layout("C", "W", lambda k, j: (j // 4, k, j % 4), pad_value=-1)
    packed = buffer_named(schedule, "W_global")
    exposed = replace(schedule.program, params=(*schedule.program.params, packed), body=schedule.program.body.body)
    expected = np.pad(weights.data, [(0, 0), (0, 3)], constant_values=-1).reshape(3, 2, 4).transpose(1, 0, 2)
    np.testing.assert_array_equal(interpret(exposed, random_arrays(schedule.original))["W_global"], expected)
    assert_same_results(schedule)
    assert_compiles_to_same_results(schedule)


def test_a_block_takes_the_layout_of_its_buffer():
    schedule = stencil(10, reach=1)
    schedule.transform_layout("B", ("write", 0), lambda i: (i // 4, i % 4))
    schedule.transform_block_layout("B", lambda i: (i // 4, i % 4))
    schedule.compute_at("B", schedule.split(schedule.get_loops("C")[0], [None, 4])[0])
    assert extents(schedule, "B") == [3, 1, 4] and runs(schedule, "B") == 10
    assert_same_results(schedule)


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_pad_einsum_rounds_up_every_iterator(dtype):
    schedule = matmul(5, 8, 7, dtype)
    schedule.pad_einsum("C", [4, 4, 4])
    assert extents(schedule, "C") == [8, 8, 8] and names(schedule) == ["A_pad", "B_pad", "C", "C_pad"]
    assert_same_results(schedule)


def test_storage_align_sets_the_stride_of_a_buffer_and_of_a_tile():
    whole, tiled = matmul(4, 16, 3), matmul(4, 16, 3)
    whole.storage_align(whole.cache_read("C", "B"), 0, axis=0, factor=16, offset=4)
    assert buffer_named(whole, "B_global").strides == (20, 1)
    copy = tiled.cache_read("C", "B")
    tiled.compute_at(copy, tiled.split(tiled.get_loops("C")[1], [None, 4])[0])
    tiled.storage_align(copy, 0, axis=0, factor=8, offset=5)
    assert buffer_named(tiled, "B_global").shape == (3 * 5,)
    for schedule in (whole, tiled):
        assert_same_results(schedule)
        assert_compiles_to_same_results(schedule)


def test_prefetch_reaches_the_code():
    schedule = matmul(16, 4, 32)
    schedule.prefetch("C", "A", schedule.get_loops("C")[0], 2)
    assert "prfm" in str(edgec.build(schedule, target="cortex-a53", name="fetch").assembly)


def test_annotations_come_and_go():
    schedule = matmul(2, 2, 2)
    for target in ("C", schedule.get_loops("C")[0]):
        schedule.annotate(target, "hot", 1.5)
        assert schedule.get(target).annotations == {"hot": 1.5}
        schedule.unannotate(target, "hot")
        assert not schedule.get(target).annotations


def test_a_pass_of_the_users_own_is_applied_and_replayed():
    def by_addition(node):
        is_doubling = isinstance(node, Call) and node.op == "mul" and node.args[1] is Const(2)
        return node.args[0] + node.args[0] if is_doubling else node

    def no_doubling(program):
        return replace(program, body=map_expressions(program.body, lambda expr: rewrite(expr, by_addition)))

    schedule = kernel("for i in range(8):\n B[i] = A[i] * 2")
    schedule.apply_pass(no_doubling)
    schedule.vectorize(*schedule.get_loops("B"))
    assert schedule.get("B").body.value.op == "add"
    again = Schedule.replay(schedule.original, schedule.trace, passes={"no_doubling": no_doubling})
    assert T.structurally_equal(again.program, schedule.program)


def test_a_copy_goes_its_own_way():
    schedule = matmul(4, 4, 4)
    other = schedule.copy()
    other.unroll(schedule.get_loops("C")[0])
    assert (len(schedule.trace), len(other.trace)) == (0, 1) and schedule.program is schedule.original


@pytest.mark.parametrize("primitive", ["cache_read", "cache_write"])
def test_a_copy_stays_small_under_a_loop_that_follows_one_bounded_by_data(primitive):
    schedule = kernel("for i in range(A[0]):\n for j in range(i + 1):\n  B[j] = C[j] + 1")
    copy = getattr(schedule, primitive)("B", 0)
    assert [schedule.get(loop).extent for loop in schedule.get_loops(copy)] == [8]
