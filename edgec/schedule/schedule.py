"""The schedule that users hold: every family of primitives in one class."""

from __future__ import annotations

from edgec.schedule.annotations import AnnotationPrimitives
from edgec.schedule.expansion import ExpansionPrimitives
from edgec.schedule.factoring import FactorPrimitives
from edgec.schedule.layout import LayoutPrimitives
from edgec.schedule.nests import NestPrimitives
from edgec.schedule.ordering import OrderPrimitives
from edgec.schedule.padding import PaddingPrimitives
from edgec.schedule.passes import PassPrimitives
from edgec.schedule.reductions import ReductionPrimitives
from edgec.schedule.rolling import RollingPrimitives
from edgec.schedule.sampling import SamplingPrimitives
from edgec.schedule.tensorize import TensorizePrimitives


class Schedule(
    TensorizePrimitives,
    OrderPrimitives,
    NestPrimitives,
    SamplingPrimitives,
    RollingPrimitives,
    LayoutPrimitives,
    PaddingPrimitives,
    ExpansionPrimitives,
    FactorPrimitives,
    ReductionPrimitives,
    AnnotationPrimitives,
    PassPrimitives,
):
    """Rewrites a program step by step without changing its results, apart from the rounding of declared float sums.

    `program` is the program as it stands, `original` the one that it started as, and `trace` the steps between them.
    A primitive that would change a result raises `ScheduleError` and leaves the schedule as it was.
    """
