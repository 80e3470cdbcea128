"""Copies a channels-first image, so that a dot product finds the terms that it sums side by side."""

from __future__ import annotations

import math

from edgec.autoschedule.decisions import Decider
from edgec.autoschedule.mapping import Mapping, is_constant
from edgec.errors import ScheduleError
from edgec.ir.expr import Load
from edgec.ir.visit import loads
from edgec.schedule.handles import BlockHandle
from edgec.schedule.matching import Nest
from edgec.schedule.schedule import Schedule

_LEAST_REUSE = 32  # products for each element, at which the copy pays


def move_channels_last(sch: Schedule, block: BlockHandle, nest: Nest, best: Mapping, decider: Decider) -> bool:
    images = [loads(operand)[-1] for operand in best.match.inputs if not is_constant(operand)]
    reused = [image for image in images if math.prod(nest.extents.values()) >= _LEAST_REUSE * image.buffer.size]
    found = [(image, axis) for image in reused if (axis := _channel_axis(nest, image)) is not None]
    if not best.shape.is_interleaved or not found or not decider.pick("channels_last", True, [False, True]):
        return False
    image, axis = found[0]
    try:
        sch.transform_layout(block, image.buffer.name, lambda *at: (*at[:axis], *at[axis + 1 :], at[axis]))
    except ScheduleError:
        return False
    return True


def _channel_axis(nest: Nest, image: Load) -> int | None:
    """An axis that is summed whole, where a window slides along the last."""
    summed, spatial = ({loop.var for loop in loops} for loops in (nest.reducing, nest.spatial))
    if not image.indices or any(image.indices[-1].variables.isdisjoint(each) for each in (summed, spatial)):
        return None
    return next((axis for axis, index in enumerate(image.indices) if index in summed), None)
