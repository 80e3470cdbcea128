"""Runs a batch of matrix products and the transforms around it in parts, so that they meet in the cache.

for band of rows:
    first transform
    for leading index of the batch:
        the transform before the products; the products; the transform after them
    last transform
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from edgec.autoschedule.cases import case_cycles, case_loop
from edgec.autoschedule.decisions import Decider
from edgec.autoschedule.inlining import constant_blocks
from edgec.autoschedule.mapping import Mapping, mappings, tiles_for
from edgec.errors import ScheduleError
from edgec.ir.sizes import largest
from edgec.ir.visit import loads
from edgec.schedule.handles import BlockHandle
from edgec.schedule.matching import Nest
from edgec.schedule.schedule import Schedule
from edgec.schedule.tensorize import nest_of
from edgec.target import Target

Band: TypeAlias = list[int]  # its tiles along the first few axes; it takes the rest whole
_EVEN_SHARE = 0.85  # of the threads' time that bands must fill, or else the threads share each stage

_WIDENED_BYTE_CYCLES = 0.25  # about the whole latency of L2, for each line


@dataclass(frozen=True)
class Chain:
    """Stages that each feed the next: transforms, one contraction, and transforms again."""

    target: Target
    blocks: list[BlockHandle]
    nests: list[Nest]
    middle: int  # the place of the contraction
    periods: dict[int, int]  # of the transforms after it, by the axis of the result that each works along

    @staticmethod
    def of(sch: Schedule, target: Target) -> Chain | None:
        constants = constant_blocks(sch)
        blocks = [block for block in sch.get_blocks() if block.name not in constants]
        nests = [nest for block in blocks if (nest := nest_of(sch, block)) and nest.runs == 1]
        sums = [place for place, nest in enumerate(nests) if nest.reducing]
        if len(nests) < len(blocks) or len(sums) != 1:
            return None
        cases = [(list(nest.extents), case) for nest in nests[sums[0] :] if (case := case_loop(nest))]
        periods = {loops.index(loop) - len(loops) + len(nests[-1].extents): period for loops, (loop, period) in cases}
        if not periods or min(periods) < 0:
            return None
        return Chain(target, blocks, nests, sums[0], dict(sorted(periods.items())))

    @cached_property
    def tiles(self) -> list[int]:
        """Along each axis in `periods`."""
        shape = list(self.nests[-1].extents.values())
        return [-(-shape[axis] // period) for axis, period in self.periods.items()]

    @property
    def bands(self) -> list[Band]:
        """The whole, runs of rows, and pieces of one row."""
        found: list[Band] = [[]]
        for place, count in enumerate(self.tiles):
            found += [[*[1] * place, size] for size in range(1, count) if count % size == 0]
        return found

    @property
    def batch(self) -> int:
        """The extent of the first loop, if the contraction and its neighbours all begin with it."""
        firsts = {largest(nest.store.buffer.shape[0]) for nest in self.nests[self.middle - 1 : self.middle + 2]}
        return firsts.pop() if len(firsts) == 1 and 0 < self.middle < len(self.nests) - 2 else 1

    def count(self, band: Band) -> int:
        images = math.prod(list(self.nests[-1].extents.values())[: min(self.periods)]) if band else 1
        return images * math.prod(self.tiles[: len(band)]) // math.prod(band)

    @cached_property
    def _mapping(self) -> Mapping | None:
        return next(iter(mappings(self.target, self.nests[self.middle])), None)

    def cycles(self, band: Band) -> float:
        """The first reading of the constants is left out."""
        target, product = self.target, self.nests[self.middle]
        if self._mapping is None:
            return math.inf
        transforms = [case_cycles(target, nest, case[1]) for nest in self.nests if (case := case_loop(nest))]
        transforms[0] *= 1 + 0.5 / band[-1] if len(band) > 1 else 1  # pieces of a row overlap
        total = tiles_for(target, product, self._mapping.match, self._mapping.lane, self.count(band))[0].cycles
        return total + sum(transforms) + sum(target.model.traffic_cycles(*each) for each in self.traffic(band))

    def traffic(self, band: Band) -> list[tuple[float, float]]:
        """The bytes that are touched again, each with how many others come between."""
        count, product = self.count(band), self.nests[self.middle]
        weights = sum(load.buffer.nbytes for load in loads(product.store.value) if load.buffer.scope == "constant")
        *sizes, result = (nest.store.buffer.nbytes for nest in self.nests)
        inner = sum(sizes[self.middle - 1 : self.middle + 1])
        outer = sum(sizes) - inner
        near = (weights + (inner + outer) / count) / self.batch
        far = weights + (outer + min(result, sizes[0]) + inner / self.batch) / count
        return [(2 * inner, near), (2 * outer + weights * (count - 1), far)]

    def widened_bytes(self, band: Band) -> float:
        """What integer transforms, which widen all that they touch, fetch into L1 again."""
        missed = sum(nbytes * self.target.model.l1.missed(distance) for nbytes, distance in self.traffic(band))
        return 0 if self.nests[self.middle].store.buffer.dtype.is_float else missed

    def best_band(self, threads: int = 1) -> Band:
        """A smaller one also takes less of the workspace, which is worth a little time."""

        def is_even(band: Band) -> bool:
            return not band or (rows := self.tiles[0] // band[0]) >= _EVEN_SHARE * -(-rows // threads) * threads

        def price(band: Band) -> float:
            return (self.cycles(band) + _WIDENED_BYTE_CYCLES * self.widened_bytes(band)) * (1 + 0.02 / self.count(band))

        return min(filter(is_even, self.bands), key=price)


def band_rows(sch: Schedule, decider: Decider) -> Schedule | None:
    """None where the program is no such chain."""
    chain = Chain.of(sch, decider.target)
    if chain is None:
        return None
    band = decider.pick("band", chain.best_band(decider.threads), chain.bands)
    trial, (*earlier, last) = sch.copy(), chain.blocks
    try:
        axes = list(chain.periods)[: len(band)]
        sizes = [size * chain.periods[axis] for size, axis in zip(band, axes, strict=True)]
        outer = trial.tile([trial.get_loops(last)[axis] for axis in axes], sizes)[: len(band)] if band else []
        for block in reversed(earlier) if outer else ():
            trial.compute_at(block, outer[-1])
        if chain.batch > 1 and decider.pick("batch", bool(band) or decider.threads == 1, [False, True]):
            before, product, after = earlier[chain.middle - 1 : chain.middle + 2]
            first = trial.get_loops(after)[-len(chain.nests[chain.middle + 1].extents)]
            trial.compute_at(product, first)
            trial.compute_at(before, first)
    except ScheduleError:
        return sch
    return trial
