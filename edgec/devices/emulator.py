"""The built-in emulator. It needs nothing but unicorn, and its costs are estimates."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Self

from edgec.devices.board import Board
from edgec.devices.device import EMULATED_TIME_LIMIT, Device, Session
from edgec.devices.gpu.machine import EmulatedGpu
from edgec.devices.gpu.session import GpuSession, Reader
from edgec.devices.invocation import Invocation, Outcome
from edgec.devices.machine import Machine
from edgec.devices.measurement import Cost
from edgec.ir.binary import Binary, Entry
from edgec.target import Target, load_target


class Emulator(Device):
    emulated = True
    estimates = True

    def __init__(
        self, target: Target | str, *, name: str | None = None, cores: int = 4, time_limit: float = EMULATED_TIME_LIMIT
    ) -> None:
        self.target = load_target(target) if isinstance(target, str) else target
        self.name = name or f"the emulated {self.target.name}"
        self.cores = cores
        self.time_limit = time_limit

    @classmethod
    def of(cls, board: Board, target: Target) -> Self:
        time_limit = board.timing.time_limit or EMULATED_TIME_LIMIT
        return cls(target, name=board.name, cores=board.cores or 4, time_limit=time_limit)

    def session(self, binary: Binary, entry: Entry) -> Session:
        if not (binary.gpu and self.target.is_gpu):
            return super().session(binary, entry)
        return GpuSession(self, binary, entry, lambda: nullcontext(EmulatedGpu(self.time_limit)), self.after_layer)

    def after_layer(self, index: int, read: Reader) -> None:
        """Of a library for a GPU."""

    def execute(self, invocation: Invocation) -> Outcome:
        return Machine(self.target, invocation, self.time_limit).run()

    def cost(self, invocation: Invocation, entry: Entry, layers: bool) -> tuple[Outcome, Cost, tuple[Cost, ...]]:
        from edgec.devices.estimate.call import estimate_call  # loads LLVM, which a plain run does without

        machine = Machine(self.target, invocation, self.time_limit)
        return estimate_call(machine, self.target, invocation, entry.layers, self.cores)
