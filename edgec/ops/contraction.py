"""The arithmetic of a weighted sum, for every type: zero points, bias, rescaling and activation.

Convolutions and matrix products differ only in their `Geometry`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from edgec import te
from edgec.ir.dtypes import FLOAT32, FLOAT64, INT8, INT32, INT64, UINT8, DType
from edgec.ops.blocks import LEAST_PACKED
from edgec.ops.operator import NO_CLAMP, Clamp, Operand, Quantization, Value, clamped
from edgec.ops.quantized.fixed_point import INT32_MAX, INT32_MIN, Integers, channel_constant, fits_int32, round_away
from edgec.ops.quantized.scaling import Rescale, Rounding, Storage, product_scale
from edgec.ops.quantized.sequences import cheapest_requantizer

Index = Sequence[te.Value]
Place = Sequence[te.Value | int]
Term = Callable[[Index], te.Value]  # a value for each element of the result


class Geometry(Protocol):
    """Which elements meet. The result's last axis is the channel."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the result."""

    @property
    def groups(self) -> int:
        """Channels come in this many runs, and those of a run read the same input elements."""

    @property
    def channel_axis(self) -> int:
        """Of the weights."""

    @property
    def reduced_axes(self) -> tuple[int, ...]:
        """Of the weights."""

    def padded(self, x: te.Tensor, fill: float) -> te.Tensor: ...

    def input_at(self, at: Index, taps: Index, channels: int) -> Place:
        """For an element of a result that has `channels` channels, and an index along each reduced axis."""

    def weight_at(self, at: Index, taps: Place) -> Place: ...


@runtime_checkable
class Transforming(Protocol):
    """A geometry that reaches the same sums by a way of its own, from constant weights."""

    def sums(self, x: te.Tensor, w: te.Tensor, dtype: DType, init: Term | None) -> te.Tensor: ...


@runtime_checkable
class Bordered(Protocol):
    """A geometry whose input is padded with 0, which a schedule can skip, so that its bias varies along the border."""

    def taps_inside(self) -> tuple[NDArray[np.bool_], Callable[[Index], Place]]:
        """For each kind of place, which taps meet the input; and the kind of an element of the result."""


def weighted_sums(
    geometry: Geometry, x: te.Tensor, w: te.Tensor, dtype: DType, init: Term | None = None, name: str = "sums"
) -> te.Tensor:
    """The bare contraction of a padded input."""
    if isinstance(geometry, Transforming):
        return geometry.sums(x, w, dtype, init)
    channels = w.shape[geometry.channel_axis]

    def element(*at: te.Value) -> te.Value:
        taps = [te.reduce_axis(w.shape[axis], name=f"k{n}") for n, axis in enumerate(geometry.reduced_axes)]
        product = x[geometry.input_at(at, taps, channels)].astype(dtype) * w[geometry.weight_at(at, taps)].astype(dtype)
        return te.sum(product, axis=taps, init=init(at) if init else None)

    return te.compute((*geometry.shape[:-1], channels), element, name=name)


class Finish(Protocol):
    """What an operator asks of its sums."""

    @property
    def clamp(self) -> Clamp: ...
    @property
    def rounding(self) -> Rounding: ...
    @property
    def in_floats(self) -> bool:
        """Whether to requantise on the float pipes, where that gives the same bytes."""


def contract(
    geometry: Geometry, x: Operand, w: Operand, bias: Operand | None, output: Value, finish: Finish
) -> te.Tensor:
    """`output` gives the type and the quantisation."""
    if x.dtype in (INT8, UINT8) and w.dtype in (INT8, UINT8):
        return _contract_quantized(geometry, x, w, bias, output, finish)
    clamp = finish.clamp
    if x.value.quantization and x.dtype.bits == 16:
        return _contract_wide(geometry, x, w, bias, output, clamp, finish.rounding)
    init = None if bias is None else _of_channel(bias)
    sums = weighted_sums(geometry, geometry.padded(x, 0), w, output.dtype, init)
    return (
        sums if clamp == NO_CLAMP else te.compute(sums.shape, lambda *at: clamped(sums[at], clamp), name="activation")
    )


def _of_channel(tensor: te.Tensor) -> Term:
    return lambda at: tensor[at[-1] if tensor.shape[0] > 1 else 0]


def _contract_quantized(
    geometry: Geometry, x: Operand, w: Operand, bias: Operand | None, output: Value, finish: Finish
) -> te.Tensor:
    clamp, rounding = finish.clamp, finish.rounding
    product = _IntegerProduct.of(geometry, x, w)
    unit = x.value.scale * w.value.scales
    real_bias = bias if bias and bias.dtype.is_float and output.dtype.is_float else None
    known, unknown = _integer_bias(None if real_bias else bias, unit)
    if output.dtype == INT32:
        total = product.total(known, unknown)
        return te.compute(geometry.shape, lambda *at: total(at), name="total")
    low, high = (INT32_MIN, INT32_MAX) if unknown else (end + known for end in product.reach())
    # TFLite's reference wraps. ONNX's sums stand for real numbers, so they must not.
    widens = rounding == "even" and (unknown is not None or not fits_int32(low, high))
    if output.dtype.is_float:
        total = (product.wide_total if widens else product.total)(known, unknown)

        def real(*at: te.Value) -> te.Value:
            value = total(at).astype(output.dtype) * channel_constant(unit, at[-1], "scale", output.dtype)
            return clamped(value + _of_channel(real_bias)(at) if real_bias else value, clamp)

        return te.compute(geometry.shape, real, name="dequantized")
    rescale = Rescale.of(
        product_scale(x.value, w.value, output, rounding), Storage.of(output, clamp, rounding), rounding
    )
    if widens:
        total = product.wide_total(known, unknown)
        return te.compute(geometry.shape, lambda *at: rescale.apply(total(at), at[-1]), name="requantized")
    requantizer = cheapest_requantizer(rescale, low, high, finish.in_floats)
    total = product.total(known + requantizer.offset, unknown)
    return te.compute(geometry.shape, lambda *at: requantizer.apply(total(at), at[-1]), name="requantized")


def _contract_wide(
    geometry: Geometry, x: Operand, w: Operand, bias: Operand | None, output: Value, clamp: Clamp, rounding: Rounding
) -> te.Tensor:
    """For a 16-bit input. Sums are exact in float64, except that TFLite's 32-bit ones ("double") wrap."""
    if w.dtype.bits == 16:
        sums = weighted_sums(geometry, geometry.padded(_steps(x), 0), _steps(w), INT64)
        terms: list[tuple[Term, int]] = [(sums.__getitem__, 1)]
    else:
        # A dot product of bytes does four times the work of one of halves, but a depthwise layer is bound by loads.
        is_depthwise = geometry.groups == w.shape[geometry.channel_axis] > 1 and x.dtype.is_signed
        parts = [(x, 1)] if is_depthwise else [(_byte(x, 8), 256), (_byte(x, 0), 1)]
        products = [(_IntegerProduct.of(geometry, part, w), weight) for part, weight in parts]
        terms = [(each.total(0, None, INT32 if fits_int32(*each.reach()) else INT64), n) for each, n in products]
    wide, unit = INT32 if rounding == "double" else FLOAT64, x.value.scale * w.value.scales

    def element(*at: te.Value) -> te.Value:
        total = reduce(
            operator.add, (term(at).astype(wide) * n if n > 1 else term(at).astype(wide) for term, n in terms)
        )
        if bias and not bias.dtype.is_float:
            known = bias.data
            total += (
                _of_channel(bias)(at).astype(wide) if known is None else channel_constant(known, at[-1], "bias", wide)
            )
        if output.dtype.is_float:
            real = total.astype(output.dtype) * channel_constant(unit, at[-1], "scale", output.dtype)
            return clamped(real + _of_channel(bias)(at) if bias and bias.dtype.is_float else real, clamp)
        factor = product_scale(x.value, w.value, output, rounding)
        return Rescale.of(factor, Storage.of(output, clamp, rounding), rounding).apply(total, at[-1])

    return te.compute(geometry.shape, element, name="requantized")


def _steps(x: Operand) -> te.Tensor:
    return te.compute(x.shape, lambda *at: x[at].astype(INT32) - x.value.zero_point, name="steps")


def _byte(x: Operand, shift: int) -> Operand:
    """The high or the low bytes of 16-bit elements, with those of the zero point as theirs."""
    dtype = INT8 if shift and x.dtype.is_signed else UINT8
    zero = Quantization(np.ones(1), np.array([dtype.wrap(x.value.zero_point >> shift)]))
    part = te.compute(x.shape, lambda *at: (x[at] >> shift).astype(dtype), name="high" if shift else "low")
    return Operand(Value(x.name, x.shape, dtype, zero), part)


def _integer_bias(bias: Operand | None, unit: NDArray[np.float32]) -> tuple[Integers, te.Tensor | None]:
    """The bias in units of the sum: the part that is known now, and the part that is not."""
    nothing = np.zeros(1, np.int64)
    if bias is None:
        return nothing, None
    tensor, data = bias, bias.value.data
    if data is not None:
        whole = (
            np.clip(round_away(data / unit.astype(np.float64)), INT32_MIN, INT32_MAX) if tensor.dtype.is_float else data
        )
        return whole.astype(np.int64).reshape(-1), None
    if not tensor.dtype.is_float:
        return nothing, tensor
    channels = max(tensor.shape[0], unit.size)

    def quantized(channel: te.Value) -> te.Value:
        return te.round(_of_channel(tensor)([channel]) / channel_constant(unit, channel, "unit", FLOAT32)).astype(INT32)

    return nothing, te.compute((channels,), quantized, name="bias")


def as_signed(tensor: te.Tensor) -> te.Tensor:
    """A uint8 tensor less 128, which signed dot products can take."""
    if tensor.dtype == INT8:
        return tensor
    return te.compute(tensor.shape, lambda *at: te.bitcast(tensor[at], INT8) ^ -128, name="signed")


@dataclass(frozen=True, eq=False)
class _IntegerProduct:
    """The sum of (x - x_zero) * (w - w_zero), as the sum of x * w and terms that need no product of the two."""

    geometry: Geometry
    x: te.Tensor  # padded with its zero point
    x_zero: int
    w: te.Tensor
    w_zero: Integers
    centred: NDArray[np.int16] | None  # w - w_zero as [channel, tap], where the weights are known
    is_bordered: bool  # whether x is padded with 0 after all

    @classmethod
    def of(cls, geometry: Geometry, x: Operand, w: Operand) -> _IntegerProduct:
        shape, axis, data = w.shape, geometry.channel_axis, w.value.data
        x_tensor: te.Tensor = x
        x_zero, w_zero = x.value.zero_point, w.value.zero_points
        signed_zero = w_zero - 128 * (w.dtype == UINT8)
        centred = None
        if data is not None and len(shape) == len(geometry.reduced_axes) + 1:
            wide = data - w_zero.astype(np.int16).reshape(-1, *[1] * (len(shape) - axis - 1))
            centred = np.moveaxis(wide, axis, 0).reshape(shape[axis], -1)
            if wide.min() >= -128 and wide.max() <= 127:
                w_tensor, w_zero = _weights(wide), np.zeros(1, np.int64)
            # Sums of the input would double a depthwise layer's work, and transformed weights are wide anyway.
            elif geometry.groups == shape[axis] or isinstance(geometry, Transforming):
                w_tensor, w_zero = te.constant(wide, "weights", bounds=(-255, 255)), np.zeros(1, np.int64)
            else:
                w_tensor, w_zero = _weights(data.astype(np.int16) - 128 * (data.dtype == np.uint8)), signed_zero
        else:
            w_tensor, w_zero = as_signed(w), signed_zero
        if x_tensor.dtype == UINT8 and w_tensor.dtype == INT8:
            x_tensor, x_zero = as_signed(x_tensor), x_zero - 128
        is_bordered = isinstance(geometry, Bordered) and centred is not None and not w_zero.any()
        padded = geometry.padded(x_tensor, 0 if is_bordered else x_zero)
        return cls(geometry, padded, x_zero, w_tensor, w_zero, centred, is_bordered)

    @property
    def depth(self) -> int:
        return math.prod(self.w.shape[axis] for axis in self.geometry.reduced_axes)

    def reach(self) -> tuple[Integers, Integers]:
        """The least and the greatest sum that any input gives, for each channel or for all."""
        least, most = (end - self.x_zero for end in self.x.dtype.limits)
        if self.centred is None:
            bound = self.depth * max(-least, most) * (128 + np.abs(self.w_zero))
            return -bound, bound
        positive = np.maximum(self.centred, 0).sum(axis=1, dtype=np.int64)
        negative = self.centred.sum(axis=1, dtype=np.int64) - positive
        return positive * least + negative * most, positive * most + negative * least

    def wide_total(self, known: Integers, unknown: te.Tensor | None) -> Term:
        """`total` in float64, where it cannot wrap. The products stay in 32 bits if their own sum fits."""
        products = self.total(0, None, INT32 if fits_int32(*self.reach()) else INT64)

        def total(at: Index) -> te.Value:
            bias = _of_channel(unknown)(at) if unknown else channel_constant(known, at[-1], "wide_bias", FLOAT64)
            return products(at).astype(FLOAT64) + bias.astype(FLOAT64)

        return total

    def total(self, known: Integers | int, unknown: te.Tensor | None, dtype: DType = INT32) -> Term:
        """The sum, plus a bias in two parts. It wraps, so terms may overflow on the way to a result that does not."""
        if self.centred is None:
            folded = known + self.depth * self.x_zero * self.w_zero
        else:
            folded = known - self.x_zero * self.centred.sum(axis=1, dtype=np.int64)
        bordered = self._bordered_bias(known, dtype) if self.is_bordered and self.x_zero else None

        def init(at: Index) -> te.Value:
            value = bordered(at) if bordered else channel_constant(folded, at[-1], "bias", dtype)
            return value + _of_channel(unknown)(at) if unknown else value

        sums = weighted_sums(self.geometry, self.x, self.w, dtype, init)
        excesses = [self._input_excess(dtype)] if self.w_zero.any() else []
        if self.centred is None and self.x_zero:
            excesses.append(self._weight_excess(dtype))

        def total(at: Index) -> te.Value:
            value = sums[at]
            for excess in excesses:
                value -= excess(at)
            return value

        return total

    def _bordered_bias(self, known: Integers | int, dtype: DType) -> Term:
        assert isinstance(self.geometry, Bordered) and self.centred is not None
        inside, kind = self.geometry.taps_inside()
        by_tap = self.centred.reshape(len(self.centred), inside.shape[-1], -1).sum(axis=2, dtype=np.int64)
        table = te.constant((known - self.x_zero * (inside @ by_tap.T)).astype(dtype), "bias")
        return lambda at: table[*kind(at), at[-1]]

    def _input_excess(self, dtype: DType) -> Term:
        """w_zero * sum(x), as a contraction with one channel for each group."""
        geometry, groups = self.geometry, self.geometry.groups
        shape = list(self.w.shape)
        # A lone channel is summed a word of each pixel at a time. Without whole words, four copies of it cost less.
        shape[geometry.channel_axis] = 4 if groups == 1 and self.x.shape[-1] % 4 else groups
        shared = self.w_zero.size == 1
        ones = _weights(np.full(shape, self.w_zero[0] if shared else 1))
        sums = weighted_sums(geometry, self.x, ones, dtype, name="input_sums")

        def excess(at: Index) -> te.Value:
            value = sums[*at[:-1], at[-1] // (geometry.shape[-1] // groups) if groups > 1 else 0]
            return value if shared else value * channel_constant(self.w_zero, at[-1], "weight_zero_point", dtype)

        return excess

    def _weight_excess(self, dtype: DType) -> Term:
        """x_zero * sum(w), for weights that are not known until the model runs."""
        w, reduced = self.w, self.geometry.reduced_axes

        def element(*at: te.Value) -> te.Value:
            taps = {axis: te.reduce_axis(w.shape[axis], name=f"k{axis}") for axis in reduced}
            return te.sum(w[[taps.get(axis, i) for axis, i in enumerate(at)]].astype(dtype), axis=list(taps.values()))

        sums = te.compute([1 if axis in reduced else size for axis, size in enumerate(w.shape)], element, "weight_sums")
        zero = channel_constant(self.x_zero, 0, "input_zero_point", dtype)
        return lambda at: sums[self.geometry.weight_at(at, [0] * len(reduced))] * zero


def _weights(values: NDArray[Any]) -> te.Tensor:
    """Those that fit four bits are stored so, unless they are too few to pay for the code that unpacks them."""
    if values.size >= LEAST_PACKED and -8 <= values.min() < values.max() <= 7:
        return te.constant(values, "weights", dtype="int4")
    return te.constant(values.astype(np.int8), "weights", bounds=(-127, 127) if values.min() > -128 else None)
