"""An emulated GPU's memories. They refuse an access that is stray, misaligned, or in a race with another thread's."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from edgec.devices.faults import CodeFault
from edgec.devices.invocation import DIRT

_GAP = 4096  # between two allocations
# A stamp says who made an access and when: barriers that its block had passed << 42 | 1 + block << 11 | thread.
THREAD_BITS, BLOCK_BITS = 11, 31
SEVERAL = (1 << THREAD_BITS) - 1  # in place of a thread
_WHO = (1 << THREAD_BITS + BLOCK_BITS) - 1


class Allocation(NamedTuple):
    name: str
    start: int
    size: int
    is_writable: bool


class Space:
    """`copies` of the same allocations: one for the device, for each block, or for each thread."""

    def __init__(self, copies: int = 1, watched_bytes: int = 0) -> None:
        """Races are looked for in the first `watched_bytes` of each access."""
        self.allocations: list[Allocation] = []
        self._watched, self._gap = watched_bytes, _GAP if copies == 1 else 16
        self._bytes = np.empty((copies, 0), np.uint8)
        self._starts = self._ends = self._writable = self._writers = self._readers = np.zeros(0, np.int64)

    def allocate(
        self, name: str, size: int, content: bytes | None = None, is_writable: bool = True, alignment: int = 256
    ) -> int:
        used = self._bytes.shape[1]
        start = used + self._gap + -(used + self._gap) % alignment
        self._bytes = np.pad(self._bytes, ((0, 0), (0, start - used + size + -size % 16)), constant_values=DIRT)
        self._bytes = np.pad(self._bytes, ((0, 0), (0, -self._bytes.shape[1] % 16)))
        self.allocations.append(Allocation(name, start, size, is_writable))
        self._starts, sizes, self._writable = map(np.array, list(zip(*self.allocations, strict=True))[1:])
        self._ends = self._starts + sizes
        self.write(start, content or b"")
        return start

    def write(self, address: int, content: bytes) -> None:
        self._bytes[:, address : address + len(content)] = np.frombuffer(content, np.uint8)

    def read(self, address: int, size: int) -> bytes:
        return self._bytes[0, address : address + size].tobytes()

    def begin_launch(self) -> None:
        self._writers, self._readers = (np.zeros(self._bytes.size * bool(self._watched), np.int64) for _ in range(2))

    def load(self, addresses: Any, copies: Any, size: int, stamps: Any) -> Any:
        """A row of bytes for each address."""
        places = self._checked(addresses, copies, size, stamps, writes=False)
        return self._bytes.reshape(-1).view(f"V{size}")[places // size].view(np.uint8).reshape(-1, size)

    def store(self, addresses: Any, copies: Any, rows: Any, stamps: Any, may_race: bool = False) -> None:
        size = rows.shape[1]
        places = self._checked(addresses, copies, size, None if may_race else stamps, writes=True)
        self._bytes.reshape(-1).view(f"V{size}")[places // size] = np.ascontiguousarray(rows).view(f"V{size}")[:, 0]

    def _checked(self, addresses: Any, copies: Any, size: int, stamps: Any, writes: bool) -> Any:
        verb = "writes" if writes else "reads"
        if not self.allocations:
            raise CodeFault(f"{verb} a kind of memory of which it has none")
        which = np.maximum(np.searchsorted(self._starts, addresses + self._gap // 2, "right") - 1, 0)
        for problem, where in (
            (f"which is no multiple of {size}", addresses % size != 0),
            ("which is outside it", (addresses < self._starts[which]) | (addresses > self._ends[which] - size)),
            ("which it may only read", writes & ~self._writable[which]),
        ):
            if where.any():
                raise CodeFault(f"{verb} {self._describe(addresses, which, where)}, {problem}")
        places = addresses + copies * self._bytes.shape[1]
        if self._watched and stamps is not None and self._writable[which].any():
            watched, mine = places[:, None] + np.arange(min(size, self._watched)), stamps[:, None]
            races = _races(self._writers[watched], mine)
            if writes:
                self._writers[watched] = mine
                races |= _races(self._readers[watched], mine) | (self._writers[watched] != mine)
            else:
                others = _races(self._readers[watched], mine)
                self._readers[watched] = mine
                others |= self._readers[watched] != mine
                self._readers[watched[others]] = np.broadcast_to(mine | SEVERAL, others.shape)[others]
            if races.any():
                where = self._describe(addresses, which, races.any(axis=1))
                raise CodeFault(f"{verb} {where} in a race: another thread uses it, with no barrier between them")
        return places

    def _describe(self, addresses: Any, which: Any, where: Any) -> str:
        allocation = self.allocations[which[at := where.argmax()]]
        return f"byte {addresses[at] - allocation.start} of {allocation.name} ({allocation.size} bytes)"


def _races(earlier: Any, mine: Any) -> Any:
    """Whether the earlier access was by another block, or by another thread since the last barrier."""
    differing = earlier ^ mine
    is_other_block = (differing & _WHO) >> THREAD_BITS != 0
    is_other_thread = (differing != 0) | (mine & SEVERAL == SEVERAL)
    return (earlier != 0) & (is_other_block | ((differing <= _WHO) & is_other_thread))
