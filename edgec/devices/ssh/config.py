"""Works out the route to a board from its settings and the user's `~/.ssh/config`."""

from __future__ import annotations

import getpass
import glob
import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

import paramiko

from edgec.devices.board import SshSettings, parse_address
from edgec.errors import UsageError

_DEFAULT_KEYS = ("~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa")
_MAX_DEPTH = 8  # of includes, and of jump hosts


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
        config = paramiko.SSHConfig.from_text(_with_includes(path, 0, "Host *") if path.is_file() else "")
        return _route(config, settings, 0)
    except (OSError, ValueError, paramiko.SSHException) as error:
        raise UsageError(f"cannot use the SSH configuration {path}: {error}") from None


def _with_includes(path: Path, depth: int, section: str) -> str:
    """paramiko ignores Include. A section that an included file opens ends with that file."""
    if depth > _MAX_DEPTH:
        raise ValueError("its Include lines go round in a circle")
    lines = []
    for line in path.read_text(encoding="utf-8-sig", errors="replace").splitlines():
        keyword, *rest = re.split(r"\s*=\s*|\s+", line.strip(), maxsplit=1)
        if keyword.lower() in ("host", "match"):
            section = line
        if keyword.lower() != "include":
            lines.append(line)
            continue
        for pattern in shlex.split("".join(rest), comments=True):
            for name in sorted(filter(os.path.isfile, glob.glob(str(_path("~/.ssh") / _path(pattern))))):
                lines += [_with_includes(Path(name), depth + 1, section), section]
    return "\n".join(lines)


def _route(config: paramiko.SSHConfig, settings: SshSettings, depth: int, direct: bool = False) -> list[Hop]:
    if depth > _MAX_DEPTH:
        raise ValueError("its ProxyJump lines go round in a circle")
    found = config.lookup(settings.host)
    host, port = found["hostname"], settings.port or int(found.get("port", 22))
    named = [settings.key] if settings.key else list(found.get("identityfile", ()))
    files = [settings.known_hosts] if settings.known_hosts else shlex.split(found.get("userknownhostsfile", ""))
    jumps = [] if direct or found.get("proxyjump", "none").lower() == "none" else found["proxyjump"].split(",")
    hop = Hop(
        host,
        port,
        settings.user or found.get("user") or getpass.getuser(),
        tuple(map(_path, named or _DEFAULT_KEYS)),
        bool(named),
        found.get("identitiesonly", "no").lower() == "yes",
        tuple(map(_path, files or ["~/.ssh/known_hosts"])),
        (found.get("hostkeyalias") or (host if port == 22 else f"[{host}]:{port}")).lower(),
        None if direct or jumps else found.get("proxycommand"),
    )
    hops = []
    for index, jump in enumerate(jumps):
        address = parse_address(f"ssh://{jump.strip().removeprefix('ssh://')}")
        through = SshSettings(address.host, address.port, address.user, known_hosts=settings.known_hosts)
        hops += _route(config, through, depth + 1, direct=index > 0)
    return [*hops, hop]
