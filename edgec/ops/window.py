"""The sliding window that convolution and pooling share. Tensors are [batch, *spatial, channel]."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from edgec import te
from edgec.ir.dtypes import INT8
from edgec.ir.sizes import largest, maximum
from edgec.ops.movement import pad
from edgec.ops.shapes import Padding, Shape, assume, check_tensor, require


def reach(size: int, dilation: int) -> int:
    return (size - 1) * dilation + 1


def same_padding(x: Shape, size: Shape, strides: Shape, dilations: Shape) -> Padding:
    """What gives a window for each stride of the input. An odd element goes after."""
    axes = zip(x[1:-1], map(reach, size, dilations), strides, strict=True)
    totals: list[Any] = [maximum((extent - 1) // stride * stride + width - extent, 0) for extent, width, stride in axes]
    return tuple((total // 2, total - total // 2) for total in totals)


@dataclass(frozen=True)
class Window:
    size: Shape
    strides: Shape
    dilations: Shape
    padding: Padding

    def positions(self, x: Shape) -> Shape:
        """The number of windows along each spatial axis."""
        extents = [extent + sum(sides) for extent, sides in zip(x[1:-1], self.padding, strict=True)]
        check_tensor("padded", (x[0], *extents, x[-1]), INT8)
        widths = list(map(reach, self.size, self.dilations))
        fits = all(assume(extent - width) for extent, width in zip(extents, widths, strict=True))
        require(fits, f"a window of {widths} does not fit {extents}")
        return tuple((extent - width) // s + 1 for extent, width, s in zip(extents, widths, self.strides, strict=True))

    def padded(self, x: te.Tensor, positions: Shape, fill: float) -> te.Tensor:
        """`x` with as much padding as the windows reach."""
        axes = zip(positions, self.strides, map(reach, self.size, self.dilations), strict=True)
        shape = (x.shape[0], *((count - 1) * stride + width for count, stride, width in axes), x.shape[-1])
        before = (None, *(low or None for low, _ in self.padding), None)
        is_inside = not any(before) and all(largest(a - b) <= 0 for a, b in zip(shape, x.shape, strict=True))
        return x if is_inside else pad(x, before, shape, fill, "padded")

    def taps(self) -> list[te.ReduceAxis]:
        return [te.reduce_axis(size, name=f"k{axis}") for axis, size in enumerate(self.size)]

    def source(self, position: Sequence[te.Value], taps: Sequence[te.Value]) -> list[te.Value]:
        """Where in the padded tensor one tap of one window lies."""
        axes = zip(position, self.strides, taps, self.dilations, strict=True)
        return [_times(i, stride) + _times(tap, dilation) for i, stride, tap, dilation in axes]


def _times(index: te.Value, factor: int) -> te.Value:
    return index if factor == 1 else index * factor
