"""Turns a scheduled program's body into the plain form that the emitter reads."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from edgec.codegen.bounds import check_bounds_once
from edgec.codegen.buffers import promote_scalars
from edgec.codegen.masking import mask_branches
from edgec.codegen.straight import join_steps
from edgec.codegen.strips import MOST_LANES, count_carried, cut_strips
from edgec.codegen.tables import tabulate
from edgec.intrinsics.registry import find_intrinsic
from edgec.ir.expr import FALSE, ZERO, Buffer, Call, Const, Expr, Var, call, conjoin, conjuncts
from edgec.ir.flatten import flatten, guarded, loop_range
from edgec.ir.linear import Interval, Linear, Ranges, bounds, is_index, linearize
from edgec.ir.simplify import simplify
from edgec.ir.sizes import dense_strides, largest
from edgec.ir.stmt import Block, If, Loop, Stmt, Store
from edgec.ir.visit import allocated, children, map_buffers, map_children, statements, substitute_in
from edgec.target import Target


def lower_blocks(body: Stmt, target: Target) -> tuple[Stmt, dict[Buffer, NDArray[Any]]]:
    """No blocks but the markers of intrinsics, and every unrolled or vectorized loop of a small constant extent.

    Also returns the tables that it has worked out.
    """
    ranges: dict[Var, Interval] = {}

    def visit(stmt: Stmt) -> Stmt:
        if isinstance(stmt, Block):
            intrinsic = find_intrinsic(str(stmt.annotations["intrinsic"]))
            return _guard_routine(stmt, intrinsic.semantics is None, ranges) if intrinsic.routine else stmt
        if isinstance(stmt, Loop):
            if stmt.kind in ("unrolled", "vectorized"):
                stmt = with_fixed_extent(stmt, ranges)
            ranges[stmt.var] = loop_range(stmt, ranges)
        return map_children(stmt, visit)

    body, tables = tabulate(count_carried(flatten(body, keep=lambda block: "intrinsic" in block.annotations)))
    body = cut_strips(check_bounds_once(promote_scalars(with_hoisted_guards(body)), target), target)
    return with_hoisted_guards(join_steps(mask_branches(visit(body)))), tables


def with_hoisted_guards(body: Stmt) -> Stmt:
    return _guard(*_hoist_guards(body))


def _guard(conditions: list[Expr], stmt: Stmt) -> Stmt:
    return guarded(conjoin(conditions), stmt)


def _hoist_guards(stmt: Stmt) -> tuple[list[Expr], Stmt]:
    """The conditions on outer indices that all of a statement stands under, and the statement without them."""
    if isinstance(stmt, If) and stmt.otherwise is None and not stmt.condition.reads_memory:
        inner, then = _hoist_guards(stmt.then)
        return list(dict.fromkeys([*conjuncts(stmt.condition), *inner])), then
    if isinstance(stmt, Store | Block):
        return [], stmt
    parts = [_hoist_guards(child) for child in children(stmt)]
    common = [] if isinstance(stmt, If) or not parts else parts[0][0]
    common = [test for test in common if all(test in conditions for conditions, _ in parts)]
    if isinstance(stmt, Loop):
        common = [test for test in common if stmt.var not in test.variables and not stmt.stop.reads_memory]
    remaining = iter([_guard([test for test in conditions if test not in common], rest) for conditions, rest in parts])
    return common, map_children(stmt, lambda _: next(remaining))


def _limits(stop: Expr) -> Iterator[Expr]:
    """The expressions of which `stop` is the least."""
    form = linearize(stop)
    for atom, scale in form.terms.items():
        if isinstance(atom, Call) and atom.op == ("min" if scale > 0 else "max"):
            rest = form.plus(Linear({atom: scale}), -1)
            for arg in atom.args:
                yield from _limits(rest.plus(linearize(arg), scale).expr())
            return
    yield stop


def with_fixed_extent(loop: Loop, ranges: Ranges) -> Loop:
    if loop.extent is not None:
        return loop
    if loop.start.reads_memory or loop.stop.reads_memory:
        return replace(loop, kind="serial")
    lengths = list(_limits(simplify(loop.stop - loop.start, ranges)))
    longest = min(bounds(length, ranges)[1] for length in lengths)
    if longest > MOST_LANES:
        return replace(loop, kind="serial")
    step = Var(loop.var.name)
    inside = conjoin(call("lt", step, length) for length in lengths)
    body = guarded(inside, substitute_in(loop.body, {loop.var: loop.start + step}))
    return Loop(step, ZERO, Const(max(longest, 0)), body, loop.kind, loop.annotations)


def _guard_routine(block: Block, is_opaque: bool, ranges: Ranges) -> Stmt:
    """A user's routine runs on whole tiles; a tile that a guard cuts runs the scalar body."""
    inner = {stmt.var: loop_range(stmt, ranges) for stmt in statements(block) if isinstance(stmt, Loop)}
    tests = [test for stmt in statements(block) if isinstance(stmt, If) for test in conjuncts(stmt.condition)]
    if is_opaque:  # an init, and what depends on data, are part of what it is trusted to compute
        tests = [test for test in tests if not (test.reads_memory or (isinstance(test, Call) and test.op == "eq"))]
    whole = [_holds_throughout(test, inner) for test in tests]
    return guarded(simplify(conjoin(whole), ranges), block, block.body)


def _holds_throughout(condition: Expr, inner: Ranges) -> Expr:
    if not (isinstance(condition, Call) and condition.op in ("lt", "le") and is_index(condition.args[0])):
        return FALSE
    gap = linearize(condition.args[1] - condition.args[0])
    varying = Linear({atom: scale for atom, scale in gap.terms.items() if not atom.variables.isdisjoint(inner)})
    if condition.reads_memory or any(not atom.variables <= inner.keys() for atom in varying.terms):
        return FALSE
    return call(condition.op, -varying.bounds(inner)[0], gap.plus(varying, -1).expr())


def with_fixed_strides(body: Stmt) -> Stmt:
    """Lays each of the kernel's own buffers out for its largest sizes, so that no address holds a product of them."""
    sized = (buffer for buffer in allocated(body) if not buffer.is_fixed)
    return map_buffers(body, {b: replace(b, layout=dense_strides(list(map(largest, b.shape)))) for b in sized})
