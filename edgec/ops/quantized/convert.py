"""Conversions between real numbers and quantised ones, and from one quantisation to another."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from edgec import te
from edgec.ir.dtypes import FLOAT32, INT16, INT32, DType
from edgec.ops.operator import Operand, Operator, Value
from edgec.ops.quantized.fixed_point import channel_constant, round_away
from edgec.ops.quantized.functions import tabulate
from edgec.ops.quantized.scaling import Rescale, Rounding, Storage, ratio
from edgec.ops.quantized.table import LookupTable, every_byte


def _channel(value: Value, at: Sequence[te.Value]) -> te.Value | int:
    """The index into a tensor's scales and zero points."""
    return at[value.quantization.axis] if value.quantization and value.per_axis else 0


def _rounded(real: te.Value, rounding: Rounding) -> te.Value:
    return (te.round if rounding == "even" else te.round_away)(real).astype(INT32)


def _times(real: te.Value, parts: Sequence[float]) -> te.Value:
    """The product with the sum of one or two parts."""
    high, *low = (channel_constant(part, 0, "reciprocal", FLOAT32) for part in parts)
    return te.fma(real, high, real * low[0]) if low else real * high


@lru_cache(maxsize=256)
def _reciprocal(step: float, rounding: Rounding) -> tuple[float, ...]:
    """Parts of 1 / step whose product gives the same byte as a division, for every float; none if there are none.

    The parts are positive, so neither side ever falls, and it is enough that they agree around each step.
    """
    if not 2.0**-60 < step < 2.0**60:
        return ()
    edges = ((np.arange(-255, 255) + 0.5) * step).astype(np.float32)
    around = (edges.view(np.int32)[:, None] + np.arange(-4, 5, dtype=np.int32)).view(np.float32).reshape(-1)
    wanted = (np.rint if rounding == "even" else round_away)(around / np.float32(step))
    nearest = np.float32(1 / step)
    under = float(nearest if float(nearest) * step < 1 else np.nextafter(nearest, np.float32(0)))
    for parts in ((float(nearest),), (under, 1 / step - under)):
        found = tabulate(lambda real: _rounded(_times(real, parts), rounding), around)  # noqa: B023
        if np.array_equal(found, wanted):
            return parts
    return ()


class Quantize(Operator):
    rounding: Rounding = "away"
    pattern = "elementwise"

    def define(self, output: Value, x: Operand) -> te.Tensor:
        wide = INT16 if output.dtype.nbytes() == 1 else INT32
        parts = _reciprocal(float(output.scale), self.rounding) if wide == INT16 and output.scales.size == 1 else ()

        def element(*at: te.Value) -> te.Value:
            channel = _channel(output, at)
            real = x[at].astype(FLOAT32)
            if parts:
                real = _times(real, parts)
            else:
                real /= channel_constant(output.scales, channel, "scale", FLOAT32)
            steps = te.sat_cast(_rounded(real, self.rounding), wide)
            if output.zero_points.any():
                steps = te.sat_add(steps, channel_constant(output.zero_points, channel, "zero_point", wide))
            return te.sat_cast(steps, output.dtype)

        return te.compute(output.shape, element, name="quantized")


class Dequantize(Operator):
    pattern = "elementwise"

    def dtype(self, *inputs: DType) -> DType:
        return FLOAT32

    def define(self, output: Value, x: Operand) -> te.Tensor:
        wide = INT16 if x.dtype.nbytes() == 1 else INT32

        def element(*at: te.Value) -> te.Value:
            channel, steps = _channel(x.value, at), x[at].astype(wide)
            if x.value.zero_points.any():
                steps -= channel_constant(x.value.zero_points, channel, "zero_point", wide)
            real = steps.astype(INT32).astype(FLOAT32) * channel_constant(x.value.scales, channel, "scale", FLOAT32)
            return real.astype(output.dtype)

        return te.compute(output.shape, element, name="dequantized")


class Requantize(Operator):
    """TFLite's QUANTIZE of a tensor that is quantised already."""

    pattern = "elementwise"

    def define(self, output: Value, x: Operand) -> te.Tensor:
        rescale = Rescale.of(ratio(x.value, output), Storage.of(output), "double")
        zero = x.value.zero_point
        if x.dtype.nbytes() == output.dtype.nbytes() == 1:
            table = rescale.storage.stored(rescale.steps(every_byte(x.dtype).astype(np.int64) - zero))
            return LookupTable(table).define(output, x)
        offset = channel_constant(zero, 0, "zero_point")
        return te.compute(output.shape, lambda *at: rescale.apply(x[at].astype(INT32) - offset), "requantized")
