"""Chooses the loops that threads share, in nests that hold several stages and in those that no rule has taken."""

from __future__ import annotations

from collections.abc import Mapping

from edgec.analysis.dependences import carried_conflict
from edgec.analysis.sites import Context, sites
from edgec.autoschedule.decisions import Decider
from edgec.ir.expr import Call, Var
from edgec.ir.flatten import loop_range
from edgec.ir.stmt import Loop, Stmt
from edgec.ir.visit import children, subexpressions
from edgec.schedule.handles import LoopHandle, loop_path
from edgec.schedule.schedule import Schedule
from edgec.schedule.tree import is_scheduled

_LONGEST = 1 << 12  # what is assumed, at most, of a loop whose length only the run knows


def _trips(loop: Loop, context: Context) -> int:
    low, high = loop_range(loop, context.ranges)
    return loop.extent if loop.extent is not None else min(high - low + 1, _LONGEST)


def _cycles(loop: Loop, context: Context, decider: Decider) -> float:
    """Roughly, in vectors, for one execution of the loop."""
    total = 0.0
    for site in sites(loop, context):
        work = 2 + sum(isinstance(node, Call) and node.reads_memory for node in subexpressions(site.store.value))
        for level in site.context.levels[len(context.levels) :]:
            work *= _trips(Loop(level.var, level.start, level.stop, loop), site.context)
        total += work / decider.target.isa.lanes(site.store.buffer.dtype)
    return total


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
