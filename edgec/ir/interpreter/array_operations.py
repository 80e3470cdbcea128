"""Each operation on NumPy arrays, bit for bit as `scalar_operations` defines it."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from edgec.ir.dtypes import BOOL, DTYPES, FLOAT64, DType
from edgec.ir.expr import Call
from edgec.ir.interpreter.scalar_operations import fused_multiply_add

Lanes = Any  # a NumPy array or scalar


def _width(a: Lanes) -> int:
    return int(8 * a.itemsize)


def _unsigned(a: Lanes) -> Lanes:
    return a.view(f"u{a.itemsize}")


def _minimum(a: Lanes, b: Lanes) -> Lanes:
    if a.dtype.kind != "f":
        return np.minimum(a, b)
    return np.where(a == b, (_unsigned(a) | _unsigned(b)).view(a.dtype), np.minimum(a, b))  # -0 is below +0


def _maximum(a: Lanes, b: Lanes) -> Lanes:
    if a.dtype.kind != "f":
        return np.maximum(a, b)
    return np.where(a == b, (_unsigned(a) & _unsigned(b)).view(a.dtype), np.maximum(a, b))


def _saturated(result: Lanes, decreases: Lanes, a: Lanes) -> Lanes:
    """A sum wrapped exactly where it moved from `a` in the wrong direction."""
    low, high = map(a.dtype.type, DTYPES[a.dtype.name].limits)
    return np.where(decreases, np.where(result > a, low, result), np.where(result < a, high, result))


def _doubling_high_half(a: Lanes, b: Lanes, rounding: bool) -> Lanes:
    shift = _width(a) - 1
    product = a.astype(np.int64) * b.astype(np.int64) + (rounding << shift - 1)
    return np.minimum(product >> shift, (1 << shift) - 1).astype(a.dtype)


def _rounding_shr(a: Lanes, b: Lanes) -> Lanes:
    halves = a >> (b - 1)  # NumPy shifts everything out for an amount beyond the width
    return np.where(b == 0, a, (halves >> 1) + (halves & 1))


def _clz(a: Lanes) -> Lanes:
    smeared = _unsigned(a)
    for step in range(_width(a).bit_length() - 1):
        smeared = smeared | smeared >> (1 << step)
    return np.bitwise_count(~smeared).astype(a.dtype)


def _fma(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    if a.dtype == np.float64:
        return np.vectorize(fused_multiply_add, [np.float64], excluded={3})(a, b, c, FLOAT64)
    product, addend = a.astype(np.float64) * b, c.astype(np.float64)
    total = product + addend
    part = total - product
    error = (product - (total - part)) + (addend - part)
    # Rounding to an odd double first makes a second rounding harmless.
    inexact = np.abs(error) > 0
    bits = total.view(np.int64) - (inexact & (np.signbit(error) != np.signbit(total)))
    return (bits | inexact).view(np.float64).astype(a.dtype)


def _round_away(a: Lanes) -> Lanes:
    whole = np.trunc(a)
    return np.where(np.abs(a - whole) >= 0.5, whole + np.sign(a), whole)


ON_ARRAYS: dict[str, Callable[..., Lanes]] = {
    **{op: getattr(operator, op) for op in ("add", "sub", "mul", "neg", "abs", "eq", "ne", "lt", "le", "xor")},
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "div": operator.truediv,
    "floordiv": np.floor_divide,
    "floormod": np.remainder,
    "min": _minimum,
    "max": _maximum,
    "shl": lambda a, b: a << (b & _width(a) - 1),
    "shr": lambda a, b: a >> (b & _width(a) - 1),
    "select": np.where,
    "sat_add": lambda a, b: _saturated(a + b, b < 0, a),
    "sat_sub": lambda a, b: _saturated(a - b, b > 0, a),
    "mul_high": lambda a, b: _doubling_high_half(a, b, rounding=False),
    "rounding_mul_high": lambda a, b: _doubling_high_half(a, b, rounding=True),
    "rounding_shr": _rounding_shr,
    "clz": _clz,
    "popcount": lambda a: np.bitwise_count(_unsigned(a)).astype(a.dtype),
    "fma": _fma,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "round": np.rint,
    "round_away": _round_away,
}


def _convert(op: str, a: Lanes, source: DType, target: DType) -> Lanes:
    if op == "bitcast":
        return a.view(target)
    if target == BOOL or target.is_float or (op == "cast" and not source.is_float):
        return a.astype(target)
    low, high = target.limits
    if not source.is_float:
        least, most = source.limits
        return np.minimum(np.maximum(a, max(low, least)), min(high, most)).astype(target)
    real = a.astype(np.float64)
    inside = np.where(real < float(high), np.maximum(real, float(low)), 0).astype(target)
    return np.where(real >= float(high), inside.dtype.type(high), inside)


def apply_to_arrays(node: Call, operands: list[Lanes]) -> Lanes:
    if node.op in ON_ARRAYS:
        return ON_ARRAYS[node.op](*operands)
    return _convert(node.op, operands[0], node.args[0].dtype, node.dtype)


def fold(op: str, first: Lanes, terms: Lanes) -> Lanes:
    """Combines `first` with each row of `terms`, with the result of doing so in order."""
    if op in ("min", "max"):
        while (count := len(terms)) > 1:
            terms = ON_ARRAYS[op](terms[: (count + 1) // 2], terms[count // 2 :])
        return ON_ARRAYS[op](first, terms[0])
    combine = np.add if op == "add" else np.multiply
    if terms.dtype.kind != "f":
        return combine(first, combine.reduce(terms, axis=0, dtype=terms.dtype))
    if first.size >= 128:
        for row in terms:
            first = combine(first, row)
        return first
    shape = np.broadcast_shapes((1, *first.shape), (1, *terms.shape[1:]))
    rows = np.concatenate([np.broadcast_to(first, shape), np.broadcast_to(terms, (len(terms), *shape[1:]))])
    return combine.accumulate(rows, axis=0)[-1]
