"""Pooling of x[batch, *spatial, channel]. Windows may pass the padding's end, as ONNX's `ceil_mode` has them do."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from edgec import te
from edgec.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType
from edgec.ops.activation import NO_CLAMP, Clamp, clamped
from edgec.ops.operator import Operand, Operator, Value
from edgec.ops.quantized.fixed_point import INT32_MAX, Integers, channel_constant, fits_int32
from edgec.ops.quantized.scaling import Rounding, Storage, scale, zero_point
from edgec.ops.window import Padding, Window

# Up to here, sqrdmulh by the next multiplier above 2**31 / n errs by under half the gap between two quotients of sums
# of n bytes, and always away from zero. That is how ties must go.
_MOST_TERMS_FOR_MULTIPLY = 2048


@dataclass(frozen=True)
class _Pool(Operator):
    window: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: Padding
    clamp: Clamp = NO_CLAMP
    pattern: ClassVar = "anchor"

    def _window(self, output: Value) -> Window:
        before = tuple(before for before, _ in self.padding)
        return Window(self.window, self.strides, self.dilations, before, output.shape[1:-1])


@dataclass(frozen=True)
class MaxPool(_Pool):
    """Stored values are compared and kept as they are, so the output's quantisation serves only the clamp."""

    def define(self, inputs: Sequence[Operand], outputs: Sequence[Value]) -> Sequence[te.Tensor]:
        (output,), window = outputs, self._window(outputs[0])
        clamp, whole_range = self.clamp, NO_CLAMP
        if not output.dtype.is_float:
            storage = Storage.of(output, clamp)
            clamp, whole_range = (storage.low, storage.high), output.dtype.limits
        x = window.padded(inputs[0].tensor, whole_range[0])

        def element(n: te.Value, *at: te.Value) -> te.Value:
            taps = window.taps()
            return te.max(x[n, *window.source(at[:-1], taps), at[-1]], axis=taps)

        greatest = te.compute(output.shape, element, name="greatest")
        if clamp == whole_range:
            return [greatest]
        return [te.compute(output.shape, lambda *at: clamped(greatest[at], clamp, whole_range), name="activation")]


@dataclass(frozen=True)
class AveragePool(_Pool):
    """For 8 bits, "away" is TFLite's mean of the stored values, and "even" is ONNX's mean of the real ones."""

    count_padding: bool = False
    rounding: Rounding = "away"

    def define(self, inputs: Sequence[Operand], outputs: Sequence[Value]) -> Sequence[te.Tensor]:
        (source,), (output,), window = inputs, outputs, self._window(outputs[0])
        floats, taps_count = output.dtype.is_float, math.prod(self.window)
        zero = zero_point(source.value) if self.rounding == "even" and not floats else 0
        x = window.padded(source.tensor, zero)
        wide = output.dtype if floats else INT32 if self.rounding != "even" or fits_int32(255 * taps_count) else INT64

        def total(n: te.Value, *at: te.Value) -> te.Value:
            taps = window.taps()
            term = x[n, *window.source(at[:-1], taps), at[-1]].astype(wide)
            return te.sum(term, axis=taps, init=channel_constant(-zero * taps_count, 0, "bias", wide) if zero else None)

        sums = te.compute(output.shape, total, name="sums")
        counts = self._counts(source.value.shape[1:-1], window)

        def mean(*at: te.Value) -> te.Value:
            if floats:
                return clamped(sums[at] * _at_position(1 / counts, at, output.dtype), self.clamp)
            storage = Storage.of(output, self.clamp, self.rounding)
            if self.rounding == "even":
                real = sums[at].astype(FLOAT32) * channel_constant(scale(source.value), 0, "scale", FLOAT32)
                steps = real / _at_position(counts, at, FLOAT32) / channel_constant(scale(output), 0, "scale", FLOAT32)
                return storage.store(te.round(steps).astype(INT32))
            if taps_count <= _MOST_TERMS_FOR_MULTIPLY:
                quotient = te.rounding_mul_high(sums[at], _at_position(np.minimum(2**31 // counts + 1, INT32_MAX), at))
            else:
                quotient = te.round_away(sums[at].astype(FLOAT64) / _at_position(counts, at, FLOAT64)).astype(INT32)
            return clamped(quotient.astype(output.dtype), (storage.low, storage.high), output.dtype.limits)

        return [te.compute(output.shape, mean, name="mean")]

    def _counts(self, extents: Sequence[int], window: Window) -> Integers:
        """The terms of each window, with one element along an axis on which that number does not change."""
        counts = []
        for axis, (extent, (before, after)) in enumerate(zip(extents, self.padding, strict=True)):
            start, stop = (0, before + extent + after) if self.count_padding else (before, before + extent)
            origins, dilation = np.arange(window.positions[axis]) * self.strides[axis], self.dilations[axis]
            first, end = (np.clip(-((origins - edge) // dilation), 0, self.window[axis]) for edge in (start, stop))
            count = np.maximum(end - first, 1)
            counts.append(count[:1] if (count == count[0]).all() else count)
        return np.asarray(reduce(np.multiply.outer, counts), np.int64)


def _at_position(table: NDArray[Any], at: Sequence[te.Value], dtype: DType = INT32) -> te.Value:
    index = [i if size > 1 else 0 for i, size in zip(at[1:-1], table.shape, strict=True)]
    return te.constant(table.astype(dtype), "divisor")[index]
