"""Turns a nest with bound loops into the code of one thread, and gives each of its buffers a kind of memory.

A program means what its loops compute in order. Bound loops are independent, so threads meet only between them:

    for b in blockIdx.x:                        b, t = blockIdx.x, threadIdx.x
        for t in threadIdx.x: S[t] = ...   ->   S[t] = ...
        B[b] = S[0] + S[1]                      barrier
                                                if t == 0: B[b] = S[0] + S[1]

Inside a loop over threads, a statement that would fill a shared buffer alike in every thread runs once for them all.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from edgec.analysis.dependences import unproved_independent
from edgec.analysis.exact import carried_dependence
from edgec.analysis.sites import Context, negate, sites
from edgec.codegen.buffers import compacted
from edgec.codegen.gpu.barriers import BARRIER, COMMIT, WAIT, WAITING, Piece, Touch, contested, in_order, signal
from edgec.codegen.gpu.chunks import COPY, with_chunk_copies
from edgec.codegen.gpu.fragments import LANES
from edgec.errors import ScheduleError
from edgec.ir.expr import ZERO, Buffer, Const, Expr, Var, call, conjoin
from edgec.ir.flatten import guarded, loop_ranges
from edgec.ir.gpu import BLOCK_AXES, STAGES, THREAD, THREAD_AXES, WARP, axis_of
from edgec.ir.linear import bounds
from edgec.ir.simplify import simplify
from edgec.ir.stmt import Allocate, Block, If, Loop, Seq, Stmt, Store, allocate, seq
from edgec.ir.visit import (
    accesses,
    allocated,
    blocks,
    buffers_read,
    buffers_written,
    children,
    loops,
    own_expressions,
    redirect,
    statements,
    substitute,
    substitute_in,
)


@dataclass(frozen=True)
class _Place:
    """Where a statement stands."""

    context: Context
    bound: tuple[Loop, ...] = ()  # outermost first
    values: Mapping[Var, Expr] = field(default_factory=dict)  # of their variables
    guards: tuple[Expr, ...] = ()  # conditions, which move inwards so that every thread reaches each barrier
    idle: tuple[Expr, ...] = ()  # the same, for threads beyond the end of a bound loop

    @property
    def threads(self) -> list[Loop]:
        return [loop for loop in self.bound if axis_of(loop) in THREAD_AXES]

    def enter(self, parent: Stmt, child: Stmt) -> _Place:
        return replace(self, context=self.context.enter(parent, child))

    def varies(self, *exprs: Expr) -> bool:
        """From thread to thread."""
        return any(loop.var in expr.variables for loop in self.threads for expr in exprs)


class ThreadCode:
    """`body` is in one loop for each axis. `shared` and `workspace` are the buffers that it does not allocate."""

    def __init__(self, nest: Stmt, aligned: Collection[Buffer]) -> None:
        self._ranges, self._aligned = loop_ranges(nest), aligned
        self._private: set[Buffer] = set()
        self.shared: list[Buffer] = []
        self.workspace: list[Buffer] = []
        self.extents = dict.fromkeys(BLOCK_AXES + THREAD_AXES, 1)
        for loop in loops(nest):
            if axis := axis_of(loop):
                self.extents[axis] = max(self.extents[axis], self._extent(loop))
        if any(LANES in loop.annotations for loop in loops(nest)) and self.extents[THREAD_AXES[0]] != WARP:
            raise ScheduleError(
                f"a kernel on the tensor cores has the {WARP} lanes of a warp on threadIdx.x. "
                "Split longer loops, and bind the rest to threadIdx.y or threadIdx.z."
            )
        _require_blocks_outermost(nest)
        self._axes = {axis: Var(axis) for axis in self.extents}
        body = self._visit(nest, _Place(Context(blocks=(Block("", (), nest),)))).code
        for axis in reversed(self.extents):
            body = Loop(self._axes[axis], ZERO, Const(self.extents[axis]), body, "parallel", {THREAD: axis})
        self.body = body

    def _extent(self, loop: Loop) -> int:
        return max(1, bounds(simplify(loop.stop - loop.start, self._ranges), self._ranges)[1])

    def _visit(self, stmt: Stmt, place: _Place) -> Piece:
        if not _has_bound_loops(stmt) and not any(buffer.scope == "shared" for buffer in allocated(stmt)):
            return self._alone(stmt, place)
        if any(expr.reads_memory for expr in own_expressions(stmt)):
            raise ScheduleError(
                "a condition or a bound that depends on data holds a bound loop or a shared buffer, so some threads "
                "might miss a barrier. Bind only the loops around it."
            )
        match stmt:
            case Loop():
                return self._bound(stmt, place) if axis_of(stmt) else self._serial(stmt, place)
            case Allocate():
                private, fills, rest = self._allocate(stmt, place)
                whole = in_order([*(replace(each, code=_completed(each.code)) for each in fills), *rest])
                return replace(whole, code=allocate(private, whole.code))
            case If():
                sides = zip(children(stmt), (stmt.condition, negate(stmt.condition)), strict=False)
                return in_order(
                    self._visit(side, replace(place.enter(stmt, side), guards=(*place.guards, test)))
                    for side, test in sides
                )
        return in_order(self._visit(child, place) for child in children(stmt))

    def _alone(self, stmt: Stmt, place: _Place) -> Piece:
        """Along the axes that no loop around it takes, only the first thread runs it."""
        taken, own = {axis_of(loop) for loop in place.bound}, {*self._private, *allocated(stmt)}
        first = [
            call("le", self._axes[axis], 0) for axis in THREAD_AXES if axis not in taken and self.extents[axis] > 1
        ]
        touches = frozenset(
            Touch(buffer, writes)
            for writes, buffers in ((False, buffers_read(stmt)), (True, buffers_written(stmt)))
            for buffer in buffers
            if buffer not in own
        )
        code = guarded(conjoin([*first, *place.idle, *place.guards]), stmt)
        return Piece(substitute_in(code, place.values), touches, touches)

    def _bound(self, loop: Loop, place: _Place) -> Piece:
        axis = str(axis_of(loop))
        for outer in (outer for outer in place.bound if axis_of(outer) == axis):
            if LANES in loop.annotations:
                raise ScheduleError(
                    f"loop {outer.var.name} takes threadIdx.x, which the tensor cores need for the lanes of a warp. "
                    "Bind it to threadIdx.y or threadIdx.z."
                )
            raise ScheduleError(
                f"loop {loop.var.name} is bound to {axis} inside loop {outer.var.name}, which is too, so the threads "
                "would race. Only a copy into shared scope that is the same for all of them may do that: "
                "bind the outer loops first, and then place the copy with compute_at."
            )
        values = {**place.values, loop.var: substitute(loop.start, place.values) + self._axes[axis]}
        inside = replace(place.enter(loop, loop.body), bound=(*place.bound, loop), values=values)
        test = call("lt", loop.var, loop.stop)
        if loop.extent is None or axis in BLOCK_AXES:
            inside = replace(inside, guards=(*place.guards, test))
        elif loop.extent < self.extents[axis]:
            inside = replace(inside, idle=(*place.idle, test))
        return self._visit(loop.body, inside).spread()

    def _serial(self, loop: Loop, place: _Place) -> Piece:
        if place.varies(loop.start, loop.stop):
            raise ScheduleError(
                f"the bounds of loop {loop.var.name} differ from thread to thread, so some would miss the barriers "
                "in it. Give it fixed bounds and a condition."
            )
        before, inside = {*self.shared, *self.workspace}, place.enter(loop, loop.body)
        stages, prologue = loop.annotations.get(STAGES, 1), Piece(Seq(()))
        if isinstance(stages, int) and stages > 1 and loop.extent != 1:
            prologue, body = self._pipelined(loop, inside, stages)
        else:
            body = self._visit(loop.body, inside)
        doubtful = contested(body.tail, body.head) if loop.extent != 1 else set()
        reused = {*self.shared, *self.workspace} - before  # each iteration has its own, but in the same memory
        if doubtful & reused or _carries(loop, place.context, doubtful):
            body = in_order([body, WAITING])
        start, stop = (substitute(end, place.values) for end in (loop.start, loop.stop))
        code = Loop(loop.var, start, stop, body.code, "unrolled" if loop.kind == "unrolled" else "serial")
        return in_order([prologue, replace(body, code=code, waits=body.waits and bool(loop.extent))])

    def _pipelined(self, loop: Loop, place: _Place, stages: int) -> tuple[Piece, Piece]:
        """One barrier in each iteration: after it, the copies for this one have landed and the last one's are free."""
        private, fills, rest = list[Buffer](), list[Piece](), list[Piece]()
        if isinstance(loop.body, Allocate) and loop.extent:
            private, fills, rest = self._allocate(loop.body, place, (loop.var - loop.start) % stages, stages)
        fill, use = seq(each.code for each in fills), in_order(rest)
        written = {*buffers_written(fill), *buffers_written(use.code)}
        if (
            not fills
            or not written.isdisjoint(buffers_read(fill))
            or not set(buffers_written(fill)).isdisjoint(buffers_written(use.code))
            or any(each.name == BARRIER for each in blocks(fill))
            or sum(len(buffers_written(each.code)) for each in fills) > len(buffers_written(fill))
        ):
            raise ScheduleError(
                f"cannot pipeline loop {loop.var.name}: it must have a fixed extent, and start with copies into shared "
                "scope, one for each buffer, of what it does not write."
            )

        def ahead(step: Expr) -> Stmt:
            return seq([If(call("lt", step, loop.stop), substitute_in(fill, {loop.var: step})), signal(COMMIT)])

        sources = frozenset(Touch(buffer, False, True) for buffer in buffers_read(fill))
        first = Piece(seq(ahead(loop.start + step) for step in range(stages - 1)))
        later = Piece(ahead(loop.var + (stages - 1)), tail=sources)
        body = in_order([Piece(signal(WAIT, stages - 2)), WAITING, later, use])
        return in_order([WAITING, first]), replace(body, code=allocate(private, body.code))

    def _allocate(
        self, stmt: Allocate, place: _Place, stage: Expr | None = None, stages: int = 1
    ) -> tuple[list[Buffer], list[Piece], list[Piece]]:
        """The buffers that each thread has, the leading statements that fill shared ones together, and the others."""
        body, private, common = stmt.body, [], set[Buffer]()
        is_common = self._fills_alike(stmt, place)
        for buffer in (buffer for buffer in stmt.buffers if accesses(body, buffer)):
            inner = [loop for loop in loops(body) if axis_of(loop) and accesses(loop, buffer)]
            if buffer.scope == "fragment" and any(LANES not in loop.annotations for loop in inner):
                raise ScheduleError(
                    f"fragment {buffer.name} belongs to one warp, and loop {inner[0].var.name} would share it out. "
                    "Move its reader under that loop, with reverse_compute_at."
                )
            if buffer.scope == "fragment" or (buffer.scope != "shared" and not inner):
                private.append(buffer)
                continue
            is_shared = buffer.scope == "shared"
            if is_shared and any(axis_of(loop) in BLOCK_AXES for loop in inner):
                raise ScheduleError(_ACROSS_BLOCKS.format(buffer.name))
            alike = {loop.var for loop in place.threads if is_shared and is_common}
            owners = [loop for loop in (place.threads if is_shared else place.bound) if loop.var not in alike]
            small, body = compacted(body, buffer, frozenset(place.context.variables) - alike, self._ranges)
            extra = [(self._extent(loop), loop.var - loop.start) for loop in owners]
            extra += [(stages, stage)] if stage and is_shared else []
            new = replace(
                small, shape=(*(n for n, _ in extra), *small.shape), scope=buffer.scope if is_shared else "global"
            )
            leading = tuple(index for _, index in extra)
            body = redirect(body, small, new, lambda indices, leading=leading: (*leading, *indices))  # type: ignore[misc]
            (self.shared if is_shared else self.workspace).append(new)
            common |= {new} if is_shared and is_common else set()
        self._private.update(private)
        fills, rest = list[Piece](), list[Piece]()
        together = replace(place, bound=tuple(loop for loop in place.bound if loop not in place.threads), idle=())
        for part in body.stmts if isinstance(body, Seq) else (body,):
            if not _outer_writes(part) or not _outer_writes(part) <= common:
                rest.append(self._visit(part, place))
                continue
            stores = [each for each in statements(part) if isinstance(each, Store)]
            if not rest and len(stores) == 1 and not _carries_at_all(part, place.context):
                part = with_chunk_copies(part, self._aligned, self._ranges)
            (rest or fills).append(self._visit(part, together).spread())
        return private, fills, rest

    def _fills_alike(self, stmt: Allocate, place: _Place) -> bool:
        """Whether every thread around would give its shared buffers the same contents."""
        if not place.threads:
            return True
        shared = {buffer for buffer in stmt.buffers if buffer.scope == "shared"}
        changing = {buffer.name for buffer in buffers_written(place.threads[0])} - {buffer.name for buffer in shared}
        for part in stmt.body.stmts if isinstance(stmt.body, Seq) else (stmt.body,):
            if not shared.isdisjoint(_outer_writes(part)) and (
                not _outer_writes(part) <= shared
                or place.varies(*(expr for each in statements(part) for expr in own_expressions(each)))
                or any(buffer.name in changing for buffer in buffers_read(part) if buffer not in allocated(part))
            ):
                return False
        return not place.varies(*place.guards)


_ACROSS_BLOCKS = (
    "{} is in shared scope, which lasts for one block of threads. "
    "Place what writes it under the loops that are bound to blockIdx, with compute_at."
)


def require_not_shared(buffers: Sequence[Buffer]) -> None:
    for buffer in (buffer for buffer in buffers if buffer.scope in ("shared", "fragment")):
        raise ScheduleError(_ACROSS_BLOCKS.format(buffer.name).replace("shared scope", f"{buffer.scope} scope"))


def _has_bound_loops(stmt: Stmt) -> bool:
    return any(map(axis_of, loops(stmt)))


def _outer_writes(stmt: Stmt) -> set[Buffer]:
    return set(buffers_written(stmt)) - set(allocated(stmt))


def _completed(fill: Stmt) -> Stmt:
    is_asynchronous = any(block.name == COPY for block in blocks(fill))
    return seq([fill, signal(COMMIT), signal(WAIT)]) if is_asynchronous else fill


def _carries(loop: Loop, context: Context, buffers: Collection[Buffer]) -> bool:
    """Whether two iterations may touch one element of these buffers, and one of them write it."""
    if not buffers or loop.extent == 1:
        return False
    found, depth = sites(loop, context), len(context.levels)
    doubtful = [buffer for buffer in unproved_independent(found, depth, loop.var) if buffer in buffers]
    return bool(doubtful and carried_dependence(found, depth, doubtful))


def _carries_at_all(stmt: Stmt, context: Context) -> bool:
    """Asynchronous copies land in any order."""
    if isinstance(stmt, Loop) and stmt.kind in ("serial", "unrolled") and _carries(stmt, context, _outer_writes(stmt)):
        return True
    return any(_carries_at_all(child, context.enter(stmt, child)) for child in children(stmt))


def _require_blocks_outermost(stmt: Stmt) -> None:
    while len(inner := children(stmt)) == 1 and (
        not isinstance(stmt, Loop) or stmt.extent == 1 or axis_of(stmt) in BLOCK_AXES
    ):
        stmt = inner[0]
    for loop in (loop for loop in loops(stmt) if axis_of(loop) in BLOCK_AXES):
        raise ScheduleError(
            f"loop {loop.var.name} is bound to {axis_of(loop)}, and blocks of threads cannot wait for one another, "
            "so it must be outermost, with nothing beside it. Reorder the loops, or bind it to threadIdx."
        )
