"""Real SSH servers on loopback, with throw-away keys, for a user whose home is a temporary folder."""

import contextlib
import os
import pwd
import shlex
import socket
import subprocess
import time
from pathlib import Path

import psutil

from edgec.devices.board import Board, SshSettings, TimingSettings, format_board
from tests.support.needs import missing, need_tool

PASSWORD = "raspberry"
_PASSWORD_HASH = "$6$edgec$EelqQf8DK3Vq47uwpOaYHskUd2nJlkcKmBufWOMJSKFiKVHpKYN7L1sFJqZeiRG7MojfnrXhZf81lXWTSfSuL."


def make_key(path: Path, kind="ed25519", passphrase="") -> Path:
    subprocess.run([need_tool("ssh-keygen"), "-q", "-t", kind, "-N", passphrase, "-C", "", "-f", path], check=True)
    return path


class SshServer:
    """`kind` is sshd or dropbear. Each command on it runs after the lines in the file `profile`."""

    def __init__(self, kind: str, folder: Path):
        self.kind, self.folder = kind, folder
        self.user = pwd.getpwuid(os.getuid()).pw_name
        self.home, self.profile, self.known_hosts = folder / "home", folder / "profile", folder / "known_hosts"
        (self.home / ".ssh").mkdir(parents=True, mode=0o700)
        self.home.chmod(0o700)
        self.key = make_key(folder / "key")
        (self.home / ".ssh/authorized_keys").write_bytes((folder / "key.pub").read_bytes())
        (self.home / ".ssh/authorized_keys").chmod(0o600)
        self.profile.write_text("")
        (folder / "config").write_text("")
        # Both servers take the home from the user database, which nss_wrapper replaces.
        account = f"{self.user}:{_PASSWORD_HASH}:{os.getuid()}:{os.getgid()}::{self.home}:/bin/sh"
        (folder / "passwd").write_text(f"{account}\nsshd:x:65534:65534::/:/bin/false\n")
        (folder / "group").write_text(f"board:x:{os.getgid()}:\n")
        self._wrapper = next(Path("/usr/lib").glob("*/libnss_wrapper.so"), None) or missing("libnss-wrapper is missing")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.public_key = self._make_host_key()
        self.known_hosts.write_text(f"[127.0.0.1]:{self.port} {self.public_key}\n")
        self.start()

    def board(self, cpu="cortex-a76", timing=None, **ssh) -> Board:
        settings = {
            "host": "127.0.0.1",
            "port": self.port,
            "user": self.user,
            "key": str(self.key),
            "known_hosts": str(self.known_hosts),
            "config": str(self.folder / "config"),
            "launcher": (need_tool("qemu-aarch64"), "-cpu", cpu),
        }
        quick = TimingSettings(**{"min_seconds": 0.002, "samples": 3, "max_celsius": 1000} | (timing or {}))
        return Board(self.kind, None, ssh=SshSettings(**settings | ssh), timing=quick)

    def board_file(self, path: Path, **settings) -> Path:
        path.write_text(format_board(self.board(**settings)))
        return path

    def runners(self) -> list[psutil.Process]:
        """The living processes that run a runner from this server's folder."""
        folder = str(self.folder)
        return [
            process
            for process in psutil.process_iter(["cmdline"])
            if (words := process.info["cmdline"]) and words[-1].startswith(folder) and "/runner-" in words[-1]
        ]

    def start(self) -> None:
        forced = f'. {shlex.quote(str(self.profile))}; eval "$SSH_ORIGINAL_COMMAND"'
        if self.kind == "dropbear":
            command = [need_tool("dropbear"), "-FEm", "-p", f"127.0.0.1:{self.port}", "-r", self.folder / "host_key"]
            command += ["-P", self.folder / "pid", "-c", forced]
        else:
            if os.getuid() == 0:
                Path("/run/sshd").mkdir(exist_ok=True)  # sshd's empty jail, which its service would make
            settings = f"ListenAddress=127.0.0.1:{self.port} StrictModes=no PidFile=none PermitRootLogin=yes UsePAM=no"
            command = [need_tool("sshd"), "-De", "-f", os.devnull, "-h", self.folder / "host_key"]
            command += [f"-o{setting}" for setting in [*settings.split(), f"ForceCommand={forced}"]]
        environment = {f"NSS_WRAPPER_{name.upper()}": str(self.folder / name) for name in ("passwd", "group")}
        with (self.folder / "log").open("a") as log:
            self._process = subprocess.Popen(command, env=environment | {"LD_PRELOAD": str(self._wrapper)}, stderr=log)
        wait_until(self._listens)

    def stop(self) -> None:
        """Kills the server and its connections, but no runner: those must notice by themselves."""
        if self._process.poll() is None:
            server = psutil.Process(self._process.pid)
            for process in [server, *server.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    if process.name().startswith(self.kind):
                        process.kill()
        self._process.wait()

    def _listens(self) -> bool:
        assert self._process.poll() is None, (self.folder / "log").read_text()
        return any(link.status == psutil.CONN_LISTEN for link in psutil.Process(self._process.pid).net_connections())

    def _make_host_key(self) -> str:
        path = self.folder / "host_key"
        if self.kind == "sshd":
            return make_key(path).with_suffix(".pub").read_text().strip()
        command = [need_tool("dropbearkey"), "-t", "ed25519", "-f", path]
        lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
        return next(" ".join(line.split()[:2]) for line in lines if line.startswith("ssh-"))


def wait_until(condition, seconds=30) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
