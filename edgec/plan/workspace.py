"""Packs buffers with known lifetimes into one workspace."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from edgec.ir.binary import ALIGNMENT

_REMEMBERED = 4  # freed buffers that may still be in the cache
_MOST_RIVALS = 128  # packing takes time in proportion to this


@dataclass(frozen=True)
class Lifetime:
    """A buffer that is in use from step `first` to step `last`, both included."""

    nbytes: int
    first: int
    last: int


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def extent(buffers: Sequence[Lifetime], offsets: Sequence[int]) -> int:
    """The size of the workspace that holds the buffers at these offsets."""
    return max((aligned(offset + b.nbytes) for b, offset in zip(buffers, offsets, strict=True) if b.nbytes), default=0)


def pack(buffers: Sequence[Lifetime]) -> list[int]:
    """Aligned offsets at which no two buffers that are in use together overlap.

    The workspace is made small first. Within that size, each buffer then moves onto the memory that was freed last.
    """
    buffers, private, base = _set_apart(buffers)
    packing = _Packing(buffers)
    indices = range(len(buffers))
    by_size = sorted(indices, key=lambda index: -buffers[index].nbytes)
    by_time = sorted(indices, key=lambda index: (buffers[index].first, -buffers[index].nbytes))
    attempts = [packing.from_both_ends(by_time), packing.lowest_first(by_size, {})]
    offsets = min(attempts, key=lambda attempt: extent(buffers, attempt))
    packing.move_to_warm_memory(by_time, offsets)
    return [private.get(index, base + offset) for index, offset in enumerate(offsets)]


def pack_around(fixed: Sequence[Lifetime], offsets: Sequence[int], added: Sequence[Lifetime]) -> list[int]:
    """Offsets for more buffers among those that `pack` placed. Buffers of one step may be left out of `fixed`."""
    fixed, _, base = _set_apart(fixed)
    placed = {index: offset - base for index, offset in enumerate(offsets)}
    order = range(len(fixed), len(fixed) + len(added))
    return [base + offset for offset in _Packing([*fixed, *added]).lowest_first(order, placed)[len(fixed) :]]


def _set_apart(buffers: Sequence[Lifetime]) -> tuple[list[Lifetime], dict[int, int], int]:
    """Where too many buffers are in use at once, gives the longest-lived ones memory that no other shares.

    Returns the buffers with those emptied, the offsets of those, and the offset at which shared memory starts.
    """
    shared, private, base = list(buffers), {}, 0
    live: list[int] = []
    for index in sorted(range(len(buffers)), key=lambda index: buffers[index].first):
        if buffers[index].last > buffers[index].first:
            live = [other for other in (*live, index) if buffers[other].last >= buffers[index].first]
        if len(live) > _MOST_RIVALS:
            live.remove(longest := max(live, key=lambda other: buffers[other].last))
            shared[longest], private[longest] = replace(buffers[longest], nbytes=0), base
            base += aligned(buffers[longest].nbytes)
    return shared, private, base


class _Packing:
    def __init__(self, buffers: Sequence[Lifetime]) -> None:
        self.buffers = buffers
        self.sizes = [aligned(buffer.nbytes) for buffer in buffers]
        self.rivals: list[list[int]] = [[] for _ in buffers]
        self.peak = 0  # no packing is smaller
        live: list[int] = []
        for index in sorted(range(len(buffers)), key=lambda index: buffers[index].first):
            if self.sizes[index]:
                live = [other for other in live if buffers[other].last >= buffers[index].first]
                for other in live:
                    self.rivals[other].append(index)
                self.rivals[index] += live
                live.append(index)
                self.peak = max(self.peak, sum(self.sizes[other] for other in live))

    def _gaps(self, index: int, placed: dict[int, int], limit: int) -> Iterator[tuple[int, int]]:
        """The closed ranges of offsets at which a buffer fits, lowest first. Only the last may pass `limit`."""
        size, start = self.sizes[index], 0
        for offset, other in sorted((placed[other], other) for other in self.rivals[index] if other in placed):
            if offset - start >= size:
                yield start, offset - size
            start = max(start, offset + self.sizes[other])
        yield start, max(start, limit - size)

    def _listed(self, placed: dict[int, int]) -> list[int]:
        return [placed[index] for index in range(len(self.buffers))]

    def lowest_first(self, order: Iterable[int], placed: dict[int, int]) -> list[int]:
        for index in order:
            placed[index] = next(self._gaps(index, placed, 0))[0]
        return self._listed(placed)

    def from_both_ends(self, order: Iterable[int]) -> list[int]:
        """Puts each buffer as near as it can to either end, which is the best packing for a chain of layers."""
        placed: dict[int, int] = {}
        for index in order:
            room = self.peak - self.sizes[index]
            ends = [offset for gap in self._gaps(index, placed, self.peak) for offset in gap]
            placed[index] = min(ends, key=lambda offset: (offset > room, min(offset, abs(room - offset))))
        return self._listed(placed)

    def move_to_warm_memory(self, by_time: Iterable[int], offsets: list[int]) -> None:
        limit, placed = extent(self.buffers, offsets), dict(enumerate(offsets))
        dying = deque(sorted(range(len(offsets)), key=lambda index: self.buffers[index].last))
        freed: deque[tuple[int, int]] = deque(maxlen=_REMEMBERED)  # ranges of bytes, the latest first
        for index in by_time:
            while dying and self.buffers[dying[0]].last < self.buffers[index].first:
                if self.sizes[dead := dying.popleft()]:
                    freed.appendleft((placed[dead], placed[dead] + self.sizes[dead]))
            size = self.sizes[index]
            choices = [placed[index]] + [
                min(max(wanted, low), high)
                for low, high in self._gaps(index, placed, limit)
                if high + size <= limit
                for start, stop in freed
                for wanted in (start, stop - size)
            ]
            placed[index] = offsets[index] = max(choices, key=lambda offset: _warmth(offset, offset + size, freed))


def _warmth(start: int, stop: int, freed: Iterable[tuple[int, int]]) -> list[int]:
    return [max(0, min(stop, high) - max(start, low)) for low, high in freed]
