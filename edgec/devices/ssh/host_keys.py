"""Verifies a host's key against `known_hosts`, with the wildcards and markers that paramiko's reader lacks."""

from __future__ import annotations

import fnmatch
import os

import paramiko

from edgec.devices.ssh.config import Hop
from edgec.devices.ssh.prompts import Prompts
from edgec.errors import DeviceError


class KnownHost:
    def __init__(self, hop: Hop) -> None:
        self._hop = hop
        self._keys: dict[str, str] = {}  # where each stands, by its base64 text
        self._revoked: set[str] = set()
        self.key_types: set[str] = set()
        for path in filter(os.path.isfile, hop.known_hosts):
            try:
                lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
            except OSError as error:
                raise DeviceError(f"cannot read {path}: {error.strerror}.") from None
            for number, line in enumerate(lines, 1):
                match line.split():
                    case ["@revoked", hosts, _, key, *_] if _matches(hosts, hop.known_as):
                        self._revoked.add(key)
                    case [hosts, kind, key, *_] if hosts[0] not in "#@" and _matches(hosts, hop.known_as):
                        self._keys[key] = f"{path}:{number}"
                        self.key_types.add(kind)

    def verify(self, key: paramiko.PKey, prompts: Prompts) -> None:
        hop, text = self._hop, key.get_base64()
        offer = f"{key.get_name()} key {key.fingerprint}"
        if text in self._revoked:
            raise DeviceError(f"refused {hop.known_as}: its {offer} is marked as revoked. Give the board a new key.")
        if text in self._keys:
            return
        if self._keys:
            raise DeviceError(
                f"refused {hop.known_as}: its host key has changed. It offers the {offer}, unlike "
                f"{', '.join(self._keys.values())}. Someone may be in between. If the board was flashed again, "
                "delete the old line and connect again."
            )
        question = f"{hop.known_as} is not a known host. It offers the {offer}."
        if key.fingerprint not in prompts.trusted and not prompts.consent(f"{question} Trust it from now on?"):
            raise DeviceError(
                f"{question} If that is the board's key, consent with: edgec probe BOARD --trust {key.fingerprint}"
            )
        path = hop.known_hosts[0]
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            unfinished = path.is_file() and path.read_bytes()[-1:] not in (b"", b"\n")
            with path.open("a", encoding="utf-8") as file:
                file.write("\n" * unfinished + f"{hop.known_as} {key.get_name()} {text}\n")
        except OSError as error:
            raise DeviceError(f"cannot record the host key in {path}: {error.strerror}.") from None


def _matches(hosts: str, name: str) -> bool:
    if hosts.startswith("|1|"):
        try:
            return bool(paramiko.HostKeys.hash_host(name, hosts) == hosts)
        except (ValueError, AssertionError):
            return False
    patterns = hosts.lower().replace("[", "[[]").split(",")
    matched = [pattern for pattern in patterns if fnmatch.fnmatchcase(name, pattern.removeprefix("!"))]
    return bool(matched) and not any(pattern.startswith("!") for pattern in matched)
