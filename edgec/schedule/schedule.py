"""The schedule that users hold: every family of primitives in one class."""

from __future__ import annotations

from edgec.schedule.annotations import AnnotationPrimitives
from edgec.schedule.blockizing import BlockPrimitives
from edgec.schedule.caching import CachePrimitives
from edgec.schedule.inlining import InlinePrimitives
from edgec.schedule.loops import LoopPrimitives
from edgec.schedule.ordering import OrderPrimitives
from edgec.schedule.placement import PlacementPrimitives
from edgec.schedule.reductions import ReductionPrimitives


class Schedule(
    LoopPrimitives,
    OrderPrimitives,
    InlinePrimitives,
    CachePrimitives,
    PlacementPrimitives,
    ReductionPrimitives,
    BlockPrimitives,
    AnnotationPrimitives,
):
    """Rewrites a program step by step without changing its results, apart from the rounding of declared float sums.

    `program` is the program as it stands, `original` the one that it started as, and `trace` the steps between them.
    A primitive that would change a result raises `ScheduleError` and leaves the schedule as it was.
    """
