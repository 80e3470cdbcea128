"""The sliding window that convolution and pooling share. Tensors are [batch, *spatial, channel]."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from edgec import te

Padding = tuple[tuple[int, int], ...]  # before and after, for each spatial axis


@dataclass(frozen=True)
class Window:
    size: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: tuple[int, ...]
    positions: tuple[int, ...]  # the output's spatial shape

    def padded(self, x: te.Tensor, fill: float) -> te.Tensor:
        """`x` with as much padding as the windows reach."""
        axes = zip(self.positions, self.strides, self.size, self.dilations, strict=True)
        reach = [(count - 1) * stride + (size - 1) * dilation + 1 for count, stride, size, dilation in axes]
        sides = list(zip(self.before, x.shape[1:-1], reach, strict=True))
        if all(before == 0 and total <= extent for before, extent, total in sides):
            return x

        def element(n: te.Value, *at: te.Value) -> te.Value:
            spatial = list(zip(at[:-1], sides, strict=True))
            inside = [i >= before for i, (before, _, _) in spatial if before > 0]
            inside += [i < before + extent for i, (before, extent, total) in spatial if total > before + extent]
            source = x[n, *(i - before if before else i for i, (before, _, _) in spatial), at[-1]]
            return te.if_then_else(te.all(*inside), source, te.const(fill, x.dtype)) if inside else source

        return te.compute((x.shape[0], *reach, x.shape[-1]), element, name="padded")

    def taps(self) -> list[te.ReduceAxis]:
        return [te.reduce_axis(size, name=f"k{axis}") for axis, size in enumerate(self.size)]

    def source(self, position: Sequence[te.Value], taps: Sequence[te.Value]) -> list[te.Value]:
        """Where in the padded tensor one tap of one window lies."""
        axes = zip(position, self.strides, taps, self.dilations, strict=True)
        return [_times(i, stride) + _times(tap, dilation) for i, stride, tap, dilation in axes]


def _times(index: te.Value, factor: int) -> te.Value:
    return index if factor == 1 else index * factor
