"""What a device says that a call costs."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from numpy.typing import NDArray


@dataclass(frozen=True)
class Estimate:
    """Cycles from a model of the core. `cycles` assumes that every access hits L1; `cache_cycles` is the rest."""

    cycles: float = 0
    cache_cycles: float = 0
    instructions: int = 0
    l1d_misses: int = 0
    l2_misses: int = 0

    @property
    def value(self) -> float:
        return self.cycles + self.cache_cycles

    @property
    def core_cycles(self) -> float:
        return self.value

    def __add__(self, other: Estimate) -> Estimate:
        return Estimate(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))


@dataclass(frozen=True)
class Timing:
    """The median of several samples of one call."""

    seconds: float
    spread: float  # the samples' interquartile range, as a share of the median
    samples: int
    cycles: float | None = None  # from the core's counter, where the kernel lets a process read it
    clock_hz: int | None = None
    repeats: int = 0  # trials that were thrown away because the board throttled or its clock moved

    @property
    def value(self) -> float:
        return self.seconds

    @property
    def core_cycles(self) -> float | None:
        return self.cycles or (self.seconds * self.clock_hz if self.clock_hz else None)


Cost = Estimate | Timing


@dataclass(frozen=True)
class Measurement:
    board: str
    emulated: bool  # a Timing from an emulated board is not a speed
    total: Cost
    layers: tuple[Cost, ...]  # one for each of the entry's layers; a board times them only when asked
    outputs: list[NDArray[Any]] = field(repr=False, compare=False)  # of one call on the given inputs

    @property
    def estimated(self) -> bool:
        return isinstance(self.total, Estimate)

    @property
    def unit(self) -> Literal["cycles", "seconds"]:
        return "cycles" if self.estimated else "seconds"

    @property
    def value(self) -> float:
        """The number to minimise, in `unit`."""
        return self.total.value
