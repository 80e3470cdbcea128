"""A board that is the runner under `qemu-aarch64` on this host."""

from __future__ import annotations

import shutil

from edgec.devices.board import Board
from edgec.devices.emulator import Emulator
from edgec.devices.invocation import Invocation, Outcome
from edgec.devices.local import ProcessDevice
from edgec.devices.measurement import Cost
from edgec.errors import DeviceError
from edgec.ir.binary import Entry
from edgec.target import Target


def find_qemu(name: str, package: str) -> str:
    found = shutil.which(name) or shutil.which(f"{name}-static")
    if not found:
        raise DeviceError(f'{name} is not installed. Install it (apt install {package}), or set emulator = "builtin".')
    return found


class QemuUser(ProcessDevice):
    """Results come from QEMU, with real threads. Costs are the built-in estimate, as QEMU's time is no speed."""

    estimates = True

    def __init__(self, board: Board, target: Target) -> None:
        self.launcher = [find_qemu("qemu-aarch64", "qemu-user"), "-cpu", target.tables["qemu"]]
        super().__init__(board, target)
        self._estimator = Emulator.of(board, target)
        self.cores = self._estimator.cores

    def cost(self, invocation: Invocation, entry: Entry, layers: bool) -> tuple[Outcome, Cost, tuple[Cost, ...]]:
        return self.execute(invocation), *self._estimator.cost(invocation, entry, layers)[1:]
