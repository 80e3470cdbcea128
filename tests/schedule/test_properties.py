"""Random primitives on random programs. `python -m tests.support.random_schedules 0 10000` runs many more."""

import itertools
import random
from collections import Counter

import pytest

from edgec.analysis import dependences, exact
from edgec.analysis.sites import Context, sites, walk
from edgec.errors import ScheduleError
from edgec.ir.stmt import Loop
from edgec.ir.visit import blocks
from edgec.schedule import following, reductions
from edgec.schedule.handles import LoopHandle
from edgec.schedule.schedule import Schedule
from tests.support.enumeration import events, is_independent, keeps_order
from tests.support.random_programs import random_nests, random_pipeline, random_program
from tests.support.random_schedules import run_case, try_a_primitive
from tests.support.schedules import assert_compiles_to_same_results, assert_same_results, kernel

RENUMBERING = ["split", "split", "fuse", "skew", "reorder", "reorder"]


def accepts(primitive, *arguments):
    try:
        primitive(*arguments)
    except ScheduleError:
        return False
    return True


@pytest.mark.parametrize("first", range(0, 120, 20))
def test_each_step_is_refused_or_keeps_the_result(first):
    for seed in range(first, first + 20):
        run_case(seed)


def test_a_witness_is_found_where_indices_divide():
    body = "for i in range(-1, 2):\n for j in range(-1, 3):\n  M[2 + i % 2, 3 + j] += 1\n  M[1 + i % 2, 4 + i] *= 3"
    schedule = kernel(body)
    with pytest.raises(ScheduleError, match=r"M\[\d, \d\] is written"):
        schedule.reorder(*schedule.get_loops("M")[::-1])


def test_a_bound_from_data_keeps_its_affine_part():
    schedule = kernel("for i in range(4):\n for j in range(i, T.min(i + 1, A[i])):\n  B[0] = B[0] * 3 + j")
    schedule.vectorize(schedule.get_loops("B")[1])
    assert_same_results(schedule)


def test_accepted_schedules_keep_the_result_as_machine_code():
    for seed in range(120, 140):
        assert_compiles_to_same_results(run_case(seed))


def test_verdicts_on_reorder_and_parallel_equal_enumeration():
    verdicts = Counter()
    for seed in range(150):
        rng = random.Random(seed)
        program = random_nests(rng, count=1, affine=True, perfect=True, depth=rng.choice([2, 2, 3]))
        schedule = Schedule(program)
        loops = schedule.get_loops(schedule.get_blocks()[0])
        if rng.random() < 0.4:
            schedule.skew(loops[0], loops[-1], rng.choice([1, 2, -1]), rng.random() < 0.5)
            loops = schedule.get_loops(schedule.get_blocks()[0])
        program = schedule.program
        order = rng.choice(list(itertools.permutations(range(len(loops))))[1:])
        legal = keeps_order(program, lambda event, order=order: [event.point[depth] for depth in order])
        reordered = Schedule(program)
        assert accepts(reordered.reorder, *(loops[depth] for depth in order)) == legal, seed
        if legal:
            expected = [(e.block, tuple(e.point[depth] for depth in order)) for e in events(program.body)]
            assert sorted(expected) == sorted((e.block, e.point) for e in events(reordered.program.body)), seed
        depth = rng.randrange(len(loops))
        independent = is_independent(program, depth)
        assert accepts(Schedule(program).parallel, loops[depth]) == independent, seed
        assert accepts(Schedule(program).vectorize, loops[depth]) == independent, seed
        verdicts.update([("reorder", legal), ("parallel", independent)])
    assert len(verdicts) == 4 and min(verdicts.values()) >= 15, verdicts


def test_verdicts_on_merge_and_distribute_equal_enumeration():
    verdicts = Counter()
    for seed in range(120):
        rng = random.Random(seed)
        depth = rng.choice([1, 2, 2])
        program = random_nests(rng, count=2, affine=True, perfect=True, depth=depth)
        schedule, level = Schedule(program), rng.randrange(depth)
        pair = [schedule.get_loops(blocks(nest)[0].name)[level] for nest in program.body.stmts]
        legal = keeps_order(program, lambda event, level=level: event.point[: level + 1])
        assert accepts(schedule.merge, *pair) == legal, seed
        verdicts["merge", legal] += 1

        program = random_nests(rng, count=1, affine=True, perfect=True, depth=depth)
        names = [block.name for block in blocks(program.body)]
        if len(names) == 2:
            legal = keeps_order(program, lambda e, level=level, names=names: (*e.point[:level], names.index(e.block)))
            schedule = Schedule(program)
            assert accepts(schedule.distribute, schedule.get_loops(names[0])[level]) == legal, seed
            verdicts["distribute", legal] += 1
    assert len(verdicts) == 4 and min(verdicts.values()) >= 3, verdicts


def renumbered(rng, program):
    schedule = Schedule(program)
    for name in rng.choices(RENUMBERING, k=rng.randint(1, 5)):
        try_a_primitive(rng, schedule, Counter(), name)
    return schedule


def test_what_the_quick_checks_of_order_prove_isl_confirms():
    proofs = Counter()
    for seed in range(100):
        rng = random.Random(seed)
        program = renumbered(rng, random_program(rng)).program
        for loop, context, _ in walk(program.body, Context()):
            if not isinstance(loop, Loop) or rng.random() < 0.5:
                continue
            found, depth, chain = sites(loop, context), len(context.levels), [loop]
            if not dependences.unproved_independent(found, depth, loop.var):
                proofs["independent"] += 1
                assert exact.carried_dependence(found, depth) is None, seed
            while isinstance(chain[-1].body, Loop):
                chain.append(chain[-1].body)
            order = rng.sample([each.var for each in chain], len(chain))
            if len(chain) > 1 and not dependences.unproved_by_reorder(found, depth, order):
                proofs["reorder"] += 1
                assert exact.reversed_by_order(found, depth, order) is None, seed
    assert min(proofs["independent"], proofs["reorder"]) >= 80, proofs


def test_what_the_quick_checks_of_moves_prove_isl_confirms(monkeypatch):
    proofs, quick_move, quick_init = Counter(), following.follows_safely, reductions._is_plainly_hoistable

    def follows_safely(root, path, target, producers, moved):
        if is_proved := quick_move(root, path, target, producers, moved):
            proofs["move"] += 1
            assert following.refusal_to_move(path, target, moved) is None
        return is_proved

    def is_plainly_hoistable(path, target, copies, hoisted):
        proofs["init"] += (is_proved := quick_init(path, target, copies, hoisted))
        verdicts.append(is_proved)
        return False

    monkeypatch.setattr(following, "follows_safely", follows_safely)
    monkeypatch.setattr(reductions, "_is_plainly_hoistable", is_plainly_hoistable)
    for seed in range(70):
        rng = random.Random(seed)
        schedule = renumbered(rng, random_pipeline(rng))
        for block in schedule.get_blocks():
            loop, verdicts = rng.choice(schedule.get_loops(block)), []
            assert accepts(schedule.copy().decompose_reduction, block, loop) or not any(verdicts), seed
            moved = schedule.copy()
            if accepts(moved.reverse_compute_at, moved.cache_write(block, 0), LoopHandle(loop.var)):
                assert_same_results(moved, check_form=False)
    assert min(proofs["move"], proofs["init"]) >= 20, proofs
