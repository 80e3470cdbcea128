"""Turns one workload's candidates into records: trials, and the contests that choose a winner."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from edgec.devices.arguments import sizes_in
from edgec.devices.comparison import program_reference
from edgec.devices.device import Arrays
from edgec.devices.faults import CodeFault
from edgec.errors import CompileError, ScheduleError
from edgec.ir.stmt import PrimFunc
from edgec.records.index import key_of
from edgec.records.record import Kind, Record
from edgec.tuning.features import FEATURE_VERSION
from edgec.tuning.measuring import Meter, Reading, WrongResult, Yardstick, answers, build
from edgec.tuning.space import Candidate, Space
from edgec.workers import Pool

MARGINS = {"board": 0.01, "estimate": 0.003}  # the least gain, as a share of the cost, that displaces a schedule


@dataclass(frozen=True)
class Subject:
    """A workload to tune, which `calls` layers run."""

    name: str
    operators: tuple[str, ...]
    space: Space
    program: PrimFunc  # with its constants
    calls: int = 1
    inputs: Arrays | None = None  # to check and time it on; by default, random ones
    sizes: Mapping[str, int] = field(default_factory=dict)  # to time it at; by default, typical ones


class Judge:
    """Its methods block, and run in threads. `prepare` must have returned before any other is called."""

    default: Candidate
    peak_cycles: float
    _yardstick: Yardstick

    def __init__(self, subject: Subject, builder: Pool, meter: Meter) -> None:
        self.subject, self._builder, self._meter = subject, builder, meter
        self.key = key_of(subject.space.program, subject.space.target, subject.space.threads)

    def prepare(self) -> None:
        space, program = self.subject.space, self.subject.program
        self.default = self._builder.run(space.default)
        binary = self._builder.run(build, space, program, self.default.kernel)
        (entry,) = binary.entries
        known = self._builder.run(answers, program, entry, self.subject.inputs, self.subject.sizes)
        self._yardstick = Yardstick(binary, known, program_reference(program, entry))
        layer = entry.at(sizes_in(entry, known[0].inputs)).layers[0]
        self.peak_cycles = space.target.model.peak_cycles(layer.macs, layer.operand_dtype) / space.threads

    def trial(self, candidate: Candidate) -> list[Record]:
        try:
            binary = self._builder.run(build, self.subject.space, self.subject.program, candidate.kernel)
            return [self._record("trial", candidate, self._meter.trial(binary, self._yardstick))]
        except (CompileError, CodeFault) as error:
            return [self._fault(candidate, error)]

    def contest(self, holders: Sequence[Record], challengers: Sequence[Record]) -> list[Record]:
        """Rebuilds each from its trace, as a compile would, and measures them in turn with the default.

        `holders` are the standing winners. The last record is the new winner, unless the default itself is wrong.
        """
        space, entrants, binaries = self.subject.space, [self.default], [self._yardstick.default]
        for record in (*holders, *challengers):
            try:
                candidate = self._builder.run(space.replay, record.trace, record.decisions)
                if all(candidate.digest != other.digest for other in entrants):
                    binaries.append(self._builder.run(build, space, self.subject.program, candidate.kernel))
                    entrants.append(candidate)
            except (ScheduleError, CompileError):
                continue  # a compile could not use it either
        try:
            outcomes = self._meter.contest(binaries, self._yardstick)
        except WrongResult as error:
            return [self._fault(self.default, error)]
        records, best = [], None
        for candidate, outcome in zip(entrants, outcomes, strict=True):
            if not isinstance(outcome, Reading):
                records.append(self._fault(candidate, outcome))
            elif best is None or outcome.cost < best[1].cost * (1 - MARGINS[self._meter.method]):
                best = candidate, outcome
        assert best is not None
        return [*records, replace(self._record("winner", *best), replaces=tuple(each.identity for each in holders))]

    def _record(self, kind: Kind, candidate: Candidate, reading: Reading) -> Record:
        return self._describe(
            kind,
            candidate,
            device=reading.device,
            cost=float(reading.cost),
            default_cost=float(reading.default_cost),
            feature_version=FEATURE_VERSION,
            features=candidate.features,
        )

    def _fault(self, candidate: Candidate, error: Exception) -> Record:
        return self._describe("wrong" if isinstance(error, WrongResult) else "failed", candidate, error=str(error))

    def _describe(self, kind: Kind, candidate: Candidate, **values: Any) -> Record:
        return Record(
            self.key,
            kind,
            self._meter.method,
            layer=self.subject.name,
            kernel=candidate.digest,
            decisions=candidate.decisions,
            trace=candidate.trace,
            **values,
        )
