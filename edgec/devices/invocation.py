"""One call of one function in an image, as every device is asked to make it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from edgec.devices.faults import CodeFault
from edgec.devices.loader import SEGMENT_ALIGNMENT, Image, align_up

Fence = Literal["end", "start"]
DIRT = 0xA7  # fills what the caller need not initialise; as a float, a tiny negative number


@dataclass(frozen=True)
class Argument:
    """A buffer that is passed by pointer, with inaccessible memory beside it."""

    name: str
    size: int
    alignment: int
    content: bytes | None = field(default=None, repr=False)  # None leaves it dirty
    access: Literal["read", "scratch", "result"] = "read"  # a result is read back after the call

    def offset_in(self, span: int, fence: Fence) -> int:
        """Where it starts in `span` accessible bytes, so that the chosen side touches the fence."""
        return span - align_up(self.size, self.alignment) if fence == "end" else 0


@dataclass(frozen=True)
class Invocation:
    """With a `task_order`, the function takes a `parallel_for` and a pool after its buffers."""

    image: Image
    symbol: str
    arguments: tuple[Argument, ...]
    stack_bytes: int
    fence: Fence = "end"
    task_order: tuple[int, ...] = ()  # a permutation of the threads; devices with real threads use only its length

    def collect(self, read: Callable[[int, int], bytes], regions: list[range], starts: list[int]) -> tuple[bytes, ...]:
        """Reads the results back, and checks that the rest of each argument's region is still dirt."""
        results = []
        for argument, region, start in zip(self.arguments, regions, starts, strict=True):
            for first, last in ((region.start, start), (start + argument.size, region.stop)):
                if last > first and (touched := read(first, last - first).lstrip(bytes([DIRT]))):
                    raise CodeFault(f"{self.symbol} wrote {self.describe_access(last - len(touched), starts)}.")
            if argument.access == "result":
                results.append(read(start, argument.size) if argument.size else b"")
        return tuple(results)

    def describe_access(self, address: int, starts: list[int]) -> str:
        """Places a bad address for the user, given where the device put each argument."""
        distance, argument, start = min(
            (
                (max(start - address, address - start - item.size + 1), item, start)
                for item, start in zip(self.arguments, starts, strict=True)
            ),
            key=lambda row: row[0],
        )
        if distance <= 0:
            return f"byte {address - start} of {argument.name}, which it may only read"
        if distance <= SEGMENT_ALIGNMENT and address < start:
            return f"{distance} bytes before the start of {argument.name}"
        if distance <= SEGMENT_ALIGNMENT:
            return f"byte {address - start} of {argument.name}, which has only {argument.size}"
        return f"address {address:#x}, which is in none of its buffers"

    def illegal_instruction(self, address: int, core: str) -> str:
        word = self.image.word_at(address)
        encoding = "" if word is None else f" ({word:#010x})"
        return (
            f"{self.symbol} used an illegal instruction{encoding} at {self.image.describe(address)}: "
            f"{core} does not have it. Compile for {core}."
        )

    def hang(self, seconds: float) -> str:
        return (
            f"{self.symbol} did not return within {seconds:g} s and was stopped. If it is only slow, raise time_limit."
        )


@dataclass(frozen=True)
class Outcome:
    status: int
    results: tuple[bytes, ...] = field(repr=False)  # of the arguments that are results, in order


def next_layer(starts: Sequence[int], last: int, address: int) -> int:
    """The layer that begins when control reaches a kernel, given where each layer's kernel starts."""
    return min((index for index, start in enumerate(starts) if start == address), key=lambda index: index <= last)
