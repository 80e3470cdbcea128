"""Each operation on Python's own numbers, written as its definition reads."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from edgec.ir.dtypes import BOOL, FLOAT64, DType
from edgec.ir.expr import Call

_LIMITS = {dtype: dtype.limits for dtype in DType if not dtype.is_float}
_FLOAT_TYPES = {dtype: np.dtype(dtype).type for dtype in DType if dtype.is_float}


def _saturate(value: Any, dtype: DType) -> int:
    low, high = _LIMITS[dtype]
    return int(min(max(value, low), high))


def _extreme(choose: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    def extreme(a: Any, b: Any) -> Any:
        if a != a or b != b:
            return math.nan
        return choose(a, b, key=lambda zero: math.copysign(1, zero)) if a == b == 0 else choose(a, b)

    return extreme


def _to_whole(rounding: Callable[[float], int]) -> Callable[[float], float]:
    return lambda x: math.copysign(rounding(x), x) if math.isfinite(x) else x


def fused_multiply_add(a: float, b: float, c: float, dtype: DType) -> float:
    """Correctly rounded to `dtype`, once the result is converted to it."""
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    if not exact:
        return a * b + c
    try:
        nearest = float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf
    # Rounding to an odd double first makes a second rounding harmless.
    if dtype != FLOAT64 and nearest != exact and not np.float64(nearest).view(np.int64) & 1:
        return math.nextafter(nearest, math.inf if exact > nearest else -math.inf)
    return nearest


_UNTYPED: dict[str, Callable[..., Any]] = {
    **{op: getattr(operator, op) for op in ("add", "sub", "mul", "neg", "abs", "eq", "ne", "lt", "le", "xor")},
    "and": operator.and_,
    "or": operator.or_,
    "div": lambda a, b: np.float64(a) / b,
    "floordiv": lambda a, b: a // b if b else 0,
    "floormod": lambda a, b: a % b if b else 0,
    "min": _extreme(min),
    "max": _extreme(max),
    "sqrt": np.sqrt,
    "floor": _to_whole(math.floor),
    "ceil": _to_whole(math.ceil),
    "trunc": _to_whole(math.trunc),
    "round": _to_whole(round),
    "round_away": _to_whole(lambda x: math.floor(Fraction(abs(x)) + Fraction(1, 2))),
}

# These take the type of their operands first.
_TYPED: dict[str, Callable[..., Any]] = {
    "not": lambda t, a: not a if t == BOOL else ~a,
    "shl": lambda t, a, b: a << b % t.bits,
    "shr": lambda t, a, b: a >> b % t.bits,
    "sat_add": lambda t, a, b: _saturate(a + b, t),
    "sat_sub": lambda t, a, b: _saturate(a - b, t),
    "mul_high": lambda t, a, b: _saturate(2 * a * b >> t.bits, t),
    "rounding_mul_high": lambda t, a, b: _saturate(2 * a * b + (1 << t.bits - 1) >> t.bits, t),
    "rounding_shr": lambda t, a, b: a + (1 << b) // 2 >> b if 0 <= b <= t.bits else 0,
    "clz": lambda t, a: t.bits - (a % (1 << t.bits)).bit_length(),
    "popcount": lambda t, a: (a % (1 << t.bits)).bit_count(),
    "fma": lambda t, a, b, c: fused_multiply_add(a, b, c, t),
}


def _convert(op: str, value: Any, source: DType, target: DType) -> Any:
    if op == "bitcast":
        return np.array(value, source).view(target).item()
    if target == BOOL:
        return value != 0
    if target.is_float:
        return np.array(value, source).astype(target).item()
    if op == "sat_cast" or source.is_float:
        return _saturate(value, target) if value == value else 0
    return int(value)


def apply_to_scalars(node: Call, operands: list[Any]) -> Any:
    """Any operation but `select`, which must not evaluate both of its sides."""
    op, dtype = node.op, node.dtype
    if op in _UNTYPED:
        result = _UNTYPED[op](*operands)
    elif op in _TYPED:
        result = _TYPED[op](dtype, *operands)
    else:
        result = _convert(op, operands[0], node.args[0].dtype, dtype)
    if dtype in _FLOAT_TYPES:
        return float(_FLOAT_TYPES[dtype](result))
    low, high = _LIMITS[dtype]
    return result if low <= result <= high else dtype.wrap(result)
