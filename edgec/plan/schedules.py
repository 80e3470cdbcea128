"""Chooses the schedule of a workload."""

from __future__ import annotations

from edgec.autoschedule.sketch import auto_schedule
from edgec.ir.stmt import PrimFunc
from edgec.records import Records
from edgec.schedule.schedule import Schedule
from edgec.target import Target


def choose_schedule(
    program: PrimFunc, target: Target, threads: int = 1, records: Records | None = None
) -> tuple[Schedule, bool]:
    """The recorded schedule if there is one, otherwise the default; and whether it was recorded."""
    recorded = records.schedule_for(program, target, threads) if records is not None else None
    return (auto_schedule(program, target, threads), False) if recorded is None else (recorded, True)
