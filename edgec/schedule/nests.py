"""Primitives that join loop nests and take them apart."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace

from edgec.analysis.conflicts import Conflict
from edgec.analysis.exact import Move, reversed_dependence
from edgec.analysis.sites import Context, Site, sites
from edgec.errors import ScheduleError
from edgec.ir.expr import Buffer, Expr, Var, call, conjoin
from edgec.ir.simplify import simplify
from edgec.ir.stmt import Allocate, Block, Loop, PrimFunc, Seq, Stmt, Store, allocate, seq
from edgec.ir.visit import buffers_written, children, loads, map_children, own_expressions, substitute
from edgec.schedule.handles import BlockLike, LoopHandle, block_of, loop_path
from edgec.schedule.hazards import checked
from edgec.schedule.loops import require_serial, require_steady_bounds
from edgec.schedule.tree import NOTHING, guard, is_empty, loop_at, rebind, sequence, shared_prefix, splice, wrap

_SHIFTS_TRIED = (1, 2, 3, 4)


def _reversal(old: Sequence[Site], new: Sequence[Site], depth: int) -> Conflict | None:
    """The sites correspond in order, and their loops count the same values."""
    moves = [Move(a, b, a.context.variables, b.context.variables) for a, b in zip(old, new, strict=True)]
    return reversed_dependence(moves, depth)


def _join(nests: Sequence[Sequence[Loop]], context: Context) -> Stmt:
    """One nest that spans the ranges of all, in which each body runs over its own."""
    renamings: list[dict[Var, Expr]] = [{a.var: b.var for a, b in zip(own, nests[0], strict=True)} for own in nests]
    joined, inside = [], context
    tests: list[list[Expr]] = [[] for _ in nests]
    for level in zip(*nests, strict=True):
        ends = [(substitute(loop.start, r), substitute(loop.stop, r)) for loop, r in zip(level, renamings, strict=True)]
        start, stop = (
            simplify(functools.reduce(functools.partial(call, op), dict.fromkeys(side)), inside.ranges)
            for op, side in zip(("min", "max"), zip(*ends, strict=True), strict=True)
        )
        if any(tests) and any(end.reads_memory for pair in ends for end in pair):
            raise ScheduleError(
                f"cannot merge loop {level[0].var.name}, whose bounds depend on data, under loops of unequal ranges. "
                "Merge the outer loops only."
            )
        for own, (first, last) in zip(tests, ends, strict=True):
            own += [call("le", first, level[0].var)] * (simplify(first, inside.ranges) is not start)
            own += [call("lt", level[0].var, last)] * (simplify(last, inside.ranges) is not stop)
        joined.append(replace(level[0], start=start, stop=stop))
        inside = inside.enter(joined[-1], NOTHING)
    body = sequence(
        rebind(guard(own[-1].body, conjoin(test)), renaming, inside)
        for own, test, renaming in zip(nests, tests, renamings, strict=True)
    )
    return wrap(joined, body)


def _keep(stmt: Stmt, wanted: set[Stmt]) -> Stmt:
    """What is left of a nest when only some of its blocks stay."""
    if isinstance(stmt, Block | Store):
        return stmt if stmt in wanted else NOTHING
    kept = map_children(stmt, lambda child: _keep(child, wanted))
    return NOTHING if all(map(is_empty, children(kept))) else kept


def _leaves(stmt: Stmt) -> list[Stmt]:
    return [stmt] if isinstance(stmt, Block | Store) else [leaf for child in children(stmt) for leaf in _leaves(child)]


def _own_loops(stmt: Stmt, taken: set[Var], context: Context) -> Stmt:
    """Gives a new variable to each loop whose own is taken."""
    if isinstance(stmt, Block):
        return stmt
    if isinstance(stmt, Loop):
        if stmt.var in taken:
            var = Var(stmt.var.name)
            stmt = rebind(replace(stmt, var=var), {stmt.var: var}, context)
        taken.add(loop_at((stmt,)).var)
    parent = stmt
    return map_children(stmt, lambda child: _own_loops(child, taken, context.enter(parent, child)))


def merge(program: PrimFunc, *loops: LoopHandle) -> tuple[PrimFunc, LoopHandle]:
    """Join loops that follow one another, and the loops around each. A later one may read what an earlier wrote.

    for i in range(8):          ->  for i in range(8):
        B[i] = A[i] * 2                 B[i] = A[i] * 2
    for j in range(1, 8):               if 1 <= i:
        C[j] = B[j - 1]                     C[i] = B[i - 1]

    Iterations with equal values run together. `shift` delays a loop that reads ahead.
    """
    paths = [loop_path(program, loop) for loop in loops]
    if len({path[-1] for path in paths}) < max(2, len(paths)):
        raise ScheduleError("merge takes two or more different loops.")
    action = f"merge loops {', '.join(loop.name for loop in loops)}"
    common = shared_prefix(*paths)
    parent, below = common[-1], [path[len(common) :] for path in paths]
    nests = [[stmt for stmt in tail if isinstance(stmt, Loop)] for tail in below]
    is_parallel = len({tail[0] for tail in below if tail}) == len(below) and len(set(map(len, below))) == 1
    if not isinstance(parent, Seq) or not is_parallel or list(map(len, nests)) != list(map(len, below)):
        raise ScheduleError(
            f"cannot {action}: they must lie equally deep in perfect nests that follow one another. "
            "Merge the loops around them first. To join nested loops, use fuse."
        )
    nests.sort(key=lambda own: parent.stmts.index(own[0]))
    first, last = (parent.stmts.index(own[0]) for own in (nests[0], nests[-1]))
    stretch = parent.stmts[first : last + 1]
    for loop in itertools.chain(*nests):
        require_serial(loop, "merge")
        require_steady_bounds(loop, "merge", seq(stretch))
    context = Context.around(common)
    merged = _arrange(nests, stretch, context)
    if isinstance(merged, Conflict):
        raise ScheduleError(f"cannot {action}: {merged.reversal}.{_shift_advice(nests, stretch, context)}")
    return checked(
        program, splice(program, common, seq([*parent.stmts[:first], merged, *parent.stmts[last + 1 :]]))
    ), LoopHandle(nests[0][-1].var)


def distribute(
    program: PrimFunc, loop: LoopHandle, block: BlockLike | None = None
) -> tuple[PrimFunc, list[LoopHandle]]:
    """Cut a loop in two just before a block, or, without one, give every block a loop. The reverse of `merge`.

    for i in range(8):          ->  for i in range(8):
        B[i] = A[i] * 2                 B[i] = A[i] * 2
        C[i] = B[i] + 1             for i in range(8):
                                        C[i] = B[i] + 1
    """
    path = loop_path(program, loop)
    node, context, action = loop_at(path), Context.around(path), f"distribute loop {loop.name}"
    leaves = _leaves(node)
    cuts = list(range(1, len(leaves)))
    if block is not None:
        cuts = [place for place in cuts if leaves[place] is block_of(program, block)]
    if not cuts:
        raise ScheduleError(f"cannot {action}: it must hold a block to cut at, with another before it.")
    groups = [set(leaves[start:stop]) for start, stop in itertools.pairwise([0, *cuts, len(leaves)])]
    shared: list[Buffer] = []
    old = _release(node, groups, shared, action)
    taken: set[Var] = set()
    parts = [_own_loops(_keep(old, group), taken, context) for group in groups]
    if conflict := _reversal(sites(old, context), sites(seq(parts), context), len(context.levels)):
        raise ScheduleError(f"cannot {action}: {conflict.reversal}. Keep those blocks in one loop.")
    return checked(program, splice(program, path, allocate(shared, seq(parts)))), [
        LoopHandle(loop_at((part,)).var) for part in parts
    ]


def _release(root: Loop, groups: Sequence[set[Stmt]], shared: list[Buffer], action: str) -> Stmt:
    """Moves the allocations that are about to be cut to `shared`, and checks the conditions that will repeat."""
    written = buffers_written(root)

    def visit(stmt: Stmt) -> Stmt:
        if sum(not group.isdisjoint(_leaves(stmt)) for group in groups) < 2:
            return stmt
        for load in loads(*own_expressions(stmt)):
            if load.buffer in written:
                raise ScheduleError(
                    f"cannot {action}: a bound or a condition that both parts would evaluate reads "
                    f"{load.buffer.name}, which the loop writes."
                )
        if isinstance(stmt, Allocate):
            shared.extend(stmt.buffers)
            return visit(stmt.body)
        return map_children(stmt, visit)

    return visit(root)


def _arrange(nests: Sequence[Sequence[Loop]], stretch: Sequence[Stmt], context: Context) -> Stmt | Conflict:
    """The joined nest, with the statements that stood among its parts moved after it or else before it."""
    tops = [own[0] for own in nests]
    others = [stmt for stmt in stretch if stmt not in tops]
    joined, old = _join(nests, context), sites(seq(stretch), context)
    found = iter(old)
    sites_of = {stmt: [next(found) for _ in sites(stmt, context)] for stmt in stretch}
    conflicts = []
    for cut in range(len(others) + 1):
        new = seq([*others[:cut], joined, *others[cut:]])
        matching = [site for stmt in (*others[:cut], *tops, *others[cut:]) for site in sites_of[stmt]]
        conflict = _reversal(matching, sites(new, context), len(context.levels))
        if conflict is None:
            return new
        conflicts.append(conflict)
    return conflicts[0]


def _shift_advice(nests: Sequence[Sequence[Loop]], stretch: Sequence[Stmt], context: Context) -> str:
    if len(nests) != 2 or len(nests[1]) != 1:
        return ""
    (loop,) = nests[1]
    for offset in _SHIFTS_TRIED:
        moved = replace(loop, start=loop.start + offset, stop=loop.stop + offset)
        shifted = loop_at((rebind(moved, {loop.var: loop.var - offset}, context),))
        if not isinstance(_arrange([nests[0], [shifted]], [*stretch[:-1], shifted], context), Conflict):
            return f" Shifting the later loop by {offset} makes the merge legal."
    return ""
