"""The state of one workload's tuning: its search, its trials and its winner."""

from __future__ import annotations

from collections.abc import Sequence

from edgec.records import Records
from edgec.records.record import Method, Record
from edgec.tuning.allocation import Standing
from edgec.tuning.cost_model import CostModel
from edgec.tuning.judging import MARGINS, Judge
from edgec.tuning.priors import similar_decisions
from edgec.tuning.result import LayerResult
from edgec.tuning.search import Search, Sketch
from edgec.tuning.space import Candidate, Decisions

_CHALLENGERS = 3  # in one contest on a board, where the best trial may have been lucky


class Task:
    def __init__(self, judge: Judge, records: Records, method: Method) -> None:
        self.judge = judge
        self.winner: Record | None = None  # of the latest contest in this run
        self.trials = [record for record in records.of(judge.key, method) if record.kind != "winner"]
        self.in_flight = 0
        self.in_contest = False
        self._records, self._method = records, method
        self._search: Search | None = None
        self._contested: set[str] = set()

    @property
    def can_search(self) -> bool:
        return self.winner is not None and not (self._search and self._search.is_exhausted)

    def _share(self, record: Record) -> float:
        """Of the default's cost. An old estimate is held against today's default, and a timing against its board's."""
        if self._method == "estimate" and self.winner and self.winner.default_cost and record.cost:
            return record.cost / self.winner.default_cost
        return record.relative_cost

    def next_batch(self, size: int, sketch: Sketch, model: CostModel, seed: int) -> list[Candidate]:
        if self._search is None:  # made late, so that it starts from what other layers have won by now
            key, default = self.judge.key, self.judge.default
            starts: list[Decisions] = [] if self.judge.subject.space.starts_from_default else [{}]
            starts += similar_decisions(self._records, key, default)
            self._search = Search(sketch, model, f"{seed} {key.workload} {len(self.trials)}", starts)
            self._search.observe(default.decisions, default.digest, 1, default.options)
            for record in self._records.of(key):
                if record.kind == "wrong" or (record.method == self._method and record.kernel != default.digest):
                    self._search.observe(record.decisions, record.kernel, record.cost and self._share(record))
        batch = self._search.next_batch(size)
        self.in_flight += len(batch)
        return batch

    def finish_trial(self, candidate: Candidate, records: Sequence[Record]) -> None:
        assert self._search is not None
        self.in_flight -= 1
        for record in records:
            self.trials.append(record)
            cost = record.cost and self._share(record)
            self._search.observe(record.decisions, record.kernel, cost, candidate.options)

    def next_contest(self) -> tuple[list[Record], list[Record]]:
        """The standing winners, and the trials that seem to beat them. The first contest adds another method's."""
        holders = self._records.winners(self.judge.key, self._method)
        best = self.winner or next(iter(holders), None)
        bar = (self._share(best) if best else 1) * (1 - MARGINS[self._method])
        faster = [each for each in self.trials if each.kind == "trial" and self._share(each) < bar]
        faster = sorted((each for each in faster if each.kernel not in self._contested), key=self._share)
        challengers = faster[: _CHALLENGERS if self._method == "board" else 1]
        # On a board the rest were beaten fairly. Without this, noise would send each of them to a contest in the end.
        self._contested.update(each.kernel for each in (faster if self._method == "board" else challengers))
        if self.winner is None:
            challengers += [each for each in self._records.winners(self.judge.key) if each not in holders][:1]
        return holders, challengers

    def standing(self) -> Standing:
        assert self.winner is not None and self.winner.default_cost is not None
        best = [1.0]
        for record in self.trials:
            best.append(min(best[-1], self._share(record)) if record.cost else best[-1])
        costs = [self.winner.default_cost * share for share in best]
        return Standing(self.judge.subject.calls, self.judge.peak_cycles, costs, len(self.trials) + self.in_flight)

    def result(self) -> LayerResult:
        subject, winner = self.judge.subject, self.winner
        costs = (winner.default_cost, winner.cost) if winner else (None, None)
        return LayerResult(subject.name, subject.operators, subject.calls, len(self.trials), *costs)
