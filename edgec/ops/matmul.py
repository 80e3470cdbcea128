"""Matrix products and fully connected layers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from edgec import te
from edgec.ops.activation import NO_CLAMP, Clamp
from edgec.ops.contraction import Index, Place, contract
from edgec.ops.operator import Operand, Operator, Value
from edgec.ops.quantized.scaling import Rounding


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
        return [i if size > 1 else 0 for size, i in zip(batch, at[len(at) - 2 - len(batch) : -2], strict=True)]


@dataclass(frozen=True)
class MatMul(Operator):
    """Inputs: a[..., M, K], b[..., K, N] and perhaps bias[N]. Leading axes broadcast."""

    transpose_a: bool = False
    transpose_b: bool = False
    clamp: Clamp = NO_CLAMP
    rounding: Rounding = "double"
    pattern: ClassVar = "anchor"

    def define(self, inputs: Sequence[Operand], outputs: Sequence[Value]) -> Sequence[te.Tensor]:
        geometry = self.geometry(inputs[0].value.shape, inputs[1].value.shape, outputs[0].shape)
        return [contract(geometry, inputs, outputs[0], self.clamp, self.rounding)]

    def geometry(self, a: tuple[int, ...], b: tuple[int, ...], output: tuple[int, ...]) -> MatrixGeometry:
        return MatrixGeometry(output, a[:-2], b[:-2], self.transpose_a, self.transpose_b)

    def macs(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> int:
        return outputs[0].size * inputs[0].shape[-2 if self.transpose_a else -1]
