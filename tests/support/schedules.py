"""Holds a schedule against the program that it started from."""

import json

import numpy as np

from edgec.analysis.validate import validate
from edgec.codegen.link import link_program
from edgec.devices.emulator import Emulator
from edgec.ir.interpreter import interpret
from edgec.ir.structure import structurally_equal
from edgec.schedule.schedule import Schedule
from edgec.schedule.trace import Trace
from edgec.target import load_target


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
        validate(schedule.program)


def assert_compiles_to_same_results(schedule, core="cortex-a76"):
    """Runs the scheduled program as AArch64 code."""
    arrays = random_arrays(schedule.original)
    expected = arrays | interpret(schedule.original, arrays)
    binary = link_program(schedule.program, load_target(core), "kernel")
    ports = binary.entries[0].ports
    outputs = Emulator(core).run(binary, [arrays[port.name] for port in ports if port.access != "write"])
    start = {port.name: np.zeros_like(arrays[port.name]) for port in ports if port.access == "write"}
    for port, actual in zip([port for port in ports if port.access != "read"], outputs, strict=True):
        # What a program leaves alone in a buffer that it only writes is undefined.
        is_set = interpret(schedule.original, arrays | start).get(port.name, arrays[port.name]) == expected[port.name]
        is_set &= (arrays[port.name] != 0) | (expected[port.name] != 0) | (port.name not in start)
        np.testing.assert_array_equal(actual[is_set], expected[port.name][is_set], err_msg=str(schedule.trace))
