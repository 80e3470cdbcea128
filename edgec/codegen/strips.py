"""Cuts loops into strips of lanes or of unrolled copies, and gives sums, scans and searches their vector forms."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from edgec.analysis.lanes import COPIES, LANES, REDUCES, Scan, Search, scans, searches, top_level
from edgec.analysis.updates import Update, folded_into
from edgec.codegen.buffers import is_inside, only_element, sure_writes
from edgec.codegen.narrowing import running_type, short_sums, summed_together
from edgec.ir.expr import ZERO, Buffer, Call, Const, Expr, Load, Var, call, cast
from edgec.ir.flatten import flatten, loop_range
from edgec.ir.linear import Interval, Ranges, bounds
from edgec.ir.simplify import simplify
from edgec.ir.stmt import Allocate, Block, If, Loop, LoopKind, Stmt, Store, allocate, seq
from edgec.ir.visit import (
    buffers_written,
    children,
    loads,
    loops,
    map_children,
    own_expressions,
    redirect,
    statements,
    substitute,
    substitute_in,
)
from edgec.target import Target

_CARRIED = "scans and searches"
_FEW_STRIPS = 4  # of a sum, which then need no loop
_SCALAR_SUMS = 4  # enough to cover the latency of an addition
MOST_LANES, _DEFAULT_LANES = 64, 16


class _Partial(NamedTuple):
    """Sums that stay in the lanes of a loop until an outer one ends. `group` neighbouring lanes share each."""

    element: Load
    sums: Buffer
    group: int
    update: Update


def strip_width(loop: Loop, ranges: Ranges) -> int:
    """0 for a loop that stays as it is."""
    width = loop.annotations.get(COPIES if loop.kind == "serial" else LANES, 0)
    if (
        not isinstance(width, int)
        or loop.kind == "unrolled"
        or loop.is_while
        or loop.start.reads_memory
        or loop.stop.reads_memory
    ):
        return 0
    length = simplify(loop.stop - loop.start, ranges)
    longest = bounds(length, ranges)[1]
    if loop.kind == "vectorized" and width <= 0:
        is_whole = longest <= (MOST_LANES if isinstance(length, Const) else _DEFAULT_LANES)
        width = 0 if is_whole and not loop.annotations.get(REDUCES) else _DEFAULT_LANES
    return max(0, min(width, longest, 4 * MOST_LANES))


def _strip_kind(loop: Loop) -> LoopKind:
    """A sum that has copies as well as lanes adds them up in scalars."""
    return "unrolled" if loop.kind == "serial" or COPIES in loop.annotations else "vectorized"


def _carried(loop: Loop) -> int:
    return len(scans(loop)) + len(searches(loop)) if loop.annotations.get(REDUCES) else 0


def count_carried(stmt: Stmt) -> Stmt:
    """Notes the scans and searches that made a loop legal. It stays scalar if a later pass hides one."""
    if isinstance(stmt, Loop) and (count := _carried(stmt)):
        stmt = replace(stmt, annotations={**stmt.annotations, _CARRIED: count})
    return map_children(stmt, count_carried)


def cut_strips(body: Stmt, target: Target) -> Stmt:
    def visit(stmt: Stmt, ranges: Ranges, partials: Mapping[Var, Sequence[_Partial]]) -> Stmt:
        if isinstance(stmt, Block | Store):
            return stmt
        if not isinstance(stmt, Loop):
            return map_children(stmt, lambda child: visit(child, ranges, partials))
        inside = {**ranges, stmt.var: loop_range(stmt, ranges)}
        taken = {partial.element.buffer for found in partials.values() for partial in found}
        own = list(_partial_sums(stmt, ranges, taken, target))
        for var, partial in own:
            partials = {**partials, var: [*partials.get(var, ()), partial]}
        loop = replace(stmt, body=visit(stmt.body, inside, partials))
        result = _strips(loop, ranges, partials.get(loop.var, ()), target)
        for var, partial in own:
            result = _around(result, partial, next(_strip_kind(each) for each in loops(stmt) if each.var is var))
        return result

    return visit(body, {}, {})


def _across(count: int, body: Callable[[Var], Stmt]) -> Loop:
    return Loop(lane := Var("lane"), ZERO, Const(count), body(lane), "vectorized")


def _joined(element: Load, update: Update, term: Expr) -> Store:
    return Store(element.buffer, element.indices, Call(update.combiner, (element, cast(term, element.dtype))))


def _around(stmt: Stmt, partial: _Partial, kind: LoopKind) -> Stmt:
    """Starts the partial sums before a statement, and joins them after it."""
    element, sums, _, update = partial
    identity = Const(update.identity.value, sums.dtype)
    if kind == "unrolled":
        parts = [Load(sums, (Const(n),)) for n in range(sums.size)]
        start = seq(Store(sums, part.indices, identity if n else element) for n, part in enumerate(parts))
        finish: Stmt = Store(element.buffer, element.indices, _tree(update, parts))
    else:
        start = _across(sums.size, lambda lane: Store(sums, (lane,), identity))
        finish = _across(sums.size, lambda lane: _joined(element, update, Load(sums, (lane,))))
    return Allocate((sums,), seq([start, stmt, finish]))


def _joined_early(partial: _Partial) -> Iterator[Store]:
    """Joins the scalars early, so that the last iterations hide the wait."""
    sums, update = partial.sums, partial.update
    nothing = Const(-0.0, sums.dtype) if update.combiner == "add" else update.identity
    yield Store(sums, (ZERO,), _tree(update, [Load(sums, (Const(n),)) for n in range(sums.size)]))
    yield from (Store(sums, (Const(n),), nothing) for n in range(1, sums.size))


def _tree(update: Update, terms: Sequence[Expr]) -> Expr:
    half = len(terms) // 2
    return Call(update.combiner, (_tree(update, terms[:half]), _tree(update, terms[half:]))) if half else terms[0]


def _pieces(loop: Loop, width: int, ranges: Ranges) -> Iterator[tuple[Expr, Expr, int]]:
    """The start, the number of strips and their width: whole strips, and then narrower ones for the rest."""
    start, length = loop.start, simplify(call("max", loop.stop - loop.start, 0), ranges)
    if isinstance(length, Const):
        widths = [width, length.value % width]
    else:
        widths = [width, *(n for n in (16, 4, 1) if n < width and width % n == 0)]
    for each in filter(None, widths):
        count = simplify(length // each, ranges)
        if count is not ZERO:
            yield start, count, each
        start, length = simplify(start + count * each, ranges), simplify(length % each, ranges)


def _strips(loop: Loop, ranges: Ranges, partials: Sequence[_Partial], target: Target) -> Stmt:
    if not (width := strip_width(loop, ranges)):
        return loop
    kind = _strip_kind(loop)
    if kind == "vectorized" and _carried(loop) < int(loop.annotations.get(_CARRIED, 0)):
        return replace(loop, kind="serial", annotations={})
    found = searches(loop) if loop.annotations.get(REDUCES) else []
    parts: list[Stmt] = []
    for start, count, lanes in _pieces(loop, width, ranges):
        strip, lane = Var(f"{loop.var.name}_strip"), Var(loop.var.name)
        body = loop.body
        if kind == "unrolled" and lanes == 1 < width:
            parts += [store for partial in partials for store in _joined_early(partial)]
        for partial in partials if lanes > 1 or kind == "unrolled" else ():
            place = lane % partial.sums.size if kind == "unrolled" else lane // partial.group
            body = _in_partial_sums(body, partial, Load(partial.sums, (place,)))
        inner: Stmt = Loop(lane, ZERO, Const(lanes), body, kind, {REDUCES: loop.annotations.get(REDUCES, False)})
        if loop.annotations.get(REDUCES) and lanes > 1 and kind == "vectorized":
            inner = _scanned(replace(loop, body=body), lane, lanes, target)
        notes = loop.annotations if not parts else {}
        outer: LoopKind = "parallel" if loop.kind == "parallel" and not parts else "serial"
        outer = "unrolled" if partials and isinstance(count, Const) and count.value <= _FEW_STRIPS else outer
        piece: Stmt = Loop(
            strip, ZERO, count, inner, outer, {k: v for k, v in notes.items() if k not in (LANES, COPIES)}
        )
        for search in found if lanes > 1 else ():
            piece = _searched(piece, search, lane, lanes)
        piece = substitute_in(piece, {loop.var: start + strip * lanes + lane})
        parts.append(flatten(piece, ranges, keep=lambda _: True))
    return seq(parts)


def _in_partial_sums(stmt: Stmt, partial: _Partial, own: Load) -> Stmt:
    element = partial.element
    if own.dtype == element.dtype:
        return redirect(stmt, element.buffer, own.buffer, lambda _: own.indices)
    if isinstance(stmt, Store) and stmt.buffer is element.buffer and (update := folded_into(stmt.value, element)):
        return _joined(own, update, update.term)
    return map_children(stmt, lambda child: _in_partial_sums(child, partial, own))


def _partial_sums(loop: Loop, ranges: Ranges, taken: set[Buffer], target: Target) -> Iterator[tuple[Var, _Partial]]:
    """For each element that the loop only adds to, from the lanes of one loop: that loop's variable."""
    if not any(isinstance(stmt, Loop) and stmt.annotations.get(REDUCES) for stmt in statements(loop)):
        return
    if any(isinstance(stmt, Loop) and stmt.kind == "parallel" for stmt in statements(loop)):
        return
    for buffer in buffers_written(loop):
        element, holders = only_element(loop, buffer), list(_innermost_lanes(loop, buffer, None, ranges))
        if buffer in taken or element is None or len({holder for _, holder, _ in holders}) != 1:
            continue
        updates = [
            folded_into(s.value, element) if isinstance(s, Store) and s.buffer is buffer else None for s, *_ in holders
        ]
        _, holder, around = holders[0]
        if holder is None or not holder.annotations.get(REDUCES) or not all(updates) or not updates[0]:
            continue
        width = strip_width(holder, around)
        is_repeated = holder is not loop or holder.extent != width
        is_safe = is_inside(element, ranges) or element in sure_writes(loop)
        if width > 1 and is_repeated and is_safe and len({update.combiner for update in updates if update}) == 1:
            group = min(summed_together(update, target) for update in updates if update)
            dtype, inner = buffer.dtype, (span for var, span in around.items() if var not in (*ranges, holder.var))
            if _strip_kind(holder) == "unrolled":
                group = -(-width // _SCALAR_SUMS)
            elif len(updates) == 1 and holder.extent:
                steps = math.prod(high - low + 1 for low, high in inner) * -(-holder.extent // width)
                dtype, group = short_sums(updates[0], steps, target) or (dtype, group)
            sums = Buffer(f"{buffer.name}.partial", (-(-width // group),), dtype, "register")
            yield holder.var, _Partial(element, sums, group, updates[0])


def _innermost_lanes(
    stmt: Stmt, buffer: Buffer, holder: Loop | None, ranges: Ranges
) -> Iterator[tuple[Stmt, Loop | None, Ranges]]:
    """Each statement that touches the buffer, with the innermost vectorized loop around it."""
    is_written = isinstance(stmt, Store) and stmt.buffer is buffer
    if is_written or any(load.buffer is buffer for load in loads(*own_expressions(stmt))):
        yield stmt, holder, ranges
    inside: dict[Var, Interval] = dict(ranges)
    if isinstance(stmt, Loop):
        holder, inside[stmt.var] = stmt if stmt.kind == "vectorized" else holder, loop_range(stmt, ranges)
    for child in children(stmt):
        yield from _innermost_lanes(child, buffer, holder, inside)


def _scanned(loop: Loop, lane: Var, lanes: int, target: Target) -> Stmt:
    """One strip, in which each scan takes a few steps across the lanes."""
    parts, buffers, after = list(top_level(loop)), list[Buffer](), list[Stmt]()
    for scan in reversed(scans(loop)):
        steps, buffer = _scan_steps(scan, loop.var, lane, lanes, target), scan.store.buffer
        buffers += [step.buffer for step in steps]
        place, result = parts.index(scan.store), Load(steps[-1].buffer, (lane,))
        if scan.previous.indices == scan.store.indices:
            rest = [redirect(part, buffer, result.buffer, lambda _: (lane,)) for part in parts[place + 1 :]]
            after.append(Store(buffer, scan.store.indices, Load(result.buffer, (Const(lanes - 1),))))
        else:
            rest = [replace(scan.store, value=result), *parts[place + 1 :]]
        parts[place:] = [*steps, *rest]
    body = replace(loop.body, body=seq(parts)) if isinstance(loop.body, Allocate) else seq(parts)
    return allocate(buffers, seq([Loop(lane, ZERO, Const(lanes), body, "vectorized", {REDUCES: True}), *after]))


def _scan_steps(scan: Scan, var: Var, lane: Var, lanes: int, target: Target) -> list[Store]:
    """Within a register each adds its neighbours; beyond that, the last lane of the block before."""
    steps: list[Store] = []

    def step(value: Expr) -> Buffer:
        buffer = Buffer(f"{scan.store.buffer.name}.scan{len(steps)}", (lanes,), value.dtype, "register")
        steps.append(Store(buffer, (lane,), value))
        return buffer

    dtype = running_type(scan.update, lanes)
    block, identity = target.isa.lanes(dtype), Const(scan.update.identity.value, dtype)
    latest, reach = step(cast(scan.update.term, dtype)), 1
    while reach < lanes:
        own, join = Load(latest, (lane,)), scan.update.combiner
        if reach < block:
            earlier = call("select", call("le", reach, lane % block), Load(latest, (lane - reach,)), identity)
            latest = step(Call(join, (own, earlier)))
        else:
            joined = Call(join, (own, Load(latest, (lane // reach * reach - 1,))))
            latest = step(call("select", call("le", reach, lane % (2 * reach)), joined, own))
        reach *= 2
    step(
        Call(
            scan.update.combiner,
            (substitute(scan.previous, {var: var - lane}), cast(Load(latest, (lane,)), scan.previous.dtype)),
        )
    )
    return steps


def _searched(piece: Stmt, search: Search, lane: Var, lanes: int) -> Stmt:
    """Each lane searches by itself. Halves then play off, and a tie goes to the earlier place."""
    own = {e: Buffer(f"{e.buffer.name}.lanes", (lanes,), e.dtype, "register") for e in search.kept}
    for element, buffer in own.items():
        piece = redirect(piece, element.buffer, buffer, lambda _: (lane,))
    parts = [_across(lanes, lambda at: seq(Store(buffer, (at,), element) for element, buffer in own.items())), piece]
    test = search.test.condition
    assert isinstance(test, Call)

    def play(at: Var, distance: int) -> Stmt:
        mine, theirs = ({e: Load(b, (at + offset,)) for e, b in own.items()} for offset in (0, distance))
        pair = mine[search.best], theirs[search.best]
        is_better = Call("lt", pair if test.args[0] is search.best else pair[::-1])
        if search.place:
            is_earlier = call("and", Call("eq", pair), call("lt", theirs[search.place], mine[search.place]))
            is_better = Call("or", (is_better, is_earlier))
        return If(is_better, seq(Store(b, (at,), theirs[e]) for e, b in own.items()))

    while lanes > 1:
        half, lanes = lanes // 2, lanes - lanes // 2
        parts.append(_across(half, lambda at: play(at, lanes)))  # noqa: B023
    parts += [Store(element.buffer, element.indices, Load(buffer, (ZERO,))) for element, buffer in own.items()]
    return Allocate(tuple(own.values()), seq(parts))
