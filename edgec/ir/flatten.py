"""Removes blocks, leaving plain loops, conditions and stores."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from edgec.ir.expr import FALSE, TRUE, Expr, Var, call, conjoin
from edgec.ir.linear import Interval, counted_range
from edgec.ir.simplify import simplify
from edgec.ir.stmt import Block, If, Loop, Seq, Stmt, Store, seq
from edgec.ir.visit import map_children, statements, substitute


def loop_range(loop: Loop, ranges: Mapping[Var, Interval]) -> Interval:
    return counted_range(loop.start, loop.stop, ranges)


def loop_ranges(root: Stmt) -> dict[Var, Interval]:
    """The range of every loop variable in a statement."""
    ranges: dict[Var, Interval] = {}
    for loop in statements(root):
        if isinstance(loop, Loop):
            low, high = loop_range(loop, ranges)
            earlier = ranges.get(loop.var, (low, high))
            ranges[loop.var] = min(low, earlier[0]), max(high, earlier[1])
    return ranges


def guarded(condition: Expr, then: Stmt, otherwise: Stmt | None = None) -> Stmt:
    if condition is FALSE:
        return otherwise or Seq(())
    return then if condition is TRUE else If(condition, then, otherwise)


def flatten(
    root: Stmt, ranges: Mapping[Var, Interval] | None = None, keep: Callable[[Block], bool] = lambda block: False
) -> Stmt:
    """Puts bindings into the bodies and simplifies. A block to `keep` stays as a marker with no iterators."""
    known = dict(ranges or {})

    def visit(stmt: Stmt, values: Mapping[Var, Expr]) -> Stmt:
        def bound(expr: Expr) -> Expr:
            return simplify(substitute(expr, values), known)

        match stmt:
            case Store():
                return Store(stmt.buffer, tuple(map(bound, stmt.indices)), bound(stmt.value))
            case Loop():
                start, stop = bound(stmt.start), bound(stmt.stop)
                known[stmt.var] = counted_range(start, stop, known)
                return Loop(stmt.var, start, stop, visit(stmt.body, values), stmt.kind, stmt.annotations)
            case If():
                otherwise = stmt.otherwise and visit(stmt.otherwise, values)
                return guarded(bound(stmt.condition), visit(stmt.then, values), otherwise)
            case Block():
                inner = {it.var: bound(it.binding) for it in stmt.iterators}
                body = visit(stmt.body, inner)
                if keep(stmt):
                    body = Block(stmt.name, (), body, annotations=stmt.annotations)
                if stmt.init is not None:
                    first = (call("eq", inner[it.var], it.start) for it in stmt.iterators if it.kind == "reduce")
                    body = seq([guarded(simplify(conjoin(first), known), visit(stmt.init, inner)), body])
                return guarded(bound(stmt.predicate), body)
        return map_children(stmt, lambda child: visit(child, values))

    return visit(root, {})


def perfect_nest(stmt: Stmt) -> tuple[list[Loop], Stmt]:
    """The loops that directly enclose one another from here, and what is inside them."""
    loops = []
    while isinstance(stmt, Loop):
        loops.append(stmt)
        stmt = stmt.body
    return loops, stmt
