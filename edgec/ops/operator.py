"""What every operator is."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, dataclass_transform

import numpy as np
from numpy.typing import NDArray

from edgec import te
from edgec.errors import ProgramError
from edgec.ir.dtypes import DTYPES, DType
from edgec.ir.packed import field_limits
from edgec.ir.sizes import Symbolic, largest
from edgec.ops.shapes import Invalid, Shape

Clamp = tuple[float, float]  # ReLU and its relatives, in real numbers, whatever the tensor stores
NO_CLAMP: Clamp = (-math.inf, math.inf)


def clamped(value: te.Value, clamp: Clamp, limits: Clamp = NO_CLAMP) -> te.Value:
    """Leaves out a side that `limits`, which the value keeps to already, makes needless."""
    if clamp[0] > limits[0]:
        value = te.maximum(value, clamp[0])
    return te.minimum(value, clamp[1]) if clamp[1] < limits[1] else value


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
    shape: Shape
    dtype: DType
    quantization: Quantization | None = None
    data: NDArray[Any] | None = field(default=None, repr=False)
    bits: int = 0  # that each element of a constant takes in the library, if under 8
    bounds: tuple[int, int] | None = None  # that its elements keep within, where its producer says so

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", DTYPES[self.dtype])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.dtype.nbytes(self.size)

    @property
    def room(self) -> int:
        """Its bytes at the largest sizes."""
        return largest(self.nbytes)

    @property
    def is_fixed(self) -> bool:
        return not any(isinstance(size, Symbolic) for size in self.shape)

    @property
    def per_axis(self) -> bool:
        """Whether its scale or zero point varies along an axis."""
        own = self.quantization
        return own is not None and max(own.scale.size, own.zero_point.size) > 1

    @property
    def scales(self) -> NDArray[np.float32]:
        """One for the tensor, or one for each channel. A tensor that is not quantised has the scale 1."""
        return np.asarray(self.quantization.scale if self.quantization else 1, np.float32).reshape(-1)

    @property
    def zero_points(self) -> NDArray[np.int64]:
        """One for each channel only if they differ."""
        points = np.asarray(self.quantization.zero_point if self.quantization else 0, np.int64).reshape(-1)
        return points[:1] if (points == points[0]).all() else points

    @property
    def scale(self) -> np.float32:
        return np.float32(self.scales[0])

    @property
    def zero_point(self) -> int:
        return int(self.zero_points[0])

    def reshaped(self, shape: Shape) -> Value:
        """A new value for the same elements. Not for one that is quantised per axis."""
        return replace(self, shape=shape, data=None if self.data is None else self.data.reshape(shape))

    def permuted(self, order: Sequence[int]) -> Value:
        """A value whose axis i is axis `order[i]` of this one. It has no data."""
        own = self.quantization
        quantization = replace(own, axis=order.index(own.axis)) if own and self.per_axis else own
        return Value(self.name, tuple(self.shape[axis] for axis in order), self.dtype, quantization)


class Operand(te.Tensor):
    """The tensor expression that stands for a value. Without one given, it is a constant or a placeholder."""

    def __init__(self, value: Value, tensor: te.Tensor | None = None, name: str = "constant") -> None:
        bounds = field_limits(value.dtype, value.bits) if value.bits else value.bounds
        stage = (tensor or te.placeholder(value.shape, value.dtype, name, bounds)).stage
        if tensor is None and value.data is not None:
            stage = replace(stage, scope="constant", bits=value.bits, data=value.data)
        super().__init__(stage)
        self.value = value


@dataclass_transform(frozen_default=True)
class Operator(ABC):
    """An operation with its attributes. Every subclass is a frozen dataclass, which graph passes can inspect."""

    # elementwise: an output element depends on the inputs' elements at the same, broadcast, position.
    # injective: an output element is a copy of an input element, or a constant.
    # anchor: a reduction, whose elementwise consumers fuse after it. opaque: fuses with nothing.
    pattern: ClassVar[Literal["elementwise", "injective", "anchor", "opaque"]] = "opaque"

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)

    def shape(self, *inputs: Any, **_: Any) -> Shape:
        """The output's shape, given each input's. Raises `Invalid` if those do not suit it."""
        return tuple(inputs[0])

    def dtype(self, *inputs: DType) -> DType:
        return inputs[0]

    def infer(self, *inputs: Value) -> Sequence[Value]:
        """The outputs. Where an operator converts, the builder may ask for another type and quantisation."""
        x, shape, dtype = inputs[0], self.shape(*(v.shape for v in inputs)), self.dtype(*(v.dtype for v in inputs))
        return [Value(x.name, shape, dtype, x.quantization if self.pattern == "injective" and not x.per_axis else None)]

    @abstractmethod
    def define(self, *y_and_inputs: Any, **_: Any) -> te.Tensor | Sequence[te.Tensor]:
        """A tensor expression for each output, given the first output's `Value` and then each input's `Operand`.

        Whatever is derived from constants (folded biases, multipliers, tables) enters through `te.constant`, so
        that layers which differ only in values share one schedule and one kernel.
        """

    def macs(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> int:
        """Multiply-accumulates of convolutions and matrix products."""
        return 0


class Derived(Operator):
    """An operator whose outputs' shapes and types are simply those of its tensor expressions."""

    @abstractmethod
    def compute(self, *inputs: Any, **_: Any) -> Sequence[te.Tensor]:
        """The outputs, given each input's `Operand`."""

    def define(self, y: Value, *inputs: Operand) -> Sequence[te.Tensor]:
        return self.compute(*inputs)

    def infer(self, *inputs: Value) -> Sequence[Value]:
        try:
            return [Value("", tensor.shape, tensor.dtype) for tensor in self.compute(*map(Operand, inputs))]
        except ProgramError as error:
            raise Invalid(str(error).rstrip(".")) from None
