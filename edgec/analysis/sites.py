"""Flattens a tree into its stores, each with the loops, conditions and memory accesses that lead to it."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import TypeAlias

from edgec.analysis.updates import as_update
from edgec.ir.expr import Buffer, Call, Expr, Load, Var, as_expr, call, conjuncts
from edgec.ir.linear import Ranges, counted_range
from edgec.ir.stmt import Allocate, Block, If, Loop, Stmt, Store
from edgec.ir.visit import children, own_expressions, substitute

Path: TypeAlias = tuple[Stmt, ...]  # from the root down to a statement


@dataclass(frozen=True, slots=True)
class Level:
    """A loop around a statement. Of two loops at one depth, the one with the lower `serial` runs first."""

    var: Var
    start: Expr
    stop: Expr
    serial: int = 0

    @property
    def variables(self) -> frozenset[Var]:
        return self.start.variables | self.stop.variables

    @property
    def reads_memory(self) -> bool:
        return self.start.reads_memory or self.stop.reads_memory

    @property
    def has_sizes(self) -> bool:
        return self.start.has_sizes or self.stop.has_sizes

    @property
    def limits(self) -> tuple[Expr, Expr]:
        return call("le", self.start, self.var), call("lt", self.var, self.stop)


@dataclass(frozen=True, slots=True)
class Access:
    buffer: Buffer
    indices: tuple[Expr, ...]
    writes: bool = False
    conditions: tuple[Expr, ...] = ()  # of the selects around a load, leaving out those on data
    combiner: str | None = None  # set on both halves of an update that may be reassociated


def from_data(levels: Iterable[Level]) -> set[Var]:
    """The loop variables whose values depend on data."""
    found: set[Var] = set()
    for level in levels:
        if level.reads_memory or not level.variables.isdisjoint(found):
            found.add(level.var)
    return found


def negate(condition: Expr) -> Expr:
    if isinstance(condition, Call) and condition.op == "or":
        return Call("and", tuple(map(negate, condition.args)))
    if isinstance(condition, Call) and condition.op in ("lt", "le") and not condition.reads_memory:
        left, right = condition.args
        if not left.dtype.is_float:
            return Call("le" if condition.op == "lt" else "lt", (right, left))
    return Call("not", (condition,))


def guarded_loads(roots: Iterable[Expr]) -> list[tuple[Load, tuple[Expr, ...]]]:
    """Each load with the conditions on indices under which a select evaluates it."""
    return list({found: None for root in roots if root.reads_memory for found in _guarded_loads(root)})


@lru_cache(maxsize=1 << 12)
def _guarded_loads(root: Expr) -> list[tuple[Load, tuple[Expr, ...]]]:
    seen: dict[tuple[Expr, tuple[Expr, ...]], None] = {}

    def visit(node: Expr, conditions: tuple[Expr, ...]) -> None:
        if not node.reads_memory or (node, conditions) in seen:
            return
        if isinstance(node, Call) and node.op == "select":
            test, then, otherwise = node.args
            visit(test, conditions)
            for side, holds in ((then, test), (otherwise, negate(test))):
                known = [part for part in conjuncts(holds) if not part.reads_memory and part not in conditions]
                visit(side, (*conditions, *known))
        else:
            for arg in node.args:
                visit(arg, conditions)
        seen[node, conditions] = None

    visit(root, ())
    return [(node, conditions) for node, conditions in seen if isinstance(node, Load)]


@dataclass(frozen=True, eq=False)
class Context:
    """All that surrounds a statement, in terms of loop variables: iterators are replaced by their bindings."""

    levels: tuple[Level, ...] = ()
    conditions: tuple[Expr, ...] = ()
    values: Mapping[Var, Expr] = field(default_factory=dict)
    ranges: Ranges = field(default_factory=dict)
    allocations: Mapping[Buffer, int] = field(default_factory=dict)  # how many loops lie outside each
    control: tuple[Access, ...] = ()  # read by bounds, conditions and bindings on the way here
    blocks: tuple[Block, ...] = ()
    starts: tuple[Expr, ...] | None = None  # inside an init: those of the conditions that pick the first step

    @staticmethod
    @lru_cache(maxsize=64)
    def around(path: Path) -> Context:
        """The context of the last statement, back to the block that holds it, whose iterators count as loops."""
        context = _OUTSIDE
        for parent, child in itertools.pairwise(path):
            if isinstance(parent, Block):
                levels = tuple(Level(it.var, as_expr(it.start), as_expr(it.stop)) for it in parent.iterators)
                ranges = {it.var: it.range for it in parent.iterators}
                context = Context(levels, ranges=ranges, blocks=(parent,))
            else:
                context = context.enter(parent, child)
        return context

    @property
    def variables(self) -> list[Var]:
        return [level.var for level in self.levels]

    @property
    def known(self) -> tuple[Expr, ...]:
        """The conditions, and those bounds of loops that ranges cannot express as they hold sizes."""
        sized = [level for level in self.levels if level.has_sizes and not level.reads_memory]
        return (*self.conditions, *(test for level in sized for test in level.limits))

    def flatten(self, expr: Expr) -> Expr:
        return substitute(expr, self.values) if self.values else expr

    def reads(self, exprs: Iterable[Expr]) -> list[Access]:
        return [
            Access(load.buffer, tuple(map(self.flatten, load.indices)), False, tuple(map(self.flatten, conditions)))
            for load, conditions in guarded_loads(exprs)
        ]

    def enter(self, parent: Stmt, child: Stmt, serial: int = 0) -> Context:
        if isinstance(parent, Loop):
            return _inside_loop(self, parent.var, parent.start, parent.stop, serial)
        if isinstance(parent, Allocate):
            return _inside_allocation(self, parent.buffers)
        if not isinstance(parent, If | Block):
            return self
        control = (*self.control, *self.reads(own_expressions(parent)))
        if isinstance(parent, If):
            test = self.flatten(parent.condition if child is parent.then else negate(parent.condition))
            return replace(self, conditions=(*self.conditions, *conjuncts(test)), control=control)
        values = {it.var: self.flatten(it.binding) for it in parent.iterators}
        conditions = (*self.conditions, *conjuncts(self.flatten(parent.predicate)))
        starts = self.starts
        if child is not parent.body:
            starts = tuple(call("eq", values[it.var], it.start) for it in parent.iterators if it.kind == "reduce")
            conditions += starts
        blocks = (*self.blocks, parent)
        return replace(self, conditions=conditions, values=values, control=control, blocks=blocks, starts=starts)


_OUTSIDE = Context()


@lru_cache(maxsize=1 << 10)
def _inside_loop(context: Context, var: Var, start: Expr, stop: Expr, serial: int) -> Context:
    """A primitive rebuilds the loops around what it changes, and their contexts stay as they were."""
    level = Level(var, context.flatten(start), context.flatten(stop), serial)
    ranges = {**context.ranges, var: counted_range(level.start, level.stop, context.ranges)}
    control = (*context.control, *context.reads((start, stop))) if level.reads_memory else context.control
    levels, conditions, values = (*context.levels, level), context.conditions, context.values
    return Context(levels, conditions, values, ranges, context.allocations, control, context.blocks, context.starts)


@lru_cache(maxsize=1 << 8)
def _inside_allocation(context: Context, buffers: tuple[Buffer, ...]) -> Context:
    return replace(context, allocations={**context.allocations, **dict.fromkeys(buffers, len(context.levels))})


@dataclass(frozen=True, eq=False)
class Site:
    """A store in its context. What decides whether it runs counts among its reads."""

    store: Store
    context: Context
    serial: int

    @property
    def block(self) -> Block:
        return self.context.blocks[-1]

    def is_in(self, name: str) -> bool:
        return any(block.name == name for block in self.context.blocks)

    @cached_property
    def write(self) -> Access:
        update = as_update(self.store, self.block)
        indices = tuple(map(self.context.flatten, self.store.indices))
        return Access(self.store.buffer, indices, True, (), update.combiner if update else None)

    @cached_property
    def reads(self) -> list[Access]:
        found = list(self.context.control)
        element = Load(self.store.buffer, self.store.indices)
        flatten = self.context.flatten
        for load, conditions in guarded_loads(own_expressions(self.store)):
            combiner = self.write.combiner if load is element else None
            indices = tuple(map(flatten, load.indices))
            found.append(Access(load.buffer, indices, False, tuple(map(flatten, conditions)), combiner))
        return found

    @property
    def accesses(self) -> list[Access]:
        return [*self.reads, self.write]


Use: TypeAlias = tuple[Site, Access]


def walk(root: Stmt, context: Context) -> Iterator[tuple[Stmt, Context, int]]:
    """Every statement in program order, with its context and a serial number."""
    pending = [(root, context)]
    serial = 0
    while pending:
        stmt, around = pending.pop()
        serial += 1
        yield stmt, around, serial
        pending.extend((child, around.enter(stmt, child, serial)) for child in reversed(children(stmt)))


def sites(root: Stmt, context: Context) -> list[Site]:
    """The stores of one execution of `root`."""
    found = walk(root, replace(context, control=()) if context.control else context)
    return [Site(stmt, around, serial) for stmt, around, serial in found if isinstance(stmt, Store)]


def uses_by_buffer(found: Iterable[Site]) -> dict[Buffer, list[Use]]:
    uses: dict[Buffer, list[Use]] = {}
    for site in found:
        for access in site.accesses:
            uses.setdefault(access.buffer, []).append((site, access))
    return uses
