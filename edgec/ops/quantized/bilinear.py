"""TFLite's 8-bit bilinear resizing of NHWC tensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from edgec import te
from edgec.ops.operator import Operand, Operator, Value
from edgec.ops.quantized.functions import shift_away

WEIGHT_BITS = 10


@dataclass(frozen=True, eq=False)
class Taps:
    """For each output along one axis, two inputs and their weights: float32, or integers in units of 2**-10."""

    sources: NDArray[Any] = field(repr=False)
    weights: NDArray[Any] = field(repr=False)


@dataclass(frozen=True, eq=False)
class QuantizedBilinear(Operator):
    rows: Taps
    columns: Taps
    pattern: ClassVar = "anchor"

    def define(self, inputs: Sequence[Operand], outputs: Sequence[Value]) -> Sequence[te.Tensor]:
        source = inputs[0].tensor
        rows, columns = (
            te.constant(taps.sources.astype(np.int32), "sources", bounds=(0, extent - 1))
            for taps, extent in zip((self.rows, self.columns), source.shape[1:3], strict=True)
        )
        down, across = (te.constant(taps.weights, "weights") for taps in (self.rows, self.columns))

        def element(n: te.Value, y: te.Value, x: te.Value, c: te.Value) -> te.Value:
            def corner(i: int, j: int) -> te.Value:
                return source[n, rows[y, i], columns[x, j], c].astype("int32")

            if down.dtype == "float32":  # in this order, since each operation rounds
                a, b, d, e = (
                    corner(i, j).astype("float32") * down[y, i] * across[x, j] for j in (0, 1) for i in (0, 1)
                )
                return (a + b + d + e + 0.5).astype("int32").astype(source.dtype)
            a, b, d, e = (corner(i, j) * (down[y, i] * across[x, j]) for j in (0, 1) for i in (0, 1))
            return shift_away(a + b + d + e, 2 * WEIGHT_BITS).astype(source.dtype)

        return [te.compute(outputs[0].shape, element, name="bilinear")]
