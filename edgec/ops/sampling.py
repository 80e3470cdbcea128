"""Reads x[batch, *spatial, channel] between its pixels, at places that another input gives."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Literal

from edgec import script as T
from edgec import te
from edgec.lang.extern import extern
from edgec.ops.operator import Derived, Operand

_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
_CUBIC_SLOPE = -0.75
_FARTHEST = 1 << 29


class Sample(Derived):
    """Inputs: x, and points[batch, point, axis] in pixels. Gives [batch, point, channel].

    Beyond its edges x holds zeros, or goes on as in `Pad`.
    """

    kernel: Literal["nearest", "linear", "cubic"]
    outside: Literal["constant", "edge", "reflect", "symmetric"]

    def compute(self, x: Operand, points: Operand) -> Sequence[te.Tensor]:
        axes = [self._taps(points, axis, extent) for axis, extent in enumerate(x.shape[1:-1])]

        def element(n: te.Value, p: te.Value, c: te.Value) -> te.Value:
            def term(taps: Sequence[tuple[te.Tensor, te.Tensor]]) -> te.Value:
                places = [place[n, p] for place, _ in taps]
                pixel = x[n, *(te.clip(i, 0, extent - 1) for i, extent in zip(places, x.shape[1:], strict=False)), c]
                if self.outside == "constant":
                    pixel = te.if_then_else(te.all(*(i >= 0 for i in places)), pixel, 0)
                if self.kernel == "nearest":
                    return pixel
                return pixel * reduce(operator.mul, [weight[n, p] for _, weight in taps]).astype(x.dtype)

            return reduce(operator.add, map(term, itertools.product(*axes)))

        return [te.compute((*points.shape[:2], x.shape[-1]), element, name="sample")]

    def _taps(self, points: te.Tensor, axis: int, extent: int) -> list[tuple[te.Tensor, te.Tensor]]:
        """Each tap's pixel along one axis, which is -1 for a zero, and its weight."""

        def tap(offset: int) -> tuple[te.Tensor, te.Tensor]:
            def both(n: te.Value, p: te.Value) -> tuple[te.Value, te.Value]:
                at = te.clip(points[n, p, axis], -_FARTHEST, _FARTHEST)
                base = te.round(at) if self.kernel == "nearest" else te.floor(at)
                return self._pixel(base.astype("int32") + offset, extent), self._weight(abs(at - base - offset))

            pixel, weight = te.compute(points.shape[:2], both, name="tap")
            return pixel, weight

        count = _TAPS[self.kernel]
        return [tap(number - (count - 1) // 2) for number in range(count)]

    def _pixel(self, index: te.Value, extent: int) -> te.Value:
        if self.outside == "constant":
            return te.if_then_else((index >= 0) & (index < extent), index, -1)
        if self.outside == "edge" or extent == 1:
            return index
        period = 2 * extent - 2 * (self.outside == "reflect")
        return te.minimum(index % period, period - (self.outside == "symmetric") - index % period)

    def _weight(self, d: te.Value) -> te.Value:
        if self.kernel != "cubic":
            return 1 - d
        a = _CUBIC_SLOPE
        return te.if_then_else(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, ((d - 5) * d + 8) * d * a - 4 * a)


class RoiAlign(Derived):
    """Inputs: x, boxes[box, 4] as (left, top, width, height) in pixels, and each box's image.

    Gives [box, *size, channel]. A cell is the mean of `samples` squared bilinear samples, or the greatest of their
    weighted corners. With 0 samples, it takes one for each pixel that it covers.
    """

    size: tuple[int, int]
    samples: int
    greatest: bool

    def compute(self, x: Operand, boxes: Operand, images: Operand) -> Sequence[te.Tensor]:
        (_, height, width, channels), (rows, columns), dtype = x.shape, self.size, x.dtype
        count, image_shape, greatest = boxes.shape[0], x.shape, self.greatest
        join = te.maximum if greatest else operator.add

        def samples(cell: te.Value) -> te.Value:
            return te.const(self.samples) if self.samples > 0 else te.maximum(te.ceil(cell).astype("int32"), 0)

        def lower(at: te.Value, extent: int) -> te.Value:
            return te.clip(at.astype("int32"), 0, extent - 1)

        def share(at: te.Value, extent: int) -> te.Value:
            return te.clip(at, 0, extent - 1) - lower(at, extent)

        @T.prim_func
        def roi_align(
            image: T.Buffer(image_shape, dtype),
            box: T.Buffer((count, 4), dtype),
            owner: T.Buffer((count,), images.dtype),
            cells: T.Buffer((count, rows, columns, channels), dtype),
        ):
            for b, row, column in T.grid(count, rows, columns):
                n = owner[b]
                cell_width, cell_height = box[b, 2] / columns, box[b, 3] / rows
                across, down = samples(cell_width), samples(cell_height)
                for c in range(channels):
                    cells[b, row, column, c] = T.min_value(dtype) if greatest and min(across, down) > 0 else 0
                for i in range(down):
                    for j in range(across):
                        v = box[b, 1] + row * cell_height + (T.cast(i, dtype) + 0.5) * cell_height / down
                        u = box[b, 0] + column * cell_width + (T.cast(j, dtype) + 0.5) * cell_width / across
                        scale = T.cast(-1 <= v <= height and -1 <= u <= width, dtype)
                        if not greatest:
                            scale /= across * down
                        top, left = lower(v, height), lower(u, width)
                        bottom, right = min(top + 1, height - 1), min(left + 1, width - 1)
                        below, beside = share(v, height) * scale, share(u, width)
                        above = scale - below
                        w0, w1, w2, w3 = above * (1 - beside), above * beside, below * (1 - beside), below * beside
                        for c in range(channels):
                            cells[b, row, column, c] = join(
                                join(cells[b, row, column, c], w0 * image[n, top, left, c]),
                                join(
                                    w1 * image[n, top, right, c],
                                    join(w2 * image[n, bottom, left, c], w3 * image[n, bottom, right, c]),
                                ),
                            )

        return extern(roi_align, [x, boxes, images])
