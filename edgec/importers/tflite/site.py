"""What a converter sees of one operator in the file, and the table of converters."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.typing import NDArray

from edgec.errors import ModelError
from edgec.graph.builder import GraphBuilder
from edgec.importers.limits import check_tensor
from edgec.importers.tflite.flatbuffer import OperatorRecord, TensorRecord
from edgec.importers.tflite.tensors import LEAST_SCALE, Unsupported, declared_value
from edgec.importers.tflite.variables import Variables
from edgec.ir.dtypes import BOOL, DTYPES, FLOAT16, FLOAT32, INT8, INT16, INT32, INT64, UINT8, DType
from edgec.ops.activation import NO_CLAMP, Clamp
from edgec.ops.movement import Reshape, Transpose
from edgec.ops.operator import Operator, Value
from edgec.ops.quantized.scaling import scales

FLOAT = (FLOAT32,)
BYTES = (INT8, UINT8)
INTEGERS = (INT32, INT64)
REAL = (*FLOAT, *BYTES)
NUMBERS = (*REAL, *INTEGERS)
ANY = (*NUMBERS, INT16, FLOAT16, BOOL)

ACTIVATIONS: dict[int, Clamp] = {0: NO_CLAMP, 1: (0, math.inf), 2: (-1, 1), 3: (0, 6)}
_Option = TypeVar("_Option")


class Misfit(ModelError):
    """An operator whose operands do not suit it. The file is damaged, or the shapes given for its inputs are wrong."""


@dataclass(frozen=True, eq=False)
class Site:
    """One use of an operator. Shapes are computed, since those in the file may be for another size of input."""

    record: OperatorRecord
    position: int
    inputs: tuple[Value | None, ...]
    tensors: Sequence[TensorRecord]
    builder: GraphBuilder
    variables: Variables

    def fail(self, problem: str) -> NoReturn:
        raise Misfit(f"operator {self.position} ({self.record.label}) {problem}")

    def require(self, holds: object, problem: str) -> None:
        if not holds:
            self.fail(problem)

    def optional(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def input(self, index: int = 0, rank: int | None = None) -> Value:
        value = self.optional(index)
        if value is None:
            self.fail(f"lacks input {index}")
        self.require(rank in (None, len(value.shape)), f"needs {rank} axes in input {index}, not {list(value.shape)}")
        return value

    def every_input(self) -> list[Value]:
        return [self.input(index) for index in range(max(len(self.inputs), 1))]

    def constant(self, index: int, role: str) -> NDArray[Any]:
        data = self.input(index).data
        if data is None:
            raise Unsupported(f"its {role} must be constant")
        return data

    def integers(self, index: int, role: str, count: int | None = None) -> list[int]:
        data = self.constant(index, role)
        self.require(DTYPES[data.dtype.name].is_integer and count in (None, data.size), f"has a malformed {role}")
        return [int(each) for each in data.reshape(-1)]

    def axis(self, axis: int, rank: int) -> int:
        self.require(-rank <= axis < rank, f"names axis {axis} of {rank}")
        return axis % rank

    def option(self, name: str, default: _Option) -> _Option:
        value: _Option = self.record.options.get(name, default)
        self.require(not isinstance(value, float) or math.isfinite(value), f"has {value} as its {name}")
        return value

    def clamp(self) -> Clamp:
        if (clamp := ACTIVATIONS.get(self.option("FusedActivationFunction", 0))) is None:
            raise Unsupported("its fused activation must be RELU, RELU6, RELU_N1_TO_1 or none")
        return clamp

    def output(self, shape: Sequence[int], dtype: DType | None = None, index: int = 0) -> Value:
        """An output with the file's name, type and quantisation. `dtype` is the type that it must have."""
        self.require(index < len(self.record.outputs), f"lacks output {index}")
        value = declared_value(self.tensors[self.record.outputs[index]])
        if dtype not in (None, value.dtype):
            raise Unsupported(f"{value.dtype} outputs are not supported where {dtype} is expected")
        self.require(min(shape, default=0) >= 0, f"would have an output of shape {list(shape)}")
        check_tensor(value.name, shape, value.dtype)
        self.require(not value.per_axis or value.shape == tuple(shape), "has an output with scales for another shape")
        return replace(value, shape=tuple(shape), data=None)

    def quantized(self, *values: Value) -> None:
        """Requires one scale of each."""
        for value in values:
            if value.quantization is None or scales(value).size > 1 or scales(value)[0] < LEAST_SCALE:
                raise Unsupported(f"its {value.dtype} tensors must be quantised with one scale each")

    def same_type(self, *values: Value) -> DType:
        if len(types := sorted({value.dtype for value in values})) > 1:
            raise Unsupported(f"mixing {' and '.join(types)} is not supported")
        return types[0]

    def broadcast(self, *shapes: tuple[int, ...]) -> tuple[int, ...]:
        try:
            return np.broadcast_shapes(*shapes)
        except ValueError:
            self.fail(f"cannot broadcast {' with '.join(str(list(shape)) for shape in shapes)}")

    def emit(self, operator: Operator, inputs: Sequence[Value], output: Value) -> Value:
        check_tensor(output.name, output.shape, output.dtype)
        if output.size and not all(value.size for value in inputs):
            raise Unsupported("empty tensors are not supported")
        return self.builder.add(operator, inputs, [output], self.record.label)[0]

    def derive(
        self, operator: Operator, inputs: Sequence[Value], shape: Sequence[int], dtype: DType | None = None
    ) -> Value:
        """A step on the way to an output. It is like its first input, unless it has a type of its own."""
        like = inputs[0]
        return self.emit(
            operator, inputs, Value(like.name, tuple(shape), dtype or like.dtype, None if dtype else like.quantization)
        )

    def reshaped(self, x: Value, shape: Sequence[int]) -> Value:
        return x if x.shape == tuple(shape) else self.derive(Reshape(), [x], shape)

    def transposed(self, x: Value, permutation: Sequence[int]) -> Value:
        moved = self.derive(Transpose(tuple(permutation)), [x], [x.shape[axis] for axis in permutation])
        if moved.data is None or moved.quantization is None:
            return moved
        return replace(moved, quantization=replace(moved.quantization, axis=permutation.index(moved.quantization.axis)))

    def finish(self, x: Value, shape: Sequence[int] | None = None, index: int = 0) -> Value:
        """An output with the elements of `x`."""
        return self.emit(Reshape(), [x], self.output(x.shape if shape is None else shape, x.dtype, index))


Convert = Callable[[Site], Value | Sequence[Value]]


@dataclass(frozen=True)
class Converter:
    convert: Convert
    types: tuple[str, ...]  # of the input at `operand`; empty if the operator has none to check
    operand: int


_CONVERTERS: dict[str, Converter] = {}
CONVERTERS: Mapping[str, Converter] = _CONVERTERS


def converts(label: str, types: Sequence[str], operand: int = 0) -> Callable[[Convert], Convert]:
    def register(convert: Convert) -> Convert:
        _CONVERTERS[label] = Converter(convert, tuple(types), operand)
        return convert

    return register
