"""Runs a tuning session: keeps builders and boards busy, and writes each result down as it comes.

Jobs run in threads, in any order, but their records are written and acted on in the order in which the jobs were
started. So with the same seed and the same costs, a run is the same however the work was timed.
"""

from __future__ import annotations

import time
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from edgec.devices.pool import BoardPool
from edgec.errors import CompileError, ProgramError, ScheduleError
from edgec.records import Records
from edgec.records.file import append
from edgec.records.record import Record
from edgec.tuning.allocation import priorities
from edgec.tuning.cost_model import CostModel
from edgec.tuning.judging import Judge, Subject
from edgec.tuning.measuring import Meter
from edgec.tuning.priors import example_of
from edgec.tuning.result import TuningResult
from edgec.tuning.space import Candidate, Chooser, Proposal
from edgec.tuning.task import Task
from edgec.workers import Pool

Result = TypeVar("Result")
_BATCH = 8
_REFRESH_SECONDS = 0.5
# The estimate has no instruction cache, and LLVM takes minutes over a huge function.
_CODE_GROWTH, _SMALL_CODE_LINES = 4, 10_000


@dataclass(frozen=True)
class Budget:
    trials: int | None  # with those that the records already hold
    seconds: float | None


@dataclass(frozen=True)
class _Job:
    written: Future[list[Record]]
    finish: Callable[[list[Record]], None]


class Session:
    def __init__(
        self,
        subjects: Sequence[Subject],
        pool: BoardPool,
        builder: Pool,
        path: Path,
        records: Records,
        budget: Budget,
        seed: int = 0,
        progress: Callable[[TuningResult], None] | None = None,
    ) -> None:
        self._pool, self._builder, self._path, self._records = pool, builder, path, records
        self._budget, self._seed, self._progress = budget, seed, progress
        meter = Meter(pool, builder)
        self._method = meter.method
        self._tasks = [Task(Judge(subject, builder, meter), records, meter.method) for subject in subjects]
        self._model = CostModel(seed)
        own = {task.judge.key for task in self._tasks}
        for record in sorted(records, key=lambda each: (each.method == self._method, each.key in own)):
            self._learn(record)
        self._batch = max(_BATCH, builder.width, 2 * len(pool.devices))
        self._jobs: deque[_Job] = deque()
        self._running = ThreadPoolExecutor(builder.width + 2 * len(pool.devices))
        self._sketching = ThreadPoolExecutor(2 * builder.width)
        self._writing = ThreadPoolExecutor(1)
        self._stopped = False
        self._warned: set[str] = set()
        self._wrong = 0
        self._old_trials = self._trials()
        self._began = self._search_began = time.monotonic()

    def run(self) -> TuningResult:
        try:
            for task in self._tasks:
                self._start_contest(task, opening=True)
            while self._jobs:
                self._finish_oldest()
            self._search_began = time.monotonic()
            while self._start_round() or self._jobs:
                # One round is measured while the next is sketched.
                self._finish_oldest()
            return self._report()
        finally:
            self._stopped = True
            for executor in (self._running, self._sketching, self._writing):
                executor.shutdown(wait=False, cancel_futures=True)

    def _trials(self) -> int:
        return sum(len(task.trials) for task in self._tasks)

    def _is_out_of_time(self) -> bool:
        return self._budget.seconds is not None and time.monotonic() - self._began >= self._budget.seconds

    def _start_round(self) -> bool:
        """Whether there may be more to try."""
        in_flight = sum(task.in_flight for task in self._tasks)
        size = self._batch
        if self._budget.trials is not None:
            size = min(size, self._budget.trials - self._trials() - in_flight)
        open_tasks = [task for task in self._tasks if task.can_search]
        if size <= 0 or not open_tasks or self._is_out_of_time():
            return False
        if in_flight <= self._batch // 2 + 1:
            gains = priorities([task.standing() for task in open_tasks], 1 if self._method == "estimate" else None)
            task = open_tasks[gains.index(max(gains))]
            for candidate in task.next_batch(size, partial(self._sketch, task), self._model, self._seed):
                self._start(partial(self._trial, task, candidate), partial(self._finish_trial, task, candidate))
        return True

    def _start(self, work: Callable[[], list[Record]], finish: Callable[[list[Record]], None]) -> None:
        self._jobs.append(_Job(self._writing.submit(self._write, self._running.submit(work)), finish))

    def _write(self, work: Future[list[Record]]) -> list[Record]:
        records = work.result()
        new = [record for record in records if not self._only_confirms(record)]
        if new and not self._stopped:  # a job that is cut short looks like a failure
            append(self._path, new)
        return records

    def _only_confirms(self, record: Record) -> bool:
        """Whether this is a winner that the file already has."""
        if record.kind != "winner" or len(record.replaces) != 1:
            return False
        held = next(each for each in self._records.of(record.key) if each.identity == record.replaces[0])
        same_costs = (held.cost, held.default_cost) == (record.cost, record.default_cost)
        return held.trace == record.trace and (same_costs or self._method == "board")

    def _finish_oldest(self) -> None:
        if self._jobs:
            job = self._jobs.popleft()
            records = self._await(job.written)
            for record in records:
                if not self._only_confirms(record):
                    self._records.add(record)
                    self._learn(record)
                self._announce(record)
            job.finish(records)
            self._report()

    def _await(self, future: Future[Result]) -> Result:
        while not wait([future], _REFRESH_SECONDS).done:
            self._report()
        return future.result()

    def _sketch(self, task: Task, proposals: Sequence[Proposal]) -> list[Candidate | None]:
        subject = task.judge.subject
        most_lines = max(_SMALL_CODE_LINES, _CODE_GROWTH * task.judge.default.kernel.llvm_ir.count("\n"))

        def sketch(proposal: Proposal) -> Candidate | None:
            if self._is_out_of_time():
                return None
            # The search waits for these, and the last round's trials then fill the gaps between its waves.
            return self._builder.run(subject.space.sketch, Chooser(proposal), is_urgent=True)

        found: list[Candidate | None] = []
        for proposal, future in [(each, self._sketching.submit(sketch, each)) for each in proposals]:
            try:
                candidate = self._await(future)
            except (ScheduleError, ProgramError, CompileError) as error:
                candidate = None
                if isinstance(error, CompileError) or proposal == Proposal():
                    self._warn(f"dropped {subject.name}", f"a candidate for {subject.name!r} was dropped: {error}")
            found.append(candidate if candidate and candidate.kernel.llvm_ir.count("\n") <= most_lines else None)
        return found

    def _trial(self, task: Task, candidate: Candidate) -> list[Record]:
        return [] if self._is_out_of_time() else task.judge.trial(candidate)

    def _finish_trial(self, task: Task, candidate: Candidate, records: list[Record]) -> None:
        task.finish_trial(candidate, records)
        if not task.in_flight or len(task.trials) % self._batch == 0:
            self._start_contest(task)

    def _start_contest(self, task: Task, opening: bool = False) -> None:
        if task.in_contest:
            return
        holders, challengers = task.next_contest()

        def work() -> list[Record]:
            if opening:
                if self._is_out_of_time():
                    return []
                task.judge.prepare()
            return task.judge.contest(holders, challengers)

        def finish(records: list[Record]) -> None:
            task.in_contest = False
            task.winner = next((record for record in records if record.kind == "winner"), None)
            if task.winner:
                self._start_contest(task)

        if opening or (challengers and task.winner):
            task.in_contest = True
            self._start(work, finish)

    def _learn(self, record: Record) -> None:
        is_default = record.kind == "winner" and not record.replaces
        if (record.kind == "trial" or is_default) and (
            example := example_of(record, self._pool.target.name, self._method)
        ):
            self._model.learn(example)

    def _announce(self, record: Record) -> None:
        if record.kind == "wrong":
            self._wrong += 1
            self._warn(
                record.kernel,
                f"WRONG RESULT from schedule {record.kernel} of {record.layer!r}: {record.error} No record will choose "
                f'it. Its trace is in {self._path}, on a line with "kind":"wrong"; please report that line.',
            )
        elif record.kind == "failed":
            self._warn(f"failed {record.layer}", f"a candidate for {record.layer!r} failed: {record.error}")

    def _warn(self, topic: str, text: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            warnings.warn(text, stacklevel=1)

    def _report(self) -> TuningResult:
        for reason in list(self._pool.lost):
            self._warn(reason, f"a board was lost, and any others take its work: {reason}")
        now, trials = time.monotonic(), self._trials()
        new, left = trials - self._old_trials, []
        if self._budget.seconds is not None:
            left.append(self._began + self._budget.seconds - now)
        if self._budget.trials is not None and new:
            left.append((self._budget.trials - trials) * (now - self._search_began) / new)
        result = TuningResult(
            target=self._pool.target.name,
            method=self._method,
            layers=tuple(task.result() for task in self._tasks),
            trials=trials,
            new_trials=new,
            budget=self._budget.trials,
            wrong=self._wrong,
            seconds=now - self._began,
            seconds_left=max(0, min(left)) if left else None,
        )
        if self._progress:
            self._progress(result)
        return result
