"""An unrolled tile is lowered once, and each of its copies still does its own work."""

import random
from unittest import mock

import pytest

from edgec import script as T
from edgec.codegen import stamps
from edgec.codegen.expressions import Evaluator
from edgec.codegen.kernel import lower
from edgec.codegen.tiles import UnrolledTile
from edgec.schedule.schedule import Schedule
from edgec.target import load_target
from tests.support.schedules import assert_compiles_to_same_results, kernel

GUARDS = [
    "True",
    "i + j < 4",  # differs between copies or lanes
    "r * 2 + i < 5",  # the loop around the tile must be cut, or tested
    "r + i + j + k >= 3 and k <= j",
    "i + 7 < j",  # nowhere
    "(i + j) % 3 == 1",
    "i != k",
    "C[i] > 0",
]
VALUES = [
    "M[i + r, j + k] * 3 + A[k + 1]",
    "M[i + j - 1, k] if 1 <= i + j and k + r < 4 else 9",
    "M[(i * 3 + j + r) // 4, (i * 3 + j + r) % 4] - r * i + k",
    "M[T.min(i + j + r, 5), T.max(k - i, 0)]",
    "A[C[j + k] & 7] + B[i]",
]


@pytest.mark.parametrize("seed", range(60))
def test_any_nest_of_copies_and_lanes(seed):
    rng, lines = random.Random(seed), ["for r in range(4):"]
    for name in rng.sample("ijk", 3):
        kind = rng.choice(["T.unroll", "T.unroll", "T.vectorized"])
        lines.append(f"for {name} in {kind}({rng.choice(['2', '1', '1, 2'] if name == 'j' else ['4', '3', '1, 4'])}):")
    guard = rng.choice(GUARDS)
    lines.append(f"if {guard}:")
    lines.append(f"N[i * 2 + j, k + r] = {rng.choice(VALUES)}")
    if "vectorized" not in "".join(lines) or seed % 2:
        lines[-1] = lines[-1].replace(" = ", " += ", 1)
    body = "\n".join(" " * depth + line for depth, line in enumerate(lines))
    assert_compiles_to_same_results(kernel(body), rng.choice(["cortex-a76", "cortex-a53"]))


def guarded_products(rows):
    """Tiles of so many rows, the last of which lacks one."""
    used = 3 * rows - 1
    schedule = Schedule(
        T.from_source(f"""
def kernel(A: T.Buffer(({used}, 16), "int8"), B: T.Buffer((4, 16), "int8"), C: T.Buffer(({3 * rows}, 4), "int32")):
    for t in range(3):
        for r in T.unroll({rows}):
            for h in T.unroll(4):
                if t * {rows} + r < {used}:
                    for i, k in T.grid(4, 4):
                        with T.block("sum"):
                            C[t * {rows} + r, i] += T.int32(A[t * {rows} + r, h * 4 + k]) * T.int32(B[i, h * 4 + k])
        for r in T.unroll({rows}):
            for i in T.vectorized(4):
                C[t * {rows} + r, i] = T.max(C[t * {rows} + r, i] >> 2, 0)
""")
    )
    schedule.tensorize(schedule.get_loops("sum")[-2], "sdot_lane")
    return schedule


def work_of_lowering(schedule):
    """How often indices are summed for a tile, guards decided for one copy, and operations lowered."""
    stamps._stamp.cache_clear()
    with (
        mock.patch.object(UnrolledTile, "_sum", autospec=True, side_effect=UnrolledTile._sum) as sums,
        mock.patch.object(Evaluator, "margin", autospec=True, side_effect=Evaluator.margin) as margins,
    ):
        lower(schedule.program, load_target("cortex-a76"), "kernel")
    return sums.call_count, margins.call_count, stamps._stamp.cache_info().misses


def test_more_copies_take_no_more_lowering():
    few, many = guarded_products(3), guarded_products(12)
    assert work_of_lowering(few) == work_of_lowering(many)
    assert_compiles_to_same_results(many)


def test_copies_that_a_guard_removes_are_not_multiplied_by_the_loops_inside_it():
    body = """
for i in T.unroll(8):
    for j in T.unroll(8):
        if i + j < 2:
            for k in T.unroll(8):
                N[i, k] += M[j, k]
"""
    with mock.patch.object(UnrolledTile, "frames", autospec=True, side_effect=UnrolledTile.frames) as frames:
        assert_compiles_to_same_results(kernel(body))
    assert max(call.args[0].copies for call in frames.call_args_list) == 3 * 8
