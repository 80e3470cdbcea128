"""One call of one function in an image, as every device is asked to make it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from edgec.devices.loader import Image, align_up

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

    def describe_access(self, address: int, starts: list[int]) -> str:
        """Places a bad address for the user, given where the device put each argument."""
        for argument, start in zip(self.arguments, starts, strict=False):
            if start <= address < start + argument.size:
                return f"byte {address - start} of {argument.name}, which it may only read"
            if 0 < start - address <= 1 << 16:
                return f"{start - address} bytes before the start of {argument.name}"
            if 0 <= address - start - argument.size < 1 << 16:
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
