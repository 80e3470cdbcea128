"""Checks data once, where they bound a loop or fill a table of indices, in place of each index that follows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from edgec.analysis.facts import Facts
from edgec.analysis.lanes import COPIES, LANES, REDUCES
from edgec.analysis.sites import Context, guarded_loads, walk
from edgec.codegen.narrowing import unwidened
from edgec.ir.dtypes import INDEX, UINT32, DType
from edgec.ir.expr import ZERO, Buffer, Const, Expr, Load, Var, call, cast, conjoin
from edgec.ir.linear import Interval, Linear, bounds, linearize
from edgec.ir.simplify import simplify
from edgec.ir.sizes import least
from edgec.ir.stmt import Allocate, Block, If, Loop, Seq, Stmt, Store
from edgec.ir.visit import buffers_written, loads, loops, map_children, own_expressions, statements
from edgec.target import Target

TRUSTED = "checked bound"  # annotates a loop of one iteration, whose variable names a bound that has been checked
IN_RANGE = "checked extent"  # beside the name of a buffer there: none of its elements is so large
UNCHECKED = "unchecked bounds"  # annotates a loop that was to be vectorized
_LONGEST = 1 << 30


def check_bounds_once(body: Stmt, target: Target) -> Stmt:
    """A loop in which an index might leave its buffer runs in a plain copy, which checks each and reports it."""
    lanes = {loop.var for loop in loops(body) if loop.kind == "vectorized"}

    def visit(stmt: Stmt, context: Context) -> Stmt:
        if isinstance(stmt, Block | Store):
            return stmt
        if isinstance(stmt, Loop) and (stmt.start.reads_memory or stmt.stop.reads_memory):
            is_ragged = not lanes.isdisjoint((stmt.start + stmt.stop).variables)
            if is_ragged or (safe := _safe_range(stmt, context)) is None:
                noted = {**stmt.annotations, UNCHECKED: True} if stmt.kind == "vectorized" else stmt.annotations
                stmt = _plain(replace(stmt, annotations=noted), inside=False)
            else:
                return _versions(stmt, safe, context)
        parent = stmt
        return map_children(parent, lambda child: visit(child, context.enter(parent, child)))

    def whole(stmt: Stmt) -> Stmt:
        if isinstance(stmt, Seq | Allocate):
            return map_children(stmt, whole)
        fast = visit(stmt, Context())
        if table := _index_table(stmt, target):
            buffer, extent = table
            largest, at = (
                Load(Buffer(f"{buffer.name}.largest", (), DType.of("uint", buffer.dtype.bits), "register"), ()),
                Var("at"),
            )
            entry = Load(buffer, tuple(at // s % n for s, n in zip(buffer.strides, buffer.shape, strict=True)))
            update = Store(
                largest.buffer,
                (),
                call("max", largest, cast(simplify(entry, {at: (0, buffer.size - 1)}), largest.dtype)),
            )
            notes = {REDUCES: True, LANES: 8 * target.isa.lanes(buffer.dtype)}
            scan = Loop(at, ZERO, Const(buffer.size), update, "vectorized", notes)
            fast = Loop(Var("once"), ZERO, Const(1), fast, annotations={TRUSTED: buffer.name, IN_RANGE: extent})
            choice = If(call("le", largest, min(extent - 1, buffer.dtype.limits[1])), fast, _plain(stmt, inside=True))
            fast = Allocate((largest.buffer,), Seq((Store(largest.buffer, (), Const(0, largest.dtype)), scan, choice)))
        return fast

    def _versions(loop: Loop, safe: Interval, context: Context) -> Stmt:
        start, stop = loop.start, loop.stop
        first, length = Var("first"), Var("length")
        if start.reads_memory:
            values = {first: (start, safe), length: (stop - start, (0, safe[1] - safe[0]))}
            fast: Stmt = replace(loop, start=first, stop=first + length)
        else:
            values, fast = {length: (stop, safe)}, replace(loop, stop=length)
        held = {
            Buffer(f"{loop.var.name}.{var.name}", (), INDEX, "register", span): var for var, (_, span) in values.items()
        }
        for buffer, var in held.items():
            context = context.enter(Loop(var, Load(buffer, ()), Load(buffer, ()) + 1, fast), fast)
        fast = visit(fast, context)
        for buffer, var in held.items():
            fast = Loop(var, Load(buffer, ()), Load(buffer, ()) + 1, fast, annotations={TRUSTED: True})
        tests = [call("le", safe[0], start), call("le", start, stop), call("le", stop, safe[1])]
        if safe[0] == 0:  # a negative number is a large one, without its sign
            tests = [call("le", cast(start, UINT32), cast(stop, UINT32)), call("le", cast(stop, UINT32), safe[1])]
        choice = If(conjoin(tests[start is ZERO and safe[0] <= 0 :]), fast, _plain(loop, inside=True))
        return Allocate(tuple(held), Seq((*(Store(b, (), values[var][0]) for b, var in held.items()), choice)))

    return whole(body)


def _index_table(nest: Stmt, target: Target) -> tuple[Buffer, int] | None:
    """A buffer that gives innermost loops their indices, and is cheap to read once more; and their extent."""
    for stmt, context, _ in walk(nest, Context()):
        if not (isinstance(stmt, Store) and context.levels) or context.blocks:
            continue
        runs = math.prod(high - low + 1 for low, high in context.ranges.values())
        for element in (Load(stmt.buffer, stmt.indices), *loads(stmt.value)):
            for index, extent in zip(element.indices, element.buffer.shape, strict=True):
                if not isinstance(entry := unwidened(index), Load) or context.levels[-1].var not in entry.variables:
                    continue
                buffer, (low, high) = entry.buffer, bounds(entry, {})
                is_cheap = (
                    buffer.size <= runs
                    and buffer.nbytes <= target.model.l2.room
                    and buffer.is_fixed
                    and not (buffer.bits or buffer.layout)
                )
                is_steady = buffer.scope != "register" and buffer not in buffers_written(nest)
                if isinstance(extent, int) and (low < 0 or high >= extent > 0) and is_cheap and is_steady:
                    return buffer, extent
    return None


def _plain(stmt: Stmt, inside: bool) -> Stmt:
    if isinstance(stmt, Loop) and (stmt.start.reads_memory or stmt.stop.reads_memory or LANES in stmt.annotations):
        notes = {key: note for key, note in stmt.annotations.items() if key not in (LANES, COPIES, REDUCES)}
        stmt = replace(stmt, kind="parallel" if stmt.kind == "parallel" else "serial", annotations=notes)
    return map_children(stmt, lambda child: _plain(child, inside)) if inside else stmt


def _indices(loop: Loop, context: Context) -> Iterator[tuple[Expr, int, Context, tuple[Expr, ...]]]:
    """Those that follow the loop and read no data, with the extents of their axes and the conditions around them."""
    for stmt, around, _ in walk(loop.body, context.enter(loop, loop.body)):
        written = [(Load(stmt.buffer, stmt.indices), ())] if isinstance(stmt, Store) else []
        for element, tests in (*guarded_loads(own_expressions(stmt)), *written):
            for index, extent in zip(element.indices, element.buffer.shape, strict=True):
                if loop.var in index.variables and not index.reads_memory:
                    yield index, least(extent), around, (*around.conditions, *tests)


def _safe_range(loop: Loop, context: Context) -> Interval | None:
    """A start and a stop between which no index that follows the loop leaves its axis."""
    inner = [stmt for stmt in statements(loop.body) if isinstance(stmt, Loop)]
    if any(loop.var in end.variables and not end.reads_memory for each in inner for end in (each.start, each.stop)):
        return None
    low, high = -_LONGEST // 2, _LONGEST // 2
    for index, extent, around, tests in sorted(_indices(loop, context), key=lambda found: len(found[3])):
        facts = Facts({**around.ranges, loop.var: (low, high)}, [test for test in tests if not test.reads_memory])
        lowest, most = facts.bounds(index)
        if lowest < 0 or most >= extent:
            form = linearize(index)
            scale = form.terms.get(loop.var, 0)
            rest = form.plus(Linear({loop.var: scale}), -1)
            if not scale or loop.var in rest.expr().variables:
                return None
            lowest, most = rest.bounds(around.ranges)
            first, last = (-lowest, extent - 1 - most) if scale > 0 else (most - extent + 1, lowest)
            low, high = max(low, -(-first // abs(scale))), min(high, last // abs(scale))
            if low > high:
                return None
    return low, high + 1
