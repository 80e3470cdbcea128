"""The host's end of the protocol in `runtime_c/runner/protocol.h`."""

from __future__ import annotations

import contextlib
import hashlib
import struct
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from edgec.devices.faults import CodeFault
from edgec.devices.invocation import DIRT, Invocation
from edgec.errors import DeviceError

VERSION = 1
MAGIC = b"\0edgec-runner\0"
SILENCE_SECONDS = 30  # a runner at work speaks each second, so this much silence is a dead connection
MAX_BUFFERS, MAX_THREADS, MAX_PATH = 512, 256, 1024

_PUT, _READ, _TRIAL, _HELLO, _DONE, _BUSY, _ERROR = range(1, 8)
_ACCESS = {"execute": 0, "read": 1, "write": 2, "scratch": 2, "result": 3}
_NONE = 0xFFFF
_MAX_REPLY = _MAX_GREETING = 1 << 16
_KEPT_BLOBS, _KEPT_BYTES = 64, 16 << 20  # beyond those of the current trial
_HEADER, _REPORT = struct.Struct("<II"), struct.Struct("<IiQQQ")


class LinkLost(DeviceError):
    """The stream to the runner ended, stalled or was corrupted. A new one may work."""


class NoRunner(LinkLost):
    """The stream ended before the runner spoke."""

    def __init__(self, output: bytes) -> None:
        super().__init__("the runner did not start")
        self.output = output


class Link(ABC):
    """The standard streams of a process. Each method raises `LinkLost`."""

    @abstractmethod
    def send(self, data: bytes) -> None: ...

    @abstractmethod
    def receive(self) -> bytes:
        """Waits for some bytes, and returns none at the end of the stream."""

    @abstractmethod
    def close(self) -> None:
        """Ends the process's input, and waits briefly for it to exit. Raises nothing."""


class Ending(IntEnum):
    KILLED = 0
    RETURNED = 1
    SIGNALLED = 2
    TIMED_OUT = 3
    NO_MEMORY = 4
    NO_CPU = 5
    NO_THREAD = 6
    NO_EXECUTE = 7


class Sample(NamedTuple):
    calls: int
    ns: int
    cycles: int
    khz: int


@dataclass(frozen=True)
class Sampling:
    """How to time `symbol` once the invocation has been made."""

    symbol: str
    samples: int
    sample_seconds: float
    warm_up_seconds: float
    clock: str


@dataclass(frozen=True)
class Report:
    ending: Ending
    status: int
    fault_address: int
    fault_pc: int
    first_khz: int
    addresses: list[int]
    samples: list[Sample]
    results: tuple[bytes, ...]


class Connection:
    """A running runner. After any exception but `CodeFault`, it is out of step and must be closed."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self._unread = bytearray()
        self._slots: dict[tuple[str, bytes], tuple[int, int]] = {}  # slot and size, the least recently used first
        while MAGIC not in self._unread:
            data = link.receive()
            if not data or len(self._unread) > _MAX_GREETING:
                raise NoRunner(bytes(self._unread))
            self._unread += data
        self.greeting = self._read(self._unread.index(MAGIC) + len(MAGIC))[: -len(MAGIC)]
        kind, hello = self._reply()
        if kind != _HELLO or len(hello) < 24 or len(hello) % 8 or hello[:8] != VERSION.to_bytes(8, "little"):
            raise DeviceError("the runner speaks another version of the protocol. Delete its folder on the board.")
        self.hwcap, self.hwcap2 = struct.unpack_from("<QQ", hello, 8)
        self.midrs: dict[int, int] = dict(struct.iter_unpack("<II", hello[24:]))  # by CPU

    def read_files(self, paths: Sequence[str]) -> list[bytes | None]:
        """The first 4 KB of each file, or None where it cannot be read."""
        contents: list[bytes | None] = []
        for start in range(0, len(paths), 16):  # so few that neither end can block while it writes
            batch = paths[start : start + 16]
            self.link.send(b"".join(_message(_READ, _path(path)) for path in batch))
            contents += [content if kind == _DONE else None for kind, content in (self._reply() for _ in batch)]
        return contents

    def trial(
        self, invocation: Invocation, cpus: Sequence[int | None], time_limit: float, sampling: Sampling | None
    ) -> Report:
        image, arguments = invocation.image, invocation.arguments
        if len(arguments) > MAX_BUFFERS or len(cpus) > MAX_THREADS:
            raise CodeFault(f"a board takes at most {MAX_BUFFERS} buffers and {MAX_THREADS} threads.")
        segment_keys = [(segment.access, segment.digest) for segment in image.segments]
        keys = [("buffer", hashlib.sha256(item.content).digest()) if item.content else None for item in arguments]
        contents = [*(segment.content for segment in image.segments), *(item.content or b"" for item in arguments)]
        puts = self._store({key: content for key, content in zip([*segment_keys, *keys], contents, strict=True) if key})

        plan = sampling or Sampling(invocation.symbol, 0, 0, 0, "")
        times = (max(1, round(seconds * 1e9)) for seconds in (time_limit, plan.warm_up_seconds, plan.sample_seconds))
        functions = image.address_of(invocation.symbol), image.address_of(plan.symbol)
        counts = len(image.segments), len(arguments), len(cpus), plan.samples
        clock = _path(plan.clock)
        request = struct.pack("<6Q", *functions, *times, invocation.stack_bytes)
        request += struct.pack("<8H", *counts, invocation.fence == "end", DIRT, len(clock), 0)
        for segment, segment_key in zip(image.segments, segment_keys, strict=True):
            request += struct.pack("<QII", segment.address, self._slots[segment_key][0], _ACCESS[segment.access])
        for item, key in zip(arguments, keys, strict=True):
            slot = self._slots[key][0] if key else _NONE
            request += struct.pack("<QHHI", item.size, slot, item.alignment, _ACCESS[item.access])
        request += struct.pack(f"<{len(cpus)}H", *(_NONE if cpu is None else cpu for cpu in cpus))
        self._send(puts, _message(_TRIAL, request + clock))
        return self._report(invocation, plan.samples)

    def _report(self, invocation: Invocation, samples: int) -> Report:
        reply, count = self._done(), len(invocation.arguments)
        if len(reply) != _REPORT.size + 8 * count + 32 * samples or _REPORT.unpack_from(reply)[0] > max(Ending):
            raise LinkLost("the runner's report is malformed")
        ending, status, address, pc, khz = _REPORT.unpack_from(reply)
        addresses = list(struct.unpack_from(f"<{count}Q", reply, _REPORT.size))
        taken = [Sample(*row) for row in struct.iter_unpack("<4Q", reply[_REPORT.size + 8 * count :])]
        sizes = [item.size for item in invocation.arguments if item.access == "result" and ending == Ending.RETURNED]
        return Report(Ending(ending), status, address, pc, khz, addresses, taken, tuple(map(self._read, sizes)))

    def _store(self, blobs: dict[tuple[str, bytes], bytes]) -> list[tuple[int, bytes]]:
        """What to put into which slot: first nothing, to drop the oldest other blobs, then the missing blobs."""
        puts = {}
        others = [key for key in self._slots if key not in blobs]
        while len(others) > _KEPT_BLOBS or sum(self._slots[key][1] for key in others) > _KEPT_BYTES:
            puts[self._slots.pop(others.pop(0))[0]] = b""
        for key, content in blobs.items():
            if key not in self._slots:
                slot = min(set(range(len(self._slots) + 1)) - {slot for slot, _ in self._slots.values()})
                puts[slot] = content
                self._slots[key] = slot, len(content)
            self._slots[key] = self._slots.pop(key)
        return sorted(puts.items(), key=lambda put: len(put[1]))

    def _send(self, puts: list[tuple[int, bytes]], request: bytes) -> None:
        """In one piece, so that a trial takes one round trip."""
        parts = [part for slot, blob in puts for part in (_message(_PUT, struct.pack("<QQ", slot, len(blob))), blob)]
        with contextlib.suppress(LinkLost):  # if the runner said why it left, its replies have that
            self.link.send(b"".join([*parts, request]))
        for _ in puts:
            self._done()

    def _done(self) -> bytes:
        kind, payload = self._reply()
        if kind != _DONE:
            raise DeviceError(f"the board's runner refused the trial: {payload.decode(errors='replace')!r}.")
        return payload

    def _reply(self) -> tuple[int, bytes]:
        kind = _BUSY
        while kind == _BUSY:
            kind, length = _HEADER.unpack(self._read(_HEADER.size))
            if not _HELLO <= kind <= _ERROR or length > _MAX_REPLY:
                raise LinkLost("something on the board wrote into the runner's output")
            payload = self._read(length)
        return kind, payload

    def _read(self, size: int) -> bytes:
        while len(self._unread) < size:
            data = self.link.receive()
            if not data:
                raise LinkLost("the connection ended")
            self._unread += data
        data = bytes(self._unread[:size])
        del self._unread[:size]
        return data


def _message(kind: int, payload: bytes) -> bytes:
    return _HEADER.pack(kind, len(payload)) + payload


def _path(path: str) -> bytes:
    if len(encoded := path.encode()) >= MAX_PATH:
        raise DeviceError(f"the path {path[:40]}... is longer than the runner's limit of {MAX_PATH - 1} bytes.")
    return encoded + b"\0"
