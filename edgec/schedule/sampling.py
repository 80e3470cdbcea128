"""Primitives that make a choice, which the trace records and the tuner may change."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar, cast

from edgec.errors import ScheduleError
from edgec.schedule.base import Sampled, SampledText, integer, primitive
from edgec.schedule.handles import BlockLike, LoopHandle
from edgec.schedule.placement import PlacementPrimitives
from edgec.schedule.tree import loop_at

_Choice = TypeVar("_Choice", int, str)
_MOST_TILE_LEVELS = 6


def _factorings(extent: int, count: int, most_innermost: int) -> list[list[int]]:
    small = [factor for factor in range(1, math.isqrt(extent) + 1) if extent % factor == 0]
    divisors = sorted({*small, *(extent // factor for factor in small)})
    suffixes = [[factor] for factor in divisors if factor <= most_innermost]
    for _ in range(count - 2):
        suffixes = [[d, *rest] for rest in suffixes for d in divisors if extent % (d * math.prod(rest)) == 0]
    return [[extent // math.prod(rest), *rest] for rest in suffixes]


class SamplingPrimitives(PlacementPrimitives):
    @primitive
    def sample_categorical(
        self, candidates: Sequence[_Choice], probs: Sequence[float] | None = None, decision: int | None = None
    ) -> _Choice:
        """Choose one of some integers or texts. `decision` is its place in the list.

        size = sch.sample_categorical([4, 8, 16])       ->      8
        """
        if not isinstance(candidates, list | tuple | range) or not candidates:
            raise ScheduleError("sample_categorical takes a list of one or more candidates.")
        values = [str(each) if isinstance(each, str) else integer(each, "a candidate") for each in candidates]
        weights = [1.0] * len(values) if probs is None else list(probs) if isinstance(probs, Iterable) else []
        is_sound = all(isinstance(weight, numbers.Real) and 0 <= float(weight) < math.inf for weight in weights)
        if len(weights) != len(values) or not is_sound or not sum(weights):
            raise ScheduleError("probs must give each candidate a weight of 0 or more, and some a positive one.")
        given = None if decision is None else integer(decision, "the decision", 0, len(values) - 1)
        self._decision = self._decide("categorical", values, given, weights.index(max(weights)), weights)
        value = values[self._decision]
        return cast(_Choice, self._remember(SampledText(value) if isinstance(value, str) else Sampled(value)))

    @primitive
    def sample_perfect_tile(
        self, loop: LoopHandle, n: int, max_innermost_factor: int = 16, decision: Sequence[int] | None = None
    ) -> list[int]:
        """Choose `n` factors whose product is a loop's extent, to give to `split`. A limit of -1 is no limit.

        for i in range(24): ...     ->      [3, 8]          # sample_perfect_tile(i, 2)
        """
        extent = loop_at(self.loop_path(loop)).extent
        if not extent:
            raise ScheduleError(
                f"cannot sample tiles of loop {loop.name}, whose extent is 0 or varies. Use sample_categorical."
            )
        count = integer(n, "the number of factors", 2, _MOST_TILE_LEVELS)
        most = extent if max_innermost_factor == -1 else integer(max_innermost_factor, "max_innermost_factor", 1)
        candidates = _factorings(extent, count, most)
        given = None
        if isinstance(decision, Iterable) and list(decision) in candidates:
            given = candidates.index(list(decision))
        elif (
            decision is not None and self._choose is None
        ):  # with `choose`, an earlier choice may have changed the loop
            raise ScheduleError(
                f"the decision {decision!r} is not {count} factors of {extent} that end in {most} or less."
            )
        widest = max(range(len(candidates)), key=lambda place: candidates[place][-1])
        self._decision = candidates[self._decide("perfect_tile", candidates, given, widest)]
        return [self._remember(Sampled(factor)) for factor in self._decision]

    @primitive
    def sample_compute_location(self, block: BlockLike, decision: int | None = None) -> LoopHandle | str:
        """Choose a legal place for a producer, to give to `compute_at`: "root", "inline" or a loop of its consumer.

        sch.compute_at(B, sch.sample_compute_location(B))       ->      B is computed at loop i_0

        `decision` is -1 for "root", -2 for "inline", or the depth of the loop.
        """
        consumers = self.get_consumers(block)
        places: dict[int, LoopHandle | str] = {-1: "root", -2: "inline"}
        places.update(enumerate(self.get_loops(consumers[0]) if consumers else ()))
        legal = [number for number, place in places.items() if self._can_compute_at(block, place)]
        if decision is not None and decision not in legal and self._choose is None:
            raise ScheduleError(f"the decision {decision!r} is not among the legal places, {legal}.")
        given = legal.index(decision) if decision is not None and decision in legal else None
        self._decision = legal[self._decide("compute_location", legal, given, 0)]
        place = places[self._decision]
        return cast(LoopHandle | str, self._remember(SampledText(place) if isinstance(place, str) else place))

    def _can_compute_at(self, block: BlockLike, place: LoopHandle | str) -> bool:
        try:
            self.copy().compute_at(block, place)
        except ScheduleError:
            return False
        return True

    def _decide(
        self, kind: str, candidates: list[Any], given: int | None, default: int, weights: list[float] | None = None
    ) -> int:
        if self._choose is not None:
            number = sum("decision" in step.arguments for step in self._steps)
            chosen = self._choose(f"{kind}_{number}", candidates, default if given is None else given)
            return integer(chosen, "the choice", 0, len(candidates) - 1)
        return self._random.choices(range(len(candidates)), weights)[0] if given is None else given

    def _remember(self, sample: Any) -> Any:
        self._samples.append(sample)
        return sample
