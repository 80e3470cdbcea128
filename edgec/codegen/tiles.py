"""The copies of a frame that unrolled loops make. Their indices and guards are worked out once, for all of them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec.codegen.affine import Affine, Frame, Mask, combine, span
from edgec.ir.expr import Call, Expr, Var, conjuncts
from edgec.ir.linear import Linear, is_index, linearize


@dataclass(eq=False)
class UnrolledTile:
    """Its arrays have a row for each copy, in the order in which they run, and a column for each lane."""

    first: Frame  # with every unrolled loop at its start
    copies: int = 1
    steps: Mapping[Var, NDArray[np.int64]] = field(default_factory=dict)  # how far each copy is from there
    active: Mask | None = None  # the lanes that guards leave, of those that count in `first`
    _sums: dict[int, tuple[Linear, list[Affine] | None]] = field(default_factory=dict, init=False)
    _outcomes: dict[Expr, list[Any]] = field(default_factory=dict, init=False)

    def unrolled(self, var: Var, start: Affine, extent: int) -> UnrolledTile:
        """Each copy becomes `extent` copies, over which `var` counts up from `start`."""
        first = self.first.bind(var, start)
        if extent == 1:
            return UnrolledTile(first, self.copies, self.steps, self.active)
        steps = {outer: own.repeat(extent, 0) for outer, own in self.steps.items()}
        steps[var] = np.arange(self.copies * extent)[:, None] % extent
        active = None if self.active is None else self.active.repeat(extent, 0)
        return UnrolledTile(first, self.copies * extent, steps, active)

    def spread(self, var: Var, start: Affine, extent: int) -> UnrolledTile:
        active = None if self.active is None else self.active.repeat(extent, 1)
        return UnrolledTile(self.first.spread(var, start, extent), self.copies, self.steps, active)

    def pick(self, lanes: NDArray[np.int64]) -> UnrolledTile:
        """A tile whose lanes are these of this one's, and all count."""
        return UnrolledTile(self.first.pick(lanes), self.copies, self.steps)

    def only(self, condition: Expr) -> UnrolledTile | None:
        """The copies and lanes in which a condition holds. None unless the ranges decide it in every one."""
        active = np.ones((self.copies, self.first.count), bool) if self.active is None else self.active
        for part in conjuncts(condition):
            if (found := self._holds(part)) is None or (found[0] != found[1]).any():
                return None
            active = active & found[0]
        kept = (active if self.first.active is None else active & self.first.active).any(1)
        steps, active = {var: own[kept] for var, own in self.steps.items()}, active[kept]
        return UnrolledTile(self.first, len(active), steps, None if active.all() else active)

    def frame(self, number: int) -> Frame:
        first = self.first
        return Frame(
            Copy(self, number) if self.steps else first.values, first.count, first.lane_variables, first.active
        )

    def frames(self) -> Iterator[Frame]:
        for number in range(self.copies):
            yield self.frame(number) if self.active is None else self.frame(number).only(self.active[number])

    def sums(self, form: Linear) -> list[Affine] | None:
        """Its value in each copy. None unless every term is a variable."""
        if id(form) not in self._sums:
            each = None
            if (whole := self._sum(form)) is not None:
                each = [Affine(whole.terms, offset) for offset in self._rows(whole.offset, form.terms)]
            self._sums[id(form)] = form, each  # holding the form keeps its id from others
        return self._sums[id(form)][1]

    def outcomes(self, comparison: Expr) -> list[Any]:
        """For each copy, the lanes in which it holds, or a bool for all; or None where only the run knows."""
        if comparison not in self._outcomes:
            self._outcomes[comparison] = [None] * self.copies
            if (found := self._holds(comparison)) is not None:
                variables = [var for arg in comparison.args for var in linearize(arg).terms]
                is_open = self._rows((found[0] != found[1]).any(1, keepdims=True), ())
                rows = zip(self._rows(found[0], variables), is_open, strict=True)
                self._outcomes[comparison] = [None if unknown else row for row, unknown in rows]
        return self._outcomes[comparison]

    def _sum(self, form: Linear) -> Affine | None:
        terms = [(atom, scale) for atom, scale in form.terms.items() if isinstance(atom, Var)]
        if len(terms) < len(form.terms):
            return None
        steps = sum((self.steps[var] * scale for var, scale in terms if var in self.steps), np.zeros((1, 1), np.int64))
        return combine([(self.first.values[var], scale) for var, scale in terms], steps + form.constant)

    def _holds(self, comparison: Expr) -> tuple[Mask, Mask] | None:
        """Where an ordering of indices is sure to hold, and where it may."""
        if not (isinstance(comparison, Call) and comparison.op in ("lt", "le") and all(map(is_index, comparison.args))):
            return None
        left, right = (self._sum(linearize(arg)) for arg in comparison.args)
        if left is None or right is None or left.may_wrap() or right.may_wrap():
            return None
        gap = combine([(right, 1), (left, -1)], -1 if comparison.op == "lt" else 0)
        low, high = span(gap.terms)
        return gap.offset + low >= 0, gap.offset + high >= 0

    def _rows(self, table: NDArray[Any], variables: Iterable[Expr]) -> list[Any]:
        """For each copy, an array if one of the variables differs between lanes, and otherwise a number."""
        rows = table[:, 0].tolist() if self.first.lane_variables.isdisjoint(variables) else list(table)
        return rows * (self.copies // len(rows))


@dataclass(slots=True, eq=False)
class Copy(Mapping[Var, Affine]):
    """The loop variables' values in one copy of a tile."""

    tile: UnrolledTile
    number: int

    def __getitem__(self, var: Var) -> Affine:
        value, steps = self.tile.first.values[var], self.tile.steps.get(var)
        return value if steps is None else Affine(value.terms, value.offset + int(steps[self.number, 0]))

    def __iter__(self) -> Iterator[Var]:
        return iter(self.tile.first.values)

    def __len__(self) -> int:
        return len(self.tile.first.values)
