"""What existing records give a new search: examples for the cost model, and places to start from."""

from __future__ import annotations

from edgec.records import Records
from edgec.records.record import Key, Method, Record
from edgec.tuning.cost_model import Example
from edgec.tuning.features import FEATURE_VERSION
from edgec.tuning.space import Candidate, Decisions

_STARTS = 3
_OTHER_METHOD_WEIGHT = 0.2


def example_of(record: Record, core: str, method: Method) -> Example | None:
    if record.key.core != core or record.cost is None or record.feature_version != FEATURE_VERSION:
        return None
    scale = f"{record.key.threads} {record.device if record.method == 'board' else ''}"
    return Example(record.features, record.cost, scale, 1 if record.method == method else _OTHER_METHOD_WEIGHT)


def similar_decisions(records: Records, key: Key, default: Candidate) -> list[Decisions]:
    """Those of the winners, on this core, that faced most nearly the same choices at the nearest size."""
    names, ranked = set(default.decisions), []
    for other in records.workloads():
        for winner in records.winners(other)[:1] if other != key and other.core == key.core else ():
            overlap = len(names.intersection(winner.decisions)) / max(1, len(names.union(winner.decisions)))
            if overlap >= 0.5 and winner.relative_cost < 1:
                distance = abs(winner.features[0] - default.features[0]) if winner.features else 0
                ranked.append((distance - 10 * overlap, winner.identity, winner.decisions))
    return [decisions for *_, decisions in sorted(ranked, key=lambda entry: entry[:2])[:_STARTS]]
