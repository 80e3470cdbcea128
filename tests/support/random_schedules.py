"""Applies random primitives, legal or not, to random programs.

python -m tests.support.random_schedules FIRST COUNT [--compile] runs many cases and counts what was accepted.
"""

import random
import signal
import sys
from collections import Counter
from dataclasses import replace

import numpy as np

from edgec.analysis.validate import validate
from edgec.errors import ScheduleError
from edgec.ir.interpreter import interpret
from edgec.ir.stmt import Loop
from edgec.ir.visit import map_children, statements, substitute_in
from edgec.schedule.handles import LoopHandle
from edgec.schedule.schedule import Schedule
from tests.support.random_programs import random_program, random_stencils
from tests.support.schedules import assert_compiles_to_same_results, assert_same_results, random_arrays

ATTEMPTS, MOST_STATEMENTS, MOST_SECONDS = 6, 70, 60
TAILS = ["guard", "guard", "peel", "overlap"]
INDEX_MAPS = [
    lambda *i: i[::-1],
    lambda *i: (i[0] // 2, *i[1:], i[0] % 2),
    lambda *i: (*i[:-1], i[-1] // 3, i[-1] % 3),
    lambda *i: (i[0] * 7 + i[-1], *i[1:-1]),
    lambda *i: (i[0] + 1, *i[1:]),
    lambda *i: (*i[:-1], i[-1] + i[0]),
    lambda *i: (i[0] // 2, *i[1:]),
]


def random_step(rng, schedule, name=None):
    """The name of a primitive and arguments for it: plausible more often than not."""
    blocks = schedule.get_blocks()
    block = rng.choice(blocks)
    everywhere = [LoopHandle(stmt.var) for stmt in statements(schedule.program.body) if isinstance(stmt, Loop)]
    loops = schedule.get_loops(block) or everywhere
    if not loops:
        return "add_unit_loop", [block]
    place = rng.randrange(len(loops))
    loop, size = loops[place], rng.randint(1, 4)
    scope = rng.choice(["global", "register"])
    buffer = (rng.choice(["read", "write"]), rng.choice([0, 0, 1]))

    def loop_of(relatives):
        return rng.choice((schedule.get_loops(rng.choice(relatives)) if relatives else []) or everywhere)

    other = schedule.get_loops(rng.choice(blocks))
    index_map = rng.choice(INDEX_MAPS)
    steps = [
        (4, "split", [loop, rng.choice([[None, size], [size, None], [None, 2, size]]), rng.choice(TAILS)]),
        (2, "fuse", loops[place : place + rng.choice([2, 3])]),
        (5, "reorder", rng.sample(loops, rng.randint(1, len(loops)))),
        (1, "tile", [loops[place : place + 2], [size, 2][: len(loops[place : place + 2])]]),
        (2, "skew", [loops[rng.randrange(place or 1)], loop, rng.choice([1, 1, 2, -1]), rng.random() < 0.5]),
        (1, "shift", [loop, rng.randint(-2, 2)]),
        (1, "loop_partition", [loop, rng.choice([[1], [None, 1], [1, None, 2]])]),
        (1, "parallel", [loop]),
        (1, "vectorize", [rng.choice([loop, loops[-1]])]),
        (0.5, "unroll", [loop]),
        (3, "merge", [loop, other[place] if place < len(other) else loop]),
        (2, "distribute", [loop, rng.choice([None, block])]),
        (1.5, "compute_inline", [block]),
        (2, "reverse_compute_inline", [block]),
        (6, "compute_at", [block, loop_of(schedule.get_consumers(block)), rng.random() < 0.7]),
        (6, "reverse_compute_at", [block, loop_of(schedule.get_producers(block)), rng.random() < 0.7]),
        (1.5, "cache_read", [block, rng.choice([0, 0, 1]), scope]),
        (1.5, "cache_write", [block, 0, scope]),
        (0.5, "set_scope", [block, 0, scope]),
        (4, "decompose_reduction", [block, loop]),
        (3, "rfactor", [loop, rng.randint(-1, 1)]),
        (1, "blockize", [loop]),
        (1, "transform_layout", [block, buffer, index_map, rng.choice([None, 0])]),
        (1, "transform_block_layout", [block, index_map]),
        (1, "pad_einsum", [block, [rng.randint(1, 4) for _ in schedule.get(block).iterators]]),
        (1, "storage_align", [block, 0, 0, 4, rng.randrange(4)]),
        (4, "rolling_buffer", [block, 0]),
        (1, "reindex", [block, rng.choice([0, 0, 1]), rng.choice([None, loop]), scope]),
        (1, "reindex", [block, ("write", 0), rng.choice([None, loop]), scope]),
        (1, "expand_buffer", [block, 0, loop]),
        (2, "compose_reduction", [block, rng.choice(schedule.get_producers(block) or blocks)]),
        (1, "pad_reduction", [block, loop]),
        (0.5, "bind_to_loops", [block]),
        (0.3, "prefetch", [block, 0, loop, 2]),
    ]
    steps = [step for step in steps if name in (None, step[1])]
    return rng.choices(steps, [weight for weight, _, _ in steps])[0][1:]


def backwards(stmt):
    """Runs each parallel or vectorized loop from its end, which must make no difference."""
    stmt = map_children(stmt, backwards)
    if isinstance(stmt, Loop) and stmt.kind in ("parallel", "vectorized") and not stmt.stop.reads_memory:
        return replace(stmt, body=substitute_in(stmt.body, {stmt.var: stmt.start + stmt.stop - 1 - stmt.var}))
    return stmt


def try_a_primitive(rng, schedule, tally, name):
    """Draws new arguments after a refusal, so that the demanding primitives get their turn."""
    for _ in range(ATTEMPTS):
        name, arguments = random_step(rng, schedule, name)
        before = schedule.program, len(schedule.trace)
        try:
            getattr(schedule, name)(*arguments)
        except ScheduleError:
            assert (schedule.program, len(schedule.trace)) == before
            tally[name, "refused"] += 1
        else:
            tally[name, "accepted"] += 1
            return True
    return False


def run_case(seed, tally=None, steps=10):
    """Returns the schedule, after checking it at each step that was accepted."""
    rng, tally = random.Random(seed), Counter() if tally is None else tally
    plan = [None] * steps
    if rng.random() < 0.15:  # chance alone seldom sets up a rolling buffer
        plan[:7] = [rng.choice(["split", "skew"]), "compute_at", *rng.choices(["compute_at", "rolling_buffer"], k=5)]
    program = random_stencils(rng) if plan[0] else random_program(rng)
    validate(program)
    schedule, arrays = Schedule(program), random_arrays(program)
    expected = interpret(program, arrays)
    for name in plan:
        if not try_a_primitive(rng, schedule, tally, name):
            continue
        actual = interpret(replace(schedule.program, body=backwards(schedule.program.body)), arrays)
        for buffer in expected:
            np.testing.assert_array_equal(actual[buffer], expected[buffer], err_msg=f"seed {seed}\n{schedule.trace}")
        if len(list(statements(schedule.program.body))) > MOST_STATEMENTS:
            break
    assert_same_results(schedule)
    return schedule


def give_up(*_):
    raise TimeoutError(f"no end after {MOST_SECONDS} s")


def main(first, count, compiled):
    signal.signal(signal.SIGALRM, give_up)
    tally, failures = Counter(), []
    for seed in range(first, first + count):
        if seed > first and (seed - first) % 1000 == 0:
            print(f"{seed - first} cases so far", flush=True)
        try:
            signal.alarm(MOST_SECONDS)
            schedule = run_case(seed, tally)
            if compiled:
                assert_compiles_to_same_results(schedule)
        except Exception as error:
            failures.append(seed)
            print(f"seed {seed}: {type(error).__name__}: {' '.join(str(error).split())[:400]}", flush=True)
    for name in sorted({name for name, _ in tally}):
        print(f"{name:24} {tally[name, 'accepted']:6} accepted {tally[name, 'refused']:6} refused")
    print(f"{count} cases, {len(failures)} failed")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), int(sys.argv[2]), "--compile" in sys.argv))
