"""Reshapes a kernel's own buffers: to one register, to what an execution touches, or to a part for each lane."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import pairwise

from edgec.analysis.lanes import REDUCES
from edgec.analysis.sites import Context, guarded_loads
from edgec.ir.expr import Buffer, Expr, Load, Var
from edgec.ir.flatten import loop_ranges
from edgec.ir.linear import Linear, Ranges, bounds, is_index, linearize
from edgec.ir.simplify import flat_index, simplify
from edgec.ir.sizes import largest, least
from edgec.ir.stmt import Allocate, Block, Loop, Seq, Stmt, Store, allocate, seq
from edgec.ir.visit import accesses, buffers_written, children, map_children, own_expressions, redirect, statements

_MOST_TILE_BYTES = 128  # of a buffer that goes to registers unasked, for each lane


def is_inside(element: Load, ranges: Ranges) -> bool:
    spans = (bounds(simplify(index, ranges), ranges) for index in element.indices)
    return all(low >= 0 and high < least(n) for (low, high), n in zip(spans, element.buffer.shape, strict=True))


def sure_writes(stmt: Stmt) -> Iterator[Load]:
    """The elements that every execution of the statement writes."""
    if isinstance(stmt, Store):
        yield Load(stmt.buffer, stmt.indices)
    elif isinstance(stmt, Seq | Allocate) or (isinstance(stmt, Loop) and stmt.extent):
        for child in children(stmt):
            yield from sure_writes(child)


def only_element(stmt: Stmt, buffer: Buffer) -> Load | None:
    """The one element of the buffer that an execution of the statement touches, outside any intrinsic."""
    found = accesses(stmt, buffer)
    if len(found) != 1 or any(index.reads_memory for index in found[0].indices):
        return None
    for inner in statements(stmt):
        if isinstance(inner, Block) and accesses(inner, buffer):
            return None
        if isinstance(inner, Loop) and inner.var in found[0].variables:
            return None
        if isinstance(inner, Allocate) and buffer in inner.buffers:
            return None
    return found[0]


def _scalar(buffer: Buffer) -> Buffer:
    return Buffer(f"{buffer.name}.element", (), buffer.dtype, "register", buffer.bounds)


def promote_scalars(body: Stmt) -> Stmt:
    """Gives a register to an element that lives only within one iteration, and to one that a loop updates."""

    def visit(stmt: Stmt, context: Context, threads: frozenset[Var], summing: int) -> Stmt:
        """Lanes that sum may share an element of a buffer that fewer than `summing` loops lie outside."""
        if isinstance(stmt, Block | Store):
            return stmt
        if isinstance(stmt, Allocate):
            kept, inside = list[Buffer](), stmt.body
            for buffer in stmt.buffers:
                shrunk = _as_temporary(inside, buffer) if buffer.scope != "register" else None
                kept, inside = kept + [buffer] * (shrunk is None), shrunk or inside
            stmt = allocate(kept, inside)
            if not isinstance(stmt, Allocate):
                return visit(stmt, context, threads, summing)
        for buffer in buffers_written(stmt) if isinstance(stmt, Loop) and stmt.kind != "parallel" else ():
            element = (
                only_element(stmt, buffer)
                if buffer.scope != "register" and context.allocations.get(buffer, 0) >= summing
                else None
            )
            if element and (
                element in sure_writes(stmt) or (is_inside(element, context.ranges) and threads <= element.variables)
            ):
                if any(isinstance(each, Loop) and each.kind == "parallel" for each in statements(stmt)):
                    continue
                scalar = _scalar(buffer)
                loop = visit(redirect(stmt, buffer, scalar, lambda _: ()), context, threads, summing)
                steps = Store(scalar, (), element), loop, Store(buffer, element.indices, Load(scalar, ()))
                return Allocate((scalar,), Seq(steps))
        parent, threads = stmt, threads | ({stmt.var} if isinstance(stmt, Loop) and stmt.kind == "parallel" else set())
        summing = len(context.levels) + 1 if isinstance(stmt, Loop) and stmt.annotations.get(REDUCES) else summing
        result = map_children(parent, lambda child: visit(child, context.enter(parent, child), threads, summing))
        return _forwarded(result) if isinstance(result, Seq) else result

    return visit(body, Context(), frozenset(), 0)


def _as_temporary(stmt: Stmt, buffer: Buffer) -> Stmt | None:
    """With a scalar in place of a buffer that is first written, and then read at that element alone."""
    users = [child for child in children(stmt) if accesses(child, buffer)]
    if isinstance(stmt, Block) or any(load.buffer is buffer for load, _ in guarded_loads(own_expressions(stmt))):
        return None
    if len(users) == 1:
        inner = _as_temporary(users[0], buffer)
        if inner and isinstance(stmt, Allocate):
            return allocate(stmt.buffers, inner)
        return inner and map_children(stmt, lambda child: inner if child is users[0] else child)
    first = users[0] if users and isinstance(stmt, Seq) else None
    if not (isinstance(first, Store) and first.buffer is buffer and only_element(stmt, buffer)):
        return None
    is_shared = any(isinstance(each, Loop) and each.kind == "parallel" for each in statements(stmt))
    if is_shared or any(load.buffer is buffer for load, _ in guarded_loads([first.value])):
        return None
    return allocate((scalar := _scalar(buffer),), redirect(stmt, buffer, scalar, lambda _: ()))


def _forwarded(steps: Seq) -> Stmt:
    """A promoted element starts from what the statement before would have stored in it."""
    parts = list(steps.stmts)
    for place, (store, after) in enumerate(pairwise(steps.stmts)):
        if (
            isinstance(store, Store)
            and isinstance(after, Allocate)
            and isinstance(after.body, Seq)
            and after.body.stmts
        ):
            first, *rest = after.body.stmts
            is_promoted = isinstance(first, Store) and first.buffer.name == _scalar(store.buffer).name
            if is_promoted and isinstance(first, Store) and first.value is Load(store.buffer, store.indices):
                started = Seq((replace(first, value=store.value), *rest))
                parts[place : place + 2] = Seq(()), replace(after, body=started)
    return seq(parts)


def compact_buffers(body: Stmt, addressed: Collection[Buffer]) -> tuple[Stmt, dict[Buffer, Buffer]]:
    """Shrinks each buffer in memory to what one execution of its Allocate touches, and gives each lane its own.

    `addressed` are the buffers that cannot be in registers. Also returns the buffer that each new one stands for.
    """
    ranges, origins = loop_ranges(body), dict[Buffer, Buffer]()

    def visit(stmt: Stmt, outer: frozenset[Var], lanes: tuple[Loop, ...]) -> Stmt:
        if isinstance(stmt, Allocate):
            buffers, inside = [], stmt.body
            for origin in stmt.buffers:
                if (buffer := origin) in addressed or (outer and buffer.scope != "register"):
                    if not accesses(inside, buffer):
                        continue
                    buffer, inside = compacted(inside, buffer, outer, ranges)
                    if origin not in addressed and _suits_registers(inside, buffer):
                        buffer, inside = _renamed(inside, buffer, replace(buffer, scope="register"), ())
                if lanes:
                    shape = (*map(largest, buffer.shape), *(loop.extent or 1 for loop in lanes))
                    places = tuple(loop.var - loop.start for loop in lanes)
                    buffer, inside = _renamed(inside, buffer, replace(buffer, shape=shape, layout=None), places)
                buffers.append(buffer)
                origins[buffer] = origin
            return allocate(buffers, visit(inside, outer, lanes))
        if isinstance(stmt, Loop):
            outer, lanes = outer | {stmt.var}, (*lanes, stmt) if stmt.kind == "vectorized" else lanes
        return map_children(stmt, lambda child: visit(child, outer, lanes))

    return visit(body, frozenset(), ()), origins


def _renamed(body: Stmt, old: Buffer, new: Buffer, further: tuple[Expr, ...]) -> tuple[Buffer, Stmt]:
    return new, redirect(body, old, new, lambda indices: (*indices, *further))


def _suits_registers(body: Stmt, buffer: Buffer) -> bool:
    counters = {s.var for s in statements(body) if isinstance(s, Loop) and s.kind in ("serial", "parallel")}
    is_plain = not any(isinstance(s, Block) or (isinstance(s, Loop) and s.kind == "parallel") for s in statements(body))
    indices = [index for access in accesses(body, buffer) for index in access.indices]
    is_static = all(counters.isdisjoint(index.variables) and not index.reads_memory for index in indices)
    return is_plain and is_static and buffer.nbytes <= _MOST_TILE_BYTES


def _window(forms: list[Linear], extent: int, outer: frozenset[Var], ranges: Ranges) -> tuple[Linear, int]:
    """The start and the length of a range that holds every one of the indices while the outer variables stand."""
    fixed = {atom: c for atom, c in forms[0].terms.items() if atom.variables <= outer and is_index(atom)}
    spans = [form.plus(Linear(fixed), -1).bounds(ranges) for form in forms]
    low, high = min(low for low, _ in spans), max(high for _, high in spans)
    if high - low + 1 >= extent or any(atom.reads_memory for form in forms for atom in form.terms):
        return Linear(), extent
    return Linear(fixed, low), high - low + 1


def compacted(body: Stmt, buffer: Buffer, outer: frozenset[Var], ranges: Ranges) -> tuple[Buffer, Stmt]:
    found = accesses(body, buffer)
    boxes = [
        _window([linearize(access.indices[axis]) for access in found], extent, outer, ranges)
        for axis, extent in enumerate(map(largest, buffer.shape))
    ]
    start, length = _window([flat_index(access) for access in found], buffer.size, outer, ranges)
    is_flat = length < math.prod(extent for _, extent in boxes)
    small = replace(
        buffer, shape=(length,) if is_flat else tuple(extent for _, extent in boxes), scope="global", layout=None
    )

    def moved(indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
        if is_flat:
            return (flat_index(Load(buffer, indices)).plus(start, -1).expr(),)
        return tuple(linearize(index).plus(box[0], -1).expr() for index, box in zip(indices, boxes, strict=True))

    return small, redirect(body, buffer, small, moved)
