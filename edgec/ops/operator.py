"""What every operator is."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from numpy.typing import NDArray

from edgec.ir.dtypes import DTYPES, DType

if TYPE_CHECKING:
    from edgec.lang.tensor import Tensor


@dataclass(frozen=True, eq=False)
class Quantization:
    """real = scale * (stored - zero_point). The arrays have one element, or one for each index along `axis`."""

    scale: NDArray[Any]
    zero_point: NDArray[Any]
    axis: int = 0


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of a model: an edge of its graph. It is a constant when it has `data`."""

    name: str
    shape: tuple[int, ...]
    dtype: DType
    quantization: Quantization | None = None
    data: NDArray[Any] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", DTYPES[self.dtype])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.dtype.nbytes(self.size)

    @property
    def per_axis(self) -> bool:
        """Whether its scale or zero point varies along an axis."""
        return (
            self.quantization is not None and max(self.quantization.scale.size, self.quantization.zero_point.size) > 1
        )

    def reshaped(self, shape: tuple[int, ...]) -> Value:
        """A new value for the same elements. Not for one that is quantised per axis."""
        return replace(self, shape=shape, data=None if self.data is None else self.data.reshape(shape))


@dataclass(frozen=True, eq=False)
class Operand:
    """An operator's input: the model's value, and the tensor expression that stands for it."""

    value: Value
    tensor: Tensor


class Operator(ABC):
    """An operation with its attributes. Subclasses are frozen dataclasses that graph passes can inspect."""

    # elementwise: an output element depends on the inputs' elements at the same, broadcast, position.
    # injective: an output element is a copy of an input element, or a constant.
    # anchor: a reduction, whose elementwise consumers fuse after it. opaque: fuses with nothing.
    pattern: ClassVar[Literal["elementwise", "injective", "anchor", "opaque"]] = "opaque"

    @abstractmethod
    def define(self, inputs: Sequence[Operand], outputs: Sequence[Value]) -> Sequence[Tensor]:
        """One tensor expression for each output, of that output's shape and type.

        Whatever is derived from constants (folded biases, multipliers, tables) enters through `te.constant`, so
        that layers which differ only in values share one schedule and one kernel.
        """

    def macs(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> int:
        """Multiply-accumulates of convolutions and matrix products."""
        return 0
