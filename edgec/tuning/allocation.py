"""Shares trials between workloads, by the time that each can still win."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

_WINDOW = 16  # trials over which a workload's recent gain is taken
_LEAST_HEADROOM = 0.02  # the floor is only a guess, so no workload is ever written off


@dataclass(frozen=True)
class Standing:
    calls: int
    peak_cycles: float  # of one call with the multipliers always busy; 0 if it has no multiplies
    best: Sequence[float]  # the default's cost, then the best after each finished trial
    trials: int  # finished or in flight


def priorities(standings: Sequence[Standing], cost_of_cycle: float | None) -> list[float]:
    """What one more trial of each workload is expected to save. `cost_of_cycle` is None where it is not known."""
    if cost_of_cycle is None:
        # Take the workload that is nearest to its peak to be at 90% of it.
        cost_of_cycle = 0.9 * min((s.best[-1] / s.peak_cycles for s in standings if s.peak_cycles), default=0)
    result = []
    for standing in standings:
        best = standing.best[-1]
        headroom = max(best - standing.peak_cycles * cost_of_cycle, _LEAST_HEADROOM * best)
        recent_gain = standing.best[-_WINDOW - 1 :][0] - best
        result.append(standing.calls * (headroom / (standing.trials + _WINDOW / 2) + recent_gain / _WINDOW))
    return result
