"""Index expressions as sums of terms, and the ranges that integer expressions can take."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TypeAlias

from edgec.ir.dtypes import INDEX
from edgec.ir.expr import Call, Const, Expr, Load, Parameter, Var

Interval: TypeAlias = tuple[int, int]  # closed
Ranges: TypeAlias = Mapping[Var, Interval]
UNKNOWN_RANGE = (-(1 << 24), 1 << 24)  # for a variable with no given range; small, so that sums of them do not wrap


@dataclass(slots=True)
class Linear:
    """`constant + sum(coefficient * atom)`. An atom is a variable or anything else that is not linear."""

    terms: dict[Expr, int] = field(default_factory=dict)
    constant: int = 0

    def plus(self, other: Linear, scale: int = 1) -> Linear:
        terms = dict(self.terms)
        for atom, coefficient in other.terms.items():
            if total := terms.get(atom, 0) + scale * coefficient:
                terms[atom] = total
            else:
                terms.pop(atom, None)
        return Linear(terms, self.constant + scale * other.constant)

    def times(self, scale: int) -> Linear:
        return Linear().plus(self, scale)

    def bounds(self, ranges: Ranges) -> Interval:
        """Without wrapping."""
        low = high = self.constant
        for atom, coefficient in self.terms.items():
            least, most = bounds(atom, ranges)
            low += coefficient * (least if coefficient > 0 else most)
            high += coefficient * (most if coefficient > 0 else least)
        return low, high

    def expr(self) -> Expr:
        result: Expr | None = None
        for atom, coefficient in sorted(self.terms.items(), key=lambda term: (term[1] < 0, -abs(term[1]))):
            term = atom if abs(coefficient) == 1 else atom * abs(coefficient)
            if result is None and coefficient < 0:
                return Const(self.constant) - Linear(self.terms).times(-1).expr()
            result = term if result is None else result + term if coefficient > 0 else result - term
        if result is None:
            return Const(self.constant)
        return result + self.constant if self.constant > 0 else result - -self.constant if self.constant else result


def linearize(expr: Expr) -> Linear:
    """Exact modulo 2**32, for an expression of the index type."""
    terms, constant = _form(expr)
    return Linear(dict(terms), constant)


@lru_cache(maxsize=1 << 14)
def _form(node: Expr) -> tuple[tuple[tuple[Expr, int], ...], int]:
    if isinstance(node, Const):
        return (), node.value
    form = Linear({node: 1})
    if isinstance(node, Call):
        left, right = node.args[0], node.args[-1]
        if node.op in ("add", "sub"):
            form = linearize(left).plus(linearize(right), 1 if node.op == "add" else -1)
        elif node.op == "neg":
            form = linearize(left).times(-1)
        elif node.op == "mul" and isinstance(right, Const):
            form = linearize(left).times(right.value)
        elif node.op == "mul" and isinstance(left, Const):
            form = linearize(right).times(left.value)
    wrapped = ((atom, INDEX.wrap(coefficient)) for atom, coefficient in form.terms.items())
    return tuple(term for term in wrapped if term[1]), INDEX.wrap(form.constant)


def is_index(expr: Expr) -> bool:
    """Whether the expression has the index type and depends on no data."""
    return expr.dtype == INDEX and not expr.reads_memory


def _range(var: Var, ranges: Ranges) -> Interval:
    return ranges.get(var) or ((var.size.least, var.size.largest) if isinstance(var, Parameter) else UNKNOWN_RANGE)


def bounds(expr: Expr, ranges: Ranges) -> Interval:
    """A range that holds every value of an integer or bool expression."""
    return _bounds(expr, ranges, {})


def counted_range(start: Expr, stop: Expr, ranges: Ranges) -> Interval:
    """A range that holds every value of a loop's variable."""
    low = bounds(start, ranges)[0]
    return low, max(low, bounds(stop, ranges)[1] - 1)


def _bounds(node: Expr, ranges: Ranges, known: dict[Expr, Interval]) -> Interval:
    if isinstance(node, Var):
        return _range(node, ranges)
    if isinstance(node, Const):
        return int(node.value), int(node.value)
    if isinstance(node, Load):
        return node.buffer.bounds or node.dtype.limits
    assert isinstance(node, Call)
    if node not in known:
        least, most = node.dtype.limits
        found = None
        if not node.args[-1].dtype.is_float:
            found = _operation_bounds(node, [_bounds(arg, ranges, known) for arg in node.args])
        if found and node.op == "sat_cast":
            found = min(max(found[0], least), most), min(max(found[1], least), most)
        known[node] = found if found and least <= found[0] and found[1] <= most else (least, most)
    return known[node]


def _operation_bounds(node: Call, operands: list[Interval]) -> Interval | None:
    (a, b), (c, d) = operands[0], operands[-1]
    match node.op:
        case "add":
            return a + c, b + d
        case "sub":
            return a - d, b - c
        case "neg":
            return -b, -a
        case "mul":
            corners = (a * c, a * d, b * c, b * d)
            return min(corners), max(corners)
        case "floordiv" if c > 0:
            return min(a // c, a // d), max(b // c, b // d)
        case "floormod" if c > 0:
            return (a % c, b % c) if c == d and a // c == b // c else (0, d - 1)
        case "min":
            return min(a, c), min(b, d)
        case "max":
            return max(a, c), max(b, d)
        case "abs":
            return max(0, a, -b), max(-a, b)
        case "select":
            return min(operands[1][0], c), max(operands[1][1], d)
        case "cast" | "sat_cast":
            return a, b
        case "and" if a >= 0 or c >= 0:
            return 0, min(high for low, high in operands if low >= 0)
        case "or" | "xor" if a >= 0 and c >= 0:
            return 0, (1 << max(b, d).bit_length()) - 1
        case "shl" if c == d and 0 <= c < node.dtype.bits:
            return a << c, b << c
        case "shr" if c == d and 0 <= c < node.dtype.limits[1].bit_length():
            return a >> c, b >> c
    return None
