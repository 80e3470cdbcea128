"""The outermost level of a library: which kernels an entry calls, and on which memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from numpy.typing import NDArray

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

    condition: Address | Size
    then: Flow
    otherwise: Flow


@dataclass(frozen=True)
class Repetition:
    """Runs the body for as long as a bool in memory is true."""

    condition: Address
    body: Flow


Flow: TypeAlias = "Sequence[int | Choice | Repetition]"  # an int is an index into an entry's calls
