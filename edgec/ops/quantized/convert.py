"""Conversions between real numbers and quantised ones, and from one quantisation to another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from edgec import te
from edgec.ir.dtypes import size_of
from edgec.ops.operator import Operand, Operator, Value
from edgec.ops.quantized.fixed_point import channel_constant
from edgec.ops.quantized.scaling import Rescale, Rounding, Storage, scale, scales, zero_point, zero_points
from edgec.ops.quantized.table import LookupTable, every_byte


def _channel(value: Value, at: Sequence[te.Value]) -> te.Value | int:
    """The index into a tensor's scales and zero points."""
    if value.quantization and max(scales(value).size, zero_points(value).size) > 1:
        return at[value.quantization.axis]
    return 0


@dataclass(frozen=True)
class Quantize(Operator):
    rounding: Rounding = "away"
    pattern: ClassVar = "elementwise"

    def define(self, inputs: Sequence[Operand], outputs: Sequence[Value]) -> Sequence[te.Tensor]:
        x, (output,) = inputs[0].tensor, outputs
        wide = "int16" if size_of(output.dtype) == 1 else "int32"

        def element(*at: te.Value) -> te.Value:
            channel = _channel(output, at)
            # A product with the reciprocal would round some inputs to the next step.
            ratio = x[at].astype("float32") / channel_constant(scales(output), channel, "scale", "float32")
            steps = te.sat_cast((te.round if self.rounding == "even" else te.round_away)(ratio).astype("int32"), wide)
            if zero_points(output).any():
                steps = te.sat_add(steps, channel_constant(zero_points(output), channel, "zero_point", wide))
            return te.sat_cast(steps, output.dtype)

        return [te.compute(output.shape, element, name="quantized")]


@dataclass(frozen=True)
class Dequantize(Operator):
    pattern: ClassVar = "elementwise"

    def define(self, inputs: Sequence[Operand], outputs: Sequence[Value]) -> Sequence[te.Tensor]:
        (x,), (output,) = inputs, outputs
        wide = "int16" if size_of(x.value.dtype) == 1 else "int32"

        def element(*at: te.Value) -> te.Value:
            channel, steps = _channel(x.value, at), x.tensor[at].astype(wide)
            if zero_points(x.value).any():
                steps -= channel_constant(zero_points(x.value), channel, "zero_point", wide)
            real = steps.astype("int32").astype("float32") * channel_constant(
                scales(x.value), channel, "scale", "float32"
            )
            return real.astype(output.dtype)

        return [te.compute(output.shape, element, name="dequantized")]


@dataclass(frozen=True)
class Requantize(Operator):
    """TFLite's QUANTIZE of a tensor that is quantised already."""

    pattern: ClassVar = "elementwise"

    def define(self, inputs: Sequence[Operand], outputs: Sequence[Value]) -> Sequence[te.Tensor]:
        (x,), (output,) = inputs, outputs
        rescale = Rescale.of(float(scale(x.value)) / float(scale(output)), Storage.of(output), "double")
        zero = zero_point(x.value)
        if size_of(x.value.dtype) == size_of(output.dtype) == 1:
            table = rescale.storage.stored(rescale.steps(every_byte(x.value.dtype).astype(np.int64) - zero))
            return LookupTable(table).define(inputs, outputs)
        offset = channel_constant(zero, 0, "zero_point")
        return [
            te.compute(output.shape, lambda *at: rescale.apply(x.tensor[at].astype("int32") - offset), "requantized")
        ]
