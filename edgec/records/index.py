"""Looks records up: the schedule that a compile uses, the history of a search, and what is worth keeping."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from edgec.errors import EdgecError
from edgec.ir.stmt import PrimFunc
from edgec.ir.structure import structural_key
from edgec.records.file import read
from edgec.records.record import UNITS, Key, Method, Record
from edgec.schedule.schedule import Schedule
from edgec.schedule.trace import TRACE_VERSION, Trace
from edgec.target import Target


def key_of(program: PrimFunc, target: Target, threads: int) -> Key:
    return Key(structural_key(program), target.name, threads, TRACE_VERSION)


def replay(program: PrimFunc, trace: object) -> Schedule:
    """Runs a stored trace through the ordinary primitives, each with its own checks."""
    return Schedule.replay(program, Trace.from_json(trace))


@dataclass(frozen=True)
class Curve:
    """The course of one workload's search."""

    unit: str
    default: float
    costs: tuple[float, ...]

    @property
    def best(self) -> tuple[float, ...]:
        return tuple(accumulate(self.costs, min))


class Records:
    """Tuning records, indexed by key. What they choose does not depend on their order."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.notes: list[str] = []  # warnings for the user
        self._by_key: dict[Key, list[Record]] = {}
        for record in records:
            self.add(record)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Records:
        contents = read(Path(path))
        records = cls(contents.records)
        if damaged := contents.damaged_lines:
            records.notes.append(
                f"{path}: skipped {len(damaged)} damaged line(s), the first at line {damaged[0]}. "
                "`edgec records prune` removes them."
            )
        newer = len(contents.newer_lines) + sum(record.key.trace_version > TRACE_VERSION for record in records)
        if newer:
            records.notes.append(f"{path}: skipped {newer} record(s) of a newer format. Upgrade edgec to use them.")
        return records

    def __iter__(self) -> Iterator[Record]:
        return (record for records in self._by_key.values() for record in records)

    def add(self, record: Record) -> None:
        self._by_key.setdefault(record.key, []).append(record)

    def workloads(self) -> list[Key]:
        return list(self._by_key)

    def of(self, key: Key, method: Method | None = None) -> list[Record]:
        return [record for record in self._by_key.get(key, ()) if method in (None, record.method)]

    def winners(self, key: Key, method: Method | None = None) -> list[Record]:
        """Those not replaced and never seen to misbehave, the most trusted first: a board's, then the fastest."""
        records = self.of(key, method)
        replaced = {identity for record in records for identity in record.replaces}
        wrong = [record for record in self.of(key) if record.kind == "wrong"]
        standing = [
            record
            for record in records
            if record.kind == "winner"
            and record.identity not in replaced
            and not any(bad.trace == record.trace or (bad.kernel and bad.kernel == record.kernel) for bad in wrong)
        ]
        methods = list(UNITS)
        return sorted(standing, key=lambda each: (methods.index(each.method), each.relative_cost, each.identity))

    def schedule_for(self, program: PrimFunc, target: Target, threads: int = 1) -> Schedule | None:
        """The best recorded schedule of an unscheduled program, if there is one that is valid."""
        key = key_of(program, target, threads)
        for record in self.winners(key):
            try:
                return replay(program, record.trace)
            except EdgecError as error:
                self._note(f"the record for {record.layer!r} is not valid, so it is not used: {error}")
        if key not in self._by_key:
            for other in self._by_key:
                if other.workload == key.workload and (other.core, other.threads) != (key.core, key.threads):
                    self._note(
                        f"records tuned for {other.core!r} with {other.threads} thread(s) are not used for "
                        f"{key.core!r} with {key.threads}. Tune again with the options of this compile."
                    )
        return None

    def curve(self, program: PrimFunc, target: Target, threads: int = 1) -> Curve | None:
        key = key_of(program, target, threads)
        for method, unit in UNITS.items():
            measured = [record for record in self.of(key, method) if record.kind in ("trial", "winner")]
            gains = [record for record in measured if record.relative_cost < 1]  # all that a pruned file shows
            if trials := [record for record in measured if record.kind == "trial"] or gains:
                return Curve(unit, measured[-1].default_cost or 0.0, tuple(trial.cost or 0.0 for trial in trials))
        return None

    def pruned(self, keep: int = 0) -> list[Record]:
        """For each key and method: the best winner, the `keep` fastest trials, and every wrong candidate."""
        kept: list[Record] = []
        for key in self._by_key:
            for method in UNITS:
                records = self.of(key, method)
                trials = sorted((each for each in records if each.kind == "trial"), key=lambda each: each.relative_cost)
                chosen = {record.identity for record in (*self.winners(key, method)[:1], *trials[:keep])}
                kept += [record for record in records if record.identity in chosen or record.kind == "wrong"]
        return kept

    def _note(self, text: str) -> None:
        text = "".join(c if c.isprintable() else " " for c in text)  # parts of it come from the file
        if text not in self.notes:
            self.notes.append(text)
