"""A command's streams over SSH."""

from __future__ import annotations

import contextlib
import time

import paramiko

from edgec.devices.protocol import SILENCE_SECONDS, Link, LinkLost
from edgec.devices.ssh.login import CONNECTION_ERRORS

_POLL_SECONDS = 0.1
_EXIT_SECONDS = 3
_KEPT_ERROR_BYTES = 2000


class SshLink(Link):
    def __init__(self, transport: paramiko.Transport, command: str) -> None:
        self.errors = b""  # the end of its standard error
        self.status: int | None = None  # known after `close`
        try:
            self._channel = transport.open_session(timeout=SILENCE_SECONDS)
            self._channel.exec_command(command)
        except CONNECTION_ERRORS as error:
            raise LinkLost(f"the server did not start a command: {error}") from None

    def send(self, data: bytes) -> None:
        self._channel.settimeout(SILENCE_SECONDS)
        try:
            for start in range(0, len(data), 1 << 15):  # paramiko copies all that is left for each packet
                self._channel.sendall(data[start : start + (1 << 15)])
        except CONNECTION_ERRORS:
            raise LinkLost("the connection ended") from None

    def receive(self) -> bytes:
        self._channel.settimeout(_POLL_SECONDS)
        deadline = time.monotonic() + SILENCE_SECONDS
        while time.monotonic() < deadline:
            try:
                self._read_errors()  # unread, they would stall the output
                return bytes(self._channel.recv(1 << 20))
            except TimeoutError:
                continue
            except CONNECTION_ERRORS:
                return b""
        raise LinkLost(f"it was silent for {SILENCE_SECONDS} s")

    def end_input(self) -> None:
        with contextlib.suppress(*CONNECTION_ERRORS):
            self._channel.shutdown_write()

    def close(self) -> None:
        # Dropbear drops the whole connection if a channel is closed while its command runs.
        self.end_input()
        with contextlib.suppress(*CONNECTION_ERRORS):
            if self._channel.status_event.wait(_EXIT_SECONDS):
                self.status = self._channel.recv_exit_status()
            self._read_errors()
            self._channel.close()

    def _read_errors(self) -> None:
        while self._channel.recv_stderr_ready():
            self.errors = (self.errors + self._channel.recv_stderr(1 << 16))[-_KEPT_ERROR_BYTES:]
