"""What a rule works with: the core, the thread count, and someone to take its decisions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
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
        steps = {loop: extent for loop in loops if (extent := sch.get(loop).typical or 1) > 1}
        return self.evenest(steps) if steps and self.is_worth_threads(cycles) else None

    def is_worth_threads(self, cycles: float) -> bool:
        return self.threads > 1 and cycles >= _LEAST_PARALLEL_CYCLES

    def evenest(self, steps: Mapping[LoopHandle, int]) -> LoopHandle:
        """Of loops with so many steps, outermost first."""
        waits = [-(-n // self.threads) / n * 1.03**place for place, n in enumerate(steps.values())]
        return list(steps)[self.pick("parallel", waits.index(min(waits)), range(len(waits)))]

    def within(self, name: str) -> Decider:
        """One whose decisions have names of their own."""
        return replace(self, prefix=f"{self.prefix}{name}.")
