"""TFLite's LSTM cell: in float, with int8 weights under float activations, and wholly in integers."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edgec import te
from edgec.ir.dtypes import FLOAT32, INT8, INT16, INT32, INT64, DType
from edgec.ops.elementwise import Elementwise, divide
from edgec.ops.operator import Derived, Operand, Value
from edgec.ops.quantized.dynamic import quantize_dynamically
from edgec.ops.quantized.fixed_point import Multiplier
from edgec.ops.quantized.functions import inverse_sqrt, logistic, scaled, shift_away, tanh
from edgec.ops.quantized.scaling import Rescale, Storage
from edgec.ops.recurrent import first_step, history
from edgec.ops.reduction import reduce_over

CANDIDATE, FORGET, OUTPUT, INPUT = range(4)  # the order of the gates; without the last, it is one less FORGET
_Element = Callable[[te.Value, te.Value, te.Value], te.Value]  # of the step, the row of the batch, and the unit


class SequenceLstm(Derived):
    """Outputs: the state and the cell, before the first step and after every step.

    Inputs: the products of the inputs [step, batch, gates * units]; the recurrent weights [gates * units, width]; the
    first state [batch, width] and cell [batch, units]; and then those that `extras` names:

        peepholes [gates * units]         gains, offsets [gates * units] (layer normalisation)
        projection [width, units]         projection_bias [width]

    In an integer cell, a weight's scale is the whole factor from its product to what that product is added to.
    """

    activation: Elementwise  # integers always use tanh
    extras: tuple[str, ...] = ()
    cell_clip: float = 0.0  # as stored, like the next; none if 0
    projection_clip: float = 0.0
    asymmetric: bool = False  # how floats are quantised to meet int8 weights
    hidden: tuple[float, int] = (1.0, 0)  # the scale and zero point of an integer cell's result, before any projection

    def macs(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> int:
        matrices = [value for value in (inputs[1], *inputs[4:]) if len(value.shape) == 2]
        return math.prod(inputs[0].shape[:2]) * sum(matrix.size for matrix in matrices)

    def compute(
        self, products: Operand, weights: Operand, first_h: Operand, first_c: Operand, *others: Operand
    ) -> Sequence[te.Tensor]:
        h, c = history(products, first_h, "h"), history(products, first_c, "c")
        extras, units = dict(zip(self.extras, others, strict=True)), c.shape[2]
        arithmetic = (_Integers if h.dtype == INT8 else _Floats)(self, extras, first_h.value, first_c.value)
        recalled = arithmetic.product(lambda t, b, k: h[t - 1, b, k], h.shape, weights, first_h.value.zero_point)
        totals = te.compute(
            (*h.shape[:2], weights.shape[0]),
            lambda t, b, j: arithmetic.add(products[t - 1, b, j], recalled(t, b, j)),
            name="gates",
        )

        def gate(number: int, seen: _Element) -> _Element:
            """Before its activation. `seen` is the cell that a peephole shows it."""

            def total(t: te.Value, b: te.Value, j: te.Value) -> te.Value:
                row = j + number * units
                if "peepholes" in extras and number != CANDIDATE:
                    return arithmetic.add(totals[t, b, row], arithmetic.peep(seen(t, b, j), row))
                return totals[t, b, row]

            return (
                arithmetic.normalized(te.compute(c.shape, total, "gate"), number * units)
                if "gains" in extras
                else total
            )

        def before(t: te.Value, b: te.Value, j: te.Value) -> te.Value:
            return c[t - 1, b, j]

        gates = {n: gate(n, before) for n in (CANDIDATE, FORGET, INPUT) if n * units < totals.shape[2]}

        def cell(*at: te.Value) -> te.Value:
            keep = arithmetic.logistic(gates[FORGET](*at))
            admit = arithmetic.logistic(gates[INPUT](*at)) if INPUT in gates else arithmetic.one - keep
            return _clipped(arithmetic.cell(keep, before(*at), admit, gates[CANDIDATE](*at)), self.cell_clip)

        cells = te.compute(c.shape, cell, name="cell")
        show = gate(OUTPUT, cells)
        state = hidden = te.compute(
            c.shape, lambda *at: arithmetic.hidden(arithmetic.logistic(show(*at)), cells[at]), "hidden"
        )
        if "projection" in extras:
            projected = arithmetic.projected(hidden)
            state = te.compute(h.shape, lambda *at: _clipped(projected(*at), self.projection_clip), name="projected")
        return te.scan([first_step(first_h), first_step(first_c)], [state, cells], [h, c])


def _clipped(value: te.Value, bound: float) -> te.Value:
    return te.clip(value, -bound, bound) if bound > 0 else value


def _sums(
    x: _Element, shape: tuple[int, ...], weights: te.Tensor, dtype: DType, init: te.Tensor | None = None
) -> te.Tensor:
    k = te.reduce_axis(shape[2], name="k")

    def element(t: te.Value, b: te.Value, j: te.Value) -> te.Value:
        return te.sum(x(t, b, k).astype(dtype) * weights[j, k].astype(dtype), axis=k, init=init[j] if init else None)

    return te.compute((*shape[:2], weights.shape[0]), element, name="sums")


def _wide_product(a: te.Value, b: te.Value) -> te.Value:
    return a.astype(INT32) * b.astype(INT32)


@dataclass(frozen=True)
class _Arithmetic:
    lstm: SequenceLstm
    extras: Mapping[str, Operand]
    state_value: Value
    cell_value: Value


class _Floats(_Arithmetic):
    one = 1.0

    def product(self, x: _Element, shape: tuple[int, ...], weights: Operand, zero: int = 0) -> _Element:
        if weights.dtype == FLOAT32:
            return _sums(x, shape, weights, FLOAT32)
        steps, step = quantize_dynamically(te.compute(shape, x, name="operand"), [2], self.lstm.asymmetric)
        sums, units = _sums(steps, shape, weights, INT32), te.constant(weights.value.scales, "scale")
        return lambda t, b, j: sums[t, b, j].astype(FLOAT32) * (step[t, b, 0] * units[j])

    def add(self, a: te.Value, b: te.Value) -> te.Value:
        return a + b

    def peep(self, cell: te.Value, row: te.Value) -> te.Value:
        weights = self.extras["peepholes"].value
        assert weights.data is not None
        return cell * te.constant(weights.data * weights.scales, "peepholes")[row]

    def normalized(self, gate: te.Tensor, start: int) -> _Element:
        share, gains, offsets = 1 / gate.shape[2], self.extras["gains"], self.extras["offsets"]
        total = reduce_over(te.sum, gate.__getitem__, gate.shape, [2], "total")
        centred = te.compute(gate.shape, lambda t, b, j: gate[t, b, j] - total[t, b, 0] * share, name="centred")
        squares = reduce_over(te.sum, lambda at: centred[at] * centred[at], gate.shape, [2], "squares")
        factor = te.compute(total.shape, lambda *at: 1 / te.sqrt(squares[at] * share + 1e-8), name="factor")
        return lambda t, b, j: centred[t, b, j] * factor[t, b, 0] * gains[j + start] + offsets[j + start]

    def logistic(self, total: te.Value) -> te.Value:
        return te.sigmoid(total)

    def cell(self, keep: te.Value, before: te.Value, admit: te.Value, candidate: te.Value) -> te.Value:
        return keep * before + admit * self.lstm.activation.of(candidate)

    def hidden(self, show: te.Value, cell: te.Value) -> te.Value:
        return show * self.lstm.activation.of(cell)

    def projected(self, hidden: te.Tensor) -> _Element:
        product, bias = (
            self.product(hidden, hidden.shape, self.extras["projection"]),
            self.extras.get("projection_bias"),
        )
        return lambda t, b, j: product(t, b, j) + bias[j] if bias else product(t, b, j)


class _Integers(_Arithmetic):
    """Gates are int16: Q3 before their activation, and Q0 after. The cell is int16, and its scale a power of two."""

    one = 2**15 - 1

    @property
    def cell_bits(self) -> int:
        return 15 + round(math.log2(self.cell_value.scale))

    def product(
        self, x: _Element, shape: tuple[int, ...], weights: Operand, zero: int, bias: Operand | None = None
    ) -> _Element:
        assert weights.value.data is not None
        offsets = -zero * weights.value.data.sum(axis=1, dtype=np.int32) + (bias.value.data if bias else 0)
        sums = _sums(x, shape, weights, INT32, te.constant(offsets, "bias"))
        multiplier = Multiplier.of(weights.value.scales)
        return lambda t, b, j: multiplier.apply(sums[t, b, j], j)

    def add(self, a: te.Value, b: te.Value) -> te.Value:
        return te.sat_cast(a + b, INT16)

    def peep(self, cell: te.Value, row: te.Value) -> te.Value:
        weights = self.extras["peepholes"]
        return Multiplier.of(weights.value.scales).apply(_wide_product(weights[row], cell), row)

    def normalized(self, gate: te.Tensor, start: int) -> _Element:
        """The mean, and each deviation from it, have 10 more bits than the gate."""
        units, gains, offsets = gate.shape[2], self.extras["gains"], self.extras["offsets"]
        gain_scale = gains.value.scales[start]
        total = reduce_over(te.sum, lambda at: gate[at].astype(INT64), gate.shape, [2], "total")
        squares = reduce_over(
            te.sum, lambda at: _wide_product(gate[at], gate[at]).astype(INT64), gate.shape, [2], "squares"
        )
        mean = te.compute(total.shape, lambda *at: divide(total[at] << 10, te.const(units, INT64)), name="mean")

        def inverse_deviation(*at: te.Value) -> tuple[te.Value, te.Value]:
            variance = (squares[at] * (2**20 // units) - mean[at] * mean[at] >> 20).astype(INT32)
            return inverse_sqrt(te.if_then_else(variance < 1, min(max(1, int(10000 * gain_scale)), 2**30), variance))

        factor, shift = te.compute(total.shape, inverse_deviation, name="inverse_deviation")
        multiplier = Multiplier.of(gain_scale * 2**12)

        def element(t: te.Value, b: te.Value, j: te.Value) -> te.Value:
            deviation = (gate[t, b, j].astype(INT32) << 10) - mean[t, b, 0].astype(INT32)
            weighted = scaled(deviation, factor[t, b, 0], -shift[t, b, 0]) * gains[j + start] + offsets[j + start]
            return te.sat_cast(multiplier.apply(shift_away(weighted, 10)), INT16)

        return element

    def logistic(self, total: te.Value) -> te.Value:
        return logistic(total, 3)

    def cell(self, keep: te.Value, before: te.Value, admit: te.Value, candidate: te.Value) -> te.Value:
        kept = shift_away(_wide_product(keep, before), 15).astype(INT16)
        return te.sat_add(kept, shift_away(_wide_product(admit, tanh(candidate, 3)), 15 + self.cell_bits).astype(INT16))

    def hidden(self, show: te.Value, cell: te.Value) -> te.Value:
        step, zero = self.lstm.hidden
        rescale = Rescale.of(np.float32(2.0**-30 / step), Storage(INT8, zero, -128, 127), "double")
        return rescale.apply(_wide_product(show, tanh(cell, self.cell_bits)))

    def projected(self, hidden: te.Tensor) -> _Element:
        weights, bias = self.extras["projection"], self.extras.get("projection_bias")
        product = self.product(hidden, hidden.shape, weights, self.lstm.hidden[1], bias)
        return lambda t, b, j: Storage.of(self.state_value).store(product(t, b, j))
