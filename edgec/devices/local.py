"""The machine that edgec runs on, as a board."""

from __future__ import annotations

import contextlib
import platform
import socket
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from edgec.devices.board import Board
from edgec.devices.programs import program
from edgec.devices.protocol import SILENCE_SECONDS, Connection, Link, LinkLost
from edgec.devices.runner_device import RunnerDevice
from edgec.errors import UsageError
from edgec.target import Target


class _ProcessLink(Link):
    def __init__(self, launcher: Sequence[str]) -> None:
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
            raise LinkLost(f"the runner stopped: {error}") from None

    def receive(self) -> bytes:
        try:
            return self._socket.recv(1 << 18)
        except OSError as error:
            raise LinkLost(f"the runner stopped: {error}") from None

    def close(self) -> None:
        self._socket.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self._process.kill()
        self._process.wait()
        self._folder.cleanup()


class ProcessDevice(RunnerDevice):
    """The runner, as a child of this process."""

    launcher: Sequence[str] = ()
    reconnect_pauses = (0,)

    def _connect(self) -> Connection:
        link = _ProcessLink(self.launcher)
        try:
            return Connection(link)
        except BaseException:
            link.close()
            raise


def open_local(board: Board, target: Target | None) -> ProcessDevice:
    if (here := f"{platform.system()} on {platform.machine()}") != "Linux on aarch64":
        raise UsageError(
            f"the board `local` is this machine, which runs {here}, not Linux on aarch64. Use a profile such as "
            "rpi5, which is emulated, or ssh://user@host."
        )
    return ProcessDevice(board, target)
