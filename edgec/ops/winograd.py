"""Winograd's definition of a convolution: a few matrix products between transforms of tiles of the image.

    x[n, y, x, c] -> [i, n, tile y, x, c] -> [i, j, n, tile y, tile x, c]
                                                     | times weights[i, j, c, channel]
    result        <- [i, n, tile y, x, channel] <- [i, j, n, tile y, tile x, channel]

Integers are exact: the transforms have whole factors, and give a known multiple of each sum.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec import te
from edgec.ir.dtypes import FLOAT16, FLOAT32, INT8, UINT8, DType
from edgec.ops.contraction import Term
from edgec.ops.convolution import Convolution, SlidingGeometry
from edgec.ops.minimal_filtering import Filtering, filtering, gain, transformed
from edgec.ops.operator import Value
from edgec.ops.shapes import Shape

_TILES = ((2, 2), (2, 4), (4, 4), (6, 6))  # along the other axes, and along the last
# Points of interpolation along an axis. Each further one loses precision, or needs fractions.
_MOST_POINTS = {FLOAT32: 8, FLOAT16: 6, INT8: 6, UINT8: 6}


@dataclass(frozen=True)
class WinogradGeometry(SlidingGeometry):
    axes: tuple[Filtering, ...]

    @property
    def tiles(self) -> tuple[int, ...]:
        return tuple(-(-size // axis.tile) for size, axis in zip(self.shape[1:-1], self.axes, strict=True))

    def padded(self, x: te.Tensor, fill: float) -> te.Tensor:
        positions = tuple(count * axis.tile for count, axis in zip(self.tiles, self.axes, strict=True))
        return self.window.padded(x, positions, fill)

    def sums(self, x: te.Tensor, w: te.Tensor, dtype: DType, init: Term | None) -> te.Tensor:
        assert w.stage.data is not None
        return self.sums_with(x, te.constant(self._transformed_weights(w.stage.data), "weights"), dtype, init)

    def sums_with(self, x: te.Tensor, w: te.Tensor, dtype: DType, init: Term | None) -> te.Tensor:
        """Given the transformed weights."""
        rank = len(self.axes)
        for place in range(rank):
            x = self._to_points(x, place, w.dtype)

        def product(*at: te.Value) -> te.Value:
            k = te.reduce_axis(self.group_depth, name="k")
            return te.sum(x[*at[:-1], k].astype(dtype) * w[*at[:rank], k, at[-1]].astype(dtype), axis=k)

        result = te.compute((*x.shape[:-1], self.shape[-1]), product, name="products")
        for place in reversed(range(rank)):
            result = self._from_points(result, place)

        def element(*at: te.Value) -> te.Value:
            value = _divided(result[at], math.prod(axis.divisor for axis in self.axes))
            return value + init(at) if init else value

        return te.compute(self.shape, element, name="sums")

    def _transformed_weights(self, data: NDArray[Any]) -> NDArray[Any]:
        """As [*points, input channel, output channel]. float32 is exact on these integers."""
        result = np.moveaxis(data, 0, -1).astype(np.float32)
        for axis in reversed(self.axes):
            result = np.tensordot(np.array(axis.weights, np.float32), result, (1, len(self.axes) - 1))
        return result.astype(data.dtype if data.dtype.kind == "f" else np.int16, copy=False)

    def _to_points(self, x: te.Tensor, place: int, dtype: DType) -> te.Tensor:
        axis, along = self.axes[place], 2 * place + 1
        step = axis.tile * self.window.strides[place]

        def element(*at: te.Value) -> te.Value:
            before, first, after = [*at[:place], *at[place + 1 : along + 1]], at[along + 1] * step, at[along + 2 :]
            values = [x[*before, first + k, *after].astype(dtype) for k in range(len(axis.inputs[0]))]
            return _case(at[place], transformed(axis.inputs, values))

        shape = (*x.shape[:place], axis.products, *x.shape[place:along], self.tiles[place], *x.shape[along + 1 :])
        return te.compute(shape, element, name="points")

    def _from_points(self, x: te.Tensor, place: int) -> te.Tensor:
        axis, along = self.axes[place], 2 * place + 1

        def element(*at: te.Value) -> te.Value:
            after = [*at[place:along], at[along] // axis.tile, *at[along + 1 :]]
            values = [x[*at[:place], k, *after] for k in range(axis.products)]
            return _case(at[along] % axis.tile, transformed(axis.outputs, values))

        shape = (*x.shape[:place], *x.shape[place + 1 : along + 1], self.shape[place + 1], *x.shape[along + 2 :])
        return te.compute(shape, element, name="pixels")


def _case(index: te.Value, values: Sequence[te.Value]) -> te.Value:
    result = values[-1]
    for number, value in reversed(list(enumerate(values[:-1]))):
        result = te.if_then_else(index == number, value, result)
    return result


def _divided(multiple: te.Value, divisor: int) -> te.Value:
    """An odd factor has an inverse modulo 2**32, so only the power of two needs room in the sum."""
    power = divisor & -divisor
    if divisor > power:
        multiple *= (pow(divisor // power, -1, 1 << 32) + (1 << 31)) % (1 << 32) - (1 << 31)
    return multiple >> power.bit_length() - 1 if power > 1 else multiple


class WinogradConvolution(Convolution):
    """It makes a tile of outputs at a time."""

    tile: Shape = ()
    is_whole: bool = False  # whether it works on integers

    def geometry(self, weights: Shape, output: Shape) -> WinogradGeometry:
        plain = super().geometry(weights, output)
        axes = tuple(
            filtering(*each, self.is_whole) for each in zip(self.tile, weights[1:-1], self.strides, strict=True)
        )
        return WinogradGeometry(plain.shape, plain.groups, plain.group_depth, plain.window, axes)


def winograd_forms(convolution: Convolution, x: Value, w: Value, output: Value) -> list[WinogradConvolution]:
    """Those that can stand for a convolution."""
    kernel, is_whole = w.shape[1:-1], not w.dtype.is_float
    spanned = [(taps, stride) for taps, stride in zip(kernel, convolution.strides, strict=True) if taps > 1]
    if (
        w.data is None
        or not (x.dtype in _MOST_POINTS and w.dtype in _MOST_POINTS and (is_whole or x.dtype == w.dtype))
        or is_whole == x.dtype.is_float
        or convolution.groups > 1
        or set(convolution.dilations) != {1}
        or len(spanned) not in (1, 2)
        or any(taps <= stride for taps, stride in spanned)
    ):
        return []
    attributes = {field.name: getattr(convolution, field.name) for field in fields(Convolution)}
    longest = max(-(-taps // stride) for taps, stride in spanned)
    tiles = dict.fromkeys(
        tuple(1 if taps == 1 else pair[axis == len(kernel) - 1] for axis, taps in enumerate(kernel))
        for pair in _TILES
        if max(pair) + longest - 1 <= _MOST_POINTS[w.dtype]
    )
    forms = [WinogradConvolution(**attributes, tile=tile, is_whole=is_whole) for tile in tiles]
    return [form for form in forms if _has_room(form.geometry(w.shape, output.shape).axes, x, w)]


def _has_room(axes: Sequence[Filtering], x: Value, w: Value) -> bool:
    """Whether the transformed weights fit their type and, for integers, the inputs and the sums too."""
    assert w.data is not None
    weight_gain = float(math.prod(gain(axis.weights) for axis in axes))
    if w.dtype.is_float:
        return bool(float(np.abs(w.data).max()) * weight_gain <= np.finfo(w.data.dtype).max)
    weights = np.abs(w.data.reshape(len(w.data), -1) - w.zero_points.astype(np.int16).reshape(-1, 1))
    largest, divisor = max(map(abs, x.dtype.limits)), math.prod(axis.divisor for axis in axes)
    return bool(
        max(int(weights.max()) * weight_gain, largest * math.prod(gain(axis.inputs) for axis in axes)) < 1 << 15
        and int(weights.sum(axis=1, dtype=np.int64).max()) * largest * (divisor & -divisor) < 1 << 31
    )
