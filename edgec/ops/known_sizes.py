"""Small tensors whose elements are sizes, as a model's own arithmetic on its shapes makes them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from edgec import te
from edgec.ir.dtypes import INT64, DType
from edgec.ir.sizes import Size
from edgec.ops.operator import Operator, Value
from edgec.ops.shapes import Shape


class Sizes(Operator):
    """It has no inputs."""

    elements: tuple[Size, ...]
    own_shape: Shape
    own_type: DType

    def infer(self, *inputs: Value) -> Sequence[Value]:
        return [Value("sizes", self.own_shape, self.own_type)]

    def define(self, y: Value) -> te.Tensor:
        def element(*at: te.Value) -> te.Value:
            place: Any = 0
            for i, extent in zip(at, y.shape, strict=True):
                place = i + place * extent
            value, *others = (te.cast(size, INT64) for size in self.elements)
            for number, other in enumerate(others, 1):
                value = te.if_then_else(place == number, other, value)
            return value.astype(y.dtype)

        return te.compute(y.shape, element, "sizes")
