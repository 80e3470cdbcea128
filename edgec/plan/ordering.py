"""Chooses the order in which groups run."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from edgec.ops.operator import Value
from edgec.plan.fusion import Group


def execution_order(groups: Sequence[Group], results: Collection[Value]) -> Sequence[Group]:
    """Follows each branch to its end while its tensors are in the cache, unless that takes more memory."""
    return min(_depth_first(groups), groups, key=lambda order: _peak_bytes(order, set(results)))


def _depth_first(groups: Sequence[Group]) -> Sequence[Group]:
    produced = {value for group in groups for value in group.outputs}
    readers: defaultdict[Value, list[Group]] = defaultdict(list)
    missing: Counter[Group] = Counter()
    for group in groups:
        for value in filter(produced.__contains__, group.inputs):
            readers[value].append(group)
            missing[group] += 1
    order: list[Group] = []
    ready = [group for group in reversed(groups) if not missing[group]]
    while ready:
        order.append(ready.pop())
        for reader in (reader for value in order[-1].outputs for reader in reversed(readers[value])):
            missing[reader] -= 1
            if not missing[reader]:
                ready.append(reader)
    return order


def _peak_bytes(order: Sequence[Group], results: set[Value]) -> int:
    """An estimate: it counts a view as a copy."""
    last_reader = {value: group for group in order for value in group.inputs}
    sizes: dict[Value, int] = {}
    live = peak = 0
    for group in order:
        for value in group.outputs:
            sizes[value] = 0 if value in results else value.room
            live += sizes[value]
        peak = max(peak, live)
        live -= sum(sizes.get(value, 0) for value in group.inputs if last_reader[value] is group)
    return peak
