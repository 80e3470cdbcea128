"""Traces: stored, read back, replayed under other names and other decisions, and damaged."""

import json
import random
from pathlib import Path

import pytest

from edgec.errors import ScheduleError
from edgec.ir.structure import structurally_equal
from edgec.schedule.schedule import Schedule
from edgec.schedule.trace import Trace
from tests.support.schedules import assert_same_results, matmul, stencil

FIXTURE = Path(__file__).with_name("trace_v1.json")


def scheduled_matmul():
    """The steps that the fixture holds."""
    schedule = matmul(12, 10, 7)
    i, j, k = schedule.get_loops("C")
    i0, i1 = schedule.split(i, schedule.sample_perfect_tile(i, 2, max_innermost_factor=4, decision=[4, 3]))
    width = schedule.sample_categorical([2, 4, 8], [0.25, 0.5, 0.25], decision=1)
    j0, j1 = schedule.split(j, factors=[None, width], tail=schedule.sample_categorical(["guard"]))
    schedule.reorder(i0, j0, k, i1, j1)
    schedule.transform_layout("C", "B", lambda k, j: (j // 4, k, j % 4), pad_value=0)
    schedule.reverse_compute_at(schedule.cache_write("C", ("write", 0), "register"), j0)
    schedule.decompose_reduction("C", k)
    schedule.vectorize(j1)
    schedule.annotate("C", "weight", 0.5)
    return schedule


def test_the_stored_format_still_replays_and_is_still_written():
    stored, expected = json.loads(FIXTURE.read_text()), scheduled_matmul()
    replayed = Schedule.replay(expected.original, Trace.from_json(stored))
    assert structurally_equal(replayed.program, expected.program)
    assert replayed.trace.to_json() == expected.trace.to_json() == stored
    assert replayed.trace.decisions == [[4, 3], 1, 0]
    assert_same_results(replayed)


def test_a_trace_replays_under_other_names():
    schedule = scheduled_matmul()
    for names in ("XYZ", "BCA"):
        replayed = Schedule.replay(matmul(12, 10, 7, names=names).program, schedule.trace)
        assert structurally_equal(replayed.program, schedule.program)


def test_later_steps_follow_a_new_decision():
    schedule, asked = scheduled_matmul(), {}

    def choose(name, candidates, default):
        asked[name] = candidates[default]
        return len(candidates) - 1

    replayed = Schedule.replay(schedule.original, schedule.trace, choose)
    assert asked == {"perfect_tile_0": [4, 3], "categorical_1": 4, "categorical_2": "guard"}
    assert [replayed.get(loop).extent for loop in replayed.get_loops("C")] == [3, 2, 7, 4, 8]
    assert_same_results(replayed)


def test_sampling_follows_the_seed_and_offers_every_legal_place():
    def sampled(seed):
        schedule = Schedule(stencil(10, reach=3).program, seed=seed)
        schedule.split(*schedule.get_loops("C"), [None, 4])
        schedule.compute_at("B", schedule.sample_compute_location("B"))
        assert_same_results(schedule)
        return schedule.trace.decisions[0]

    decisions = [sampled(seed) for seed in range(16)]
    assert set(decisions) == {-2, -1, 0, 1} and sampled(3) == decisions[3]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "not a trace"),
        ({"version": 2, "steps": []}, "has version 2"),
        ({"version": 1, "steps": [["split"]]}, "step 1 of the trace is damaged"),
        ({"version": 1, "steps": [["__init__", {}]]}, "no such primitive"),
        ({"version": 1, "steps": [["unroll", {"loop": {"loop": 9}}]]}, "made for another program"),
        ({"version": 1, "steps": [["unroll", {"hoop": 1}]]}, "arguments are damaged"),
        ({"version": 1, "steps": [["parallel", {"loop": {"loop": 2}}]]}, "step 1 .* parallel, does not apply"),
        ({"version": 1, "steps": [["apply_pass", {"name": "os.abort", "check": False}]]}, "is not at hand"),
    ],
)
def test_a_bad_trace_is_refused(data, message):
    with pytest.raises(ScheduleError, match=message):
        Schedule.replay(matmul(2, 2, 2).program, Trace.from_json(data))


def test_a_damaged_trace_is_refused_or_keeps_the_result():
    rng, program = random.Random(0), matmul(12, 10, 7).program
    junk = [None, -1, 0, 1, 3, 2**40, 1.5, True, "x", "", [], [1], {}, {"loop": 1}, {"block": 0}, {"sample": 0}]

    def places(node):
        for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
            yield node, key
            yield from places(node[key])

    accepted = 0
    for _ in range(250):
        data = json.loads(FIXTURE.read_text())
        node, key = rng.choice(list(places(data)))
        node[key] = rng.choice(junk)
        try:
            schedule = Schedule.replay(program, Trace.from_json(data))
        except ScheduleError:
            continue
        accepted += 1
        assert_same_results(schedule, check_form=False)
    assert 0 < accepted < 100
