"""expand_buffer and compose_reduction, alone and as the automatic schedule uses them."""

import os
import random

import pytest

from edgec import script as T
from edgec.autoschedule.separation import separate_reductions
from edgec.errors import ScheduleError
from tests.support.random_schedules import random_step
from tests.support.schedules import assert_compiles_to_same_results, assert_same_results, kernel, matmul

CASES = int(os.environ.get("EDGEC_FUZZ_CASES", "40"))
ROW_SUMS = "for i in range(2, 8):\n x = A[i]\n for k in range(8):\n  x += M[i, k]\n B[i] = x"


def test_an_expanded_variable_lets_its_loop_be_cut():
    schedule = kernel(ROW_SUMS)
    (i,) = schedule.get_loops("x")
    with pytest.raises(ScheduleError, match="cannot distribute"):
        schedule.distribute(i)
    schedule.expand_buffer("x", 0, i)
    assert schedule.get("x").body.buffer.shape == (6,)
    schedule.distribute(i)
    assert_same_results(schedule)
    assert_compiles_to_same_results(schedule)


def test_a_block_that_did_not_follow_the_loop_gets_an_iterator():
    fill = "for i in range(8):\n L = T.alloc_buffer(2, 'int32')\n for j in range(2):\n  with T.block('L'):\n   L[j] = j"
    schedule = kernel(f"{fill}\n B[i] = L[i % 2]")
    schedule.expand_buffer("L", "L", schedule.get_loops("L")[0])
    assert len(schedule.get("L").iterators) == 2
    assert_same_results(schedule)


def test_compose_reduction_undoes_decompose_reduction():
    schedule = matmul(3, 4, 5)
    init = schedule.decompose_reduction("C", schedule.get_loops("C")[2])
    schedule.compose_reduction("C", init)
    assert T.structurally_equal(schedule.program, schedule.original)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("x = 0\nfor i in range(8):\n x += A[i]\n B[i] = x", "allocated directly in that loop"),
        ("for i in range(8):\n for j in range(8):\n  x = A[j]\n  A[j] = 0\n  B[i] = x", "allocated directly"),
        ("for i in range(C[0] % 8):\n x = A[i]\n A[i] = 0\n B[i] = x", "depend on data"),
    ],
)
def test_what_expand_buffer_refuses(body, reason):
    schedule = kernel(body)
    with pytest.raises(ScheduleError, match=reason):
        schedule.expand_buffer("B", "x", schedule.get_loops("B")[0])


SUM = "for k in range(8):\n B[0] += A[k]"


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (f"B[1] = 0\n{SUM}", "same element"),
        (f"B[0] = 0\nC[0] = B[0]\n{SUM}", "B is read between them"),
        (f"B[0] = C[0]\nC[0] = 1\n{SUM}", "writes C between"),
        (f"for i in range(1):\n B[0] = 0\n{SUM}", "no loop of its own"),
        (f"if C[0] > 0:\n B[0] = 0\n{SUM}", "must stand before"),
        ("B[0] = 0\nfor k in range(0):\n B[0] += A[k]", "constant bounds"),
        ("B[0] = 0\nfor k in range(C[0] % 8):\n B[0] += A[k]", "constant bounds"),
        ("B[0] = 0\nfor k in range(8):\n B[0] = B[0] * 2 + A[k]", "reducing iterator"),
        ("for t in range(2):\n B[0] = 0\n for k in range(8):\n  B[0] += A[k]", "no other iterator may reduce"),
        ("B[C[0] % 8] = 0\nfor k in range(8):\n B[C[0] % 8] += A[k]", "depends on data"),
    ],
)
def test_what_compose_reduction_refuses(body, reason):
    with pytest.raises(ScheduleError, match=reason):
        kernel(body).compose_reduction("B_1", "B")


def random_sums(rng, dtype="int32"):
    """Variables and elements that are set, summed into and used, at any depth and in any order."""

    def suite(loops, variables, depth):
        def element():
            at = [rng.choice([*loops, *loops, "1"]) for _ in range(2)]
            return rng.choice([f"A[{at[0]}]", f"B[{at[0]}]", *[f"{name}[{at[0]}, {at[1]}]" for name in "MMN"]])

        def value():
            return rng.choice([element(), f"{element()} * {element()}", "2", *variables])

        lines, variables = [], list(variables)
        for _ in range(rng.randint(1, 2)):
            name, var = f"x{depth}{len(lines)}", f"i{depth}"
            target = rng.choice([name, name, name, element()])
            lines.append(f"{target} = {value()}")
            variables += [name] * (target == name)
            if rng.random() < 0.2:
                lines.append(f"{element()} = {value()}")
            bounds = rng.choice(["3", "3", "1, 4", f"{loops[-1]} + 1" if loops else "2"])
            inner = suite([*loops, var], variables, depth + 1) if rng.random() < 0.9 - 0.45 * depth else []
            term = rng.choice([f"M[{rng.choice([*loops, var])}, {var}] * N[{var}, {rng.choice([*loops, 1])}]", value()])
            inner += [f"{target} += {term}"] * (not inner or rng.random() < 0.3)
            lines += [f"for {var} in range({bounds}):", *(f" {line}" for line in inner)]
            lines.append(f"{element()} {rng.choice(['=', '+='])} {target}")
        return lines

    return kernel("\n".join(suite([], [], 0)), dtype)


@pytest.mark.parametrize("seed", range(CASES))
def test_random_sums_keep_their_results(seed):
    rng = random.Random(seed)
    schedule = random_sums(rng)
    assert_same_results(separate_reductions(schedule.copy()))
    for _ in range(12):
        block, other = rng.choices(schedule.get_blocks(), k=2)
        loop = rng.choice(schedule.get_loops(block) or [None])
        steps = [("expand_buffer", [block, 0, loop]), ("compose_reduction", [block, other]), random_step(rng, schedule)]
        name, arguments = rng.choice(steps)
        try:
            getattr(schedule, name)(*arguments)
        except ScheduleError:
            continue
    assert_same_results(schedule)
