"""What PTX's arithmetic instructions compute, on an array with an element for each thread."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from edgec.ir.interpreter.array_operations import ON_ARRAYS

TYPES: dict[str, np.dtype[Any]] = {
    "pred": np.dtype(bool),
    **{f"{letter}{8 * n}": np.dtype(f"{kind}{n}") for letter, kind in ("bu", "uu", "si") for n in (1, 2, 4, 8)},
    **{f"f{8 * n}": np.dtype(f"f{n}") for n in (2, 4, 8)},
}
_U32, _U64, _BOOL = TYPES["u32"], TYPES["u64"], TYPES["pred"]
_ORDERS = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_ROUNDINGS = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
_HARMLESS = {"rn", "lo", "NaN"}
_PLAIN: dict[str, Callable[..., Any]] = {
    **{name: ON_ARRAYS[name] for name in ("add", "sub", "mul", "neg", "abs", "and", "or", "xor", "not", "sqrt", "fma")},
    "mad": lambda a, b, c: a * b + c,
    "rcp": lambda a: 1 / a,
    "copysign": lambda a, b: np.copysign(b, a),
    "rem": np.fmod,
    "clz": ON_ARRAYS["clz"],
    "popc": ON_ARRAYS["popcount"],
}


class Meaning(NamedTuple):
    compute: Callable[..., Any]
    types: Sequence[np.dtype[Any]]  # of the operands; the last stands for any further ones


@cache
def meaning(name: str, modifiers: tuple[str, ...]) -> Meaning | None:
    """None for an instruction, or a form of one, that is not modelled."""
    types, flags = [TYPES[each] for each in modifiers if each in TYPES], [m for m in modifiers if m not in TYPES]
    if not types:
        return None
    own, others = types[-1], set(flags) - _HARMLESS
    match name, *flags:
        case "cvt", *_ if len(types) == 2 and others <= {*_ROUNDINGS}:
            return Meaning(lambda a: _convert(a, types[0], next(iter(others), None)), [own])
        case "setp", test:
            return Meaning(lambda a, b: _compare(_ORDERS.get(test, test), a, b), [own])
        case ("selp",):
            return Meaning(lambda a, b, c: np.where(c, a, b), [own, own, _BOOL])
        case "mul" | "mad", "wide":
            wide = np.dtype(f"{own.kind}{2 * own.itemsize}")
            return Meaning(lambda a, b, c=0: a.astype(wide) * b + c, [own, own, wide])
        case "mul" | "mad", "hi":
            return Meaning(lambda a, b, c=0: _high(a, b) + c, [own])
        case ("shl" | "shr",):
            shift = operator.lshift if name == "shl" else operator.rshift
            return Meaning(lambda a, b: shift(a, np.minimum(b, 64).astype(own)), [own, _U32])
        case "shf", side, mode:
            return Meaning(lambda a, b, c: _funnel(a, b, np.minimum(c, 32) if mode == "clamp" else c & 31, side), [own])
        case ("bfe",):
            return Meaning(_field, [own, _U32])
        case ("bfi",):
            return Meaning(_insert, [own, own, _U32])
        case ("prmt",):
            return Meaning(_permute, [own])
        case "div", *_ if not others:
            return Meaning(operator.truediv if own.kind == "f" else lambda a, b: (a - np.fmod(a, b)) // b, [own])
        case "min" | "max", *_ if not others:
            pick = ON_ARRAYS[name]
            if own.kind == "f" and "NaN" not in flags:
                return Meaning(lambda a, b: np.where(a != a, b, np.where(b != b, a, pick(a, b))), [own])
            return Meaning(pick, [own])
    return Meaning(_PLAIN[name], [own]) if name in _PLAIN and not others else None


def _convert(a: Any, result: np.dtype[Any], rounding: str | None) -> Any:
    a = _ROUNDINGS[rounding](a) if rounding else a
    if a.dtype.kind != "f" or result.kind == "f":
        return a.astype(result)
    limits, real = np.iinfo(result), a.astype(np.float64)
    inside = np.where(real < float(limits.max), np.maximum(real, float(limits.min)), 0).astype(result)
    is_wide = 8 in (a.itemsize, result.itemsize)
    not_a_number = np.array(is_wide << 8 * result.itemsize - 1, f"u{result.itemsize}").view(result)
    return np.where(a != a, not_a_number, np.where(real >= float(limits.max), result.type(limits.max), inside))


def _compare(test: str, a: Any, b: Any) -> Any:
    unordered = (a != a) | (b != b) if a.dtype.kind == "f" else False
    if test in ("nan", "num"):
        return unordered ^ (test == "num")
    holds = getattr(operator, test[:2])(a, b)
    return holds | unordered if test.endswith("u") else holds & np.logical_not(unordered)


def _high(a: Any, b: Any) -> Any:
    if a.itemsize < 8:
        return (a.astype(f"{a.dtype.kind}8") * b >> 8 * a.itemsize).astype(a.dtype)
    x, y = a.view(_U64), b.view(_U64)
    (x1, x0), (y1, y0) = np.divmod(x, 1 << 32), np.divmod(y, 1 << 32)
    middle = x1 * y0 + (x0 * y0 >> 32)
    high = x1 * y1 + (middle >> 32) + (x0 * y1 + (middle & 0xFFFFFFFF) >> 32)
    return (high - (a < 0) * y - (b < 0) * x).view(a.dtype)


def _funnel(low: Any, high: Any, amount: Any, side: str) -> Any:
    both = high.astype(_U64) << 32 | low
    return both << amount >> 32 if side == "l" else both >> amount


def _field(a: Any, start: Any, length: Any) -> Any:
    bits = 8 * a.itemsize
    spare = (bits - np.minimum(length & 255, bits)).astype(a.dtype)
    return np.where(length & 255, a >> np.minimum(start & 255, bits).astype(a.dtype) << spare >> spare, 0)


def _insert(part: Any, whole: Any, start: Any, length: Any) -> Any:
    start, length = ((each & 255).astype(whole.dtype) for each in (start, length))
    mask = (whole.dtype.type(1) << length) - 1 << start
    return whole & ~mask | part << start & mask


def _permute(low: Any, high: Any, control: Any) -> Any:
    both, result = high.astype(_U64) << 32 | low, 0
    for place in range(4):
        byte = both >> 8 * (control >> 4 * place & 7) & 255
        result = result | np.where(control >> 4 * place & 8, (byte >> 7) * 255, byte) << 8 * place
    return result


def multiply_tiles(modifiers: Sequence[str], left: Any, right: Any, sums: Any) -> Any:
    """`mma.sync` for whole warps. Each argument holds a row of 32-bit registers for each thread."""
    total, first, second = (TYPES[each] for each in modifiers[-4:-1])
    wide = np.float64 if total.kind == "f" else np.int64

    def matrix(registers: Any, dtype: np.dtype[Any]) -> Any:
        # Lane 4g + t holds word t of row g, in one register for each eight rows and each half of the depth.
        words = registers.reshape(-1, 8, 4, 2, registers.shape[1] // 2).transpose(0, 4, 1, 3, 2)
        return np.ascontiguousarray(words).view(dtype).reshape(len(words), 4 * registers.shape[1], -1).astype(wide)

    products = matrix(left, first) @ matrix(right, second).transpose(0, 2, 1)
    by_lane = products.reshape(-1, 2, 8, 4, 2).transpose(0, 2, 3, 1, 4).reshape(-1, 4)
    return (by_lane + sums.view(total)).astype(total)
