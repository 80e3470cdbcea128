"""Resizing. An importer turns its format's coordinate rules into a table of taps for each axis."""

from __future__ import annotations

import operator
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec import te
from edgec.ops.operator import Operand, Operator, Value
from edgec.ops.shapes import Shape, with_axis

_MOST_UNROLLED_TAPS = 4


class Pick(Operator):
    """Nearest-neighbour resizing, of any type: index i of an axis reads `sources[axis][i]`; None keeps the axis.

    A number says how many times each index repeats.
    """

    sources: tuple[NDArray[Any] | int | None, ...]
    pattern = "injective"

    def shape(self, x: Shape) -> Shape:
        axes = zip(x, self.sources, strict=True)
        return tuple(len(table) if isinstance(table, np.ndarray) else extent * (table or 1) for extent, table in axes)

    def define(self, y: Value, x: Operand) -> te.Tensor:
        def source(axis: int, i: te.Value) -> te.Value:
            table = self.sources[axis]
            if not isinstance(table, np.ndarray):
                return i // table if table else i
            repeats = max(1, len(table) // x.shape[axis])
            if np.array_equal(table, np.arange(len(table)) // repeats):
                return i // repeats
            return _index_table(table, x.shape[axis])[i]

        return te.compute(y.shape, lambda *at: x[tuple(map(source, range(len(at)), at))], name="pick")


class Interpolate(Operator):
    """Along one axis of a float tensor, output i is the sum over t of `weights[i, t] * input[sources[i, t]]`."""

    axis: int
    sources: NDArray[Any]
    weights: NDArray[Any]
    pattern = "anchor"

    def shape(self, x: Shape) -> Shape:
        return with_axis(x, self.axis, len(self.sources))

    def define(self, y: Value, x: Operand) -> te.Tensor:
        axis, taps = self.axis, self.sources.shape[1]
        sources = _index_table(self.sources, x.shape[axis])
        weights = te.constant(self.weights.astype(x.dtype), "weights")

        def element(*at: te.Value) -> te.Value:
            def term(tap: te.Value | int) -> te.Value:
                return x[(*at[:axis], sources[at[axis], tap], *at[axis + 1 :])] * weights[at[axis], tap]

            if taps <= _MOST_UNROLLED_TAPS:
                return reduce(operator.add, map(term, range(taps)))
            tap = te.reduce_axis((0, taps), name="tap")
            return te.sum(term(tap), axis=tap)

        return te.compute(y.shape, element, name="interpolate")


def _index_table(indices: NDArray[Any], extent: int) -> te.Tensor:
    return te.constant(indices.astype(np.int32), "sources", bounds=(0, extent - 1))
