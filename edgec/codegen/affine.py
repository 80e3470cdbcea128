"""Indices while code is being emitted: run-time symbols with known ranges, plus a constant for each lane."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from edgec.codegen.lanes import Vector
from edgec.ir.dtypes import INDEX, INT64, UINT64
from edgec.ir.expr import Expr, Parameter, Var
from edgec.ir.sizes import SizeVariable
from edgec.vector_ir.function import Function
from edgec.vector_ir.nodes import Value

Mask: TypeAlias = NDArray[np.bool_]

# The most that is added to make a dividend positive. LLVM moves such a bias into pointers, and where it folds a step
# into a vector load it keeps only the step's low 32 bits.
_LARGEST_BIAS = 1 << 12


class Symbol(NamedTuple):
    """An int64 that is known only at run time."""

    value: Value
    low: int
    high: int
    from_data: bool = False


Terms: TypeAlias = tuple[tuple[Symbol, int], ...]  # outermost first


def span(terms: Terms) -> tuple[int, int]:
    low = high = 0
    for symbol, scale in terms:
        low += scale * (symbol.low if scale > 0 else symbol.high)
        high += scale * (symbol.high if scale > 0 else symbol.low)
    return low, high


class Affine(NamedTuple):
    terms: Terms = ()
    offset: Any = 0  # an int, or an array with one for each lane

    @property
    def is_uniform(self) -> bool:
        return isinstance(self.offset, int)

    @property
    def is_constant(self) -> bool:
        return not self.terms and isinstance(self.offset, int)

    @property
    def depth(self) -> int:
        return self.terms[-1][0].value.depth if self.terms else 0

    @property
    def from_data(self) -> bool:
        return any(symbol.from_data for symbol, _ in self.terms)

    def bounds(self, active: Mask | None = None) -> tuple[int, int]:
        low, high = span(self.terms)
        if isinstance(self.offset, int):
            return low + self.offset, high + self.offset
        offsets = self.offset if active is None else self.offset[active]
        return low + int(offsets.min()), high + int(offsets.max())

    def may_wrap(self) -> bool:
        (low, high), (least, most) = self.bounds(), INDEX.limits
        return low < least or high > most

    def minus(self, other: Affine) -> Affine:
        return combine([(self, 1), (other, -1)])


def combine(parts: Iterable[tuple[Affine, int]], offset: Any = 0) -> Affine:
    terms: dict[Symbol, int] = {}
    by_lane = []  # added last, since each step on an array costs as much as ten on numbers
    for (symbols, constant), scale in parts:
        if isinstance(constant, int):
            offset = offset + constant * scale
        else:
            by_lane.append(constant if scale == 1 else constant * scale)
        for symbol, coefficient in symbols:
            terms[symbol] = terms.get(symbol, 0) + coefficient * scale
    return Affine(tuple(sorted([term for term in terms.items() if term[1]])) if terms else (), sum(by_lane, offset))


def of_symbol(symbol: Symbol) -> Affine:
    return Affine((), symbol.low) if symbol.low == symbol.high else Affine(((symbol, 1),))


@dataclass(slots=True)
class Frame:
    """Where an expression is evaluated: the loop variables' values, and which lanes count."""

    values: Mapping[Var, Affine] = field(default_factory=dict)
    count: int = 1
    lane_variables: frozenset[Var] = frozenset()
    active: Mask | None = None  # None: every lane
    guard: Value | None = None  # where this is false the value is not wanted, and its loads may be out of bounds
    pinned: bool = False  # loads stay where they are first used
    unshared: bool = False  # loads are made again rather than taken from a register
    load_bytes: int = 0  # the most that one load takes, if less than a register
    known: dict[Expr, Vector] = field(default_factory=dict)

    def but(self, **changes: Any) -> Frame:
        # `dataclasses.replace` would take a twentieth of a lowering.
        frame = Frame(self.values, self.count, self.lane_variables, self.active, self.guard, self.pinned, self.unshared)
        frame.load_bytes = self.load_bytes
        for name, value in changes.items():
            setattr(frame, name, value)
        return frame

    def bind(self, var: Var, value: Affine) -> Frame:
        return Frame({**self.values, var: value}, self.count, self.lane_variables, self.active)

    def only(self, mask: Mask) -> Frame:
        active = mask if self.active is None else self.active & mask
        return self.but(active=None if active.all() else active)

    def pick(self, lanes: NDArray[np.int64], active: Mask | None = None) -> Frame:
        """A frame whose lanes are these of this one's."""
        values = {**self.values, **{v: self._lanes_of(v, lanes) for v in self.lane_variables}}
        return self.but(values=values, count=len(lanes), active=None if active is None or active.all() else active)

    def _lanes_of(self, var: Var, lanes: Any) -> Affine:
        terms, offset = self.values[var]
        return Affine(terms, offset[lanes] if isinstance(lanes, np.ndarray) else int(offset[lanes]))

    def lane(self, lane: int) -> Frame:
        values = {**self.values, **{var: self._lanes_of(var, lane) for var in self.lane_variables}}
        return self.but(values=values, count=1, lane_variables=frozenset(), active=None)

    def parts(self, variables: Container[Var]) -> Iterator[tuple[list[int], Frame]]:
        """The active lanes in groups, within each of which the variables stand still, and a frame for each."""
        fixed, groups = [var for var in self.values if var in variables], dict[tuple[int, ...], list[int]]()
        for lane in self.active_lanes():
            groups.setdefault(tuple(self.values[var].offset[lane] for var in fixed), []).append(lane)
        for lanes in groups.values():
            part = self.pick(np.array(lanes)) if len(lanes) > 1 else self.lane(lanes[0])
            part.values = {**part.values, **{var: self._lanes_of(var, lanes[0]) for var in fixed}}
            part.lane_variables = part.lane_variables.difference(fixed)
            yield lanes, part

    def spread(self, var: Var, start: Affine, extent: int) -> Frame:
        """Each lane becomes `extent` lanes, over which `var` counts up from `start`."""
        if extent == 1 and start.is_uniform:
            return self.bind(var, start)
        outer = np.arange(self.count).repeat(extent)
        steps = np.arange(self.count * extent) % extent
        values = {**self.values, **{v: self._lanes_of(v, outer) for v in self.lane_variables}}
        values[var] = Affine(start.terms, steps + (start.offset if start.is_uniform else start.offset[outer]))
        active = None if self.active is None else self.active[outer]
        return Frame(values, len(outer), self.lane_variables | {var}, active)

    def active_lanes(self) -> list[int]:
        return list(range(self.count)) if self.active is None else [int(at) for at in np.flatnonzero(self.active)]


def sized_frame(sizes: Mapping[SizeVariable, Value]) -> Frame:
    """The frame of a whole function, given each size as an int64."""
    return Frame({Parameter(size): of_symbol(Symbol(value, size.least, size.largest)) for size, value in sizes.items()})


class IndexArithmetic:
    """Emits index computations, each at the outermost level that can hold it."""

    def __init__(self, function: Function) -> None:
        self.function = function

    def scalar(self, value: Affine) -> Value:
        parts = [self._scaled(symbol, scale) for symbol, scale in value.terms]
        parts += [self.function.constant(INT64, value.offset)] if value.offset or not parts else []
        return reduce(lambda total, part: self.function.scalar("add", total, part, detail=True), parts)

    def _scaled(self, symbol: Symbol, scale: int) -> Value:
        return symbol.value if scale == 1 else self.function.scalar("mul", symbol.value, scale, detail=True)

    def advance(self, pointer: Value, terms: Terms, element_bytes: int) -> Value:
        for symbol, scale in terms:
            pointer = self.function.advance(pointer, self._scaled(symbol, scale * element_bytes))
        return pointer

    def _derive(self, value: Value, low: int, high: int, *operands: Affine) -> Affine:
        return of_symbol(Symbol(value, low, high, any(operand.from_data for operand in operands)))

    def quotient(self, dividend: Affine, divisor: int) -> Affine | None:
        """Floor division by a positive constant; None when it differs by lane in a way that only the run knows."""
        whole = tuple((symbol, scale // divisor) for symbol, scale in dividend.terms if scale % divisor == 0)
        rest = tuple(term for term in dividend.terms if term[1] % divisor)
        low, high = span(rest)
        least = (dividend.offset + low) // divisor
        if np.all(least == (dividend.offset + high) // divisor):
            return Affine(whole, least)
        offset = dividend.offset
        if not dividend.is_uniform:
            # Lanes share a quotient when no boundary can fall between them.
            grain = int(np.gcd.reduce([divisor, *(scale for _, scale in rest)]))
            if offset.min() // grain != offset.max() // grain:
                return None
            offset = int(offset.min())
        carry = (offset + (low if low >= -_LARGEST_BIAS else 0)) // divisor
        left = Affine(rest, offset - carry * divisor)
        low, high = left.bounds()
        divided = self._floor_divide(self.scalar(left), divisor, is_signed=low < 0)
        return combine([(Affine(whole, carry), 1), (self._derive(divided, low // divisor, high // divisor, left), 1)])

    def _floor_divide(self, value: Value, divisor: int, is_signed: bool) -> Value:
        scalar, bitcast = self.function.scalar, self.function.bitcast
        if not is_signed:
            return bitcast(scalar("quotient", bitcast(value, UINT64, True), divisor), INT64, True)
        if divisor.bit_count() == 1:
            return scalar("shr", value, divisor.bit_length() - 1)
        sign = scalar("shr", value, 63)  # the quotient of a complement is the complement of the quotient
        return scalar("xor", self._floor_divide(scalar("xor", value, sign), divisor, is_signed=False), sign)

    def remainder(self, dividend: Affine, quotient: Affine, divisor: int) -> Affine:
        rest = combine([(dividend, 1), (quotient, -divisor)])
        low, high = rest.bounds()
        if low >= 0 and high < divisor:
            return rest
        # As a symbol of its own it keeps its range, which the difference of two terms would lose.
        first = rest.offset if rest.is_uniform else int(rest.offset.min())
        spread = 0 if rest.is_uniform else int(rest.offset.max()) - first
        symbol = self._derive(self.scalar(Affine(rest.terms, first)), 0, divisor - 1 - spread, rest)
        return combine([(symbol, 1)], rest.offset - first)

    def extreme(self, op: str, left: Affine, right: Affine) -> Affine | None:
        choose = np.minimum if op == "min" else np.maximum
        gap = left.minus(right)
        low, high = gap.bounds()
        if high <= 0 or low >= 0:
            return left if (high <= 0) == (op == "min") else right
        if not gap.terms:
            return Affine(left.terms, choose(left.offset, right.offset))
        if not gap.is_uniform:
            return None
        a, b = self.scalar(left), self.scalar(right)
        low, high = (int(end) for end in choose(left.bounds(), right.bounds()))
        return self._derive(self.function.scalar(op, a, b), low, high, left, right)

    def product(self, left: Affine, right: Affine) -> Affine | None:
        for factor, other in ((left, right), (right, left)):
            if factor.is_constant:
                return combine([(other, factor.offset)])
        if not (left.terms or right.terms):
            return Affine((), left.offset * right.offset)
        if not (left.is_uniform and right.is_uniform):
            return None
        corners = [a * b for a in left.bounds() for b in right.bounds()]
        product = self.function.scalar("mul", self.scalar(left), self.scalar(right))
        return self._derive(product, min(corners), max(corners), left, right)

    def non_negative(self, value: Affine) -> Value:
        return self.function.scalar("le", -value.offset, self.scalar(Affine(value.terms)))

    def both(self, left: Value | None, right: Value | None) -> Value | None:
        return self.function.scalar("and", left, right) if left and right else left or right
