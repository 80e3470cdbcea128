"""Computes one reduction under the row loop of the next, so that only a few rows between them exist at a time."""

from __future__ import annotations

from edgec.autoschedule.accumulation import epilogue_of
from edgec.autoschedule.decisions import Decider
from edgec.autoschedule.inlining import is_reduction
from edgec.autoschedule.mapping import window_step
from edgec.errors import ScheduleError
from edgec.ir.visit import buffers_written, loads
from edgec.schedule.handles import BlockHandle, LoopHandle
from edgec.schedule.schedule import Schedule
from edgec.schedule.tensorize import nest_of


def roll_rows(sch: Schedule, decider: Decider) -> tuple[Schedule, dict[LoopHandle, LoopHandle | None]]:
    """Also returns the row loops, each with the loop over bands of rows that threads can share."""
    rolled: dict[LoopHandle, LoopHandle | None] = {}
    for producer in sch.get_blocks():
        epilogue = epilogue_of(sch, producer) if is_reduction(sch.get(producer)) else None
        consumers = sch.get_consumers(epilogue) if epilogue else []
        if epilogue is None or len(consumers) != 1 or not rolled.keys().isdisjoint(sch.get_loops(producer)):
            continue
        trial = sch.copy()
        try:
            loops = _roll(trial, producer, epilogue, consumers[0], decider)
        except ScheduleError:
            continue
        if loops:
            sch, rolled[loops[0]] = trial, loops[1]
    return sch, rolled


def _roll(
    sch: Schedule, producer: BlockHandle, epilogue: BlockHandle, consumer: BlockHandle, decider: Decider
) -> tuple[LoopHandle, LoopHandle | None] | None:
    nest, (between,) = nest_of(sch, consumer), buffers_written(sch.get(epilogue))
    if nest is None or not nest.reducing or len(nest.spatial) < 2 or between.nbytes <= decider.target.l1d_bytes:
        return None
    window = next(load for load in loads(nest.store.value) if load.buffer is between)
    slides = [
        (loop, tap, step) for loop in nest.spatial for tap in nest.reducing if (step := window_step(window, loop, tap))
    ]
    if not slides or not decider.pick("roll_rows", True, [False, True]):
        return None
    row, tap, step = slides[0]
    height = decider.pick("rolled_rows", 2 if step == 1 else 1, [1, 2, 4])
    band = None
    if decider.threads > 1:
        band, row = sch.split(row, [None, -(-nest.extents[row] // (decider.threads * height)) * height])
    rows, _ = sch.split(row, [None, height])
    sch.compute_at(epilogue, rows)
    if nest.extents[tap] > step:
        sch.rolling_buffer(epilogue)
    sch.compute_at(producer, rows)
    return rows, band
