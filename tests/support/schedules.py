"""Holds a schedule against the program that it started from."""

import json
import textwrap

import numpy as np

from edgec import script as T
from edgec import te
from edgec.analysis.validate import validate
from edgec.codegen.kernel import lower
from edgec.codegen.link import link, plan_program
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


def link_program(program, target, name, threads=1):
    lowered = lower(program, target, f"{name}_kernel", threads)
    return link(name, target, [lowered], [plan_program(program, lowered, name, threads)])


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


def kernel_program(body, dtype="int32"):
    """A program over the vectors A, B and C of 8 elements and the 8 by 8 matrices M and N."""
    shapes = {**dict.fromkeys("ABC", (8,)), **dict.fromkeys("MN", (8, 8))}
    header = ", ".join(f"{name}: T.Buffer({shape}, {dtype!r})" for name, shape in shapes.items())
    return T.from_source(f"def kernel({header}):\n{textwrap.indent(body, ' ')}")


def kernel(body, dtype="int32"):
    return Schedule(kernel_program(body, dtype))


def matmul(rows, columns, depth, dtype="int32", names="ABC"):
    a, b = te.placeholder((rows, depth), dtype, name=names[0]), te.placeholder((depth, columns), dtype, name=names[1])
    k = te.reduce_axis(depth, "k")
    c = te.compute((rows, columns), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name=names[2])
    return Schedule(te.create_prim_func([a, b, c]))


def stencil(size, reach, stride=1, padding=0):
    """B is elementwise, and C combines the two ends of each window of B."""
    a = te.placeholder((size,), "int32", name="A")
    b = te.compute((size,), lambda i: a[i] * 2, name="B")

    def tap(i):
        return te.if_then_else(te.all(i >= 0, i < size), b[i], 5) if padding else b[i]

    count = (size + 2 * padding - reach) // stride + 1
    c = te.compute((count,), lambda i: tap(i * stride - padding) + 3 * tap(i * stride - padding + reach - 1), name="C")
    return Schedule(te.create_prim_func([a, c]))
