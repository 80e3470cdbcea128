"""Chooses the loops that threads share, in nests that hold several stages and in those that no rule has taken."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

from edgec.analysis.dependences import carried_conflict
from edgec.analysis.sites import Context, sites
from edgec.autoschedule.decisions import Decider
from edgec.autoschedule.inlining import free_blocks
from edgec.errors import ScheduleError
from edgec.ir.expr import Call, Var
from edgec.ir.flatten import loop_range
from edgec.ir.stmt import Loop, Stmt
from edgec.ir.visit import buffers_read, children, subexpressions
from edgec.schedule.handles import LoopHandle, loop_path
from edgec.schedule.schedule import Schedule
from edgec.schedule.tensorize import nest_of
from edgec.schedule.tree import is_scheduled, loop_at

_RAGGED = 16  # what is assumed of a loop that starts where data say


def _trips(loop: Loop, context: Context) -> int:
    """One whose end comes from data is taken to run through its largest buffer."""
    if loop.start.reads_memory and context.levels[:1] and context.levels[0].var is not loop.var:
        return _RAGGED
    low, high = loop_range(loop, context.ranges)
    longest = max((buffer.size for buffer in buffers_read(loop.body)), default=1) if loop.stop.reads_memory else high
    return loop.typical or min(high - low, longest) + 1


def _cycles(loop: Loop, context: Context, decider: Decider) -> float:
    """Roughly, in vectors, for one execution of the loop."""
    total = 0.0
    for site in sites(loop, context):
        work = 2 + sum(isinstance(node, Call) and node.reads_memory for node in subexpressions(site.store.value))
        for level in site.context.levels[len(context.levels) :]:
            work *= _trips(Loop(level.var, level.start, level.stop, loop.body), site.context)
        total += work / decider.target.isa.lanes(site.store.buffer.dtype)
    return total


def share_sums(sch: Schedule, decider: Decider) -> None:
    """Gives each thread a part of a long sum that has too few results to share."""
    for block in free_blocks(sch) if decider.threads > 1 else ():
        nest = nest_of(sch, block)
        if nest and nest.reducing and nest.runs == 1 and nest.store.buffer.size < 2 * decider.threads:
            path = loop_path(sch.program, loop := nest.reducing[0])
            is_long = decider.is_worth_threads(_cycles(loop_at(path), Context.around(path), decider))
            if is_long and loop not in nest.open and nest.extents[loop] >= decider.threads:
                with suppress(ScheduleError):
                    sch.rfactor(sch.split(loop, [decider.threads, None])[0])


def threaded_loops(sch: Schedule, root: Stmt, decider: Decider, widths: Mapping[Var, int]) -> list[LoopHandle]:
    """The outermost independent loops that have enough work, with `widths` iterations in each step."""
    if decider.threads == 1 or is_scheduled(root) or (isinstance(root, Loop) and root.kind == "parallel"):
        return []
    if isinstance(root, Loop):
        path = loop_path(sch.program, LoopHandle(root.var))
        if any(isinstance(stmt, Loop) and stmt.kind == "parallel" for stmt in path):
            return []
        found, stmt = {}, path[-1]
        while isinstance(stmt, Loop) and stmt.kind == "serial":
            context = Context.around(loop_path(sch.program, handle := LoopHandle(stmt.var)))
            steps = _trips(stmt, context) // max(1, widths.get(stmt.var, 1))
            if (
                steps > 1
                and decider.is_worth_threads(_cycles(stmt, context, decider))
                and not carried_conflict(stmt, context)
            ):
                found[handle] = steps
            if widths.get(stmt.var, 0) > 0:
                break
            stmt = stmt.body
        if found:
            return [decider.evenest(found)]
        if widths.get(root.var, 0) > 0:
            return []
    inner = children(root)
    return [
        loop for n, child in enumerate(inner) for loop in threaded_loops(sch, child, decider.within(str(n)), widths)
    ]
