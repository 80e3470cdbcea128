"""The interface of everything that runs a `Binary`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from edgec.devices.arguments import Sizes, output_arrays, port_arguments, read_ports, sizes_in, whole_inputs
from edgec.devices.faults import CodeFault
from edgec.devices.invocation import Argument, Fence, Invocation, Outcome
from edgec.devices.loader import load_image
from edgec.devices.measurement import Cost, Measurement
from edgec.errors import DeviceError, UsageError
from edgec.ir.binary import (
    ALIGNMENT,
    STATUS_INDEX_OUT_OF_RANGE,
    STATUS_OK,
    STATUS_SIZE_OUT_OF_RANGE,
    STATUS_STATE_FULL,
    Binary,
    Entry,
    Port,
    nearest_sizes,
)
from edgec.ir.dtypes import BOOL
from edgec.target import Target

Arrays = Sequence[NDArray[Any]]
EMULATED_TIME_LIMIT = 3600
_FOREIGN_STACK_BYTES = 1 << 20  # how deep a user's own object goes is not known


class StateFull(UsageError):
    """A call would take a growing state past its limit."""


class Device(ABC):
    """One thread at a time may use a device. It is a context manager, and stays usable after a `CodeFault`."""

    name: str
    target: Target
    cores: int
    emulated: bool
    estimates: bool  # whether it costs in estimated cycles rather than in seconds
    time_limit: float  # seconds for one call, after which it counts as hung

    @property
    def features(self) -> frozenset[str]:
        return self.target.features

    @property
    def core_name(self) -> str:
        """The core to compile for, when code needs more than this device has."""
        return self.target.name

    def load(self, binary: Binary, entry: str | None = None) -> Session:
        if missing := sorted(binary.features - self.features):
            raise DeviceError(
                f"{binary.name} was compiled for {binary.target} and needs {', '.join(missing)}, which {self.name} "
                f"lacks. Compile it for {self.core_name}."
            )
        return self.session(binary, find_entry(binary, entry))

    def session(self, binary: Binary, entry: Entry) -> Session:
        if binary.gpu:
            raise DeviceError(
                f"{binary.name} is for the GPU {binary.target}, and edgec runs only CPU code on {self.name}. "
                "Export the library, and link it into a program there."
            )
        return Session(self, binary, entry)

    def run(self, binary: Binary, inputs: Arrays, entry: str | None = None) -> list[NDArray[Any]]:
        """One call from a fresh state. See `Session.run`."""
        return self.load(binary, entry).run(inputs)

    def measure(
        self, binary: Binary, inputs: Arrays | None = None, entry: str | None = None, *, layers: bool = False
    ) -> Measurement:
        """See `Session.measure`."""
        return self.load(binary, entry).measure(inputs, layers=layers)

    @abstractmethod
    def execute(self, invocation: Invocation) -> Outcome:
        """Makes the call once."""

    @abstractmethod
    def cost(self, invocation: Invocation, entry: Entry, layers: bool) -> tuple[Outcome, Cost, tuple[Cost, ...]]:
        """The outcome of one call, the cost of a warm one, and the cost of each of its layers."""

    def close(self) -> None:  # noqa: B027
        """Ends whatever the device started."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Session:
    """One entry of a library on one device. The state lives here, so a lost connection does not lose it."""

    def __init__(self, device: Device, binary: Binary, entry: Entry) -> None:
        self.device = device
        self.entry = entry
        self._image = load_image([*binary.objects, *([binary.probes] if binary.probes else [])])
        foreign = any(file.from_user for file in binary.objects)
        self._stack_bytes = entry.stack_bytes + foreign * _FOREIGN_STACK_BYTES
        self.state: bytes | None = None  # None stands for one that has just been reset

    def reset(self) -> None:
        self.state = None

    def run(
        self,
        inputs: Arrays,
        *,
        parallel: bool = False,
        task_order: Sequence[int] | None = None,
        fence: Fence = "end",
        zeroed: bool = False,
    ) -> list[NDArray[Any]]:
        """Takes an array for each port that is read or updated, and returns one for each that is written or updated.

        `parallel` calls `NAME_run_parallel`. The built-in emulator runs its tasks one after another, in `task_order`.
        `fence` is the side of each buffer that touches inaccessible memory. What a kernel leaves unwritten in an
        output is dirt, or zeros with `zeroed`.
        """
        entry, inputs = self._sized(inputs)
        invocation = self._invocation(entry, inputs, parallel or task_order is not None, task_order, zeroed)
        outcome = self.device.execute(replace(invocation, fence=fence))
        outputs = self._outputs(entry, outcome)
        if self.entry.state_bytes:
            self.state = outcome.results[-1]
        return outputs

    def measure(
        self, inputs: Arrays | None = None, *, layers: bool = False, parallel: bool | None = None
    ) -> Measurement:
        """Costs a warm call, and leaves the state as it was. A library with threads runs in parallel by default."""
        entry, inputs = self._sized(sample_inputs(self.entry) if inputs is None else inputs)
        invocation = self._invocation(entry, inputs, self.entry.threads > 1 if parallel is None else parallel)
        outcome, total, each = self.device.cost(invocation, self.entry, layers)
        return Measurement(self.device.name, self.device.emulated, total, each, self._outputs(entry, outcome))

    def _sized(self, inputs: Arrays) -> tuple[Entry, Arrays]:
        whole = whole_inputs(self.entry, inputs)
        return self.entry.at(sizes_in(self.entry, whole)), whole

    def _invocation(
        self,
        entry: Entry,
        inputs: Arrays,
        parallel: bool,
        task_order: Sequence[int] | None = None,
        zeroed: bool = False,
    ) -> Invocation:
        order = tuple(range(entry.threads * parallel) if task_order is None else task_order)
        if parallel and entry.threads == 1:
            raise UsageError(f"{entry.name} has no parallel entry. Compile it with threads above 1.")
        if parallel and sorted(order) != list(range(entry.threads)):
            raise UsageError(f"task_order must hold each number from 0 to {entry.threads - 1} once.")
        arguments = port_arguments(entry, inputs, zeroed)
        workspace = entry.parallel_workspace_bytes if parallel else entry.workspace_bytes
        arguments.append(Argument("the workspace", workspace, ALIGNMENT, access="scratch"))
        if entry.state_bytes:
            state = Argument("the state", entry.state_bytes, ALIGNMENT, access="result")
            if self.state is None:
                reset = Invocation(self._image, f"{entry.name}_reset", (state,), self._stack_bytes)
                (self.state,) = self.device.execute(reset).results
            arguments.append(replace(state, content=self.state))
        symbol = f"{entry.name}_run{'_parallel' * parallel}"
        stack_bytes = self._stack_bytes + entry.takes_values * 8 * (len(arguments) + 6)  # for the indirect call
        return Invocation(
            self._image, symbol + "_indirect" * entry.takes_values, tuple(arguments), stack_bytes, task_order=order
        )

    def _outputs(self, entry: Entry, outcome: Outcome) -> list[NDArray[Any]]:
        if outcome.status == STATUS_STATE_FULL:
            raise StateFull(
                f"the state of {entry.name} is full, so nothing was done. Reset it, or compile it with more room."
            )
        if outcome.status == STATUS_SIZE_OUT_OF_RANGE:
            raise UsageError(
                f"the shapes of the inputs do not suit the state of {entry.name}, or the branch that they take."
            )
        if outcome.status != STATUS_OK:
            cause = ": an index that came from the data lies outside its buffer. Check the inputs"
            known = outcome.status == STATUS_INDEX_OUT_OF_RANGE
            raise CodeFault(f"{self.entry.name}_run returned status {outcome.status}{cause * known}.", "status")
        return output_arrays(entry, outcome.results)


def sample_inputs(entry: Entry, seed: int = 0, sizes: Sizes | None = None) -> list[NDArray[Any]]:
    """Random inputs to measure with. Wide integers are 0, since they may be indices."""
    random, sizes = np.random.default_rng(seed), nearest_sizes(entry, sizes or {})

    def sample(port: Port) -> NDArray[Any]:
        if port.size:
            return np.array(sizes[port.size], port.dtype)
        if port.dtype.is_float:
            return np.asarray(random.uniform(-1, 1, port.shape)).astype(port.dtype)
        limit = 2 if port.dtype == BOOL else 256 if port.dtype.nbytes() == 1 else 1
        return np.asarray(random.integers(0, limit, port.shape)).astype(port.dtype)

    return list(map(sample, read_ports(entry.at(sizes))))


def find_entry(binary: Binary, name: str | None) -> Entry:
    if name is None and (len(binary.entries) == 1 or binary.entries[0].name == binary.name):
        return binary.entries[0]
    for entry in binary.entries:
        if entry.name in (name, f"{binary.name}_{name}"):
            return entry
    problem = "has several entries" if name is None else f"has no entry {name!r}"
    raise UsageError(f"{binary.name} {problem}. Name one of {', '.join(entry.name for entry in binary.entries)}.")
