"""Holds the simplifier, linear forms and bounds to the interpreter."""

import os
import random

import numpy as np
import pytest

from edgec.ir.expr import TRUE, Buffer, Call, Const, Load, Var, call, cast
from edgec.ir.interpreter import evaluate
from edgec.ir.linear import bounds, linearize
from edgec.ir.simplify import flat_index, simplify
from tests.support.random_expressions import TYPES, random_array, random_expression

CASES = int(os.environ.get("EDGEC_FUZZ_CASES", "1500"))
i, j, k = VARIABLES = Var("i"), Var("j"), Var("k")
DATA = Buffer("data", (3,), "int8")


def random_index(rng, depth):
    def number():
        return rng.choice([rng.randint(-3, 9), 2, 3, 4, 8, 12, 16] * 6 + [1 << 16, 1 << 30, -(1 << 31), (1 << 31) - 1])

    def inner():
        return random_index(rng, depth - 1)

    if depth == 0:
        return rng.choice([*VARIABLES * 6, Const(number()), cast(Load(DATA, (i % 3,)), "int32")])
    a, n = inner(), number()
    shapes = [
        lambda: a,
        lambda: a * n + inner(),
        lambda: a + n,
        lambda: a // n,
        lambda: a % n,
        lambda: a // n * n + a % n,
        lambda: a // n // 2 * 2 + a // n % 2,
        lambda: call(rng.choice(["add", "sub", "mul", "min", "max", "floordiv", "floormod", "and", "shr"]), a, inner()),
        lambda: call("select", random_condition(rng, depth - 1), a, inner()),
        lambda: call(rng.choice(["neg", "abs"]), a),
        lambda: cast(Call(rng.choice(["cast", "sat_cast"]), (a,), rng.choice(["int8", "uint8", "int64"])), "int32"),
    ]
    return rng.choices(shapes, [2, 5, 2, 4, 4, 1, 1, 5, 1, 1, 1])[0]()


def random_condition(rng, depth):
    if depth and rng.random() < 0.3:
        left, right = (random_condition(rng, depth - 1) for _ in range(2))
        return rng.choice([call("and", left, right), call("or", left, right), call("not", left)])
    return call(rng.choice(["lt", "le", "eq", "ne"]), random_index(rng, depth), random_index(rng, depth // 2))


def cases():
    for seed in range(CASES):
        rng = random.Random(seed)
        lows = [rng.choice([0, 0, 0, 0, 1, -5, 1 << 30]) for _ in VARIABLES]
        ranges = {var: (low, low + rng.choice([0, 1, 2, 3, 7, 40])) for var, low in zip(VARIABLES, lows, strict=True)}
        if seed % 4:
            expr = rng.choice([random_index, random_index, random_condition])(rng, rng.randint(1, 4))
        else:
            dtype = rng.choice([dtype for dtype in TYPES if "float" not in dtype])
            expr = random_expression(rng, dtype, lambda wanted, rng=rng: cast(random_index(rng, 1), wanted), 3)
        points = [{v: rng.choice([*span, rng.randint(*span)]) for v, span in ranges.items()} for _ in range(6)]
        yield seed, expr, ranges, points, {DATA: random_array(np.random.default_rng(seed), 3, "int8")}


def test_random_expressions_keep_their_value_and_stay_in_their_bounds():
    for seed, expr, ranges, points, arrays in cases():
        forms = [simplify(expr, ranges), *([linearize(expr).expr()] if expr.dtype == "int32" else [])]
        low, high = bounds(expr, ranges)
        for point in points:
            value = evaluate(expr, point, arrays)
            assert low <= value <= high, (seed, expr, ranges, point)
            for form in forms:
                assert (form.dtype, evaluate(form, point, arrays)) == (expr.dtype, value), (
                    seed,
                    expr,
                    form,
                    ranges,
                    point,
                )


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        ((i * 4 + j) // 4, i),
        ((i * 4 + j) % 4, j),
        ((i * 4 + j) // 8, i // 2),
        (i // 3 * 3 + i % 3, i),
        (i + k * 5 - i, Const(10)),
        (call("min", j, 3), j),
        (call("lt", i * 4 + j, 40), TRUE),
        (call("select", call("le", 0, j), i, j), i),
    ],
)
def test_what_schedules_leave_behind_is_cleared(expr, expected):
    assert simplify(expr, {i: (0, 9), j: (0, 3), k: (2, 2)}) is expected


def test_float_arithmetic_is_left_alone():
    x = Load(Buffer("x", (), "float32"), ())
    expr = (x + 0) * 0 - x + x
    assert simplify(expr) is expr


@pytest.mark.parametrize("seed", range(60))
def test_the_flat_index_of_a_fused_and_split_nest_has_no_division(seed):
    rng = random.Random(seed)
    shape = tuple(rng.choice([2, 3, 4, 6, 8, 10]) for _ in range(rng.randint(2, 4)))
    buffer, width, outer, inner = Buffer("A", shape, "int8"), rng.choice([2, 4, 8, 16, 24]), Var("o"), Var("i")
    ranges = {outer: (0, -(-buffer.size // width) - 1), inner: (0, width - 1)}
    digits = [(outer * width + inner) // stride for stride in buffer.strides]
    indices = [digits[0], *(digit % size for digit, size in zip(digits[1:], shape[1:], strict=True))]
    flat = flat_index(Load(buffer, tuple(simplify(index, ranges) for index in indices)), ranges=ranges)
    assert flat.expr() is simplify(outer * width + inner, ranges)
