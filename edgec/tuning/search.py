"""Evolutionary search over one workload's decisions. It builds and measures nothing itself."""

from __future__ import annotations

import json
import math
import random
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from edgec.tuning.cost_model import CostModel
from edgec.tuning.screening import promise
from edgec.tuning.space import Candidate, Decisions, Proposal

Sketch: TypeAlias = Callable[[Sequence[Proposal]], Sequence[Candidate | None]]  # None for an invalid one

_PARENTS = 6
_FRESH = 0.15  # the share of proposals that have no parent
_OVERSAMPLING = 24  # proposals that are screened for each that is sketched
_RESERVE = 32  # candidates kept for later rounds
_BARREN_WAVES = 4  # in a row, after which the space counts as exhausted


@dataclass(frozen=True)
class _Parent:
    decisions: Decisions
    options: Mapping[str, Sequence[Any]]
    cost: float


def _signature(decisions: Decisions) -> str:
    return json.dumps(decisions, sort_keys=True)


class Search:
    """`starts` are tried first, whatever the cost model thinks of them."""

    def __init__(self, sketch: Sketch, model: CostModel, seed: str, starts: Iterable[Decisions] = ()) -> None:
        self.is_exhausted = False
        self._sketch, self._model, self._random = sketch, model, random.Random(seed)
        self._starts = list(starts)
        self._measured: list[_Parent] = []
        self._reserve: list[Candidate] = []  # sketched and not yet built
        self._options: dict[str, Sequence[Any]] = {}  # stands in for a recorded parent's own
        self._sketched: dict[str, tuple[Decisions, Sequence[float]]] = {}  # with features, by digest
        self._costs: dict[str, float] = {}
        self._wasted: list[Decisions] = []  # proposals that were invalid
        self._signatures: set[str] = set()
        self._digests: set[str] = set()

    def observe(
        self, decisions: Decisions, digest: str, cost: float | None, options: Mapping[str, Sequence[Any]] | None = None
    ) -> None:
        """Takes a trial's result, from this run or from a record. The cost is None if it failed."""
        self._digests.add(digest)
        if decisions:
            self._signatures.add(_signature(decisions))
            self._options = {**(options or {}), **self._options}
            if cost is not None:
                self._costs[digest] = cost
                self._measured.append(_Parent(decisions, options or {}, cost))

    def next_batch(self, size: int) -> list[Candidate]:
        """Valid candidates whose code has not been seen before."""
        count = (size + 1) // 2
        starts, self._starts = self._starts[:count], self._starts[count:]
        batch = self._new([Proposal(start) for start in starts if self._is_new(start)])
        barren = 0
        for generation in range(2 + _BARREN_WAVES):
            if generation >= 2 and len(batch) + len(self._reserve) >= size:
                break
            found = self._new(self._proposals(size if generation != 1 else count, generation))
            self._reserve = self._ranked([*self._reserve, *found])[: max(_RESERVE, size)]
            barren = 0 if found else barren + 1
        while self._reserve and len(batch) < size:
            explore = len(batch) % 8 == 7  # so that the model also learns where it is wrong
            batch.append(self._reserve.pop(self._random.randrange(len(self._reserve)) if explore else 0))
        self.is_exhausted = barren >= _BARREN_WAVES and not self._reserve and not self._starts
        return batch

    def _is_new(self, decisions: Decisions) -> bool:
        signature = _signature(decisions)
        is_new = signature not in self._signatures
        self._signatures.add(signature)
        return is_new

    def _new(self, proposals: Sequence[Proposal]) -> list[Candidate]:
        found = []
        for proposal, candidate in zip(proposals, self._sketch(proposals), strict=True):
            if candidate is None:
                self._wasted.append(proposal.decisions)
                continue
            self._options.update(candidate.options)
            self._signatures.add(_signature(candidate.decisions))
            if candidate.digest not in self._digests:
                self._digests.add(candidate.digest)
                self._sketched[candidate.digest] = candidate.decisions, candidate.features
                found.append(candidate)
        return found

    def _ranked(self, candidates: list[Candidate]) -> list[Candidate]:
        predicted = self._model.predict([candidate.features for candidate in candidates]) if candidates else ()
        return [candidate for _, candidate in sorted(zip(predicted, candidates, strict=True), key=lambda p: p[0])]

    def _proposals(self, count: int, generation: int) -> list[Proposal]:
        if not self._options:  # nothing is known of the space yet, or it has no decisions
            return [Proposal({}, self._random.getrandbits(32)) for _ in range(1 if generation else count)]
        parents = sorted(self._measured, key=lambda parent: parent.cost)[:_PARENTS]
        if generation == 1:  # the children that the model likes best become parents without being measured
            parents[1:1] = [_Parent(each.decisions, each.options, math.nan) for each in self._reserve[:2]]
        fresh = 1 if not parents or generation > 2 else max(_FRESH, 0.5 - len(self._measured) / 32)
        drawn: dict[str, Proposal] = {}
        for _ in range(_OVERSAMPLING * count):
            if self._random.random() < fresh:
                decisions = {name: self._random.choice(values) for name, values in self._options.items()}
                proposal = Proposal(decisions, self._random.getrandbits(32))
            else:
                proposal = Proposal(self._child(parents))
            if (signature := _signature(proposal.decisions)) not in self._signatures:
                drawn[signature] = proposal
        proposals = list(drawn.values())
        if len(proposals) > count and len(self._measured) >= _PARENTS and generation < 2:
            proposals = self._screened(proposals, count // 4)
        return [proposal for proposal in proposals[:count] if self._is_new(proposal.decisions)]

    def _screened(self, proposals: list[Proposal], spared: int) -> list[Proposal]:
        """The most promising first, after a few that pass unjudged."""
        known = [(parent.decisions, math.log(parent.cost)) for parent in self._measured]
        if self._sketched:
            predicted = self._model.predict([features for _, features in self._sketched.values()])
            guesses = dict(zip(self._sketched, predicted, strict=True))
            gaps = [math.log(cost) - guesses[digest] for digest, cost in self._costs.items() if digest in guesses]
            gap = statistics.median(gaps) if gaps else None  # the model's costs are right only up to a factor
            for digest, (decisions, _) in self._sketched.items():
                if gap is not None and digest not in self._costs:
                    known.append((decisions, guesses[digest] + gap))
        worst = max(cost for _, cost in known)
        known += [(decisions, worst) for decisions in self._wasted]
        scores = promise(known, [proposal.decisions for proposal in proposals[spared:]], self._random.getrandbits(32))
        ranked = sorted(zip(scores, proposals[spared:], strict=True), key=lambda pair: pair[0])
        return [*proposals[:spared], *(proposal for _, proposal in ranked)]

    def _child(self, parents: Sequence[_Parent]) -> Decisions:
        first, second = self._random.choices(parents, [1 / (rank + 1) for rank in range(len(parents))], k=2)
        child = dict(first.decisions)
        if first is not second and self._random.random() < 0.25:
            child.update(item for item in second.decisions.items() if self._random.random() < 0.5)
            return child
        options = {name: first.options.get(name) or self._options.get(name) for name in child}
        offered = {name: values for name, values in options.items() if values}
        changes = min(len(offered), self._random.choice([1, 1, 1, 2, 2, 3]))
        weights = [math.log2(len(values)) for values in offered.values()]
        for name in self._random.choices(list(offered), weights, k=changes) if offered else ():
            child[name] = self._another(child[name], offered[name])
        return child

    def _another(self, value: Any, values: Sequence[Any]) -> Any:
        """Any other value; those next to it in the list are likelier."""
        place = values.index(value) if value in values else -1
        weights = [0 if index == place else 1 + 2 * (abs(index - place) == 1) for index in range(len(values))]
        return self._random.choices(values, weights)[0]
