"""Turns a branch on data that differ from lane to lane into selects, so that both sides run in vectors."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from edgec.analysis.facts import Facts
from edgec.analysis.lanes import REDUCES
from edgec.analysis.sites import Context, walk
from edgec.analysis.updates import folded_into
from edgec.ir.dtypes import BOOL
from edgec.ir.expr import Buffer, Call, Const, Expr, Load, call, conjoin, conjuncts
from edgec.ir.flatten import guarded
from edgec.ir.stmt import Allocate, Block, If, Loop, Seq, Stmt, Store, seq
from edgec.ir.visit import buffers_written, loads, map_children, statements


def mask_branches(body: Stmt) -> Stmt:
    """A branch stays, and runs lane by lane, if a side holds a loop with its own bounds or a store that may stray."""
    numbers = count()

    def visit(stmt: Stmt, context: Context, lanes: dict[Loop, int]) -> Stmt:
        if isinstance(stmt, Block | Store):
            return stmt
        if isinstance(stmt, Loop) and stmt.kind == "vectorized":
            lanes = {**lanes, stmt: len(context.levels)}
        if lanes and isinstance(stmt, Loop) and stmt.is_while:
            return stmt
        parent = stmt
        stmt = map_children(parent, lambda child: visit(child, context.enter(parent, child), lanes))
        if not (lanes and isinstance(stmt, If) and stmt.condition.reads_memory):
            return stmt
        first = min(lanes.values())
        if stmt.condition.variables.isdisjoint(loop.var for loop in lanes) and all(
            context.allocations.get(load.buffer, 0) <= first for load in loads(stmt.condition)
        ):
            return stmt
        plain = [] if stmt.otherwise else [test for test in conjuncts(stmt.condition) if not test.reads_memory]
        stmt = replace(stmt, condition=conjoin(test for test in conjuncts(stmt.condition) if test not in plain))
        context = replace(context, conditions=(*context.conditions, *plain))
        return guarded(conjoin(plain), _merged(stmt) or _masked(stmt, context, lanes, numbers))

    return visit(body, Context(), {})


def _merged(branch: If) -> Stmt | None:
    """Where both sides store to the same elements."""
    sides = [side.stmts if isinstance(side, Seq) else (side,) for side in (branch.then, branch.otherwise)]
    tested, merged = {load.buffer for load in loads(branch.condition)}, list[Store]()
    for a, b in zip(*sides, strict=False):
        if isinstance(a, Store) and isinstance(b, Store) and Load(a.buffer, a.indices) is Load(b.buffer, b.indices):
            merged.append(replace(a, value=call("select", branch.condition, a.value, b.value)))
    is_whole = len(merged) == len(sides[0]) == len(sides[1])
    return seq(merged) if is_whole and tested.isdisjoint(store.buffer for store in merged[:-1]) else None


def _masked(branch: If, context: Context, lanes: dict[Loop, int], numbers: Iterator[int]) -> Stmt:
    inner = {buffer for stmt in statements(branch) if isinstance(stmt, Allocate) for buffer in stmt.buffers}
    for stmt, around, _ in walk(branch, context):
        is_open = isinstance(stmt, Loop) and (stmt.start.reads_memory or stmt.stop.reads_memory or stmt.is_while)
        is_left = isinstance(stmt, If) and stmt is not branch and stmt.condition.reads_memory
        if is_open or is_left or isinstance(stmt, Block):
            return branch
        if isinstance(stmt, Store) and not _stays_inside(stmt, around):
            return branch
    mask = Buffer(f"mask{next(numbers)}", (), BOOL, "register")
    is_steady = set(buffers_written(branch)).isdisjoint(load.buffer for load in loads(branch.condition))
    flag = branch.condition if is_steady else Load(mask, ())

    def side(stmt: Stmt, taken: bool) -> Stmt:
        if not isinstance(stmt, Store):
            return map_children(stmt, lambda child: side(child, taken))

        def chosen(value: Expr, other: Expr) -> Expr:
            return call("select", flag, *((value, other) if taken else (other, value)))

        element = Load(stmt.buffer, stmt.indices)
        if stmt.buffer in inner:
            return replace(stmt, value=chosen(stmt.value, Const(0, element.dtype)))
        outside = context.allocations.get(stmt.buffer, 0)
        is_shared = any(loop.annotations.get(REDUCES) and outside <= depth for loop, depth in lanes.items())
        if (is_shared or element.dtype.is_integer) and (update := folded_into(stmt.value, element)):
            return replace(stmt, value=Call(update.combiner, (element, chosen(update.term, update.identity))))
        return replace(stmt, value=chosen(stmt.value, element))

    sides = seq([side(branch.then, True), side(branch.otherwise or Seq(()), False)])
    return sides if is_steady else Allocate((mask,), seq([Store(mask, (), branch.condition), sides]))


def _stays_inside(store: Store, context: Context) -> bool:
    """Whatever the data say, since a lane that does not take the branch stores what was there."""
    facts = Facts(context.ranges, [test for test in context.known if not test.reads_memory])
    return all(
        not index.reads_memory and facts.proves(call("le", 0, index)) and facts.proves(call("lt", index, extent))
        for index, extent in zip(store.indices, store.buffer.shape, strict=True)
    )
