"""Compiled code, scalar and vectorised, gives the interpreter's bits for every operation and type."""

import os
import random

import numpy as np
import pytest

import edgec
from edgec import te
from edgec.ir.expr import OPERATIONS, Const
from edgec.ir.interpreter import interpret
from edgec.lang.value import Value
from tests.support.random_expressions import (
    SIGNATURES,
    TYPES,
    assert_same_bits,
    corner_values,
    defined_call,
    random_array,
    random_expression,
)

CASES = int(os.environ.get("EDGEC_FUZZ_CASES", "4"))
# The Cortex-A53 has no float16 arithmetic, so it takes another path.
BUILDS = [("cortex-a76", 1), ("cortex-a76", 16), ("cortex-a53", 8)]
each_build = pytest.mark.parametrize(("target", "lanes"), BUILDS)


def make_operands(size):
    """Three tensors of each type. The first two run through every pair of corner values."""
    rng, arrays = np.random.default_rng(0), {}
    for dtype in TYPES:
        pairs = [grid.ravel() for grid in np.meshgrid(*[corner_values(dtype)] * 2)]
        for n, start in enumerate([*pairs, np.array([], dtype)]):
            arrays[dtype, n] = np.append(start, random_array(rng, size, dtype))[:size]
    return {key: te.placeholder(size, key[0], f"{key[0]}_{key[1]}") for key in arrays}, list(arrays.values())


SIZE = 1152
OPERANDS, ARRAYS = make_operands(SIZE)


def compare(formulas, target, lanes):
    """`formulas` take an index and give an expression of OPERANDS."""
    outputs = [te.compute(SIZE, lambda i, f=f: Value(f(i)), f"y{n}") for n, f in enumerate(formulas)]
    program = te.create_prim_func([*OPERANDS.values(), *outputs])
    schedule = edgec.Schedule(program)
    for output in outputs if lanes > 1 else ():
        (loop,) = schedule.get_loops(output.name)
        schedule.vectorize(schedule.split(loop, [None, lanes])[1])
    expected = interpret(program, {x.name: array for x, array in zip(OPERANDS.values(), ARRAYS, strict=True)})
    for output, got in zip(outputs, edgec.build(schedule, target=target).run(*ARRAYS), strict=True):
        assert_same_bits(got, expected[output.name], f"{output.dtype}: {output.stage.definition.body}")


def operation(op, source, result, literal=None):
    def formula(i):
        types = ["bool", source, source] if op == "select" else [source] * OPERATIONS[op]
        operands = [OPERANDS[dtype, n][i].expr for n, dtype in enumerate(types)]
        return defined_call(op, operands if literal is None else [operands[0], Const(literal, source)], result)

    return formula


@each_build
@pytest.mark.parametrize("dtype", TYPES)
def test_every_operation(dtype, target, lanes):
    compare([operation(*signature) for signature in SIGNATURES if signature[1] == dtype], target, lanes)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64"])
def test_literal_divisors_and_shifts(dtype):
    ops = ["floordiv", "floormod", "shl", "shr", "rounding_shr"]
    literals = [0, 1, -1, 7, 8 * np.dtype(dtype).itemsize]
    compare([operation(op, dtype, dtype, literal) for op in ops for literal in literals], "cortex-a76", 16)


@each_build
def test_transcendental_functions(target, lanes):
    functions = [te.exp, te.expm1, te.log, te.log1p, te.tanh, te.sigmoid, te.erf, te.sin, te.cos]
    x, y, half = OPERANDS["float32", 0], OPERANDS["float32", 1], OPERANDS["float16", 2]
    formulas = [lambda i, f=f: f(x[i]).expr for f in functions]
    compare([*formulas, lambda i: (x[i] ** y[i]).expr, lambda i: te.exp(half[i]).expr], target, lanes)


@pytest.mark.parametrize("seed", range(CASES))
def test_random_expressions(seed):
    rng = random.Random(seed)

    def formula(i):
        def leaf(dtype):
            at = rng.choice([i, i, i, i, SIZE - 1 - i, i // 2, 5])
            return rng.choice([OPERANDS[dtype, rng.randrange(3)][at]] * 9 + [i.astype(dtype)]).expr

        return random_expression(rng, rng.choice(TYPES), leaf, rng.randint(2, 4))

    compare([formula] * 20, *[*BUILDS, ("cortex-a72", 4)][seed % 4])
