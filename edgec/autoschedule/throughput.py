"""The least number of cycles in which a core can issue a mixture of instructions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

from edgec.target import Target


def _cost(target: Target, kind: str) -> Mapping[str, Any]:
    """Of the 128-bit form, or of the 64-bit one for a class that ends in "/2"."""
    return target.cost(kind.removesuffix("/2"), wide=not kind.endswith("/2"))


def latency(target: Target, kind: str) -> int:
    """Between two instructions that add to one accumulator."""
    cost = _cost(target, kind)
    return int(cost["latency"] - cost.get("late", 0))


def issue_cycles(target: Target, counts: Mapping[str, float]) -> float:
    pipeline = target.tables["pipeline"]
    pressure = dict[frozenset[str], float]()
    stalls = 0.0
    for kind, count in counts.items():
        cost = _cost(target, kind)
        for unit, uses in Counter(cost["uses"].split()).items():
            pipes = frozenset(pipeline["pipes"].get(unit, [unit]))
            # In order, half of the vector unit is of no use to the 128-bit instructions around it.
            taken = len(pipes) if target.in_order and unit == "V" else uses
            pressure[pipes] = pressure.get(pipes, 0) + count * taken
        stalls += count * (cost.get("hold", 1) - 1) * target.in_order
    busiest = max(sum(load for some, load in pressure.items() if some <= pipes) / len(pipes) for pipes in pressure)
    return float(max(busiest, sum(counts.values()) / pipeline["width"]) + stalls)
