"""Convolutions of one to three spatial axes.

Inputs are x[batch, *spatial, channel], w[out channel, *kernel, channel of the group] and perhaps bias[out channel].
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from edgec import te
from edgec.ir.dtypes import INT8, INT64
from edgec.ir.sizes import largest
from edgec.ops.contraction import Index, Place, contract
from edgec.ops.operator import NO_CLAMP, Clamp, Operand, Operator, Quantization, Value
from edgec.ops.quantized.scaling import Rounding
from edgec.ops.shapes import Padding, Shape, check_tensor, require
from edgec.ops.window import Window, reach


@dataclass(frozen=True)
class SlidingGeometry:
    shape: tuple[int, ...]
    groups: int
    group_depth: int  # input channels
    window: Window
    channel_axis: ClassVar[int] = 0

    @property
    def reduced_axes(self) -> tuple[int, ...]:
        return tuple(range(1, len(self.shape)))

    def padded(self, x: te.Tensor, fill: float) -> te.Tensor:
        return self.window.padded(x, self.shape[1:-1], fill)

    def input_at(self, at: Index, taps: Index, channels: int) -> Place:
        channel = taps[-1]
        if self.groups > 1:
            group = at[-1] if channels == self.groups else at[-1] // (channels // self.groups)
            channel = group if self.group_depth == 1 else group * self.group_depth + channel
        return [at[0], *self.window.source(at[1:-1], taps[:-1]), channel]

    def weight_at(self, at: Index, taps: Place) -> Place:
        return [at[-1], *taps]


class _Filter(Operator):
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: Padding
    groups: int = 1
    clamp: Clamp = NO_CLAMP
    rounding: Rounding = "double"
    in_floats: bool = False

    def shape(self, x: Shape, w: Shape, bias: Shape | None = None) -> Shape:
        fits = len(x) == len(w) and self.groups > 0 and x[-1] == w[-1] * self.groups and w[0] % self.groups == 0
        require(fits, f"weights of shape {list(w)} do not suit {x[-1]} channels in {self.groups} group(s)")
        require(bias in (None, w[:1]), f"its bias must have {w[0]} elements")
        return (x[0], *self.positions(x, w), w[0])

    def positions(self, x: Shape, w: Shape) -> Shape:
        return Window(w[1:-1], self.strides, self.dilations, self.padding).positions(x)


class Convolution(_Filter):
    """A depthwise convolution has as many groups as input channels."""

    pattern = "anchor"

    def define(self, y: Value, x: Operand, w: Operand, bias: Operand | None = None) -> te.Tensor:
        return contract(self.geometry(w.shape, y.shape), x, w, bias, y, self)

    def geometry(self, weights: Shape, output: Shape) -> SlidingGeometry:
        window = Window(weights[1:-1], self.strides, self.dilations, self.padding)
        return SlidingGeometry(output, self.groups, weights[-1], window)

    def macs(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> int:
        return outputs[0].size * math.prod(inputs[1].shape[1:])


class TransposedConvolution(_Filter):
    """Input i and tap k add to output i * stride + k * dilation - before. Padding crops, or if negative extends.

    Outputs with the same remainder by the stride, their phase, use the same taps. So this is a plain convolution with
    channels (group, phase, channel of the group), whose phases are then interleaved. No zeros are put between inputs.
    """

    def positions(self, x: Shape, w: Shape) -> Shape:
        axes = list(zip(x[1:-1], self.strides, map(reach, w[1:-1], self.dilations), self.padding, strict=True))
        sizes = tuple((extent - 1) * stride + width - sum(sides) for extent, stride, width, sides in axes)
        require(min(map(largest, sizes)) > 0, "its result has no elements")
        check_tensor("weights by phase", (w[0], *(width + stride for _, stride, width, _ in axes), w[-1]), INT64)
        check_tensor("phases", (x[0], *(n + 2 * s for n, s in zip(sizes, self.strides, strict=True)), w[0]), INT8)
        return sizes

    def define(self, y: Value, x: Operand, w: Operand, bias: Operand | None = None) -> te.Tensor:
        phases, width = math.prod(self.strides), y.shape[-1] // self.groups
        axes = list(zip(self.strides, self.padding, y.shape[1:-1], strict=True))
        skipped = [before // stride for stride, (before, _), _ in axes]  # positions that are cropped whole
        positions = [(before % stride + size - 1) // stride + 1 for stride, (before, _), size in axes]
        w = self._phase_weights(w, width)
        padding = tuple((taps - 1 - skip, 0) for taps, skip in zip(w.shape[1:-1], skipped, strict=True))
        ones = (1,) * len(axes)
        plain = Convolution(ones, ones, padding, self.groups, self.clamp, self.rounding, self.in_floats)
        phased = replace(y, shape=(y.shape[0], *positions, y.shape[-1] * phases))
        result = plain.define(phased, x, w, bias and self._phase_bias(bias, width))

        def element(n: te.Value, *at: te.Value) -> te.Value:
            phase: te.Value | int = at[-1] // width if self.groups > 1 else 0
            position = []
            for i, (stride, (before, _), _) in zip(at[:-1], axes, strict=True):
                position.append((i + before % stride) // stride)
                phase = phase * stride + (i + before % stride) % stride
            return result[n, *position, phase * width + (at[-1] % width if self.groups > 1 else at[-1])]

        return te.compute(y.shape, element, name="interleaved")

    def macs(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> int:
        return math.prod(inputs[0].shape[:-1]) * inputs[1].size

    def _channel(self, phased: Any, width: int) -> Any:
        """The output channel behind a channel of the plain convolution. Indices are arrays, or values of a kernel."""
        return phased // (width * math.prod(self.strides)) * width + phased % width

    def _phase_bias(self, bias: Operand, width: int) -> Operand:
        value = replace(bias.value, shape=(bias.value.size * math.prod(self.strides),))
        if value.data is None:
            return Operand(value, te.compute(value.shape, lambda c: bias[self._channel(c, width)], name="bias"))
        return Operand(replace(value, data=value.data[self._channel(np.arange(value.size), width)]), name="bias")

    def _phase_weights(self, w: Operand, width: int) -> Operand:
        channels, *kernel, depth = w.shape
        axes = list(zip(kernel, self.strides, self.dilations, strict=True))
        taps = [(size - 1) * dilation // stride + 1 for size, stride, dilation in axes]
        shape = (channels * math.prod(self.strides), *taps, depth)

        def source(phased: Any, *at: Any) -> tuple[list[Any], Any]:
            """The index of a weight, and whether there is one."""
            index, exists, phase = [at[-1]], phased >= 0, phased // width
            for tap, count, (size, stride, dilation) in reversed(list(zip(at[:-1], taps, axes, strict=True))):
                offset, phase = phase % stride + (count - 1 - tap) * stride, phase // stride
                exists = exists & (offset % dilation == 0) & (offset // dilation < size)
                index.insert(0, offset // dilation % size)
            return [self._channel(phased, width), *index], exists

        channel = self._channel(np.arange(shape[0]), width)
        scale, zero = (np.resize(each, channels)[channel] for each in (w.value.scales, w.value.zero_points))
        shared = w.value.scales.size == 1 and w.value.zero_points.size == 1
        value = replace(
            w.value, shape=shape, quantization=w.value.quantization if shared else Quantization(scale, zero)
        )
        if value.data is not None:
            index, exists = source(*np.indices(shape, sparse=True))
            zeros = zero.astype(value.dtype).reshape(-1, *[1] * len(shape[1:]))
            return Operand(replace(value, data=np.where(exists, value.data[tuple(index)], zeros)), name="weights")
        fill = te.constant(zero.astype(value.dtype), "weight_zero_point")

        def element(*at: te.Value) -> te.Value:
            index, exists = source(*at)
            return te.if_then_else(exists, w[index], fill[at[0]])

        return Operand(value, te.compute(shape, element, name="weights"))
