"""Every name that a kernel can reach through `T`."""

from __future__ import annotations

from edgec.ir.dtypes import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
    UINT16,
    UINT32,
    UINT64,
    DType,
)
from edgec.lang.dialect.directives import (
    Buffer,
    alloc_buffer,
    axis,
    block,
    block_attr,
    func_attr,
    grid,
    handle,
    init,
    match_buffer,
    parallel,
    reads,
    scope,
    serial,
    unroll,
    vectorized,
    where,
    writes,
)
from edgec.lang.functions import (
    abs,
    all,
    any,
    bitcast,
    cast,
    ceil,
    clip,
    clz,
    const,
    floor,
    floordiv,
    floormod,
    fma,
    if_then_else,
    isnan,
    max_value,
    maximum,
    min_value,
    minimum,
    mul_high,
    popcount,
    round,
    round_away,
    rounding_mul_high,
    rounding_shr,
    rsqrt,
    sat_add,
    sat_cast,
    sat_sub,
    sqrt,
    trunc,
)
from edgec.lang.transcendental import cos, erf, exp, expm1, log, log1p, power, sigmoid, sin, tanh
from edgec.lang.value import Scalar, Value


class ScalarType(str):
    """`T.int8(3)` is a constant, and `T.int8(x)` is a cast. It also serves as the type's name."""

    def __call__(self, value: Scalar) -> Value:
        return cast(value, self)


int8, int16, int32, int64 = (ScalarType(f"int{bits}") for bits in (8, 16, 32, 64))
uint8, uint16, uint32, uint64 = (ScalarType(f"uint{bits}") for bits in (8, 16, 32, 64))
float16, float32, float64 = (ScalarType(f"float{bits}") for bits in (16, 32, 64))
bool = ScalarType(BOOL)
min, max, pow, Select = minimum, maximum, power, if_then_else


def Cast(dtype: DType, value: Scalar) -> Value:
    """`cast`, with its arguments in TVM's order."""
    return cast(value, dtype)


__all__ = [
    "Buffer",
    "Cast",
    "Select",
    "abs",
    "all",
    "alloc_buffer",
    "any",
    "axis",
    "bitcast",
    "block",
    "block_attr",
    BOOL,
    "cast",
    "ceil",
    "clip",
    "clz",
    "const",
    "cos",
    "erf",
    "exp",
    "expm1",
    FLOAT16,
    FLOAT32,
    FLOAT64,
    "floor",
    "floordiv",
    "floormod",
    "fma",
    "func_attr",
    "grid",
    "handle",
    "if_then_else",
    "init",
    INT8,
    INT16,
    INT32,
    INT64,
    "isnan",
    "log",
    "log1p",
    "match_buffer",
    "max",
    "max_value",
    "maximum",
    "min",
    "min_value",
    "minimum",
    "mul_high",
    "parallel",
    "popcount",
    "pow",
    "power",
    "reads",
    "round",
    "round_away",
    "rounding_mul_high",
    "rounding_shr",
    "rsqrt",
    "sat_add",
    "sat_cast",
    "sat_sub",
    "scope",
    "serial",
    "sigmoid",
    "sin",
    "sqrt",
    "tanh",
    "trunc",
    UINT8,
    UINT16,
    UINT32,
    UINT64,
    "unroll",
    "vectorized",
    "where",
    "writes",
]
