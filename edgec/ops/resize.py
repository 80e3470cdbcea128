"""Resizing. An importer turns its format's coordinate rules into a table of taps for each axis."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from edgec import te
from edgec.lang.tensor import Tensor
from edgec.lang.value import Value as Scalar
from edgec.ops.operator import Operand, Operator, Value

_MOST_UNROLLED_TAPS = 4


@dataclass(frozen=True, eq=False)
class Pick(Operator):
    """Nearest-neighbour resizing, of any type: index i of an axis reads `sources[axis][i]`; None keeps the axis."""

    sources: tuple[NDArray[Any] | None, ...] = field(repr=False)
    pattern: ClassVar = "injective"

    def define(self, inputs: Sequence[Operand], outputs: Sequence[Value]) -> Sequence[Tensor]:
        x = inputs[0].tensor

        def source(axis: int, i: Scalar) -> Scalar:
            table = self.sources[axis]
            if table is None:
                return i
            repeats = max(1, len(table) // x.shape[axis])
            if np.array_equal(table, np.arange(len(table)) // repeats):
                return i // repeats
            return _index_table(table, x.shape[axis])[i]

        return [te.compute(outputs[0].shape, lambda *at: x[tuple(map(source, range(len(at)), at))], name="pick")]


@dataclass(frozen=True, eq=False)
class Interpolate(Operator):
    """Along one axis of a float tensor, output i is the sum over t of `weights[i, t] * input[sources[i, t]]`."""

    axis: int
    sources: NDArray[Any] = field(repr=False)
    weights: NDArray[Any] = field(repr=False)
    pattern: ClassVar = "anchor"

    def define(self, inputs: Sequence[Operand], outputs: Sequence[Value]) -> Sequence[Tensor]:
        x, axis, taps = inputs[0].tensor, self.axis, self.sources.shape[1]
        sources = _index_table(self.sources, x.shape[axis])
        weights = te.constant(self.weights.astype(x.dtype), "weights")

        def element(*at: Scalar) -> Scalar:
            def term(tap: Scalar | int) -> Scalar:
                return x[(*at[:axis], sources[at[axis], tap], *at[axis + 1 :])] * weights[at[axis], tap]

            if taps <= _MOST_UNROLLED_TAPS:
                return reduce(operator.add, map(term, range(taps)))
            tap = te.reduce_axis((0, taps), name="tap")
            return te.sum(term(tap), axis=tap)

        return [te.compute(outputs[0].shape, element, name="interpolate")]


def _index_table(indices: NDArray[Any], extent: int) -> Tensor:
    return te.constant(indices.astype(np.int32), "sources", bounds=(0, extent - 1))
