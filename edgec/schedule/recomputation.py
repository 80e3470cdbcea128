"""Whether iterations may run a second time."""

from __future__ import annotations

from collections.abc import Sequence

from edgec.analysis.dependences import carried_conflict, is_self_contained
from edgec.analysis.sites import Context, Site
from edgec.errors import ScheduleError
from edgec.ir.stmt import Loop


def require_repeatable(loop: Loop, context: Context, found: Sequence[Site]) -> None:
    """An iteration may repeat if no other one meddles with it, and it reads nothing that it later overwrites."""
    refusal, cure = f"cannot overlap the tiles of loop {loop.var.name}", 'Use tail="guard" or "peel".'
    if conflict := carried_conflict(loop, context):
        raise ScheduleError(f"{refusal}: {conflict}, so its iterations cannot be repeated. {cure}")
    written = {
        site.store.buffer for site in found if site.context.allocations.get(site.store.buffer, 0) <= len(context.levels)
    }
    inside = context.enter(loop, loop.body)
    for buffer in dict.fromkeys(access.buffer for site in found for access in site.reads):
        if buffer in written and not is_self_contained(loop.body, inside, buffer):
            raise ScheduleError(f"{refusal}: it updates {buffer.name} in place, and would do so twice. {cure}")
