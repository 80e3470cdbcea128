"""Works out the route to a board from its settings and the user's `~/.ssh/config`."""

from __future__ import annotations

import getpass
import os
import re
import shlex
import socket
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from edgec.devices.board import SshSettings, parse_address
from edgec.devices.ssh.lookup import MAX_DEPTH, look_up
from edgec.errors import UsageError

_DEFAULT_KEYS = ("~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa")


@dataclass(frozen=True)
class Hop:
    host: str
    port: int
    user: str
    keys: tuple[Path, ...]
    keys_first: bool  # they were named, so they come before the agent's
    only_these_keys: bool
    known_hosts: tuple[Path, ...]  # a new key goes into the first
    known_as: str  # its name in those files
    proxy_command: str | None

    def __str__(self) -> str:
        return f"{self.user}@{self.host}" + (f":{self.port}" if self.port != 22 else "")


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))


def route(settings: SshSettings) -> list[Hop]:
    """The jump hosts in order, then the board."""
    for what, name in (("key", settings.key), ("SSH configuration", settings.config)):
        if name and not _path(name).is_file():
            raise UsageError(f"the {what} {_path(name)} does not exist. Correct it in the board file.")
    try:
        getpass.getuser()  # paramiko asks for it even when the board's user is given
    except (KeyError, OSError):  # as in a container that runs under a bare number
        raise UsageError("this account has no name, which SSH needs. Set the environment variable USER.") from None
    path = _path(settings.config or "~/.ssh/config")
    try:
        return _route(path, settings, 0)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot use the SSH configuration {path}: {error}") from None


def _route(path: Path, settings: SshSettings, depth: int, direct: bool = False) -> list[Hop]:
    if depth > MAX_DEPTH:
        raise ValueError("its ProxyJump lines go round in a circle")
    found = look_up(path, settings)
    first = {keyword: values[0] for keyword, values in found.items() if values and values[0].lower() != "none"}
    host, port, user = first["hostname"], int(first.get("port", 22)), first.get("user") or getpass.getuser()
    alias = first.get("hostkeyalias")
    tokens = {"%": "%", "h": host, "p": str(port), "r": user, "n": settings.host, "k": alias or settings.host}
    tokens |= {"d": str(Path.home()), "u": getpass.getuser(), "i": str(os.getuid()), "l": socket.gethostname()}
    tokens["L"] = tokens["l"].partition(".")[0]

    def expand(text: str, quote: Callable[[str], str] = str) -> str:
        return re.sub(r"%(.)", lambda token: quote(tokens[token[1]]) if token[1] in tokens else token[0], text)

    named = [settings.key] if settings.key else list(map(expand, found.get("identityfile", ())))
    files = [settings.known_hosts] if settings.known_hosts else list(map(expand, found.get("userknownhostsfile", ())))
    jumps = expand(first["proxyjump"]).split(",") if "proxyjump" in first and not direct else []
    command = None if direct else first.get("proxycommand")
    hop = Hop(
        host,
        port,
        user,
        tuple(map(_path, named or _DEFAULT_KEYS)),
        bool(named),
        first.get("identitiesonly", "no").lower() in ("yes", "true"),
        tuple(map(_path, files or ["~/.ssh/known_hosts"])),
        (alias or (host if port == 22 else f"[{host}]:{port}")).lower(),
        command and shlex.join(["sh", "-c", f"exec {expand(command, shlex.quote)}"]),
    )
    hops = []
    for index, jump in enumerate(jumps):
        jump = re.sub(r"\[([0-9.]+)\]", r"\1", jump)  # OpenSSH brackets IPv4 addresses too
        address = parse_address(f"ssh://{jump.strip().removeprefix('ssh://')}")
        through = SshSettings(address.host, address.port, address.user, known_hosts=settings.known_hosts)
        hops += _route(path, through, depth + 1, direct=index > 0)
    return [*hops, hop]
