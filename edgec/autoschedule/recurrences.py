"""Finds independent iterations in a nest that has none: by cutting a loop apart, or by skewing two."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from edgec.autoschedule.decisions import Decider
from edgec.autoschedule.vectors import LanePlanner, planners
from edgec.errors import ScheduleError
from edgec.ir.stmt import Loop
from edgec.ir.visit import blocks, loops
from edgec.schedule.handles import LoopHandle
from edgec.schedule.schedule import Schedule

_SKEWS = (1, 2)
_LEAST_ITERATIONS = 16


def untangle_recurrences(sch: Schedule, decider: Decider) -> Schedule:
    """Keeps a change only if it is clearly faster."""

    def cycles(trial: Schedule) -> float:
        return sum(planner.plan()[1] for planner in planners(trial, decider))

    stuck = [(planner, loop) for planner in planners(sch, decider) for loop in _stuck_loops(planner)]
    for number, (planner, loop) in enumerate(stuck):
        options = [sch, *_changes(sch, planner, loop)]
        costs = [cycles(option) * (0.9 if option is sch else 1) for option in options] if len(options) > 1 else [0.0]
        sch = options[decider.pick(f"untangle{number}", costs.index(min(costs)), range(len(options)))]
    return sch


def _stuck_loops(planner: LanePlanner) -> Iterator[Loop]:
    """The innermost ones that get no lanes, of their own or from a loop around them."""
    widths = planner.plan()[0]
    in_lanes = {each for loop in loops(planner.root) if widths.get(loop.var, 0) > 0 for each in loops(loop)}
    for loop in loops(planner.root):
        is_long = len(loops(loop)) == 1 and planner.length(loop) >= _LEAST_ITERATIONS
        if is_long and loop not in in_lanes and not planner.freedom(loop.var):
            yield loop


def _changes(sch: Schedule, planner: LanePlanner, loop: Loop) -> Iterator[Schedule]:
    inner = LoopHandle(loop.var)
    with suppress(ScheduleError):
        for block in blocks(sch.get(inner))[1:4]:
            with suppress(ScheduleError):
                (trial := sch.copy()).distribute(inner, block.name)
                yield trial
    for outer in (LoopHandle(each.var) for each in loops(planner.root) if each.body is loop):
        for factor in _SKEWS:
            with suppress(ScheduleError):
                row, wave = (trial := sch.copy()).skew(outer, inner, factor)
                trial.reorder(wave, row)
                trial.copy().vectorize(row)
                yield trial
                break
