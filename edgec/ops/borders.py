"""An integer convolution that pads with 0 in place of its zero point, so that whole rows of taps can be skipped."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from edgec import te
from edgec.ops.contraction import Index, Place
from edgec.ops.convolution import Convolution, SlidingGeometry
from edgec.ops.operator import Value
from edgec.ops.shapes import Shape

_LEAST_SKIPPED = 0.02  # of the rows of taps
_LEAST_ROW = 96  # terms in a row of taps, for which a branch pays and the biases are small beside the weights


@dataclass(frozen=True)
class BorderedGeometry(SlidingGeometry):
    image: Shape  # the input's spatial axes

    def inside(self, axis: int) -> NDArray[np.bool_]:
        """As [position, tap]."""
        window = self.window
        starts = np.arange(self.shape[1 + axis]) * window.strides[axis] - window.padding[axis][0]
        places = starts[:, None] + np.arange(window.size[axis]) * window.dilations[axis]
        return np.asarray((places >= 0) & (places < self.image[axis]))

    def taps_inside(self) -> tuple[NDArray[np.bool_], Callable[[Index], Place]]:
        """Along each axis, the positions whose windows lie wholly inside are of one kind."""
        masks, runs = [], []
        for inside in map(self.inside, range(len(self.image))):
            whole = np.flatnonzero(inside.all(axis=1))
            masks.append(np.delete(inside, whole[1:], axis=0))
            runs.append((int(whole[0]), int(whole[-1])) if whole.size else (0, 0))

        def kind(at: Index) -> Place:
            return [te.minimum(i, a) + te.maximum(i - b, 0) for i, (a, b) in zip(at[1:-1], runs, strict=True)]

        return reduce(np.kron, masks).reshape(*map(len, masks), -1), kind


class BorderedConvolution(Convolution):
    image: Shape = ()

    def geometry(self, weights: Shape, output: Shape) -> BorderedGeometry:
        plain = super().geometry(weights, output)
        return BorderedGeometry(plain.shape, plain.groups, plain.group_depth, plain.window, self.image)


def bordered_form(convolution: Convolution, x: Value, w: Value, y: Value) -> BorderedConvolution | None:
    """Where enough rows would be skipped."""
    if len(x.shape) < 4 or not all(isinstance(size, int) for size in x.shape) or not y.size or convolution.groups > 1:
        return None
    attributes = {field.name: getattr(convolution, field.name) for field in fields(Convolution)}
    form = BorderedConvolution(**attributes, image=x.shape[1:-1])
    geometry = form.geometry(w.shape, y.shape)
    if 1 - geometry.inside(0).mean() < _LEAST_SKIPPED or (row := math.prod(w.shape[2:])) < _LEAST_ROW:
        return None
    kinds = math.prod(1 + int((~geometry.inside(axis).all(axis=1)).sum()) for axis in range(len(form.image)))
    return form if 2 * kinds <= row else None
