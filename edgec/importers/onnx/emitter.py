"""Adds nodes to the graph, inferring the shapes of the commonest ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from edgec.graph.builder import GraphBuilder
from edgec.importers.limits import check_tensor
from edgec.importers.onnx.refusals import Invalid, require
from edgec.ir.dtypes import DTYPES, DType
from edgec.ops.activation import NO_CLAMP
from edgec.ops.elementwise import Elementwise
from edgec.ops.movement import Reshape, Slice, Tile, Transpose
from edgec.ops.operator import Operator, Quantization, Value
from edgec.ops.reduction import Reduce

# Import folds what shapes may depend on. Larger work on constants is left to the graph's passes.
_MOST_FOLDED_ELEMENTS = 1 << 20
_MOST_FOLDED_MACS = 1 << 22


@dataclass(frozen=True)
class Result:
    """The form in which an operator is asked for its output. `clamp` is in real numbers."""

    dtype: DType
    quantization: Quantization | None = None
    clamp: tuple[float, float] = NO_CLAMP


@dataclass(frozen=True)
class IntegerForm:
    """How to compute a float value again, straight into the integers that a QuantizeLinear asks for."""

    build: Callable[[Result], Value]
    clamp: tuple[float, float] = NO_CLAMP


@dataclass
class Draft:
    """The graph so far, and what is known of its values that lets QDQ groups become integer operators."""

    builder: GraphBuilder = field(default_factory=GraphBuilder)
    dequantized_from: dict[Value, Value] = field(default_factory=dict)
    integer_forms: dict[Value, IntegerForm] = field(default_factory=dict)
    shared: dict[tuple[Any, ...], Value] = field(default_factory=dict)  # conversions that several readers may ask for


@dataclass(frozen=True)
class Emitter:
    draft: Draft
    label: str  # of the nodes that it adds
    name: str  # of the values that it makes

    def new_value(self, shape: Sequence[int], dtype: DType, quantization: Quantization | None = None) -> Value:
        sizes = tuple(map(int, shape))
        check_tensor(self.name, sizes, dtype)
        return Value(self.name, sizes, dtype, quantization)

    def literal(self, data: ArrayLike, dtype: DType | None = None) -> Value:
        array = np.asarray(data) if dtype is None else np.asarray(data).astype(dtype)
        return replace(self.new_value(array.shape, DTYPES[array.dtype.name]), data=array)

    def filled(self, shape: Sequence[int], element: ArrayLike, dtype: DType) -> Value:
        """A constant that takes no memory until it is used."""
        value = self.new_value(shape, dtype)
        return replace(value, data=np.broadcast_to(np.asarray(element).astype(dtype), value.shape))

    def add(self, operator: Operator, inputs: Sequence[Value], outputs: Sequence[Value]) -> tuple[Value, ...]:
        largest = max(value.size for value in outputs)
        small = largest <= max(_MOST_FOLDED_ELEMENTS, sum(value.size for value in inputs))
        fold = small and operator.macs(inputs, outputs) <= _MOST_FOLDED_MACS
        return self.draft.builder.add(operator, inputs, outputs, self.label, fold=fold)

    def emit(
        self, operator: Operator, inputs: Sequence[Value], shape: Sequence[int], result: Result | None = None
    ) -> Value:
        """One output, which has the first input's type unless `result` says otherwise."""
        result = result or Result(inputs[0].dtype)
        return self.add(operator, inputs, [self.new_value(shape, result.dtype, result.quantization)])[0]

    def move(self, operator: Operator, inputs: Sequence[Value], shape: Sequence[int]) -> Value:
        """Like `emit`, for an operator whose results are elements of its first input and so keep their scale."""
        x = inputs[0]
        return self.emit(operator, inputs, shape, Result(x.dtype, None if x.per_axis else x.quantization))

    def apply(
        self, function: str, *operands: Value | float, parameters: Sequence[float] = (), dtype: DType | None = None
    ) -> Value:
        """An elementwise function. Plain numbers, and by default the result, have the type of the last value."""
        common = [operand for operand in operands if isinstance(operand, Value)][-1].dtype
        inputs = [operand if isinstance(operand, Value) else self.literal(operand, common) for operand in operands]
        shape = broadcast_shape(*(value.shape for value in inputs))
        return self.emit(Elementwise(function, tuple(parameters)), inputs, shape, Result(dtype or common))

    def cast(self, x: Value, dtype: DType) -> Value:
        return x if x.dtype == dtype else self.apply("cast", x, dtype=dtype)

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        require(math.prod(shape) == x.size, f"a tensor of shape {list(x.shape)} cannot take the shape {list(shape)}")
        return x if tuple(shape) == x.shape else self.move(Reshape(), [x], shape)

    def along(self, vector: Value, axis: int, like: Value) -> Value:
        """One number, or one for each index of an axis of `like`, shaped to broadcast against it."""
        if vector.size == 1:
            return self.reshape(vector, ())
        return self.reshape(vector, (like.shape[axis],) + (1,) * (len(like.shape) - 1 - axis))

    def expand(self, x: Value, shape: Sequence[int]) -> Value:
        return self.reshape(x, shape) if x.size == math.prod(shape) else self.move(Tile(), [x], shape)

    def transpose(self, x: Value, permutation: Sequence[int]) -> Value:
        if list(permutation) == sorted(permutation):
            return x
        quantization = x.quantization
        if quantization and x.per_axis:
            quantization = replace(quantization, axis=list(permutation).index(quantization.axis))
        shape = [x.shape[axis] for axis in permutation]
        return self.emit(Transpose(tuple(permutation)), [x], shape, Result(x.dtype, quantization))

    def channels_last(self, x: Value) -> Value:
        return self.transpose(x, (0, *range(2, len(x.shape)), 1))

    def channels_first(self, x: Value) -> Value:
        return self.transpose(x, (0, len(x.shape) - 1, *range(1, len(x.shape) - 1)))

    def slice(self, x: Value, ranges: dict[int, range]) -> Value:
        """The given indices of some axes, and the whole of the others."""
        kept = [ranges.get(axis, range(extent)) for axis, extent in enumerate(x.shape)]
        if kept == [range(extent) for extent in x.shape]:
            return x
        steps = tuple(each.step if len(each) > 1 else 1 for each in kept)
        return self.move(Slice(tuple(each.start for each in kept), steps), [x], [len(each) for each in kept])

    def reduce(self, kind: Any, x: Value, axes: Sequence[int], keep: bool = True) -> Value:
        if not axes:
            return x
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape) if keep or axis not in axes]
        return self.emit(Reduce(kind, tuple(sorted(axes))), [x], shape)


def broadcast_shape(*shapes: Sequence[int]) -> tuple[int, ...]:
    result = []
    for axis in range(-max(map(len, shapes)), 0):
        sizes = {shape[axis] for shape in shapes if len(shape) >= -axis} - {1}
        if len(sizes) > 1:
            raise Invalid(f"the shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast")
        result.append(sizes.pop() if sizes else 1)
    return tuple(result)
