"""What a rule works with: the core, the thread count, and someone to take its decisions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from edgec.schedule.handles import LoopHandle
from edgec.schedule.schedule import Choose, Schedule
from edgec.target import Target

_T = TypeVar("_T")
_LEAST_PARALLEL_CYCLES = 4000  # below this, waking the other cores costs more than they save


@dataclass(frozen=True)
class Decider:
    target: Target
    threads: int
    choose: Choose | None
    prefix: str = ""

    def pick(self, name: str, default: _T, others: Iterable[_T] = ()) -> _T:
        """The default, unless a search asks for one of the others."""
        candidates = list(others)
        candidates += [] if default in candidates else [default]
        if self.choose is None or len(candidates) == 1:
            return default
        return candidates[self.choose(self.prefix + name, candidates, candidates.index(default))]

    def parallel_loop(self, sch: Schedule, loops: Sequence[LoopHandle], cycles: float) -> LoopHandle | None:
        """The outermost of the independent loops that shares about this much work evenly among the threads."""
        extents = [sch.get(loop).typical or 1 for loop in loops]
        useful = [place for place, extent in enumerate(extents) if extent > 1]
        if self.threads == 1 or cycles < _LEAST_PARALLEL_CYCLES or not useful:
            return None
        best = min(useful, key=lambda place: -(-extents[place] // self.threads) / extents[place] * 1.03**place)
        return loops[self.pick("parallel", best, useful)]
