"""Pooling of x[batch, *spatial, channel]."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import field
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec import te
from edgec.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType
from edgec.ops.operator import NO_CLAMP, Clamp, Operand, Operator, Value, clamped
from edgec.ops.quantized.fixed_point import INT32_MAX, Integers, channel_constant, fits_int32
from edgec.ops.quantized.scaling import Rounding, Storage
from edgec.ops.shapes import Padding, Shape, Unsupported
from edgec.ops.window import Window

# Up to here, a rounding multiply by the next number above 2**31 / n errs by under half the gap between two quotients of
# sums of n terms, and always away from zero. That is how ties must go.
_MOST_TERMS_FOR_MULTIPLY = {8: 2048, 16: 128}  # by the bits of a term


class _Pool(Operator):
    window: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: Padding
    clamp: Clamp = NO_CLAMP
    overhang: Shape = field(default=(), kw_only=True)  # how far windows may pass the padding, as in ONNX's ceil_mode
    pattern = "anchor"

    @property
    def sliding(self) -> Window:
        sides = zip(self.padding, self.overhang or (0,) * len(self.window), strict=True)
        return Window(self.window, self.strides, self.dilations, tuple((a, b + more) for (a, b), more in sides))

    def shape(self, x: Shape) -> Shape:
        return (x[0], *self.sliding.positions(x), x[-1])


class MaxPool(_Pool):
    """Stored values are compared and kept as they are, so the output's quantisation serves only the clamp."""

    def define(self, output: Value, source: Operand) -> te.Tensor:
        window, clamp, whole_range = self.sliding, self.clamp, NO_CLAMP
        if not output.dtype.is_float:
            storage = Storage.of(output, clamp)
            clamp, whole_range = (storage.low, storage.high), output.dtype.limits
        x = window.padded(source, output.shape[1:-1], whole_range[0])

        def element(n: te.Value, *at: te.Value) -> te.Value:
            taps = window.taps()
            return te.max(x[n, *window.source(at[:-1], taps), at[-1]], axis=taps)

        greatest = te.compute(output.shape, element, name="greatest")
        if clamp == whole_range:
            return greatest
        return te.compute(output.shape, lambda *at: clamped(greatest[at], clamp, whole_range), name="activation")


class MaxPoolPlaces(_Pool):
    """Inputs: x and its `MaxPool`. The first place of each greatest element, counted row-major in its image."""

    def shape(self, x: Shape, greatest: Shape = ()) -> Shape:
        return greatest

    def dtype(self, *inputs: DType) -> DType:
        return INT32

    def define(self, y: Value, x: Operand, greatest: Operand) -> te.Tensor:
        def element(n: te.Value, *at: te.Value) -> te.Value:
            taps, place, inside, index = self.sliding.taps(), te.const(0), [], []
            for i, (before, _), extent in zip(
                self.sliding.source(at[:-1], taps), self.padding, x.shape[1:], strict=False
            ):
                index.append(te.clip(i - before, 0, extent - 1))
                inside.append(index[-1] == i - before)
                place = place * extent + index[-1]
            term = x[n, *index, at[-1]]
            return te.min(place, axis=taps, where=te.all(*inside, ~(term < greatest[n, *at])))

        return te.compute(y.shape, element, name="places")


class AveragePool(_Pool):
    """For 8 bits, "away" is TFLite's mean of the stored values, and "even" is ONNX's mean of the real ones."""

    count_padding: bool = False
    rounding: Rounding = "away"

    def shape(self, x: Shape) -> Shape:
        for extent, (before, after), more in zip(x[1:-1], self.padding, self.overhang or (0,) * len(x), strict=False):
            if not isinstance(extent, int) and (more or ((before or after) and not self.count_padding)):
                raise Unsupported(f"windows that reach over an edge need a fixed size, not {extent}")
        return super().shape(x)

    def define(self, output: Value, source: Operand) -> te.Tensor:
        window, floats, taps_count = self.sliding, output.dtype.is_float, math.prod(self.window)
        zero = source.value.zero_point if self.rounding == "even" and not floats else 0
        x = window.padded(source, output.shape[1:-1], zero)
        wide = output.dtype if floats else INT32 if self.rounding != "even" or fits_int32(255 * taps_count) else INT64

        def total(n: te.Value, *at: te.Value) -> te.Value:
            taps = window.taps()
            term = x[n, *window.source(at[:-1], taps), at[-1]].astype(wide)
            return te.sum(term, axis=taps, init=channel_constant(-zero * taps_count, 0, "bias", wide) if zero else None)

        sums = te.compute(output.shape, total, name="sums")
        counts = self._counts(source.shape[1:-1], output.shape[1:-1])

        def mean(*at: te.Value) -> te.Value:
            if floats:
                return clamped(sums[at] * _at_position(1 / counts, at, output.dtype), self.clamp)
            storage = Storage.of(output, self.clamp, self.rounding)
            if self.rounding == "even":
                real = sums[at].astype(FLOAT32) * channel_constant(source.value.scale, 0, "scale", FLOAT32)
                steps = real / _at_position(counts, at, FLOAT32) / channel_constant(output.scale, 0, "scale", FLOAT32)
                return storage.store(te.round(steps).astype(INT32))
            if taps_count <= _MOST_TERMS_FOR_MULTIPLY[output.dtype.bits]:
                quotient = te.rounding_mul_high(sums[at], _at_position(np.minimum(2**31 // counts + 1, INT32_MAX), at))
            else:
                quotient = te.round_away(sums[at].astype(FLOAT64) / _at_position(counts, at, FLOAT64)).astype(INT32)
            return clamped(quotient.astype(output.dtype), (storage.low, storage.high), output.dtype.limits)

        return te.compute(output.shape, mean, name="mean")

    def _counts(self, extents: Sequence[int], positions: Shape) -> Integers:
        """The terms of each window, with one element along an axis on which that number does not change."""
        counts = []
        for axis, (extent, (before, after)) in enumerate(zip(extents, self.padding, strict=True)):
            if not isinstance(extent, int):
                counts.append(np.array([self.window[axis]]))
                continue
            start, stop = (0, before + extent + after) if self.count_padding else (before, before + extent)
            origins, dilation = np.arange(positions[axis]) * self.strides[axis], self.dilations[axis]
            first, end = (np.clip(-((origins - edge) // dilation), 0, self.window[axis]) for edge in (start, stop))
            count = np.maximum(end - first, 1)
            counts.append(count[:1] if (count == count[0]).all() else count)
        return np.asarray(reduce(np.multiply.outer, counts), np.int64)


def _at_position(table: NDArray[Any], at: Sequence[te.Value], dtype: DType = INT32) -> te.Value:
    index = [i if size > 1 else 0 for i, size in zip(at[1:-1], table.shape, strict=True)]
    return te.constant(table.astype(dtype), "divisor")[index]
