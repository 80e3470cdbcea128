"""Finds the loops whose iterations can run at once. The tests are cheap and sufficient; loop kinds are not trusted."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from edgec.ir.dtypes import INDEX
from edgec.ir.expr import Buffer, Call, Expr, Load, Var
from edgec.ir.linear import Interval, Linear, bounds, linearize
from edgec.ir.stmt import Block, Loop, Stmt, Store
from edgec.ir.visit import buffers_written, children, loads, own_expressions, substitute


@dataclass(frozen=True)
class Independent:
    """A loop in which no iteration touches what another writes."""

    lanes_inside: int  # the most that the independent loops within it can use
    depth_inside: int


@dataclass(frozen=True)
class Accumulation:
    """A perfect nest that folds terms into one element, and that can run its init only in its first iteration."""

    loops: tuple[Loop, ...]
    block: Block
    element: Load
    op: str
    term: Expr


@dataclass
class _Summary:
    accesses: dict[Buffer, list[tuple[Linear, ...]]] = field(default_factory=dict)  # in terms of loop variables
    written: set[Buffer] = field(default_factory=set)
    lanes: int = 1
    depth: int = 0


class LoopPlans:
    """`plans` has no entry for a loop that must run in order."""

    def __init__(self, body: Stmt) -> None:
        self.plans: dict[Loop, Independent | Accumulation] = {}
        self._ranges: dict[Var, Interval] = {}
        self._outputs = set(buffers_written(body))
        self._visited: set[Loop] = set()
        self._visit(body, {}, frozenset())

    def _visit(self, stmt: Stmt, bindings: dict[Var, Expr], outer: frozenset[Var]) -> _Summary:
        summary = _Summary()
        accessed = [(load.buffer, load.args) for load in loads(*own_expressions(stmt))]
        inner_bindings, inner = bindings, outer
        if isinstance(stmt, Store):
            accessed.append((stmt.buffer, stmt.indices))
            summary.written.add(stmt.buffer)
        elif isinstance(stmt, Block):
            inner_bindings = bindings | {it.var: substitute(it.binding, bindings) for it in stmt.iterators}
        elif isinstance(stmt, Loop):
            low = bounds(substitute(stmt.start, bindings), self._ranges)[0]
            high = bounds(substitute(stmt.stop, bindings), self._ranges)[1] - 1
            self._ranges[stmt.var] = low, max(low, high)
            inner = outer | {stmt.var}
        for child in children(stmt):
            part = self._visit(child, inner_bindings, inner)
            for buffer, found in part.accesses.items():
                summary.accesses.setdefault(buffer, []).extend(found)
            summary.written |= part.written
            summary.lanes, summary.depth = max(summary.lanes, part.lanes), max(summary.depth, part.depth)
        if isinstance(stmt, Loop):
            self._plan(stmt, summary, outer)
        for buffer, indices in accessed:
            if buffer in self._outputs:
                forms = tuple(linearize(substitute(index, bindings)) for index in indices)
                summary.accesses.setdefault(buffer, []).append(forms)
        return summary

    def _plan(self, loop: Loop, summary: _Summary, outer: frozenset[Var]) -> None:
        low, high = self._ranges[loop.var]
        if loop in self._visited:  # one statement in two places, where one plan might not suit both
            self.plans.pop(loop, None)
            return
        self._visited.add(loop)
        if low == high:
            return
        if all(
            any(self._separates(axis, loop.var, outer) for axis in zip(*summary.accesses[buffer], strict=True))
            for buffer in summary.written
        ):
            self.plans[loop] = Independent(summary.lanes, summary.depth)
            summary.lanes *= high - low + 1
            summary.depth += 1
        elif accumulation := self._accumulation(loop):
            self.plans[loop] = accumulation

    def _separates(self, forms: tuple[Linear, ...], var: Var, outer: frozenset[Var]) -> bool:
        """Whether `var` is a digit of these indices: what varies below it never carries, and what is above it
        moves in steps that it never reaches."""
        step = forms[0].terms.get(var, 0)
        if not step:
            return False
        fine_ends: list[int] = []
        fixed_parts, coarse_step = [], 0
        for form in forms:
            (low, high), (least, most) = form.bounds(self._ranges), INDEX.limits
            if form.terms.get(var) != step or low < least or high > most:
                return False
            fixed, fine = {}, Linear({}, form.constant)
            for atom, coefficient in form.terms.items():
                if atom.variables <= outer and not atom.reads_memory:
                    fixed[atom] = coefficient
                elif abs(coefficient) > abs(step):
                    coarse_step = math.gcd(coarse_step, coefficient)
                elif atom is not var:
                    fine.terms[atom] = coefficient
            fixed_parts.append(fixed)
            fine_ends.extend(fine.bounds(self._ranges))
        spread = max(fine_ends) - min(fine_ends)
        reach = spread + abs(step) * (self._ranges[var][1] - self._ranges[var][0])
        same_origin = all(fixed == fixed_parts[0] for fixed in fixed_parts)
        return same_origin and spread < abs(step) and (not coarse_step or reach < coarse_step)

    def _accumulation(self, loop: Loop) -> Accumulation | None:
        loops: list[Loop] = []
        block: Stmt = loop
        while isinstance(block, Loop) and block.extent:
            loops.append(block)
            block = block.body
        if not (isinstance(block, Block) and isinstance(store := block.body, Store)):
            return None
        element, update = Load(store.buffer, store.indices), store.value
        if not (isinstance(update, Call) and update.op in ("add", "mul", "min", "max") and element in update.args):
            return None
        term = update.args[update.args[0] is element]
        if any(load.buffer is store.buffer for load in loads(term, *store.indices, *own_expressions(block))):
            return None
        reduced = {each.var for each in loops}
        if any(it.var in element.variables and it.binding.variables & reduced for it in block.iterators):
            return None
        if element.variables & reduced or (block.init and not self._starts_once(block, loops)):
            return None
        return Accumulation(tuple(loops), block, element, update.op, term)

    def _starts_once(self, block: Block, loops: list[Loop]) -> bool:
        """Whether advancing any of the loops takes some reducing iterator past its start."""
        pinned: set[Expr] = set()
        for iterator in block.iterators:
            form = linearize(iterator.binding)
            if iterator.kind == "reduce" and all(atom in self._ranges for atom in form.terms):
                low, high = form.bounds(self._ranges)
                if iterator.start <= low and high <= INDEX.limits[1]:
                    pinned.update(atom for atom, coefficient in form.terms.items() if coefficient > 0)
        return all(each.var in pinned or each.extent == 1 for each in loops)
