"""Random well-typed expressions over every operation, and inputs that reach their corners."""

import random

import numpy as np

from edgec.ir.dtypes import DTYPES, DType
from edgec.ir.expr import COMPARISONS, OPERATIONS, Call, Const, call

TYPES = list(DTYPES)
_FLOAT_ONLY = {"div", "fma", "sqrt", "floor", "ceil", "trunc", "round", "round_away"}
_FLOATS = [0.0, 1.0, 0.5, 1.5, 2.5, 0.49999997, 127.5, 255.5, 65504.0, 2.0**31, 2.0**32, 2.0**63, 2.0**64, 1e-7, 1e-40]


def accepts(op, dtype):
    """Whether `op` takes operands of this type."""
    if op in COMPARISONS or op in ("min", "max", "select", "cast"):
        return True
    if op in ("add", "sub", "mul", "neg", "abs", "bitcast"):
        return dtype != "bool"
    if op in ("and", "or", "xor", "not"):
        return not DType(dtype).is_float
    if op in ("mul_high", "rounding_mul_high"):
        return dtype in ("int16", "int32")
    return DType(dtype).is_float if op in _FLOAT_ONLY else DType(dtype).is_integer


def result_types(op, dtype):
    if op in ("cast", "sat_cast", "bitcast"):
        return [
            t
            for t in TYPES
            if t != dtype and accepts(op, t) and (op != "bitcast" or DType(t).bits == DType(dtype).bits)
        ]
    return ["bool" if op in COMPARISONS else dtype]


SIGNATURES = [(op, t, r) for op in OPERATIONS for t in TYPES if accepts(op, t) for r in result_types(op, t)]


def corner_values(dtype):
    if DType(dtype).is_float:
        with np.errstate(over="ignore"):
            return np.array([np.nan, np.inf, -np.inf, *_FLOATS, *(-x for x in _FLOATS)]).astype(dtype)
    low, high = DType(dtype).limits
    near = {
        low,
        low + 1,
        low // 2,
        -2,
        -1,
        0,
        1,
        2,
        3,
        7,
        DType(dtype).bits - 1,
        DType(dtype).bits,
        high // 2 + 1,
        high - 1,
        high,
    }
    return np.array(sorted(x for x in near if low <= x <= high), dtype)


def random_array(rng: np.random.Generator, shape, dtype):
    """Corners, small numbers and arbitrary bits, in equal shares."""
    if dtype == "bool":
        return rng.integers(0, 2, shape).astype(dtype)
    bits = rng.integers(0, 1 << DType(dtype).bits, shape, f"uint{DType(dtype).bits}").view(dtype)
    small = rng.normal(0, 9, shape).astype(dtype if DType(dtype).is_float else "int8").astype(dtype)
    array = np.choose(rng.integers(0, 3, shape), [bits, small, rng.choice(corner_values(dtype), shape)])
    return np.asarray(np.where(array != array, np.nan, array) if DType(dtype).is_float else array, dtype)


def defined_call(op, operands, result):
    """The operation, kept from what the IR leaves open: a NaN's bits, and rounding shifts beyond the width."""
    last = operands[-1]
    if op == "bitcast" and DType(last.dtype).is_float:
        last = call("select", call("eq", last, last), last, 0)
    elif op == "rounding_shr":
        width = DType(last.dtype).bits
        last = (
            Const(last.value % (width + 1), last.dtype)
            if isinstance(last, Const)
            else call("min", call("max", last, 0), width)
        )
    return Call(op, (*operands[:-1], last), result)


def random_expression(rng: random.Random, dtype, leaf, depth):
    """`leaf(dtype)` gives a load or a variable."""
    if depth == 0 or rng.random() < 0.15:
        return Const(rng.choice(corner_values(dtype).tolist()), dtype) if rng.random() < 0.25 else leaf(dtype)
    op = rng.choice(list(dict.fromkeys(op for op, _, result in SIGNATURES if result == dtype)))
    source = rng.choice([source for each, source, result in SIGNATURES if (each, result) == (op, dtype)])
    types = ["bool", source, source] if op == "select" else [source] * OPERATIONS[op]
    return defined_call(op, [random_expression(rng, each, leaf, depth - 1) for each in types], dtype)


def assert_same_bits(got, expected, message=""):
    """Equal, with the signs of zeros; one NaN is as good as another."""
    np.testing.assert_array_equal(got, expected, err_msg=message, strict=True)
    if got.dtype.kind == "f":
        np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]), err_msg=message)
