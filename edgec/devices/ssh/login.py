"""Opens a verified and authenticated connection, through any jump hosts."""

from __future__ import annotations

import contextlib
import logging
import socket
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm

from edgec.devices.board import SshSettings
from edgec.devices.protocol import SILENCE_SECONDS, LinkLost
from edgec.devices.ssh.config import Hop, route
from edgec.devices.ssh.host_keys import KnownHost
from edgec.devices.ssh.prompts import Prompts
from edgec.errors import DeviceError

CONNECTION_ERRORS = (OSError, EOFError, paramiko.SSHException)
_CONNECT_SECONDS = 10
_PASSWORD_ATTEMPTS = 3

# Otherwise Python prints paramiko's tracebacks for failures that are reported here.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


class Login:
    """Keeps the secrets that worked in memory, so that reconnecting asks nothing."""

    def __init__(self, settings: SshSettings, prompts: Prompts) -> None:
        self._hops = route(settings)
        self._prompts = prompts
        self._transports: list[paramiko.Transport] = []
        self._passwords: dict[Hop, str] = {}
        self._keys: dict[Path, paramiko.PKey] = {}

    def open(self) -> paramiko.Transport:
        self.close()
        for hop in self._hops:
            try:
                self._open(hop)
            except paramiko.ssh_exception.IncompatiblePeer as error:
                raise DeviceError(f"{hop} offers only outdated algorithms ({error}). Upgrade its SSH server.") from None
            except socket.gaierror:
                raise LinkLost(f"the name {hop.host!r} is not known; check it, or use the board's address") from None
            except (*CONNECTION_ERRORS, UnicodeError) as error:
                reason = getattr(error, "strerror", None) or str(error) or "it closed the connection"
                raise LinkLost(
                    f"no SSH server answers at {hop} ({reason}); check that it is on and has SSH enabled"
                ) from None
        return self._transports[-1]

    def close(self) -> None:
        while self._transports:
            with contextlib.suppress(*CONNECTION_ERRORS):
                self._transports.pop().close()

    def _open(self, hop: Hop) -> None:
        known = KnownHost(hop)
        transport = paramiko.Transport(self._stream_to(hop))
        self._transports.append(transport)
        options = transport.get_security_options()
        # The server shows one of its keys: ask for a kind that can be verified.
        kinds = known.key_types | ({"rsa-sha2-512", "rsa-sha2-256"} if "ssh-rsa" in known.key_types else set())
        options.key_types = sorted(options.key_types, key=lambda kind: kind not in kinds)
        transport.start_client(timeout=SILENCE_SECONDS)
        known.verify(transport.get_remote_server_key(), self._prompts)
        self._authenticate(transport, hop)
        transport.set_keepalive(SILENCE_SECONDS)

    def _stream_to(self, hop: Hop) -> Any:
        if self._transports:
            jump = self._transports[-1]
            return jump.open_channel("direct-tcpip", (hop.host, hop.port), ("", 0), timeout=_CONNECT_SECONDS)
        if hop.proxy_command:
            return paramiko.ProxyCommand(hop.proxy_command)
        stream = socket.create_connection((hop.host, hop.port), _CONNECT_SECONDS)
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each message waits 40 ms
        return stream

    def _authenticate(self, transport: paramiko.Transport, hop: Hop) -> None:
        methods = ["publickey", "password"]
        try:
            transport.auth_none(hop.user)  # a fresh Dropbear image may have no password
        except paramiko.BadAuthenticationType as error:
            methods = error.allowed_types
        except paramiko.AuthenticationException:
            pass
        tried: list[str] = []
        if not transport.is_authenticated() and "publickey" in methods and hop not in self._passwords:
            with contextlib.closing(self._candidates(hop, tried)) as keys:
                for key in keys:
                    with contextlib.suppress(paramiko.AuthenticationException):
                        transport.auth_publickey(hop.user, key)
                    if transport.is_authenticated() or not transport.is_active():
                        break
        takes_password = "password" in methods or "keyboard-interactive" in methods
        for _ in range(_PASSWORD_ATTEMPTS * takes_password):
            if transport.is_authenticated() or not transport.is_active():
                break
            password = self._passwords.get(hop) or self._prompts.secret(f"Password for {hop}: ")
            if password is None:
                tried.append("no password, as there is no terminal to ask on")
                break
            with contextlib.suppress(paramiko.AuthenticationException):
                transport.auth_password(hop.user, password)
            if transport.is_authenticated():
                self._passwords[hop] = password
            elif "a password" not in tried:
                tried.append("a password")
        if not transport.is_authenticated():
            raise DeviceError(
                f"{hop} refused the login. Tried: {'; '.join(tried) or 'nothing, as there is no key'}. "
                "Check the user's name, and put your public key on the board with ssh-copy-id."
            )

    def _candidates(self, hop: Hop, tried: list[str]) -> Generator[paramiko.PKey, None, None]:
        """Keys in the order that asks least of the user: a passphrase comes last."""
        locked: list[Path] = []

        def files(paths: list[Path], ask: bool) -> Iterator[paramiko.PKey]:
            for path in paths:
                passphrase = self._prompts.secret(f"Passphrase for {path}: ") if ask else None
                try:
                    if path not in self._keys:
                        self._keys[path] = paramiko.PKey.from_path(path, passphrase.encode() if passphrase else None)
                except (TypeError, paramiko.PasswordRequiredException):
                    tried.append(f"not {path}, which needs its passphrase") if ask else locked.append(path)
                except (*CONNECTION_ERRORS, ValueError, UnsupportedAlgorithm, paramiko.UnknownKeyType):
                    tried.append(f"not {path}, " + ("as the passphrase is wrong" if ask else "which is no private key"))
                else:
                    tried.append(f"the key {path}")
                    yield self._keys[path]

        paths = [path for path in hop.keys if path.is_file()]
        yield from files(paths if hop.keys_first else [], ask=False)
        with contextlib.suppress(*CONNECTION_ERRORS), contextlib.closing(paramiko.Agent()) as agent:
            listed = "".join(public.read_text() for path in hop.keys if (public := Path(f"{path}.pub")).is_file())
            for key in agent.get_keys():
                if not hop.only_these_keys or key.get_base64() in listed:
                    tried.append(f"the agent's key {key.fingerprint}")
                    yield key
        yield from files([] if hop.keys_first else paths, ask=False)
        yield from files(locked, ask=True)
