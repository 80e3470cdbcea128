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
from edgec.ops.activation import NO_CLAMP, Clamp
from edgec.ops.contraction import Index, Place, contract
from edgec.ops.operator import Operand, Operator, Quantization, Value
from edgec.ops.quantized.scaling import Rounding, scales, zero_points
from edgec.ops.window import Padding, Window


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
        return self.window.padded(x, fill)

    def input_at(self, at: Index, taps: Index, channels: int) -> Place:
        channel = taps[-1]
        if self.groups > 1:
            group = at[-1] if channels == self.groups else at[-1] // (channels // self.groups)
            channel = group if self.group_depth == 1 else group * self.group_depth + channel
        return [at[0], *self.window.source(at[1:-1], taps[:-1]), channel]

    def weight_at(self, at: Index, taps: Place) -> Place:
        return [at[-1], *taps]


@dataclass(frozen=True)
class _Filter(Operator):
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: Padding
    groups: int = 1
    clamp: Clamp = NO_CLAMP
    rounding: Rounding = "double"


@dataclass(frozen=True)
class Convolution(_Filter):
    """A depthwise convolution has as many groups as input channels."""

    pattern: ClassVar = "anchor"

    def define(self, inputs: Sequence[Operand], outputs: Sequence[Value]) -> Sequence[te.Tensor]:
        geometry = self.geometry(inputs[1].value.shape, outputs[0].shape)
        return [contract(geometry, inputs, outputs[0], self.clamp, self.rounding)]

    def geometry(self, weights: tuple[int, ...], output: tuple[int, ...]) -> SlidingGeometry:
        before = tuple(before for before, _ in self.padding)
        window = Window(weights[1:-1], self.strides, self.dilations, before, output[1:-1])
        return SlidingGeometry(output, self.groups, weights[-1], window)

    def macs(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> int:
        return outputs[0].size * math.prod(inputs[1].shape[1:])


@dataclass(frozen=True)
class TransposedConvolution(_Filter):
    """Input i and tap k add to output i * stride + k * dilation - before.

    Outputs with the same remainder by the stride, their phase, use the same taps. So this is a plain convolution with
    channels (group, phase, channel of the group), whose phases are then interleaved. No zeros are put between inputs.
    """

    pattern: ClassVar = "opaque"

    def define(self, inputs: Sequence[Operand], outputs: Sequence[Value]) -> Sequence[te.Tensor]:
        (x, w, *bias), (output,) = inputs, outputs
        phases, width = math.prod(self.strides), output.shape[-1] // self.groups
        axes = list(zip(self.strides, self.padding, output.shape[1:-1], strict=True))
        skipped = [before // stride for stride, (before, _), _ in axes]  # positions that are cropped whole
        positions = [(before % stride + size - 1) // stride + 1 for stride, (before, _), size in axes]
        w = self._phase_weights(w, width)
        padding = tuple((taps - 1 - skip, 0) for taps, skip in zip(w.value.shape[1:-1], skipped, strict=True))
        ones = (1,) * len(axes)
        plain = Convolution(ones, ones, padding, self.groups, self.clamp, self.rounding)
        phased = replace(output, shape=(output.shape[0], *positions, output.shape[-1] * phases))
        (result,) = plain.define([x, w, *(self._phase_bias(each, width) for each in bias)], [phased])

        def element(n: te.Value, *at: te.Value) -> te.Value:
            phase: te.Value | int = at[-1] // width if self.groups > 1 else 0
            position = []
            for i, (stride, (before, _), _) in zip(at[:-1], axes, strict=True):
                position.append((i + before % stride) // stride)
                phase = phase * stride + (i + before % stride) % stride
            return result[n, *position, phase * width + (at[-1] % width if self.groups > 1 else at[-1])]

        return [te.compute(output.shape, element, name="interleaved")]

    def macs(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> int:
        return math.prod(inputs[0].shape[:-1]) * inputs[1].size

    def _channel(self, phased: Any, width: int) -> Any:
        """The output channel behind a channel of the plain convolution. Indices are arrays, or values of a kernel."""
        return phased // (width * math.prod(self.strides)) * width + phased % width

    def _phase_bias(self, bias: Operand, width: int) -> Operand:
        value = replace(bias.value, shape=(bias.value.size * math.prod(self.strides),))
        if value.data is None:
            return Operand(value, te.compute(value.shape, lambda c: bias.tensor[self._channel(c, width)], name="bias"))
        data = value.data[self._channel(np.arange(value.size), width)]
        return Operand(replace(value, data=data), te.constant(data, "bias"))

    def _phase_weights(self, w: Operand, width: int) -> Operand:
        channels, *kernel, depth = w.value.shape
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
        scale, zero = (np.resize(each, channels)[channel] for each in (scales(w.value), zero_points(w.value)))
        shared = scales(w.value).size == 1 and zero_points(w.value).size == 1
        value = replace(
            w.value, shape=shape, quantization=w.value.quantization if shared else Quantization(scale, zero)
        )
        if value.data is not None:
            index, exists = source(*np.indices(shape, sparse=True))
            data = np.where(
                exists, value.data[tuple(index)], zero.astype(value.dtype).reshape(-1, *[1] * len(shape[1:]))
            )
            return Operand(replace(value, data=data), te.constant(data, "weights"))
        fill = te.constant(zero.astype(value.dtype), "weight_zero_point")

        def element(*at: te.Value) -> te.Value:
            index, exists = source(*at)
            return te.if_then_else(exists, w.tensor[index], fill[at[0]])

        return Operand(value, te.compute(shape, element, name="weights"))
