"""Every operation, and random programs, through LLVM and the emulator of PTX."""

import random

import numpy as np
import pytest

from edgec import Schedule, build
from edgec.analysis.validate import validate
from edgec.errors import ProgramError, ScheduleError
from edgec.ir.dtypes import DTYPES
from edgec.ir.expr import OPERATIONS, ZERO, Buffer, Const, Load, Var
from edgec.ir.gpu import BLOCK_AXES, THREAD_AXES
from edgec.ir.interpreter import interpret
from edgec.ir.stmt import Block, Iterator, Loop, PrimFunc, Store, seq
from edgec.ir.visit import loops
from edgec.schedule.handles import LoopHandle
from tests.support.gpu import GPU, built
from tests.support.random_expressions import SIGNATURES, assert_same_bits, defined_call, random_array, random_expression
from tests.support.random_programs import random_program

COUNT = 1500


def tiers(values, quick):
    return [pytest.param(value, marks=[pytest.mark.slow] * (value not in quick)) for value in values]


def assert_computes(make, seed=0):
    """`make(leaf)` gives expressions of the elements that `leaf(dtype, number)` loads."""
    i, v, inputs = Var("i"), Var("v"), {}

    def leaf(dtype, number):
        return Load(inputs.setdefault((dtype, number), Buffer(f"{dtype}_{number}", (COUNT,), dtype)), (v,))

    stores = [Store(Buffer(f"out{n}", (COUNT,), value.dtype), (v,), value) for n, value in enumerate(make(leaf))]
    body = Loop(i, ZERO, Const(COUNT), Block("all", (Iterator(v, 0, COUNT, "spatial", i),), seq(stores)))
    program, rng = PrimFunc("every", (*inputs.values(), *(s.buffer for s in stores)), body), np.random.default_rng(seed)
    arrays = {buffer.name: random_array(rng, (COUNT,), buffer.dtype) for buffer in inputs.values()}
    for store, got, expected in zip(
        stores, built(program).run(*arrays.values()), interpret(program, arrays).values(), strict=True
    ):
        assert_same_bits(got, expected, repr(store.value))


@pytest.mark.parametrize("dtype", tiers(list(map(str, DTYPES)), ["int32", "float16"]))
def test_every_operation(dtype):
    def make(leaf):
        for op, source, result in SIGNATURES:
            if source == dtype:
                types = ["bool", source, source] if op == "select" else [source] * OPERATIONS[op]
                yield defined_call(op, [leaf(each, number) for number, each in enumerate(types)], DTYPES[result])

    assert_computes(make)


@pytest.mark.parametrize("seed", tiers(range(8), []))
def test_random_expressions(seed):
    rng = random.Random(seed)
    assert_computes(
        lambda leaf: [random_expression(rng, dtype, lambda t: leaf(t, rng.randrange(2)), 3) for dtype in DTYPES], seed
    )


def bound_at_random(program, rng):
    sch = Schedule(program)
    for loop in loops(program.body):
        trial = sch.copy()
        try:
            trial.bind(LoopHandle(loop.var), rng.choice([*BLOCK_AXES[:2], *THREAD_AXES, *THREAD_AXES]))
            build(trial, GPU)
        except ScheduleError:
            continue
        sch = trial
    return sch


@pytest.mark.parametrize("seed", tiers(range(24), range(2)))
def test_random_programs(seed):
    """Odd seeds bind whichever loops may be bound, and leave the barriers to the compiler."""
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    while True:
        try:
            validate(program := random_program(rng))
            break
        except ProgramError:
            continue
    arrays = {b.name: numbers.integers(0, 5, b.shape).astype(b.dtype) for b in program.params if b.scope != "constant"}
    library = built(bound_at_random(program, rng) if seed % 2 else program)
    ports = library.binary.entries[0].ports
    inputs = {port.name: arrays[port.name] for port in ports if port.access != "write"}
    for got, expected in zip(library.run(*inputs.values()), interpret(program, inputs).values(), strict=True):
        np.testing.assert_array_equal(got, expected)
