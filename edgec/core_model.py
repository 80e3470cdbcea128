"""The machine model: what instructions, loops and memory traffic cost on a core, in estimated cycles.

The scheduling rules, the interleaver, the tuner, the estimate and the report all ask this, as `target.model`.
docs/estimate.md describes the tables that it reads.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

LINE_BYTES = 64
CODE_CYCLES = 4  # what an instruction costs just by being there: flash, and a miss in the instruction cache
SIZE_CYCLES = 0.1  # what a byte more of code must save in each call, where two schedules are compared
PARALLEL_FOR_CYCLES = 600  # to start and join threads that spin: a few cache lines cross between cores and back


class Cache(NamedTuple):
    nbytes: int
    ways: int
    miss_cycles: float

    @property
    def room(self) -> int:
        """The bytes that can count on staying in it while other data streams through."""
        return self.nbytes // 2

    def missed(self, distance: float) -> float:
        """The share of lines that are gone after so many other bytes. Sets fill unevenly, by about a way."""
        return min(max((distance / self.nbytes - 1) * self.ways / 2 + 0.5, 0), 1)


class Price(NamedTuple):
    """A row of a core's `[costs]`."""

    latency: int
    uses: tuple[str, ...]  # for each micro-operation, a pipe or a group of them
    hold: int = 1
    late: int = 0
    step: int = 0
    each: int = 1
    adds_address: bool = False


class CoreModel:
    """A kind of instruction is a key of `[costs]`. It means the 128-bit form, or with "/2" after it the 64-bit one."""

    def __init__(self, tables: Mapping[str, Any]) -> None:
        pipeline, cache = tables["pipeline"], tables["cache"]
        self.in_order: bool = tables["in_order"]
        self.width: int = pipeline["width"]
        self.dispatch: int = pipeline.get("dispatch", self.width)
        self.window: int = pipeline.get("window", 0)
        self.pipes: list[str] = sorted({pipe for group in pipeline["pipes"].values() for pipe in group})
        self.groups: dict[str, tuple[int, ...]] = {pipe: (index,) for index, pipe in enumerate(self.pipes)}
        self.groups |= {name: tuple(map(self.pipes.index, group)) for name, group in pipeline["pipes"].items()}
        self.l1, self.l2 = (
            Cache(cache[f"{level}_kib"] * 1024, cache[f"{level}_ways"], cache[f"{level}_miss_cycles"])
            for level in ("l1d", "l2")
        )
        self._peak_macs: Mapping[str, int] = tables["peak_macs"]
        self._prices: dict[str, Price] = {}
        for kind, row in tables["costs"].items():
            for name, form in ((f"{kind}/2", row), (kind, row | row.get("wide", {}))):
                fields = {key: value for key, value in form.items() if key not in ("wide", "uses")}
                self._prices[name] = Price(uses=tuple(form["uses"].split()), **fields)

    def price(self, kind: str, wide: bool = True) -> Price:
        """A kind with no row costs as its name less the last word does, and in the end as `vector`."""
        name, half, _ = (kind if wide else f"{kind}/2").partition("/2")
        while name + half not in self._prices:
            name = name.rpartition("_")[0] or "vector"
        return self._prices[name + half]

    @property
    def splits_loads(self) -> bool:
        """Whether loading a vector stalls the arithmetic, so that half of it is better loaded as an integer."""
        return self.in_order and "V" in self.price("load_vector").uses

    def chain_cycles(self, kind: str) -> int:
        """Between two instructions that add to one accumulator."""
        price = self.price(kind)
        return price.latency - price.late

    def issue_cycles(self, counts: Mapping[str, float]) -> float:
        """The least in which the core can issue so many instructions of each kind, if none waits for another."""
        pressure, stalls = dict[frozenset[int], float](), 0.0
        for kind, count in counts.items():
            price = self.price(kind)
            for unit, uses in Counter(price.uses).items():
                pipes = frozenset(self.groups[unit])
                # In order, half of the vector unit is of no use to the 128-bit instructions around it.
                taken = (len(pipes) if unit == "V" else uses) if self.in_order else uses * price.hold
                pressure[pipes] = pressure.get(pipes, 0) + count * taken
            stalls += count * (price.hold - 1) * self.in_order
        busy = (sum(load for some, load in pressure.items() if some <= pipes) / len(pipes) for pipes in pressure)
        return max([*busy, sum(counts.values()) / self.width]) + stalls

    def peak_cycles(self, macs: float, dtype: str) -> float:
        """With the multipliers always busy; 0 for a type that has no stated peak."""
        return macs / self._peak_macs[dtype] if dtype in self._peak_macs else 0

    def traffic_cycles(self, nbytes: float, distance: float) -> float:
        """What touching so many bytes adds, if `distance` bytes have been touched since they last were."""
        return nbytes / LINE_BYTES * sum(cache.miss_cycles * cache.missed(distance) for cache in (self.l1, self.l2))
