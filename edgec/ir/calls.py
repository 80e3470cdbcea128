"""The outermost level of a library: which kernels an entry calls, and on which memory."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from numpy.typing import NDArray


@dataclass(frozen=True)
class Address:
    """A byte offset from one of the pointers that the caller passes."""

    base: Literal["port", "workspace", "state"]
    offset: int = 0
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
