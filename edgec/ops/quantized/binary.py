"""Arithmetic on two quantised tensors, with broadcasting."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from edgec import te
from edgec.ir.dtypes import FLOAT32, INT16, INT32
from edgec.ops.elementwise import broadcast_read
from edgec.ops.operator import NO_CLAMP, Clamp, Operand, Operator, Value
from edgec.ops.quantized.fixed_point import Multiplier, channel_constant
from edgec.ops.quantized.functions import reciprocal, scaled, shift_away, tabulate
from edgec.ops.quantized.pairs import WeightedPair, find_weighted_pair
from edgec.ops.quantized.scaling import Rescale, Rounding, Storage
from edgec.ops.quantized.sequences import cheapest_requantizer
from edgec.ops.shapes import Shape, broadcast


@dataclass(frozen=True)
class _Encoding:
    scale: float
    storage: Storage

    @classmethod
    def of(cls, value: Value, clamp: Clamp = NO_CLAMP, rounding: Rounding = "double") -> _Encoding:
        return cls(float(value.scale), Storage.of(value, clamp, rounding))

    def steps(self, stored: te.Value) -> te.Value:
        """Through int16, so that a product of two is one widening multiply."""
        return (stored.astype(INT16) - channel_constant(self.storage.zero_point, 0, "zero_point", INT16)).astype(INT32)

    @property
    def reach(self) -> tuple[int, int]:
        low, high = self.storage.dtype.limits
        return low - self.storage.zero_point, high - self.storage.zero_point


class _Binary(Operator):
    clamp: Clamp = NO_CLAMP
    rounding: Rounding = "double"
    pattern = "elementwise"

    def shape(self, a: Shape, b: Shape) -> Shape:
        return broadcast(a, b)

    def define(self, output: Value, a: Operand, b: Operand) -> te.Tensor:
        encodings = _Encoding.of(a.value), _Encoding.of(b.value), _Encoding.of(output, self.clamp, self.rounding)

        def element(*at: te.Value) -> te.Value:
            return self.element(broadcast_read(a, at), broadcast_read(b, at), *encodings)

        return te.compute(output.shape, element, name=type(self).__name__.removeprefix("Quantized").lower())

    @abstractmethod
    def element(self, x: te.Value, y: te.Value, a: _Encoding, b: _Encoding, out: _Encoding) -> te.Value:
        """The stored result for the stored `x` and `y`."""


def _on_common_scale(
    x: te.Value, y: te.Value, a: _Encoding, b: _Encoding, bits: int
) -> tuple[te.Value, te.Value, float]:
    """Both operands with `bits` more bits, and twice the greater scale, which they then share."""
    common = 2 * max(a.scale, b.scale)
    left = Multiplier.of(a.scale / common).apply(a.steps(x) << bits)
    return left, Multiplier.of(b.scale / common).apply(b.steps(y) << bits), common


def _number(value: float) -> te.Value:
    return channel_constant(value, 0, "scale", FLOAT32)


class QuantizedAdd(_Binary):
    subtract: bool = False
    by_shifts: bool = False  # as TFLite adds 16-bit tensors whose scales are powers of two

    def element(self, x: te.Value, y: te.Value, a: _Encoding, b: _Encoding, out: _Encoding) -> te.Value:
        if self.by_shifts:
            left, right = (shift_away(e.steps(v), round(math.log2(out.scale / e.scale))) for e, v in ((a, x), (b, y)))
            return out.storage.store(left - right if self.subtract else left + right)
        pair = _weighted_pair(self, a, b, out) if x.dtype.bits == out.storage.dtype.bits == 8 else None
        return pair.apply(x, y) if pair else self.reference(x, y, a, b, out)

    def reference(self, x: te.Value, y: te.Value, a: _Encoding, b: _Encoding, out: _Encoding) -> te.Value:
        if self.rounding == "even":
            left, right = (e.steps(v).astype(FLOAT32) * _number(e.scale) for e, v in ((a, x), (b, y)))
            total = left - right if self.subtract else left + right
            return out.storage.store(te.round(total / _number(out.scale)).astype(INT32))
        bits = 15 if out.storage.dtype == INT16 else 20
        left, right, common = _on_common_scale(x, y, a, b, bits)
        rescale = Rescale.of(common / out.scale / 2**bits, out.storage, "double")
        return rescale.apply(left - right if self.subtract else left + right)


@lru_cache(maxsize=1024)
def _weighted_pair(add: QuantizedAdd, a: _Encoding, b: _Encoding, out: _Encoding) -> WeightedPair | None:
    xs, ys = (np.arange(256, dtype=np.int64) + each.storage.dtype.limits[0] for each in (a, b))

    def result(pair: te.Value) -> te.Value:
        return add.reference((pair >> 8) + int(xs[0]), (pair & 255) + int(ys[0]), a, b, out)

    results = tabulate(result, np.arange(1 << 16, dtype=np.int32)).reshape(256, 256)
    slopes = a.scale / out.scale, b.scale / out.scale * (-1 if add.subtract else 1)
    return find_weighted_pair(results, (xs, ys), (a.storage.zero_point, b.storage.zero_point), slopes, out.storage)


def _rescaled_product(x: te.Value, y: te.Value, a: _Encoding, b: _Encoding, rescale: Rescale) -> te.Value:
    corners = np.multiply.outer(a.reach, b.reach)
    requantizer = cheapest_requantizer(rescale, corners.min(), corners.max())
    product = a.steps(x) * b.steps(y)
    return requantizer.apply(
        channel_constant(requantizer.offset, 0, "bias") + product if requantizer.offset.any() else product
    )


class QuantizedMul(_Binary):
    def element(self, x: te.Value, y: te.Value, a: _Encoding, b: _Encoding, out: _Encoding) -> te.Value:
        precision = np.float32 if self.rounding == "even" else np.float64
        real = precision(a.scale) * precision(b.scale) / precision(out.scale)
        return _rescaled_product(x, y, a, b, Rescale.of(real, out.storage, self.rounding))


class QuantizedPrelu(_Binary):
    """The second input is the slope below zero."""

    def element(self, x: te.Value, y: te.Value, a: _Encoding, b: _Encoding, out: _Encoding) -> te.Value:
        above = Rescale.of(a.scale / out.scale, out.storage, "double").apply(a.steps(x))
        below = _rescaled_product(x, y, a, b, Rescale.of(a.scale * b.scale / out.scale, out.storage, "double"))
        return te.if_then_else(
            x >= channel_constant(a.storage.zero_point, 0, "zero_point", a.storage.dtype), above, below
        )


class QuantizedSquaredDifference(_Binary):
    def element(self, x: te.Value, y: te.Value, a: _Encoding, b: _Encoding, out: _Encoding) -> te.Value:
        left, right, common = _on_common_scale(x, y, a, b, 7)
        rescale = Rescale.of(common * common / (out.scale * 2**14), out.storage, "double")
        return rescale.apply((left - right) * (left - right))


class QuantizedDiv(_Binary):
    """The result for a divisor of zero is unspecified."""

    def element(self, x: te.Value, y: te.Value, a: _Encoding, b: _Encoding, out: _Encoding) -> te.Value:
        dividend = te.if_then_else(b.steps(y) < 0, -a.steps(x), a.steps(x))
        inverse, zeros = reciprocal(te.maximum(abs(b.steps(y)), 1))
        headroom = te.clz(dividend ^ dividend >> 31) - 1
        quotient = te.rounding_mul_high(dividend << headroom, inverse)
        multiplier = Multiplier.of(a.scale / (b.scale * out.scale))
        exponent = channel_constant(multiplier.exponent - 31, 0, "shift") + zeros - headroom
        return out.storage.store(
            scaled(quotient, channel_constant(multiplier.mantissa, 0, "multiplier"), te.minimum(exponent, 0))
        )
