"""What a compiled library is: its objects, and how to call them. Packaging and devices need nothing more."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Literal

from edgec.ir.dtypes import DTYPES, DType

STATUS_OK = 0
STATUS_INDEX_OUT_OF_RANGE = 1  # an index that came from data lay outside its buffer; outputs are unspecified
ALIGNMENT = 64  # of the workspace and the state


@dataclass(frozen=True)
class FrameView:
    """Of an input that is a camera's frame. The model's point (x, y) shows it at x * x_scale + x_offset, and so on."""

    format: str
    width: int
    height: int
    x_scale: float
    x_offset: float
    y_scale: float
    y_offset: float


@dataclass(frozen=True)
class Port:
    """A tensor that the caller passes by pointer."""

    name: str
    shape: tuple[int, ...]
    dtype: DType
    access: Literal["read", "write", "update"]
    scale: float | None = None
    zero_point: int = 0
    frame: FrameView | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", DTYPES[self.dtype])

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.nbytes()


@dataclass(frozen=True)
class Layer:
    """One call of a kernel. Layers of equal structure share a kernel, and so a symbol."""

    name: str
    operators: tuple[str, ...]
    symbol: str
    macs: int
    operand_dtype: DType  # the key of `Target.peak_macs` that its multiplies count against
    instruction: str  # the intrinsics that it runs on, such as "sdot_lane"; otherwise "vector" or "scalar"
    tuned: bool = False


@dataclass(frozen=True)
class Entry:
    """`int NAME_run(ports..., void *workspace[, void *state])` and its companions.

    `NAME_reset(state)` exists when `state_bytes` is above 0, and `NAME_run_parallel` when `threads` is above 1.
    `NAME_run` calls one kernel for each layer, in order, and calls nothing else.
    """

    name: str
    ports: tuple[Port, ...]
    workspace_bytes: int
    stack_bytes: int
    state_bytes: int = 0
    threads: int = 1
    parallel_workspace_bytes: int = 0
    layers: tuple[Layer, ...] = ()


@dataclass(frozen=True)
class ObjectFile:
    """A relocatable AArch64 ELF file. A user's own object keeps its symbols' names."""

    name: str
    content: bytes = field(repr=False)
    from_user: bool = False


@dataclass(frozen=True)
class Binary:
    """The contents of `libNAME.a`. With one entry, the entry has the library's name; otherwise each is `NAME_x`.

    `probes` never goes into the archive. It defines `ENTRY_layerK`, which takes `ENTRY_run`'s arguments and runs
    only layer K, so that a board can time the layers apart.
    """

    name: str
    target: str
    features: frozenset[str]  # what the code needs of the CPU
    entries: tuple[Entry, ...]
    objects: tuple[ObjectFile, ...]
    probes: ObjectFile | None = None
