"""TFLite's LSTM cell: in float, with int8 weights under float activations, and wholly in integers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from edgec import te
from edgec.ops.elementwise import Elementwise
from edgec.ops.operator import Operand, Operator, Value
from edgec.ops.quantized.dynamic import quantize_dynamically
from edgec.ops.quantized.fixed_point import Multiplier
from edgec.ops.quantized.functions import logistic, shift_away, tanh
from edgec.ops.quantized.scaling import Rescale, Storage, scale, scales, zero_point

GATE_SCALE = 2.0**-12  # integer gates are Q3 before their activation
_Element = Callable[[te.Value, te.Value, te.Value], te.Value]  # of the step, the row of the batch, and the unit


@dataclass(frozen=True)
class SequenceLstm(Operator):
    """Gates: candidate, forget, output, and input unless that is one less the forget gate.

    Inputs: the projected inputs [step, batch, gates * units], with their bias; the recurrent weights
    [gates * units, units]; and the first hidden state and cell [batch, units]. Outputs: those two before the first
    step and after every step.
    """

    activation: Elementwise  # integers always use tanh
    cell_clip: float = 0.0  # none if 0
    asymmetric: bool = False  # how a float state is quantised to meet int8 weights
    hidden: tuple[float, int] = (1.0, 0)  # the scale and zero point that an integer state is written with

    def macs(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> int:
        return inputs[0].size * inputs[1].shape[1]

    def define(self, inputs: Sequence[Operand], outputs: Sequence[Value]) -> Sequence[te.Tensor]:
        projected, weights, first_h, first_c = inputs
        h, c = (te.placeholder(value.shape, value.dtype, name) for value, name in zip(outputs, "hc", strict=True))
        units, shape = h.shape[2], (*h.shape[:2], weights.value.shape[0])
        integer = h.dtype == "int8"
        recalled = _integer_recall(h, first_h.value, weights) if integer else self._float_recall(h, weights)

        def total(t: te.Value, b: te.Value, j: te.Value) -> te.Value:
            value = projected.tensor[t - 1, b, j] + recalled(t, b, j)
            return te.sat_cast(value, "int16") if integer else value

        totals = te.compute(shape, total, name="gates")
        arithmetic = _Integers(self, first_c.value) if integer else _Floats(self)

        def cell(t: te.Value, b: te.Value, j: te.Value) -> te.Value:
            keep = arithmetic.gate(totals[t, b, j + units])
            admit = arithmetic.gate(totals[t, b, j + 3 * units]) if shape[2] > 3 * units else arithmetic.one - keep
            return arithmetic.cell(keep, c[t - 1, b, j], admit, totals[t, b, j])

        cells = te.compute(c.shape, cell, name="cell")

        def hidden(t: te.Value, b: te.Value, j: te.Value) -> te.Value:
            return arithmetic.hidden(arithmetic.gate(totals[t, b, j + 2 * units]), cells[t, b, j])

        firsts = [_with_step_axis(first_h.tensor), _with_step_axis(first_c.tensor)]
        return te.scan(firsts, [te.compute(h.shape, hidden, name="hidden"), cells], [h, c])

    def _float_recall(self, h: te.Tensor, weights: Operand) -> _Element:
        if weights.value.dtype == "float32":
            return _products(lambda t, b, k: h[t - 1, b, k], h.shape, weights.tensor, "float32")
        previous = te.compute(h.shape, lambda t, b, k: h[t - 1, b, k], name="previous")
        steps, step = quantize_dynamically(previous, [2], self.asymmetric)
        sums = _products(steps, h.shape, weights.tensor, "int32")
        units = te.constant(np.resize(scales(weights.value), weights.value.shape[0]), "scale")
        return lambda t, b, j: sums(t, b, j).astype("float32") * (step[t, b, 0] * units[j])


def _with_step_axis(state: te.Tensor) -> te.Tensor:
    return te.compute((1, *state.shape), lambda t, b, j: state[b, j], name="first")


def _products(
    state: _Element, shape: tuple[int, ...], weights: te.Tensor, dtype: str, init: te.Tensor | None = None
) -> te.Tensor:
    k = te.reduce_axis(shape[2], name="k")

    def element(t: te.Value, b: te.Value, j: te.Value) -> te.Value:
        return te.sum(
            state(t, b, k).astype(dtype) * weights[j, k].astype(dtype), axis=k, init=init[j] if init else None
        )

    return te.compute((*shape[:2], weights.shape[0]), element, name="sums")


def _integer_recall(h: te.Tensor, state: Value, weights: Operand) -> _Element:
    assert weights.value.data is not None
    offsets = te.constant(-zero_point(state) * weights.value.data.sum(axis=1, dtype=np.int32), "bias")
    sums = _products(lambda t, b, k: h[t - 1, b, k], h.shape, weights.tensor, "int32", offsets)
    multiplier = Multiplier.of(scales(weights.value) * scale(state) / GATE_SCALE)
    return lambda t, b, j: multiplier.apply(sums[t, b, j], j)


@dataclass(frozen=True)
class _Floats:
    lstm: SequenceLstm
    one = 1.0

    def gate(self, total: te.Value) -> te.Value:
        return te.sigmoid(total)

    def cell(self, keep: te.Value, before: te.Value, admit: te.Value, candidate: te.Value) -> te.Value:
        value, clip = keep * before + admit * self.lstm.activation.of(candidate), self.lstm.cell_clip
        return te.clip(value, -clip, clip) if clip > 0 else value

    def hidden(self, show: te.Value, cell: te.Value) -> te.Value:
        return show * self.lstm.activation.of(cell)


@dataclass(frozen=True)
class _Integers:
    """Gates are Q0 in int16. The cell is int16 too, and its scale is a power of two."""

    lstm: SequenceLstm
    cell_value: Value
    one = 2**15 - 1

    @property
    def cell_bits(self) -> int:
        return 15 + round(math.log2(scale(self.cell_value)))

    def gate(self, total: te.Value) -> te.Value:
        return logistic(total, 3)

    def cell(self, keep: te.Value, before: te.Value, admit: te.Value, candidate: te.Value) -> te.Value:
        kept = shift_away(_wide_product(keep, before), 15).astype("int16")
        added = shift_away(_wide_product(admit, tanh(candidate, 3)), 15 + self.cell_bits).astype("int16")
        clip = int(min(self.lstm.cell_clip / float(scale(self.cell_value)), self.one))
        return te.clip(te.sat_add(kept, added), -clip, clip) if clip > 0 else te.sat_add(kept, added)

    def hidden(self, show: te.Value, cell: te.Value) -> te.Value:
        step, zero = self.lstm.hidden
        rescale = Rescale.of(np.float32(2.0**-30 / step), Storage("int8", zero, -128, 127), "double")
        return rescale.apply(_wide_product(show, tanh(cell, self.cell_bits)))


def _wide_product(a: te.Value, b: te.Value) -> te.Value:
    return a.astype("int32") * b.astype("int32")
