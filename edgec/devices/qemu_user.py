"""A board that is the runner under `qemu-aarch64` on this host."""

from __future__ import annotations

import contextlib
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from edgec.devices.board import Board
from edgec.devices.emulator import Emulator
from edgec.devices.invocation import Invocation, Outcome
from edgec.devices.measurement import Cost
from edgec.devices.programs import program
from edgec.devices.protocol import SILENCE_SECONDS, Connection, Link, LinkLost
from edgec.devices.runner_device import RunnerDevice
from edgec.errors import DeviceError
from edgec.ir.binary import Entry
from edgec.target import Target


def find_qemu(name: str, package: str) -> str:
    found = shutil.which(name) or shutil.which(f"{name}-static")
    if not found:
        raise DeviceError(f'{name} is not installed. Install it (apt install {package}), or set emulator = "builtin".')
    return found


class _ProcessLink(Link):
    def __init__(self, launcher: list[str]) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="edgec-")
        runner = Path(self._folder.name, "edgec-runner")
        runner.write_bytes(program("runner"))
        runner.chmod(0o700)
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(SILENCE_SECONDS)
        with theirs:
            self._process = subprocess.Popen([*launcher, runner], stdin=theirs.fileno(), stdout=theirs.fileno())

    def send(self, data: bytes) -> None:
        try:
            self._socket.sendall(data)
        except OSError as error:
            raise LinkLost(f"QEMU stopped: {error}") from None

    def receive(self) -> bytes:
        try:
            return self._socket.recv(1 << 18)
        except OSError as error:
            raise LinkLost(f"QEMU stopped: {error}") from None

    def close(self) -> None:
        self._socket.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self._process.kill()
        self._process.wait()
        self._folder.cleanup()


class QemuUser(RunnerDevice):
    """Results come from QEMU, with real threads. Costs are the built-in estimate, as QEMU's time is no speed."""

    estimates = True
    reconnect_pauses = (0,)

    def __init__(self, board: Board, target: Target) -> None:
        self._launcher = [find_qemu("qemu-aarch64", "qemu-user"), "-cpu", target.tables["qemu"]]
        super().__init__(board, target)
        self._estimator = Emulator.of(board, target)
        self.cores = self._estimator.cores

    def cost(self, invocation: Invocation, entry: Entry, layers: bool) -> tuple[Outcome, Cost, tuple[Cost, ...]]:
        return self.execute(invocation), *self._estimator.cost(invocation, entry, layers)[1:]

    def _connect(self) -> Connection:
        link = _ProcessLink(self._launcher)
        try:
            return Connection(link)
        except BaseException:
            link.close()
            raise
