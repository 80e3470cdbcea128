"""The outermost level of a library: which kernels an entry calls, and on which memory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from numpy.typing import NDArray

from edgec.ir.binary import Entry
from edgec.ir.sizes import Size, SizeVariable


@dataclass(frozen=True)
class Address:
    """A byte offset from one of the pointers that the caller passes."""

    base: Literal["port", "workspace", "state"]
    offset: Size = 0
    port: int = 0


@dataclass(frozen=True)
class KernelCall:
    """A kernel with an address for each parameter that is not constant, in order, and data for those that are.

    Distinct parameters must not overlap if the kernel writes either. `scratch` is where in the workspace the kernel
    keeps its own buffers; `parallel_scratch` replaces it in `NAME_run_parallel`. Both are aligned to 64.
    """

    kernel: int  # an index into the library's kernels
    arguments: tuple[Address, ...]
    constants: dict[str, NDArray[Any]] = field(default_factory=dict, repr=False)  # by parameter name, not yet packed
    scratch: int = 0
    parallel_scratch: int = 0
    sizes: Mapping[SizeVariable, Size] = field(default_factory=dict)  # of the kernel, where the entry's differ


@dataclass(frozen=True)
class Choice:
    """Takes one way or the other, by a bool in memory or by whether a size is positive."""

    condition: Any  # an `Address` or a `Size`
    then: Flow
    otherwise: Flow
    sizes: Mapping[SizeVariable, tuple[Size, Size]] = field(default_factory=dict)  # what each way gives them


@dataclass(frozen=True)
class Repetition:
    """Runs the body `count` times, or until a bool in memory is false before a trip."""

    condition: Any  # an `Address`, or None
    body: Flow
    trip: SizeVariable
    count: Size


@dataclass(frozen=True)
class Check:
    """Returns the status if any of the sizes is negative."""

    sizes: tuple[Size, ...]
    status: int


@dataclass(frozen=True)
class Remember:
    """Gives one of the state's counters its value for the next call."""

    counter: SizeVariable
    size: Size


# Besides those four, it holds calls: in a finished plan, as indices into the entry's.
Flow: TypeAlias = Sequence[Any]


def walk_flow(flow: Flow) -> Iterator[Any]:
    """Every step, each before those inside it."""
    for step in flow:
        yield step
        inner = [*step.then, *step.otherwise] if isinstance(step, Choice) else getattr(step, "body", ())
        yield from walk_flow(inner)


@dataclass(frozen=True)
class EntryPlan:
    """The state begins with an int32 for each of `counters`. A reset writes `initial_state`, then `zero_bytes`."""

    entry: Entry
    calls: Sequence[KernelCall]
    initial_state: bytes = b""
    flow: Flow | None = None  # by default, each call in turn
    counters: Sequence[SizeVariable] = ()
    zero_bytes: int = 0
