"""A device that is reached through the runner of `runtime_c/`, whatever carries its streams."""

from __future__ import annotations

import time
import warnings
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from edgec.devices.board import Board
from edgec.devices.device import EMULATED_TIME_LIMIT, Device
from edgec.devices.faults import BoardLost, CodeFault
from edgec.devices.invocation import Invocation, Outcome
from edgec.devices.measurement import Cost
from edgec.devices.probe import survey
from edgec.devices.protocol import Connection, Ending, LinkLost, Report, Sampling
from edgec.devices.stopwatch import Stopwatch
from edgec.errors import DeviceError, UsageError
from edgec.ir.binary import Entry
from edgec.target import Target, load_target

T = TypeVar("T")
_SIGILL, _SIGKILL, _BAD_ACCESSES = 4, 9, (7, 11)
_LAYER_SHARE = 0.25  # of the time that the whole call is sampled for
_REFUSALS = {
    Ending.NO_MEMORY: "has no memory for the library and its buffers. Close other programs, or use a smaller model",
    Ending.NO_CPU: "does not let the runner use the chosen cores. Check cpus under [timing] in its board file",
    Ending.NO_THREAD: "does not let the runner start its threads. Use fewer",
    Ending.NO_EXECUTE: "does not let the runner execute code from memory. Allow that in its security policy",
}


class RunnerDevice(Device):
    estimates = False
    reconnect_pauses: Sequence[float] = (0, 1, 3, 6)  # seconds before each attempt

    def __init__(self, board: Board, target: Target | None) -> None:
        self.name = board.name
        self.emulated = board.emulated
        self.time_limit = board.timing.time_limit or (EMULATED_TIME_LIMIT if board.emulated else 20)
        self._stopwatch = Stopwatch(board.name, board.timing, self.read_files, self._top_khz)
        self._connection: Connection | None = None
        try:
            self._connection = self._connect()
            self.survey = self._converse(lambda connection: survey(connection, board.timing.sensor))
            if board.timing.sensor and self.survey.celsius is None:
                raise UsageError(f"{board.timing.sensor} on {self.name} holds no temperature. Correct the board file.")
            self.target = target or load_target(self.survey.clusters[0].target)
            self.cpus = self._choose_cpus(board)
        except BaseException as error:
            self.close()
            if isinstance(error, LinkLost):
                raise BoardLost(f"cannot reach {self.name}: {error}.") from None
            raise
        self.cores = len(self.cpus)

    @abstractmethod
    def _connect(self) -> Connection:
        """Starts a runner. Raises `LinkLost` if another attempt might work."""

    @property
    def features(self) -> frozenset[str]:
        return self.survey.features

    @property
    def core_name(self) -> str:
        return self.target.name if self.target.features <= self.features else self.survey.clusters[0].target

    def read_files(self, paths: Sequence[str]) -> list[bytes | None]:
        return self._converse(lambda connection: connection.read_files(paths))

    def execute(self, invocation: Invocation) -> Outcome:
        report = self._trial(invocation, None)
        return Outcome(report.status, report.results)

    def cost(self, invocation: Invocation, entry: Entry, layers: bool) -> tuple[Outcome, Cost, tuple[Cost, ...]]:
        if len(invocation.task_order) > len(self.cpus):
            warnings.warn(
                f"{entry.threads} threads share {len(self.cpus)} cores of {self.name}, which makes them slow.",
                stacklevel=1,
            )
        trial = partial(self._trial, invocation)
        report, total = self._stopwatch.time(trial, invocation.symbol, self.cpus[0])
        if layers and len(entry.layers) == 1:
            return Outcome(report.status, report.results), total, (total,)
        symbols = [f"{entry.name}_layer{index}" for index in range(len(entry.layers)) if layers and not report.status]
        each = tuple(self._stopwatch.time(trial, symbol, self.cpus[0], _LAYER_SHARE)[1] for symbol in symbols)
        return Outcome(report.status, report.results), total, each

    def close(self) -> None:
        self._hang_up()

    def _top_khz(self, cpu: int | None) -> int | None:
        clusters = () if self.emulated else self.survey.clusters  # an emulator would show its host's clock
        return next((cluster.max_khz for cluster in clusters if cpu in cluster.cpus), None)

    def _hang_up(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.link.close()

    def _choose_cpus(self, board: Board) -> tuple[int, ...]:
        """The last first, since core 0 takes most interrupts."""
        present = [cpu for cluster in self.survey.clusters for cpu in cluster.cpus]
        if absent := [cpu for cpu in board.timing.cpus if cpu not in present]:
            raise UsageError(
                f"{self.name} has no core {absent[0]} that a login may use; those are {sorted(present)}. "
                f'For an isolated core, set launcher = ["taskset", "-c", "{absent[0]}"].'
            )
        cluster = self.survey.cluster_of(self.target.name)
        if not self.emulated and cluster is None:
            found = " and ".join(cluster.target for cluster in self.survey.clusters)
            warnings.warn(
                f"{self.name} has {found}, so its timings are not those of a {self.target.name}.", stacklevel=1
            )
        elif not self.emulated and cluster and not cluster.known:
            warnings.warn(
                f"edgec does not know the core of {self.name}. The nearest is {cluster.target}.", stacklevel=1
            )
        return board.timing.cpus or (cluster or self.survey.clusters[0]).cpus[::-1][: board.cores]

    def _converse(self, exchange: Callable[[Connection], T]) -> T:
        """Repeats the exchange on a new connection if the old one drops."""
        problem = None
        for pause in (0, *self.reconnect_pauses):
            time.sleep(pause)
            try:
                connection = self._connection = self._connection or self._reconnect()
                result = exchange(connection)
            except CodeFault:
                raise
            except BaseException as error:
                self._hang_up()
                if not isinstance(error, LinkLost):
                    raise
                problem = error
                continue
            if problem:
                warnings.warn(f"lost {self.name} ({problem}), reconnected, and repeated the trial.", stacklevel=1)
            return result
        raise BoardLost(f"lost {self.name}, and cannot reach it again: {problem}.")

    def _reconnect(self) -> Connection:
        try:
            return self._connect()
        except LinkLost:
            raise
        except DeviceError as error:
            raise BoardLost(f"lost {self.name}, and cannot use it again: {error}") from None

    def _trial(self, invocation: Invocation, sampling: Sampling | None) -> Report:
        cpus = [self.cpus[index % len(self.cpus)] for index in range(max(1, len(invocation.task_order)))]
        pinned = [None] * len(cpus) if self.emulated and sampling is None else cpus
        report = self._converse(lambda connection: connection.trial(invocation, pinned, self.time_limit, sampling))
        if report.ending == Ending.RETURNED:
            return report
        if report.ending in _REFUSALS:
            raise DeviceError(f"{self.name} {_REFUSALS[report.ending]}.")
        if report.ending == Ending.TIMED_OUT:
            raise CodeFault(invocation.hang(self.time_limit), "hang")
        if report.ending == Ending.KILLED:
            cause = ", perhaps for want of memory" * (report.status == _SIGKILL)
            raise CodeFault(f"{invocation.symbol} was killed on {self.name} by signal {report.status}{cause}.")
        if report.status == _SIGILL:
            raise CodeFault(invocation.illegal_instruction(report.fault_pc, self.core_name), "illegal")
        deed = "trapped"
        if report.status in _BAD_ACCESSES:
            deed = f"touched {invocation.describe_access(report.fault_address, report.addresses)}"
        raise CodeFault(
            f"{invocation.symbol} crashed on {self.name}: {invocation.image.describe(report.fault_pc)} {deed}."
        )
