"""What a converter sees of one operator in the file, and the table of converters."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from edgec.importers.call import OperatorCall
from edgec.importers.tflite.flatbuffer import OperatorRecord, TensorRecord, custom_attributes
from edgec.importers.tflite.tensors import LEAST_SCALE, declared_value
from edgec.importers.tflite.variables import Variables
from edgec.ir.dtypes import BOOL, FLOAT16, FLOAT32, INT8, INT16, INT32, INT64, UINT8, DType
from edgec.ops.operator import NO_CLAMP, Clamp, Value
from edgec.ops.shapes import Unsupported, positive_axis, require

FLOAT = (FLOAT32,)
BYTES = (INT8, UINT8)
INTEGERS = (INT32, INT64)
REAL = (*FLOAT, *BYTES)
WIDE = (*REAL, INT16)
NUMBERS = (*WIDE, *INTEGERS)
ANY = (*NUMBERS, FLOAT16, BOOL)

ACTIVATIONS: dict[int, Clamp] = {0: NO_CLAMP, 1: (0, math.inf), 2: (-1, 1), 3: (0, 6)}
_Option = TypeVar("_Option")


@dataclass(frozen=True, kw_only=True)
class Site(OperatorCall):
    """One use of an operator. Of what the file declares of its outputs, the shapes may be for another size of input."""

    record: OperatorRecord
    tensors: Sequence[TensorRecord]
    variables: Variables
    call: Callable[[int, Sequence[Value]], Sequence[Value]]  # converts another subgraph, by its number

    def integers(self, index: int, role: str, count: int | None = None) -> list[int]:
        data = self.constant(index, role)
        require(self.input(index).dtype.is_integer and count in (None, data.size), f"its {role} is malformed")
        return list(data.reshape(-1).tolist())

    def axis(self, index: int, rank: int) -> int:
        """The one that an input holds."""
        return positive_axis(self.integers(index, "axis", 1)[0], rank)

    def option(self, name: str, default: _Option) -> _Option:
        value: _Option = self.record.options.get(name, default)
        require(not isinstance(value, float) or math.isfinite(value), f"it has {value} as its {name}")
        return value

    def clamp(self) -> Clamp:
        if (clamp := ACTIVATIONS.get(self.option("FusedActivationFunction", 0))) is None:
            raise Unsupported("its fused activation must be RELU, RELU6, RELU_N1_TO_1 or none")
        return clamp

    def output(self, dtype: DType | None = None, index: int = 0) -> Value:
        """An output as the file declares it. `dtype` is the type that it must have."""
        require(index < len(self.record.outputs), f"its output {index} is missing")
        value = declared_value(self.tensors[self.record.outputs[index]])
        if dtype not in (None, value.dtype):
            raise Unsupported(f"{value.dtype} outputs are not supported where {dtype} is expected")
        return value

    def as_declared(self, x: Value, index: int) -> Value:
        """A result, with the name and the quantisation of its output."""
        output = self.output(x.dtype, index)
        require(not output.per_axis or output.shape == x.shape, "its output has scales for another shape")
        out = self.at(self.label, output.name)
        return out.named(out.reshape(x, x.shape, output))

    def quantized(self, *values: Value) -> None:
        """Requires one scale of each."""
        for value in values:
            if value.quantization is None or value.scales.size > 1 or value.scales[0] < LEAST_SCALE:
                raise Unsupported(f"its {value.dtype} tensors must be quantised with one scale each")
            if value.dtype == INT16 and value.zero_point and self.label != "QUANTIZE":
                raise Unsupported("its int16 tensors must have the zero point 0")

    def is_complex(self, index: int) -> bool:
        """Whether an input's last axis holds the two parts of a complex number."""
        return self.optional(index) is not None and self.tensors[self.record.inputs[index]].is_complex

    def setting(self, name: str, kind: type, default: Any = None) -> Any:
        """One of a custom operator's options."""
        value = custom_attributes(self.record).get(name, default)
        fits = isinstance(value, list) if kind is list else isinstance(value, int | float) and abs(value) < 2**31
        require(fits, f"its option {name} is missing or malformed")
        return kind(value)

    def same_type(self, *values: Value) -> DType:
        if len(types := sorted({value.dtype for value in values})) > 1:
            raise Unsupported(f"mixing {' and '.join(types)} is not supported")
        return types[0]


Convert = Callable[[Site], Value | Sequence[Value]]


@dataclass(frozen=True)
class Converter:
    convert: Convert
    types: tuple[str, ...]  # of the input at `operand`; empty if the operator has none to check
    operand: int


CONVERTERS: dict[str, Converter] = {}


def converts(labels: str, types: Sequence[str], operand: int = 0) -> Callable[[Convert], Convert]:
    def register(convert: Convert) -> Convert:
        CONVERTERS.update(dict.fromkeys(labels.split(), Converter(convert, tuple(types), operand)))
        return convert

    return register
