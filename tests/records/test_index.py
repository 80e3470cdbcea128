import itertools
import json
from dataclasses import replace

import numpy as np
import pytest

import edgec
from edgec.records import Records
from edgec.records.file import append, read
from edgec.records.index import key_of
from edgec.records.record import Record
from edgec.target import load_target
from tests.support.command import edgec as command
from tests.support.record_fuzzing import FIXTURE
from tests.support.samples import matmul, scaled

A76 = load_target("cortex-a76")
PROGRAM = scaled()


def record(factor, cost, kind="winner", method="estimate", **values):
    sch = edgec.Schedule(PROGRAM)
    sch.split(sch.get_loops("y")[0], [None, factor])
    values = {"layer": "scale", "cost": float(cost), "default_cost": 100.0, "trace": sch.trace.to_json()} | values
    return Record(key_of(PROGRAM, A76, 1), kind, method, **values)


def chosen(*records):
    """The split factor that a compile would use, which must not depend on the records' order."""
    schedules = [Records(order).schedule_for(PROGRAM, A76) for order in itertools.permutations(records)]
    (factor,) = {sch and sch.get(sch.get_loops("y")[1]).extent for sch in schedules}
    return factor


def test_the_fastest_confirmed_winner_is_used():
    assert chosen(record(2, 90), record(3, 80), record(4, 10, kind="trial")) == 3
    assert chosen(record(4, 10, kind="trial")) is None


def test_a_workload_that_was_never_searched_has_no_curve():
    assert Records([record(2, 100)]).curve(PROGRAM, A76) is None
    assert Records([record(2, 80)]).curve(PROGRAM, A76).costs == (80,)


def test_a_board_outranks_an_estimate():
    assert chosen(record(2, 10), record(3, 100, method="board")) == 3


def test_boards_with_different_clocks_are_compared_by_their_gains():
    assert chosen(record(2, 90, method="board"), record(3, 150, method="board", default_cost=300.0)) == 3


def test_a_later_contest_replaces_an_earlier_winner_even_with_a_smaller_gain():
    early = record(2, 50)
    assert chosen(early, record(3, 95, replaces=(early.identity,))) == 3


def test_a_schedule_that_was_once_wrong_anywhere_is_never_used():
    assert chosen(record(2, 50), record(3, 90), record(2, 1, kind="wrong", method="board")) == 3


@pytest.mark.parametrize(("core", "threads"), [("cortex-a55", 1), ("cortex-a76", 2)])
def test_a_record_of_another_core_or_thread_count_is_not_used(core, threads):
    records = Records([record(2, 50)])
    assert records.schedule_for(PROGRAM, load_target(core), threads) is None
    assert "not used" in records.notes[0]


def test_a_record_follows_structure_and_not_names():
    records = Records([record(2, 50)])
    assert records.schedule_for(scaled(name="other"), A76) is not None
    assert records.schedule_for(scaled(dtype="int16"), A76) is None


@pytest.mark.parametrize(
    "step",
    [
        ["__class__", {}],
        ["apply_pass", {"name": "os.system"}],
        ["split", {"loop": {"loop": 0}, "factors": [2, 2]}],
        ["compute_inline", {"block": {"block": 0}}],
    ],
)
def test_an_invalid_trace_gives_way_to_the_next_winner(step):
    records = Records([record(2, 50, trace={"version": 1, "steps": [step]}), record(3, 90)])
    assert records.schedule_for(PROGRAM, A76).trace.to_json() == record(3, 90).trace
    assert "not valid" in records.notes[0]


def test_records_of_version_1_still_apply():
    program, a, b, product = matmul()
    library = edgec.build(program, "cortex-a76", records=FIXTURE)
    assert library.binary.entries[0].layers[0].tuned
    np.testing.assert_array_equal(library.run(a, b)[0], product)
    curve = Records.load(FIXTURE).curve(program, A76)
    assert curve.unit == "estimated cycles" and curve.best[-1] == min(curve.costs)


def test_the_command_merges_shows_and_prunes(tmp_path):
    one, two, both = (tmp_path / name for name in ("one.jsonl", "two.jsonl", "both.jsonl"))
    trials = [record(factor, 100 - factor, kind="trial") for factor in (2, 3, 4)]
    wrong = replace(record(5, 1, kind="wrong"), layer="\x1b[2J")
    append(one, [*trials[:2], record(3, 97)])
    append(two, [*trials[1:], record(4, 50), wrong])
    assert "6 records" in command("records", "merge", one, two, "-o", both).stdout

    shown = command("records", both)
    assert "2.00x" in shown.stdout and "est. cycles" in shown.stdout and "\x1b" not in shown.stdout
    assert "wrong result" in shown.stderr
    (entry,) = json.loads(command("records", "show", both, "--json").stdout)["workloads"]
    assert (entry["trials"], entry["cost"], entry["unit"]) == (4, 50, "estimated cycles")

    assert "Kept 3 of 6" in command("records", "prune", both, "--keep", 1).stdout
    assert read(both).records == [trials[2], record(4, 50), wrong]
    assert "does not exist" in command("records", "prune", tmp_path / "absent", status=2).stderr
    assert not (tmp_path / "absent").exists()
