"""A size: an int, or an expression over bounded variables whose values are chosen at run time.

Python's `+`, `-`, `*`, `//` and `%` work on both, and give an int wherever the result is one. An expression is kept in
a canonical form, so `==` says that two sizes are always equal, and `!=` only that they may differ. `<` and its kin
answer where the bounds decide, and raise otherwise: compare `least` or `largest` to say which is meant.
"""

from __future__ import annotations

import ast
import math
import operator
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from numbers import Integral
from typing import Any, TypeAlias, TypeVar

import numpy as np

from edgec.errors import ProgramError

UNBOUNDED = 1 << 30  # the largest value of a variable that was given none
_MOST_POINTS = 1 << 20  # that are tried to bound an expression exactly
_TYPICAL = 240  # most tiles divide it, so none is chosen for its remainder

_T = TypeVar("_T")
Size: TypeAlias = "int | Symbolic"
_Terms: TypeAlias = "dict[tuple[Symbolic, ...], int]"  # the coefficient of each product of factors


class UndecidedSize(ProgramError):
    """Something needs to know at compile time what only the run's sizes tell."""


def _operators(combine: Callable[[Size, Size], _T]) -> tuple[Callable[[Symbolic, Size], _T], ...]:
    """A method and its reflection. They leave an operand that is no size to its own operators."""

    def method(is_reflected: bool) -> Callable[[Symbolic, Size], _T]:
        def apply(self: Symbolic, other: Any) -> Any:
            if not isinstance(other, Symbolic | Integral):
                return NotImplemented
            other = other if isinstance(other, Symbolic) else int(other)
            return combine(other, self) if is_reflected else combine(self, other)

        return apply

    return method(False), method(True)


def _terms(size: Size) -> _Terms:
    if isinstance(size, _Polynomial):
        return dict(size.terms)
    return {(size,): 1} if isinstance(size, Symbolic) else {(): size}


def _polynomial(terms: Iterable[tuple[Iterable[Symbolic], int]]) -> Size:
    total = Counter[tuple[Symbolic, ...]]()
    for factors, coefficient in terms:
        total[tuple(sorted(factors, key=str))] += coefficient
    kept = sorted((term for term in total.items() if term[1]), key=lambda term: (-len(term[0]), *map(str, term[0])))
    match kept:
        case []:
            return 0
        case [((), constant)]:
            return constant
        case [((factor,), 1)]:
            return factor
    return _Polynomial(tuple(kept))


def _sum(left: Size, right: Size) -> Size:
    return _polynomial([*_terms(left).items(), *_terms(right).items()])


def _product(left: Size, right: Size) -> Size:
    return _polynomial((a + b, c * d) for a, c in _terms(left).items() for b, d in _terms(right).items())


def _quotient(dividend: Size, divisor: Size) -> Size:
    if isinstance(divisor, Symbolic):
        exact = _exact_quotient(dividend, divisor)
        return _operation("floordiv", dividend, divisor) if exact is None else exact
    if divisor <= 0:
        return 0 // divisor + -dividend // -divisor
    terms = _terms(dividend)
    whole = _polynomial((factors, c // divisor) for factors, c in terms.items() if not factors or c % divisor == 0)
    rest = dividend - whole * divisor
    if isinstance(rest, int):
        return whole
    terms = _terms(rest)
    if (common := math.gcd(divisor, *(c for factors, c in terms.items() if factors))) > 1:
        return whole + _polynomial((factors, c // common) for factors, c in terms.items()) // (divisor // common)
    for factors, coefficient in terms.items():
        match factors:
            case [_Operation("floordiv", inner, int(first)) as nested] if coefficient == 1:
                return whole + (inner + (rest - nested) * first) // (first * divisor)
    return whole + _operation("floordiv", rest, divisor)


def _exact_quotient(dividend: Size, divisor: Symbolic) -> Size | None:
    """By long division. A divisor that cancels is taken not to be 0."""
    if dividend == 0:
        return 0
    (factors, coefficient), (own, scale) = (next(iter(_terms(size).items())) for size in (dividend, divisor))
    if coefficient % scale or Counter(own) - Counter(factors):
        return None
    step = _polynomial([((Counter(factors) - Counter(own)).elements(), coefficient // scale)])
    rest = _exact_quotient(dividend - step * divisor, divisor)
    return None if rest is None else step + rest


def _operation(op: str, left: Size, right: Size) -> Size:
    low, high = limits(result := _Operation(op, left, right))
    return low if low == high else result


def _is_less(left: Size, right: Size) -> bool:
    low, high = limits(right - left)
    if low <= 0 < high:
        raise UndecidedSize(f"whether {left} is less than {right} is known only at run time. Narrow the ranges.")
    return low > 0


class Symbolic:
    """A size that is not an int."""

    __array_ufunc__ = None  # makes a NumPy scalar on the left defer to the reflected operators
    __add__, __radd__ = _operators(_sum)
    __sub__, __rsub__ = _operators(lambda left, right: left + -right)
    __mul__, __rmul__ = _operators(_product)
    __floordiv__, __rfloordiv__ = _operators(_quotient)
    __mod__, __rmod__ = _operators(lambda left, right: left - left // right * right)
    __lt__, __gt__ = _operators(_is_less)
    __ge__, __le__ = _operators(lambda left, right: not _is_less(left, right))

    def __neg__(self) -> Size:
        return self * -1

    def __index__(self) -> int:
        raise UndecidedSize(f"{self} is chosen at run time, and this needs a size that is known at compile time.")

    def __repr__(self) -> str:
        return fold(self, str, _spelled)


@dataclass(frozen=True, repr=False)
class SizeVariable(Symbolic):
    """Its name is an identifier, and tells it from the others of its program or entry."""

    name: str
    least: int = 0
    largest: int = UNBOUNDED

    def __repr__(self) -> str:
        return self.name

    @property
    def description(self) -> str:
        return f"{self.name} is from {self.least} to {self.largest}"


@dataclass(frozen=True, repr=False)
class _Operation(Symbolic):
    op: str  # "floordiv", "min" or "max"
    left: Size
    right: Size


@dataclass(frozen=True, repr=False)
class _Polynomial(Symbolic):
    terms: tuple[tuple[tuple[Symbolic, ...], int], ...]


def minimum(left: Size, right: Size) -> Size:
    low, high = limits(right - left)
    return left if low >= 0 else right if high <= 0 else _operation("min", *sorted((left, right), key=str))


def maximum(left: Size, right: Size) -> Size:
    low, high = limits(right - left)
    return right if low >= 0 else left if high <= 0 else _operation("max", *sorted((left, right), key=str))


def ceil_div(dividend: Size, divisor: Size) -> Size:
    return (dividend + divisor - 1) // divisor


def product(sizes: Iterable[Size]) -> Size:
    """`math.prod`, for the type checker."""
    return math.prod(sizes)


def dense_strides(shape: Sequence[Size]) -> tuple[Size, ...]:
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


def reach(shape: Sequence[Size], strides: Sequence[Size] | None = None) -> Size:
    """How many elements lie from an array's first to its last. With strides, it must not be empty."""
    if strides is None:
        return product(shape)
    return 1 + sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))


def row_gaps(shape: Sequence[Size], strides: Sequence[Size]) -> list[Size]:
    """By how much each stride exceeds what the axes after it take. None may be negative."""
    return [stride - reach(shape[axis + 1 :], strides[axis + 1 :]) for axis, stride in enumerate(strides)]


def fold(size: Size, leaf: Callable[[Any], _T], apply: Callable[[str, _T, _T], _T]) -> _T:
    """Builds a size anew from its ints and variables, with "add", "sub", "mul", "floordiv", "min" and "max"."""
    if isinstance(size, _Operation):
        return apply(size.op, fold(size.left, leaf, apply), fold(size.right, leaf, apply))
    if not isinstance(size, _Polynomial):
        return leaf(size)
    parts = []
    for factors, coefficient in sorted(size.terms, key=lambda term: term[1] < 0):
        scale: list[Size] = [abs(coefficient)] * (abs(coefficient) != 1 or not factors)
        operands = [fold(factor, leaf, apply) for factor in [*factors, *scale]]
        parts.append(("add" if coefficient > 0 else "sub", reduce(lambda a, b: apply("mul", a, b), operands)))
    total = parts.pop(0)[1] if parts[0][0] == "add" else leaf(0)
    return reduce(lambda left, part: apply(part[0], left, part[1]), parts, total)


_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "floordiv": "//"}
OPERATORS: dict[str, Callable[[Size, Size], Size]] = {
    **{op: getattr(operator, op) for op in ("add", "sub", "mul")},
    "floordiv": lambda left, right: left // right if right else 0,
    "floormod": lambda left, right: left % right if right else 0,
    "min": minimum,
    "max": maximum,
}


def _spelled(op: str, left: str, right: str) -> str:
    if op not in _SYMBOLS:
        return f"{op}({left}, {right})"
    if op in ("mul", "floordiv"):
        left, right = (f"({text})" if " " in text else text for text in (left, right))
    return f"{left} {_SYMBOLS[op]} {right}"


def parse(text: str | int, known: Iterable[SizeVariable]) -> Size:
    """The inverse of `str`. Raises ValueError."""
    by_name = {variable.name: variable for variable in known}
    ops = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.FloorDiv: "floordiv"}

    def read(node: ast.expr) -> Size:
        match node:
            case ast.Constant(int(value)):
                return value
            case ast.Name(name) if name in by_name:
                return by_name[name]
            case ast.UnaryOp(ast.USub(), operand):
                return -read(operand)
            case ast.BinOp(left, op, right) if type(op) in ops:
                return OPERATORS[ops[type(op)]](read(left), read(right))
            case ast.Call(ast.Name("min" | "max" as name), [left, right]):
                return OPERATORS[name](read(left), read(right))
        raise ValueError(f"{text!r} is not a size.")

    try:
        return text if isinstance(text, int) else read(ast.parse(text, mode="eval").body)
    except SyntaxError:
        raise ValueError(f"{text!r} is not a size.") from None


def variables(*sizes: Size) -> list[SizeVariable]:
    """In order of first appearance."""
    leaves = (leaf for size in sizes for leaf in fold(size, lambda leaf: [leaf], lambda _, a, b: a + b))
    return list(dict.fromkeys(leaf for leaf in leaves if isinstance(leaf, SizeVariable)))


def substitute(size: Size, values: Mapping[SizeVariable, Size]) -> Size:
    return fold(size, lambda leaf: values.get(leaf, leaf), lambda op, a, b: OPERATORS[op](a, b))


def shape_at(shape: Iterable[Size], values: Mapping[SizeVariable, int]) -> tuple[int, ...]:
    """With a value for every variable."""
    return tuple(operator.index(substitute(size, values)) for size in shape)


def least(size: Size) -> int:
    return limits(size)[0] if isinstance(size, Symbolic) else size


def largest(size: Size) -> int:
    return limits(size)[1] if isinstance(size, Symbolic) else size


def typical(size: Size) -> int:
    """What a schedule is shaped for."""
    return size if isinstance(size, int) else max(least(size), min(largest(size), _TYPICAL))


def is_bounded(size: Size) -> bool:
    return all(variable.largest < UNBOUNDED for variable in variables(size))


@lru_cache(maxsize=1 << 12)
def limits(size: Size) -> tuple[int, int]:
    """A closed range that holds every value. It is the tightest, unless terms cancel over very many points."""
    ranges = {each: range(each.least, each.largest + 1) for each in variables(size)}
    low, high = fold(size, lambda leaf: (ranges[leaf][0], ranges[leaf][-1]) if leaf in ranges else (leaf, leaf), _ends)
    if "-" not in str(size) or math.prod(map(len, ranges.values())) > _MOST_POINTS or max(-low, high) >> 62:
        return low, high
    grid = dict(zip(ranges, np.ix_(*(np.arange(each.start, each.stop) for each in ranges.values())), strict=True))
    names = {"sub": "subtract", "mul": "multiply", "floordiv": "floor_divide", "min": "minimum", "max": "maximum"}
    with np.errstate(divide="ignore"):
        values = fold(size, lambda leaf: grid.get(leaf, leaf), lambda op, a, b: getattr(np, names.get(op, op))(a, b))
    return int(np.min(values)), int(np.max(values))


def _ends(op: str, left: tuple[int, int], right: tuple[int, int]) -> tuple[int, int]:
    inner = [divisor for divisor in (-1, 0, 1) if op == "floordiv" and right[0] < divisor < right[1]]
    apply: Any = {"min": min, "max": max}.get(op) or OPERATORS[op]
    corners = [apply(a, b) for a in left for b in (*right, *inner)]
    return min(corners), max(corners)


def solve(equations: Iterable[tuple[Size, int]], given: Mapping[SizeVariable, int]) -> dict[SizeVariable, int]:
    """Adds the variables that the equations tell, one at a time. The caller checks that they all hold."""
    known, pending = dict(given), list(equations)
    for _ in pending:
        for size, value in pending:
            if len(unknown := variables(rest := substitute(size, known))) == 1:
                # The least value that reaches the goal, if the size grows with it.
                def reaches(guess: int, rest: Size = rest, value: int = value) -> bool:
                    return substitute(rest, dict.fromkeys(variables(rest), guess)) >= value

                known[unknown[0]] = value if rest == unknown[0] else bisect_left(range(UNBOUNDED), True, key=reaches)
        if len(known) == len(given):
            break
        given = dict(known)
    return known
