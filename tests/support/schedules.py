"""Holds a schedule against the program that it started from."""

import json

import numpy as np

from edgec.ir.interpreter import interpret
from edgec.ir.structure import structurally_equal
from edgec.schedule.schedule import Schedule
from edgec.schedule.trace import Trace


def random_arrays(program, seed=0):
    """Small whole numbers, so that float sums are exact in any order and indices from data stay in range."""
    rng = np.random.default_rng(seed)
    arrays = {}
    for buffer in program.params:
        if buffer.scope != "constant":
            low, high = buffer.bounds or (0 if buffer.dtype[0] in "ub" else -9, 9)
            arrays[buffer.name] = rng.integers(low, high + 1, buffer.shape).astype(buffer.dtype)
    return arrays


def assert_same_results(schedule, check_form=True):
    """With `check_form`, the scheduled program must also be valid."""
    arrays = random_arrays(schedule.original)
    expected, actual = (interpret(program, arrays) for program in (schedule.original, schedule.program))
    for name in expected:
        np.testing.assert_array_equal(actual[name], expected[name], err_msg=f"{name} after\n{schedule.trace}")
    if all(step.primitive != "apply_pass" for step in schedule.trace):
        stored = Trace.from_json(json.loads(json.dumps(schedule.trace.to_json())))
        assert structurally_equal(Schedule.replay(schedule.original, stored).program, schedule.program)
    if check_form:
        from edgec.analysis.validate import validate

        validate(schedule.program)
