"""Matrix products and fully connected layers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from edgec import te
from edgec.ops.contraction import Index, Place, contract
from edgec.ops.operator import NO_CLAMP, Clamp, Operand, Operator, Value
from edgec.ops.quantized.scaling import Rounding
from edgec.ops.shapes import Shape, agree, broadcast, require


@dataclass(frozen=True)
class MatrixGeometry:
    shape: tuple[int, ...]
    a_batch: tuple[int, ...]
    b_batch: tuple[int, ...]
    transpose_a: bool
    transpose_b: bool
    groups: ClassVar[int] = 1

    @property
    def channel_axis(self) -> int:
        return len(self.b_batch) + (not self.transpose_b)

    @property
    def reduced_axes(self) -> tuple[int, ...]:
        return (len(self.b_batch) + self.transpose_b,)

    def padded(self, x: te.Tensor, fill: float) -> te.Tensor:
        return x

    def input_at(self, at: Index, taps: Index, channels: int) -> Place:
        return [*self._batch(self.a_batch, at), *((taps[0], at[-2]) if self.transpose_a else (at[-2], taps[0]))]

    def weight_at(self, at: Index, taps: Place) -> Place:
        return [*self._batch(self.b_batch, at), *((at[-1], taps[0]) if self.transpose_b else (taps[0], at[-1]))]

    def _batch(self, batch: tuple[int, ...], at: Index) -> Place:
        return [0 if size == 1 else i for size, i in zip(batch, at[len(at) - 2 - len(batch) : -2], strict=True)]


class MatMul(Operator):
    """Inputs: a[..., M, K], b[..., K, N] and perhaps bias[N]. Leading axes broadcast."""

    transpose_a: bool = False
    transpose_b: bool = False
    clamp: Clamp = NO_CLAMP
    rounding: Rounding = "double"
    in_floats: bool = False
    pattern = "anchor"

    def shape(self, a: Shape, b: Shape, bias: Shape | None = None) -> Shape:
        left, right = a[-2:][:: 1 - 2 * self.transpose_a], b[-2:][:: 1 - 2 * self.transpose_b]
        fits = len(left) == len(right) == 2 and agree(left[1], right[0])
        require(fits, f"tensors of shapes {list(a)} and {list(b)} cannot be multiplied")
        require(bias in (None, right[1:]), f"its bias must have {right[1]} elements")
        return (*broadcast(a[:-2], b[:-2]), left[0], right[1])

    def define(self, y: Value, a: Operand, b: Operand, bias: Operand | None = None) -> te.Tensor:
        geometry = MatrixGeometry(y.shape, a.shape[:-2], b.shape[:-2], self.transpose_a, self.transpose_b)
        return contract(geometry, a, b, bias, y, self)

    def macs(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> int:
        return outputs[0].size * inputs[0].shape[-2 if self.transpose_a else -1]
