"""What a compiled library is: its objects, and how to call them. Packaging and devices need nothing more."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from edgec.ir.dtypes import DTYPES, INT32, DType
from edgec.ir.sizes import Size, SizeVariable, largest, reach, shape_at, substitute, typical

if TYPE_CHECKING:
    from edgec.ir.gpu import GpuCode

STATUS_OK = 0
STATUS_INDEX_OUT_OF_RANGE = 1  # an index that came from data lay outside its buffer; outputs are unspecified
STATUS_SIZE_OUT_OF_RANGE = 2  # nothing was written
STATUS_STATE_FULL = 3  # nothing has changed
ALIGNMENT = 64  # of the workspace and the state
_MOST_STEPS = 4096  # from a wanted size, in search of one that an entry takes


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
    """An argument: a tensor that the caller passes by pointer, or a number."""

    name: str
    shape: tuple[Any, ...]  # of `Size`s
    dtype: DType
    access: Literal["read", "write", "update"]
    scale: float | None = None
    zero_point: int = 0
    frame: FrameView | None = None
    strides: tuple[Any, ...] | None = None  # in elements, where it is not dense
    by_value: bool = False
    size: SizeVariable | None = None  # the one that it gives a value
    length_of: tuple[str, int] | None = None  # the output, and its axis, whose actual length it receives
    holds: str | None = None  # a type that C lacks: each element is its value if an integer, and otherwise its bits

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", DTYPES[self.dtype])

    @property
    def reach(self) -> Size:
        """The elements from its first to its last."""
        return reach(self.shape, self.strides) if all(self.shape) else 0

    @property
    def nbytes(self) -> int:
        """At the largest sizes."""
        return largest(self.reach) * self.dtype.nbytes()

    def view(self, content: bytes | bytearray) -> NDArray[Any]:
        """Its elements in memory. The shape must be fixed."""
        strides = [stride * self.dtype.nbytes() for stride in self.strides] if self.strides and content else None
        return np.ndarray(self.shape, self.dtype, content, strides=strides)

    def at(self, sizes: Mapping[SizeVariable, int]) -> Port:
        return replace(self, shape=shape_at(self.shape, sizes), strides=self.strides and shape_at(self.strides, sizes))


def size_port(size: SizeVariable) -> Port:
    return Port(size.name, (), INT32, "read", by_value=True, size=size)


@dataclass(frozen=True)
class Layer:
    """One call of a kernel. Layers of equal structure share a kernel, and so a symbol."""

    name: str
    operators: tuple[str, ...]
    symbol: str
    macs: Any  # a `Size`
    operand_dtype: DType  # the key of `Target.peak_macs` that its multiplies count against
    instruction: str  # the intrinsics that it runs on, such as "sdot_lane"; otherwise "vector" or "scalar"
    tuned: bool = False


@dataclass(frozen=True)
class Entry:
    """`int NAME_run(ports..., void *workspace[, void *state])` and its companions.

    `NAME_reset(state)` exists when `state_bytes` is above 0, and `NAME_run_parallel` when `threads` is above 1.
    `NAME_run` calls one kernel for each layer that its branches and loops reach, and calls nothing else.
    """

    name: str
    ports: tuple[Port, ...]
    workspace_bytes: int
    stack_bytes: int
    state_bytes: int = 0
    threads: int = 1
    parallel_workspace_bytes: int = 0
    layers: tuple[Layer, ...] = ()
    requirements: tuple[Size, ...] = ()  # none may be negative, besides each size's being in its range
    grows: bool = False  # whether its state can fill up

    @property
    def sizes(self) -> list[SizeVariable]:
        return [port.size for port in self.ports if port.size]

    @property
    def takes_values(self) -> bool:
        return any(port.by_value for port in self.ports)

    def at(self, sizes: Mapping[SizeVariable, int]) -> Entry:
        """With the shapes and the work of one call."""
        layers = tuple(replace(layer, macs=largest(substitute(layer.macs, sizes))) for layer in self.layers)
        return replace(self, ports=tuple(port.at(sizes) for port in self.ports), layers=layers) if sizes else self


def nearest_sizes(entry: Entry, wanted: Mapping[SizeVariable, int]) -> dict[SizeVariable, int]:
    """Values that the entry takes, each as near as can be to the one wanted, or else to a typical one."""
    found: dict[SizeVariable, int] = {}
    for size in entry.sizes:
        goal = min(max(wanted.get(size, typical(size)), size.least), size.largest)
        others = [substitute(requirement, found) for requirement in entry.requirements]
        near = (goal + step * sign for step in range(_MOST_STEPS) for sign in (1, -1))
        allowed = (value for value in near if size.least <= value <= size.largest)
        found[size] = next((n for n in allowed if all(largest(substitute(x, {size: n})) >= 0 for x in others)), goal)
    return found


@dataclass(frozen=True)
class ObjectFile:
    """A relocatable AArch64 ELF file. A user's own object keeps its symbols' names."""

    name: str
    content: bytes = field(repr=False)
    from_user: bool = False


@dataclass(frozen=True)
class Binary:
    """The contents of `libNAME.a`. A sole entry, or a model's first, has the library's name; any other is `NAME_x`.

    `probes` never goes into the archive. Its functions take `ENTRY_run`'s arguments, but all by pointer.
    `ENTRY_layerK` runs only layer K, so that a board can time the layers apart. Where `ENTRY_run` and
    `ENTRY_run_parallel` take numbers, `ENTRY_run_indirect` and `ENTRY_run_parallel_indirect` call them.
    """

    name: str
    target: str
    features: frozenset[str]  # what the code needs of the CPU
    entries: tuple[Entry, ...]
    objects: tuple[ObjectFile, ...]
    probes: ObjectFile | None = None
    gpu: GpuCode | None = None  # then the objects are for its host, and `ENTRY_run` only launches
