"""Builds candidates, checks their outputs and costs them, on boards or by the estimate."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from edgec.codegen.kernel import Kernel
from edgec.codegen.link import link, plan_program
from edgec.core_model import SIZE_CYCLES
from edgec.devices.arguments import trial_sizes, whole_inputs
from edgec.devices.comparison import INTEGER_RANGES, Reference, compare_output, program_reference, sample_ports
from edgec.devices.device import EMULATED_TIME_LIMIT, Arrays, Device
from edgec.devices.emulator import Emulator
from edgec.devices.faults import CodeFault
from edgec.devices.measurement import Estimate, Measurement
from edgec.devices.pool import BoardPool
from edgec.errors import CompileError, ProgramError, UsageError
from edgec.ir.binary import Binary, Entry, nearest_sizes
from edgec.ir.stmt import PrimFunc
from edgec.records.record import Method
from edgec.target import Target
from edgec.tuning.space import Space
from edgec.workers import Pool

Result = TypeVar("Result")
_TURNS = 5  # of each contestant on a board
_STALE_TRIALS = 32  # after which a board times the default again, since its speed may have drifted


class WrongResult(CompileError):
    """A candidate gave a wrong output or crashed, which no valid schedule may do."""


@dataclass(frozen=True)
class Answer:
    """Inputs, and what the interpreter makes of them with the unscheduled program."""

    inputs: Arrays
    outputs: Arrays


@dataclass(frozen=True)
class Reading:
    device: str
    cost: float
    default_cost: float  # on the same device


def build(space: Space, program: PrimFunc, kernel: Kernel) -> Binary:
    return link("trial", space.target, [kernel], [plan_program(program, kernel, "trial", space.threads)])


def answers(program: PrimFunc, entry: Entry, given: Arrays | None, sizes: Mapping[str, int]) -> list[Answer]:
    """Two, of which the first is for timing."""
    reference = program_reference(program, entry)
    if given is not None:
        return [Answer(given := whole_inputs(entry, given, sizes), reference.run(given))] * 2
    chosen = nearest_sizes(entry, {size: sizes[size.name] for size in entry.sizes if size.name in sizes})

    def answer(seed: int) -> Answer:
        for integers in INTEGER_RANGES:
            inputs = sample_ports(entry, (chosen, trial_sizes(entry)[-1])[seed], reference.bounds, integers, seed)
            try:
                return Answer(inputs, reference.run(inputs))
            except ProgramError:
                continue
        raise UsageError(
            f"{program.name} takes an index outside its buffer on every made-up input. Give inputs of your own."
        )

    return [answer(0), answer(1)]


def estimate(binary: Binary, target: Target, inputs: Arrays, time_limit: float) -> Measurement:
    return Emulator(target, cores=binary.entries[0].threads, time_limit=time_limit).measure(binary, inputs)


def emulate(binary: Binary, target: Target, inputs: Arrays) -> Arrays:
    return _run_fenced_at_start(Emulator(target), binary, inputs)


def _run_fenced_at_start(device: Device, binary: Binary, inputs: Arrays) -> Arrays:
    return device.load(binary).run(inputs, fence="start")


@dataclass
class Yardstick:
    """What one workload's candidates are held against: the interpreter's outputs, and the default's cost."""

    default: Binary
    answers: Sequence[Answer]
    reference: Reference
    estimate: Estimate | None = None
    timings: dict[int, tuple[float, int]] = field(default_factory=dict)  # by device: seconds, and trials since

    def check(self, outputs: Arrays, answer: Answer) -> None:
        for number, (got, wanted) in enumerate(zip(outputs, answer.outputs, strict=True)):
            try:
                compare_output(f"output {number}", got, wanted, self.reference)
            except CompileError as error:
                raise WrongResult(str(error)) from None


class Meter:
    """Only a real board's clock is believed. An emulated board checks the output, and the estimate gives the cost."""

    def __init__(self, pool: BoardPool, builder: Pool) -> None:
        self.method: Method = "estimate" if pool.emulated or pool.estimates else "board"
        self._pool, self._builder = pool, builder
        self._is_built_in = self.method == "estimate" and all(type(device) is Emulator for device in pool.devices)

    def trial(self, binary: Binary, yardstick: Yardstick) -> Reading:
        """Raises `WrongResult`, or a `CodeFault` for a candidate that is too slow to time."""
        if self.method == "estimate":
            return _crash_is_wrong(lambda: self._estimate(binary, yardstick))

        def on_board(device: Device) -> Reading:
            default_cost, age = yardstick.timings.get(id(device), (0, _STALE_TRIALS))
            if age >= _STALE_TRIALS:
                default_cost, age = _time(device, yardstick.default, yardstick), 0
            yardstick.timings[id(device)] = default_cost, age + 1
            return Reading(device.name, _time(device, binary, yardstick), default_cost)

        return self._pool.submit(on_board).result()

    def contest(self, binaries: Sequence[Binary], yardstick: Yardstick) -> list[Reading | WrongResult | CodeFault]:
        """Checks each on a second input, and measures them in turn. The first is the default, which must work."""
        if self.method == "board":
            return self._pool.submit(lambda device: _take_turns(device, binaries, yardstick)).result()

        def judge(binary: Binary) -> Reading:
            answer, target = yardstick.answers[1], self._pool.target
            if self._is_built_in:
                outputs = self._builder.run(emulate, binary, target, answer.inputs)
            else:
                outputs = self._pool.submit(lambda d: _run_fenced_at_start(d, binary, answer.inputs)).result()
            yardstick.check(outputs, answer)
            return self._estimate(binary, yardstick)

        if yardstick.estimate is None:
            first = _crash_is_wrong(lambda: judge(binaries[0]))
        else:  # an estimate does not change
            cost = round(yardstick.estimate.value, 1)
            first = Reading(self._pool.devices[0].name, cost, cost)
        return [first, *(_caught(partial(judge, binary)) for binary in binaries[1:])]

    def _estimate(self, binary: Binary, yardstick: Yardstick) -> Reading:
        answer, name = yardstick.answers[0], self._pool.devices[0].name
        if not self._is_built_in:
            name, outputs = self._pool.submit(lambda d: (d.name, d.run(binary, answer.inputs))).result()
            yardstick.check(outputs, answer)
        limit = 120 + yardstick.estimate.instructions / 1e5 if yardstick.estimate else EMULATED_TIME_LIMIT
        measurement = self._builder.run(estimate, binary, self._pool.target, answer.inputs, limit)
        yardstick.check(measurement.outputs, answer)
        own = measurement.total
        assert isinstance(own, Estimate)
        default = yardstick.estimate = yardstick.estimate or own
        # The estimate leaves misses in L1 free, so a candidate is charged for those that the default does without.
        cost = own.value + max(0, own.l1d_misses - default.l1d_misses) * self._pool.target.model.l1.miss_cycles
        grown = sum(
            sign * len(file.content)
            for sign, b in ((1, binary), (-1, yardstick.default))
            for file in b.objects
            if not file.name.endswith("_constants.o")
        )
        cost += max(0, grown) * SIZE_CYCLES
        return Reading(name, round(cost, 1), round(default.value, 1))


def _time(device: Device, binary: Binary, yardstick: Yardstick) -> float:
    measurement = _crash_is_wrong(lambda: device.measure(binary, yardstick.answers[0].inputs))
    yardstick.check(measurement.outputs, yardstick.answers[0])
    return max(measurement.value, 1e-12)


def _take_turns(
    device: Device, binaries: Sequence[Binary], yardstick: Yardstick
) -> list[Reading | WrongResult | CodeFault]:
    times: list[list[float]] = [[] for _ in binaries]
    faults: dict[int, WrongResult | CodeFault] = {}

    def turn(index: int) -> None:
        if not times[index]:
            answer = yardstick.answers[1]
            yardstick.check(_run_fenced_at_start(device, binaries[index], answer.inputs), answer)
        times[index].append(_time(device, binaries[index], yardstick))

    for number in range(_TURNS if len(binaries) > 1 else 1):
        for index in range(len(binaries))[:: -1 if number % 2 else 1]:  # so that a steady drift favours none
            if index not in faults and (fault := _caught(partial(turn, index))):
                if index == 0:
                    raise fault
                faults[index] = fault
    default_cost = statistics.median(times[0])
    yardstick.timings[id(device)] = default_cost, 0
    return [
        faults.get(index) or Reading(device.name, statistics.median(each), default_cost)
        for index, each in enumerate(times)
    ]


def _crash_is_wrong(action: Callable[[], Result]) -> Result:
    try:
        return action()
    except CodeFault as fault:
        if fault.kind == "hang":
            raise
        raise WrongResult(str(fault)) from None


def _caught(action: Callable[[], Result]) -> Result | WrongResult | CodeFault:
    try:
        return _crash_is_wrong(action)
    except (WrongResult, CodeFault) as fault:
        return fault
