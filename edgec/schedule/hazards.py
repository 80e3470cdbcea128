"""Checks that the primitives which move or remove blocks and loops have in common."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from edgec.analysis.dependences import is_self_contained
from edgec.analysis.lanes import lane_conflict
from edgec.analysis.sites import Context, Path, walk
from edgec.errors import ScheduleError
from edgec.ir.expr import Buffer
from edgec.ir.stmt import Allocate, Block, Loop, PrimFunc, Seq, Stmt, Store
from edgec.ir.visit import blocks, buffers_written, children, loads, loops, own_expressions
from edgec.schedule.tree import allocation_of, is_tensorized, scope_start, shared_prefix


def users(root: Stmt, buffer: Buffer, writes: bool) -> list[Path]:
    """The paths to the statements that themselves write, or read, a buffer."""
    found: list[Path] = []

    def visit(path: Path) -> None:
        stmt = path[-1]
        if writes:
            if isinstance(stmt, Store) and stmt.buffer is buffer:
                found.append(path)
        elif any(load.buffer is buffer for load in loads(*own_expressions(stmt))):
            found.append(path)
        for child in children(stmt):
            visit((*path, child))

    visit((root,))
    return found


def describe(path: Path) -> str:
    """Names a statement by the block that it is in, or else by the first that it holds."""
    around = [stmt for stmt in path if isinstance(stmt, Block)] or blocks(path[-1])[:1]
    return f"block {around[-1].name}" if around else "a loop"


def stretch(first: Path, *others: Path) -> tuple[Path, Sequence[Stmt]]:
    """The innermost statement around all the paths, and those of its parts that run from the first to the last."""
    common = shared_prefix(first, *others)
    parent = common[-1]
    if not isinstance(parent, Seq):
        return common, [parent]
    places = [parent.stmts.index(path[len(common)]) for path in (first, *others)]
    return common, parent.stmts[min(places) : max(places) + 1]


def precedes(first: Path, second: Path) -> bool:
    """Whether two statements lie, in this order, in different parts of one sequence."""
    common = shared_prefix(first, second)
    parent = common[-1]
    if not isinstance(parent, Seq):
        return False
    return parent.stmts.index(first[len(common)]) < parent.stmts.index(second[len(common)])


def require_same_scope(first: Path, second: Path, action: str) -> None:
    if first[: scope_start(first)] != second[: scope_start(second)]:
        raise ScheduleError(f"cannot {action}: they lie inside different blocks. Do this before blockize.")


def require_intermediate(program: PrimFunc, buffer: Buffer, action: str) -> None:
    if buffer in program.params:
        raise ScheduleError(
            f"cannot {action}: {buffer.name} is a parameter, so the caller sees all of it, as declared. "
            "Give it a copy with cache_read or cache_write, and work on that."
        )


def require_sole_writer(program: PrimFunc, block: Block, buffer: Buffer, action: str) -> None:
    for path in users(program.body, buffer, writes=True):
        if block not in path:
            raise ScheduleError(
                f"cannot {action}: {describe(path)} also writes {buffer.name}. "
                "Do this while one block computes the buffer, before decompose_reduction or peeling."
            )


def require_unchanged(buffers: Iterable[Buffer], stmts: Iterable[Stmt], action: str, but: Block | None = None) -> None:
    """The statements, leaving out one block, must not write the buffers."""
    buffers = list(buffers)
    for stmt in stmts:
        for buffer in buffers_written(stmt):
            for path in users(stmt, buffer, writes=True) if buffer in buffers else ():
                if but not in path:
                    raise ScheduleError(
                        f"cannot {action}: {describe(path)} writes {buffer.name} between the old place and the new, "
                        "so other values would be read. Place consumers before their producers, "
                        "or choose a loop further out."
                    )


def is_local(root: Stmt, buffer: Buffer, path: Path) -> bool:
    """Whether a buffer is allocated afresh for each execution of a statement."""
    allocation = allocation_of(root, buffer)
    if allocation is None:
        return False
    return not any(isinstance(stmt, Loop) for stmt in path[len(shared_prefix(allocation, path)) : -1])


def require_no_carry(root: Stmt, buffer: Buffer, path: Path, action: str) -> None:
    """No value of the buffer may pass from one execution of a statement to a later one."""
    if not is_local(root, buffer, path) and not is_self_contained(path[-1], Context.around(path), buffer):
        raise ScheduleError(
            f"cannot {action}: {buffer.name} may carry values from one iteration of an outer loop to the next."
        )


def require_not_tensorized(root: Stmt, buffer: Buffer, action: str) -> None:
    for path in (*users(root, buffer, writes=False), *users(root, buffer, writes=True)):
        for stmt in path:
            if isinstance(stmt, Block) and is_tensorized(stmt):
                raise ScheduleError(
                    f"cannot {action}: tensorized block {stmt.name} uses {buffer.name}. Tensorize last."
                )


def require_allocated(program: PrimFunc, action: str) -> PrimFunc:
    """Every use of a buffer must lie inside its allocation."""

    def visit(stmt: Stmt, visible: frozenset[Buffer]) -> None:
        used = [load.buffer for load in loads(*own_expressions(stmt))]
        for buffer in (*used, stmt.buffer) if isinstance(stmt, Store) else used:
            if buffer not in visible:
                raise ScheduleError(
                    f"cannot {action}: {buffer.name} is allocated inside a loop and does not exist at the new place. "
                    "Allocate it further out."
                )
        for child in children(stmt):
            visit(child, visible.union(stmt.buffers) if isinstance(stmt, Allocate) else visible)

    visit(program.body, frozenset(program.params))
    return program


def checked(old: PrimFunc, new: PrimFunc) -> PrimFunc:
    """A program whose order has changed, if its parallel and vectorized loops are still independent."""
    changed = {loop for loop in loops(new.body) if loop.kind in ("parallel", "vectorized")}.difference(loops(old.body))
    for stmt, context, _ in walk(require_threads_outside(new).body, Context()) if changed else ():
        if stmt in changed and isinstance(stmt, Loop) and (conflict := lane_conflict(stmt, context)):
            raise ScheduleError(
                f"the iterations of {stmt.kind} loop {stmt.var.name} would depend on one another: {conflict}. "
                f"Make this change first, and then choose which loop is {stmt.kind}."
            )
    return new


def require_threads_outside(program: PrimFunc) -> PrimFunc:
    for outer in (loop for loop in loops(program.body) if loop.kind == "vectorized"):
        for inner in (loop for loop in loops(outer) if loop.kind == "parallel"):
            raise ScheduleError(
                f"vectorized loop {outer.var.name} would hold parallel loop {inner.var.name}. "
                "Keep the parallel loop outside."
            )
    return program
