"""Damages files of tuning records, and holds their reader to clean refusals and correct schedules."""

import codecs
import copy
import json
import random
from pathlib import Path

import numpy as np

from edgec.errors import EdgecError
from edgec.ir.interpreter import interpret
from edgec.records import Records
from edgec.records.file import parse
from edgec.target import load_target
from tests.support.samples import matmul

FIXTURE = Path(__file__).parents[1] / "records" / "version1.jsonl"
_ODD_VALUES = [None, True, -1, 0, 1, 2, 3, 7, 1 << 31, 10**40, 0.5, 1e308, float("nan"), "", "x", "\x1b[2J", "\ud800"]
_ODD_VALUES += [[], {}, [[]], [None], [1, 2], {"loop": 0}, {"block": 1}, {"buffer": 2}, {"sample": 0}, "__import__"]
_NOISE = [b"\0", b"\r\n", b"\n", b"[" * 5000, b"9" * 5000, codecs.BOM_UTF8, b"\xff", b'{"edgec_record":', b'"', b"}"]


def _places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        if key != "features" or not value[key]:
            yield from _places(value[key])
        yield value, key


def damaged(rng: random.Random) -> bytes:
    lines = [json.loads(line) for line in FIXTURE.read_text().splitlines()]
    winner = [line for line in lines if line["kind"] == "winner"][-1]
    for _ in range(rng.choice([0, 1, 1, 1, 2, 4])):
        places = list(_places(rng.choice([winner, winner, rng.choice(lines)])))
        (holder, key), (other, other_key) = rng.choice(places), rng.choice(places)
        if rng.random() < 0.15:
            del holder[key]
        elif type(holder[key]) is int and rng.random() < 0.6:
            holder[key] += rng.choice([-2, -1, 1, 2, 8])
        else:
            holder[key] = copy.deepcopy(rng.choice([rng.choice(_ODD_VALUES), other[other_key]]))
    data = bytearray("".join(json.dumps(line) + "\n" for line in lines).encode(rng.choice(["utf-8"] * 9 + ["utf-16"])))
    for _ in range(rng.choice([0, 0, 0, 1, 3])):
        start = rng.randrange(len(data) + 1)
        data[start : start + rng.choice([0, 1, 50, len(data)])] = rng.choice([b"", rng.randbytes(1), *_NOISE])
    return bytes(data)


def is_used(seed: int) -> bool:
    """Whether a damaged file still gives a schedule. A wrong one, or an unclean refusal, raises."""
    program, a, b, product = matmul()
    target = load_target("cortex-a76")
    try:
        records = Records(parse(damaged(random.Random(seed)), "fuzzed").records)
    except EdgecError:
        return False
    records.curve(program, target)
    assert len(parse("\n".join(each.line for each in records.pruned(2)).encode(), "").records) == len(records.pruned(2))
    schedule = records.schedule_for(program, target)
    if schedule is None:
        return False
    np.testing.assert_array_equal(interpret(schedule.program, {"A": a, "B": b})["C"], product)
    return True
