"""Turns a scheduled program's body into the plain form that the emitter reads."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace

from edgec.intrinsics.registry import find_intrinsic
from edgec.ir.expr import FALSE, ZERO, Buffer, Call, Const, Expr, Load, Var, call, conjoin, conjuncts
from edgec.ir.flatten import flatten, guarded, loop_range, loop_ranges
from edgec.ir.linear import Interval, Linear, Ranges, bounds, is_index, linearize
from edgec.ir.simplify import flat_index, simplify
from edgec.ir.sizes import dense_strides, largest
from edgec.ir.stmt import Allocate, Block, If, Loop, Stmt, Store
from edgec.ir.visit import (
    allocated,
    children,
    loads,
    map_buffers,
    map_children,
    map_expressions,
    own_expressions,
    rewrite,
    statements,
    substitute_in,
)

_MOST_LANES = 64
_STRIP = 16


def lower_blocks(body: Stmt) -> Stmt:
    """No blocks but the markers of intrinsics, and every unrolled or vectorized loop of a small constant extent."""
    ranges: dict[Var, Interval] = {}

    def visit(stmt: Stmt) -> Stmt:
        if isinstance(stmt, Block):
            intrinsic = find_intrinsic(str(stmt.annotations["intrinsic"]))
            return _guard_routine(stmt, intrinsic.semantics is None, ranges) if intrinsic.routine else stmt
        if isinstance(stmt, Loop):
            if stmt.kind in ("unrolled", "vectorized"):
                stmt = _with_fixed_extent(stmt, ranges)
            ranges[stmt.var] = loop_range(stmt, ranges)
        return map_children(stmt, visit)

    return _guard(*_hoist_guards(visit(flatten(body, keep=lambda block: "intrinsic" in block.annotations))))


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


def _with_fixed_extent(loop: Loop, ranges: Ranges) -> Loop:
    if loop.extent is not None and (loop.kind == "unrolled" or loop.extent <= _MOST_LANES):
        return loop
    if loop.start.reads_memory or loop.stop.reads_memory:
        return replace(loop, kind="serial")
    lengths = list(_limits(simplify(loop.stop - loop.start, ranges)))
    longest = min(bounds(length, ranges)[1] for length in lengths)
    if longest > _MOST_LANES and loop.kind == "unrolled":
        return replace(loop, kind="serial")
    inner, outer = Var(loop.var.name), Var(f"{loop.var.name}_strip")
    stripped = longest > (_MOST_LANES if loop.kind == "unrolled" else _STRIP)
    extent, step = (_STRIP, outer * _STRIP + inner) if stripped else (max(longest, 0), inner)
    inside = conjoin(call("lt", step, length) for length in lengths)
    body = guarded(inside, substitute_in(loop.body, {loop.var: loop.start + step}))
    fixed = Loop(inner, ZERO, Const(extent), body, loop.kind, loop.annotations)
    if not stripped:
        return fixed
    return Loop(outer, ZERO, simplify((loop.stop - loop.start + (_STRIP - 1)) // _STRIP, ranges), fixed)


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


def compact_buffers(body: Stmt, addressed: Collection[Buffer]) -> Stmt:
    """Shrinks each buffer in memory to what one execution of its Allocate touches.

    `addressed` are the buffers in register scope that must go to memory after all.
    """
    ranges = loop_ranges(body)

    def visit(stmt: Stmt, outer: frozenset[Var]) -> Stmt:
        if isinstance(stmt, Allocate):
            for buffer in stmt.buffers:
                if buffer in addressed or (outer and buffer.scope != "register"):
                    stmt = _compact(stmt, buffer, outer, ranges)
        inside = outer | {stmt.var} if isinstance(stmt, Loop) else outer
        return map_children(stmt, lambda child: visit(child, inside))

    return visit(body, frozenset())


def _window(forms: list[Linear], extent: int, outer: frozenset[Var], ranges: Ranges) -> tuple[Linear, int]:
    """The start and the length of a range that holds every one of the indices while the outer variables stand."""
    fixed = [
        {atom: c for atom, c in form.terms.items() if atom.variables <= outer and is_index(atom)} for form in forms
    ]
    spans = [form.plus(Linear(fixed[0]), -1).bounds(ranges) for form in forms]
    low, high = min(low for low, _ in spans), max(high for _, high in spans)
    if high - low + 1 >= extent or any(atom.reads_memory for form in forms for atom in form.terms):
        return Linear(), extent
    return Linear(fixed[0], low), high - low + 1


def _compact(allocation: Allocate, buffer: Buffer, outer: frozenset[Var], ranges: Ranges) -> Allocate:
    accesses = [Load(buffer, s.indices) for s in statements(allocation) if isinstance(s, Store) and s.buffer is buffer]
    everything = loads(*(expr for stmt in statements(allocation) for expr in own_expressions(stmt)))
    accesses += [load for load in everything if load.buffer is buffer]
    if not accesses:
        return replace(allocation, buffers=tuple(other for other in allocation.buffers if other is not buffer))
    boxes = [
        _window([linearize(access.indices[axis]) for access in accesses], extent, outer, ranges)
        for axis, extent in enumerate(map(largest, buffer.shape))
    ]
    start, length = _window([flat_index(access) for access in accesses], buffer.size, outer, ranges)
    small = replace(buffer, shape=tuple(extent for _, extent in boxes), scope="global", layout=None)
    is_flat = length < small.size
    small = replace(small, shape=(length,)) if is_flat else small

    def moved(indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
        if is_flat:
            return (flat_index(Load(buffer, indices)).plus(start, -1).expr(),)
        return tuple(linearize(index).plus(box[0], -1).expr() for index, box in zip(indices, boxes, strict=True))

    def load(node: Expr) -> Expr:
        return Load(small, moved(node.indices)) if isinstance(node, Load) and node.buffer is buffer else node

    def store(stmt: Stmt) -> Stmt:
        if isinstance(stmt, Store) and stmt.buffer is buffer:
            return Store(small, moved(stmt.indices), stmt.value)
        return map_children(stmt, store)

    body = store(map_expressions(allocation.body, lambda expr: rewrite(expr, load) if expr.reads_memory else expr))
    return Allocate(tuple(small if other is buffer else other for other in allocation.buffers), body)
