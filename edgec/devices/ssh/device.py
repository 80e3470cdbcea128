"""Puts the runner on a board and starts it, with nothing but a POSIX shell there."""

from __future__ import annotations

import contextlib
import hashlib
import re
import shlex
import warnings

import paramiko

from edgec.devices.board import Board, SshSettings
from edgec.devices.programs import program
from edgec.devices.protocol import Connection, LinkLost, NoRunner
from edgec.devices.runner_device import RunnerDevice
from edgec.devices.ssh.channel import SshLink
from edgec.devices.ssh.login import Login
from edgec.devices.ssh.prompts import Prompts
from edgec.errors import DeviceError
from edgec.target import Target

_MISSING, _NO_FOLDER, _FULL, _NO_EXEC = range(90, 94)
# Each script takes the folder, the runner's name and its size, then the launcher. They are single lines with no
# backslash, single quote or `!`, so that fish and csh pass them to sh unchanged.
_PRIVATE_FOLDER = (
    'umask 077; d="${1:-.cache}/edgec"; case $d in /*) ;; *) d="$HOME/$d";; esac; f="$d/$2"; size=$3; shift 3; '
    f'[ -h "$d" ] && exit {_NO_FOLDER}; mkdir -p "$d" && [ -O "$d" ] && chmod 700 "$d" || exit {_NO_FOLDER}; '
)
_UPLOAD = _PRIVATE_FOLDER + (
    f'cat > "$f.$$" && [ $(wc -c < "$f.$$") -eq $size ] && mv -f "$f.$$" "$f" || {{ rm -f "$f.$$"; exit {_FULL}; }}'
)
_START = _PRIVATE_FOLDER + (
    f'[ -f "$f" ] && [ $(wc -c < "$f") -eq $size ] || exit {_MISSING}; '
    f'[ -x "$f" ] || chmod 700 "$f"; [ -x "$f" ] || exit {_NO_EXEC}; exec "$@" "$f"'
)
_OTHER_FOLDER = 'name another folder under [ssh] in a board file, such as folder = "/var/tmp"'


class SshDevice(RunnerDevice):
    def __init__(self, board: Board, settings: SshSettings, target: Target | None, prompts: Prompts) -> None:
        self._settings = settings
        self._login = Login(settings, prompts)
        self._runner = program("runner")
        super().__init__(board, target)
        if self._connection and self._connection.greeting.strip():
            warnings.warn(
                f"the shell on {self.name} prints a greeting ({_excerpt(self._connection.greeting)}) even for a "
                "command. edgec skips it; to stop it, print only in interactive shells.",
                stacklevel=1,
            )

    def close(self) -> None:
        super().close()
        self._login.close()

    def _connect(self) -> Connection:
        transport = self._login.open()
        for uploaded in (False, True):
            link = SshLink(transport, self._command(_START))
            try:
                return Connection(link)
            except NoRunner as error:
                link.close()
                output = error.output
            if link.status != _MISSING or uploaded:
                break
            link, output = _run(transport, self._command(_UPLOAD), self._runner)
            if link.status != 0:
                break
        if not transport.is_active():
            raise LinkLost("the connection ended")
        raise DeviceError(self._explain(transport, link.status, _excerpt(link.errors or output)))

    def _command(self, script: str) -> str:
        name = f"runner-{hashlib.sha256(self._runner).hexdigest()[:16]}"
        folder = re.sub(r"^~(/|$)", "./", self._settings.folder or "")
        return shlex.join(["sh", "-c", script, "sh", folder, name, str(len(self._runner)), *self._settings.launcher])

    def _explain(self, transport: paramiko.Transport, status: int | None, said: str) -> str:
        folder = f"{self._settings.folder or '~/.cache'}/edgec on {self.name}"
        said = said and f" ({said})"
        if status == _NO_FOLDER:
            return f"cannot make {folder} a private folder{said}. Remove it, or {_OTHER_FOLDER}."
        if status in (_FULL, _MISSING):
            return (
                f"cannot write the runner into {folder}: it is full or read-only{said}. Make room, or {_OTHER_FOLDER}."
            )
        if status == _NO_EXEC:
            return f"programs cannot run from {folder}, which is mounted noexec. Please {_OTHER_FOLDER}."
        machine = "".join(_run(transport, "uname -m")[1].decode(errors="replace").split()[-1:])
        if re.fullmatch(r"arm(v\d\w*)?", machine):
            return (
                f"{self.name} runs a 32-bit kernel ({machine}), and edgec's code is 64-bit. Flash a 64-bit system; on "
                "a Raspberry Pi 3 or later, arm_64bit=1 in config.txt and a reboot will also do."
            )
        if self._settings.launcher:
            launcher = shlex.join(self._settings.launcher)
            return (
                f"the launcher `{launcher}` did not start the runner on {self.name}{said}. Check that it works there."
            )
        if machine not in ("aarch64", ""):
            return (
                f"{self.name} is {machine!r}, not an AArch64 Linux board. To emulate one there, "
                'set launcher = ["qemu-aarch64"] under [ssh] in a board file.'
            )
        return f"the runner did not start on {self.name}{said}. Check that `ssh` can run a command there."


def _run(transport: paramiko.Transport, command: str, data: bytes = b"") -> tuple[SshLink, bytes]:
    link = SshLink(transport, command)
    with contextlib.suppress(LinkLost):  # a command that fails stops reading; its status says why
        link.send(data)
    link.end_input()
    output = b""
    while len(output) < 1 << 16 and (more := link.receive()):
        output += more
    link.close()
    return link, output


def _excerpt(output: bytes) -> str:
    text = " ".join(output.decode(errors="replace").split())
    return repr(text[-200:]) if text else ""
