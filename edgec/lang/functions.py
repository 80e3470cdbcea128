"""The scalar operations that Python has no operator for. Tensor expressions and the dialect share them."""

from __future__ import annotations

import builtins
from functools import reduce
from typing import Any

import numpy as np

from edgec.errors import ProgramError
from edgec.ir.dtypes import BOOL
from edgec.ir.expr import Call, conjoin
from edgec.lang.value import Scalar, Value, apply, as_value, condition, element_type, lifted, literal, unify

__all__ = [
    "abs",
    "all",
    "any",
    "bitcast",
    "cast",
    "ceil",
    "clip",
    "clz",
    "const",
    "floor",
    "floordiv",
    "floormod",
    "fma",
    "if_then_else",
    "isnan",
    "max_value",
    "maximum",
    "min_value",
    "minimum",
    "mul_high",
    "popcount",
    "round",
    "round_away",
    "rounding_mul_high",
    "rounding_shr",
    "rsqrt",
    "sat_add",
    "sat_cast",
    "sat_sub",
    "sqrt",
    "trunc",
]


def const(value: Scalar, dtype: Any = None) -> Value:
    """A number of a given type."""
    return as_value(value) if dtype is None else Value(literal(value, element_type(dtype)))


def min_value(dtype: Any) -> Value:
    """The least finite value of a type."""
    name = element_type(dtype)
    return const(float(np.finfo(name).min) if name.is_float else name.limits[0], name)


def max_value(dtype: Any) -> Value:
    """The greatest finite value of a type."""
    name = element_type(dtype)
    return const(float(np.finfo(name).max) if name.is_float else name.limits[1], name)


def cast(value: Scalar, dtype: Any) -> Value:
    """The same as `value.astype(dtype)`, for numbers too."""
    return value.astype(dtype) if isinstance(value := lifted(value), Value) else const(value, dtype)


def bitcast(value: Scalar, dtype: Any) -> Value:
    """The same bits, as another type of the same width."""
    source, target = as_value(value), element_type(dtype)
    if source.dtype.bits != target.bits or BOOL in (source.dtype, target):
        raise ProgramError(f"bitcast needs two number types of one width, not {source.dtype} and {target}.")
    return source if source.dtype == target else Value(Call("bitcast", (source.expr,), target))


def sat_cast(value: Scalar, dtype: Any) -> Value:
    """An integer, clamped to the range of another integer type."""
    source, target = as_value(value), element_type(dtype)
    if not (source.dtype.is_integer and target.is_integer):
        raise ProgramError(f"sat_cast is between integers, not {source.dtype} and {target}. Use astype.")
    return source if source.dtype == target else Value(Call("sat_cast", (source.expr,), target))


def if_then_else(test: Scalar, then: Scalar, otherwise: Scalar) -> Value:
    """The side that is not chosen reads no memory, so `test` may guard an index."""
    return Value(Call("select", (condition(test), *unify(then, otherwise))))


def all(*tests: Scalar) -> Value:
    """Whether every condition holds; true if there are none."""
    return Value(conjoin(map(condition, tests)))


def any(*tests: Scalar) -> Value:
    """Whether some condition holds; false if there are none."""
    values = [Value(condition(test)) for test in tests]
    return reduce(lambda a, b: a | b, values) if values else as_value(False)


def floordiv(a: Scalar, b: Scalar) -> Value:
    """`a // b`."""
    return apply("floordiv", a, b)


def floormod(a: Scalar, b: Scalar) -> Value:
    """`a % b`."""
    return apply("floormod", a, b)


def minimum(a: Scalar, b: Scalar) -> Value:
    """The lesser; NaN if either is NaN."""
    return apply("min", a, b)


def maximum(a: Scalar, b: Scalar) -> Value:
    """The greater; NaN if either is NaN."""
    return apply("max", a, b)


def clip(value: Scalar, low: Scalar, high: Scalar) -> Value:
    return minimum(maximum(value, low), high)


def abs(value: Scalar) -> Value:
    return builtins.abs(as_value(value))


def isnan(value: Scalar) -> Value:
    return apply("ne", value, value)


def sat_add(a: Scalar, b: Scalar) -> Value:
    return apply("sat_add", a, b)


def sat_sub(a: Scalar, b: Scalar) -> Value:
    return apply("sat_sub", a, b)


def mul_high(a: Scalar, b: Scalar) -> Value:
    """`sqdmulh`: (2*a*b) >> width, saturated. For int16 and int32."""
    return apply("mul_high", a, b)


def rounding_mul_high(a: Scalar, b: Scalar) -> Value:
    """`sqrdmulh`: (2*a*b + 2**(width-1)) >> width, saturated. For int16 and int32."""
    return apply("rounding_mul_high", a, b)


def rounding_shr(value: Scalar, amount: Scalar) -> Value:
    """`srshl` by -amount: a right shift of 0 to the width that rounds halves upwards."""
    return apply("rounding_shr", value, amount)


def clz(value: Scalar) -> Value:
    """The number of leading zero bits."""
    return apply("clz", value)


def popcount(value: Scalar) -> Value:
    """The number of set bits."""
    return apply("popcount", value)


def fma(a: Scalar, b: Scalar, c: Scalar) -> Value:
    """a*b + c, rounded once."""
    return apply("fma", a, b, c)


def sqrt(value: Scalar) -> Value:
    return apply("sqrt", value)


def rsqrt(value: Scalar) -> Value:
    """`1 / sqrt(value)`, with both roundings."""
    return 1 / sqrt(value)


def floor(value: Scalar) -> Value:
    return apply("floor", value)


def ceil(value: Scalar) -> Value:
    return apply("ceil", value)


def trunc(value: Scalar) -> Value:
    return apply("trunc", value)


def round(value: Scalar) -> Value:
    """To the nearest whole number, with ties to even."""
    return apply("round", value)


def round_away(value: Scalar) -> Value:
    """To the nearest whole number, with ties away from zero."""
    return apply("round_away", value)
