"""The float recurrent cells, with ONNX's order of gates.

The first three inputs are the projected inputs [step, batch, gates * hidden], which hold their bias; the recurrent
weights [gates * hidden, hidden]; and the first hidden state [batch, hidden]. Each output is a state before the first
step and after every step: [steps + 1, batch, hidden].
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from edgec import te
from edgec.ir.dtypes import FLOAT32, INT16, INT32
from edgec.ops.elementwise import Elementwise
from edgec.ops.operator import Derived, Operand, Value
from edgec.ops.reduction import reduce_over

Element = Callable[[te.Value, te.Value, te.Value], te.Value]  # of the step, the row of the batch, and the unit


class _Cell(Derived):
    activations: tuple[Elementwise, ...]
    clip: float = math.inf  # bounds the input of each gate's activation

    def macs(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> int:
        return inputs[0].size * inputs[1].shape[1]

    def _gate(self, activation: int, x: te.Value) -> te.Value:
        return self.activations[activation].of(Elementwise("clip", (-self.clip, self.clip)).of(x))


def history(x: te.Tensor, initial: te.Tensor, name: str) -> te.Tensor:
    """Stands for a state before the first of x's steps and after each."""
    return te.placeholder((x.shape[0] + 1, *initial.shape), initial.dtype, name)


def first_step(initial: te.Tensor) -> te.Tensor:
    return te.compute((1, *initial.shape), lambda t, b, j: initial[b, j], name="first")


def _weighted(state: te.Tensor, x: Element, weights: te.Tensor, rows: range, init: Element) -> te.Tensor:
    """At every step, `init` plus the product of x with some rows of the weights."""
    k = te.reduce_axis(weights.shape[1], name="k")

    def element(t: te.Value, b: te.Value, j: te.Value) -> te.Value:
        return te.sum(x(t, b, k) * weights[j + rows.start, k], axis=k, init=init(t, b, j + rows.start))

    return te.compute((*state.shape[:2], len(rows)), element, name="gates")


def _previous(tensor: te.Tensor) -> Element:
    """The state of the step before; or, since step 0 is the first state, this step's row of the projected inputs."""
    return lambda t, b, j: tensor[t - 1, b, j]


def _weighted_in_bytes(h: te.Tensor, weights: Operand, x: te.Tensor) -> te.Tensor:
    """The gates' sums, with the state of the step before quantised as ONNX's DynamicQuantizeLinear does it."""
    low = reduce_over(te.min, lambda at: te.minimum(_previous(h)(*at), 0), h.shape, [1, 2], "low")
    high = reduce_over(te.max, lambda at: te.maximum(_previous(h)(*at), 0), h.shape, [1, 2], "high")
    scale = te.compute(
        low.shape, lambda *at: te.if_then_else(high[at] > low[at], (high[at] - low[at]) / 255, 1), "scale"
    )

    def centred(t: te.Value, b: te.Value, j: te.Value) -> te.Value:
        least = te.round(low[t, 0, 0] / scale[t, 0, 0])
        return te.clip(te.round(h[t - 1, b, j] / scale[t, 0, 0]), least, least + 255).astype(INT32).astype(INT16)

    steps, k, units = te.compute(h.shape, centred, "steps"), te.reduce_axis(h.shape[2]), weights.value.scales
    shape = (*h.shape[:2], weights.shape[0])
    sums = te.compute(
        shape, lambda t, b, j: te.sum(steps[t, b, k].astype(INT32) * weights[j, k].astype(INT32), k), "sums"
    )

    def element(t: te.Value, b: te.Value, j: te.Value) -> te.Value:
        return x[t - 1, b, j] + sums[t, b, j].astype(FLOAT32) * (scale[t, 0, 0] * te.constant(units, "units")[j])

    return te.compute(shape, element, name="gates")


class RNN(_Cell):
    def compute(self, x: Operand, weights: Operand, initial: Operand) -> Sequence[te.Tensor]:
        h = history(x, initial, "h")
        sums = _weighted(h, _previous(h), weights, range(weights.shape[0]), _previous(x))
        update = te.compute(h.shape, lambda t, b, j: self._gate(0, sums[t, b, j]), name="hidden")
        return [te.scan(first_step(initial), update, h)]


class GRU(_Cell):
    """Gates: update, reset, candidate. The fourth input is the recurrent bias [3 * hidden]."""

    linear_before_reset: bool = False

    def compute(self, x: Operand, weights: Operand, initial: Operand, bias: Operand) -> Sequence[te.Tensor]:
        h, size = history(x, initial, "h"), weights.shape[1]

        def biased(t: te.Value, b: te.Value, j: te.Value) -> te.Value:
            return bias[j]

        sums = _weighted(h, _previous(h), weights, range((3 if self.linear_before_reset else 2) * size), biased)

        def gate(number: int, t: te.Value, b: te.Value, j: te.Value) -> te.Value:
            return self._gate(0, x[t - 1, b, j + number * size] + sums[t, b, j + number * size])

        if not self.linear_before_reset:
            reset = te.compute(h.shape, lambda t, b, j: gate(1, t, b, j) * h[t - 1, b, j], name="reset")
            late = _weighted(h, reset, weights, range(2 * size, 3 * size), biased)

        def hidden(t: te.Value, b: te.Value, j: te.Value) -> te.Value:
            recalled = gate(1, t, b, j) * sums[t, b, j + 2 * size] if self.linear_before_reset else late[t, b, j]
            candidate, keep = self._gate(1, x[t - 1, b, j + 2 * size] + recalled), gate(0, t, b, j)
            return (1 - keep) * candidate + keep * h[t - 1, b, j]

        return [te.scan(first_step(initial), te.compute(h.shape, hidden, name="hidden"), h)]


class LSTM(_Cell):
    """Gates: input, output, forget, candidate. Outputs: the hidden state and the cell.

    The fourth input is the first cell, and a fifth may hold the peepholes [3 * hidden].
    """

    couple_gates: bool = False  # the forget gate is one less the input gate

    def compute(
        self, x: Operand, weights: Operand, initial_h: Operand, initial_c: Operand, *peepholes: Operand
    ) -> Sequence[te.Tensor]:
        h, c, size = history(x, initial_h, "h"), history(x, initial_c, "c"), weights.shape[1]
        if weights.dtype.is_float:
            sums = _weighted(h, _previous(h), weights, range(4 * size), _previous(x))
        else:
            sums = _weighted_in_bytes(h, weights, x)

        def gate(number: int, seen: te.Value, t: te.Value, b: te.Value, j: te.Value) -> te.Value:
            total = sums[t, b, j + number * size]
            return self._gate(0, total + peepholes[0][j + number * size] * seen if peepholes else total)

        def cell(t: te.Value, b: te.Value, j: te.Value) -> te.Value:
            before = c[t - 1, b, j]
            admit = gate(0, before, t, b, j)
            keep = 1 - admit if self.couple_gates else gate(2, before, t, b, j)
            return keep * before + admit * self._gate(1, sums[t, b, j + 3 * size])

        cells = te.compute(c.shape, cell, name="cell")

        def hidden(t: te.Value, b: te.Value, j: te.Value) -> te.Value:
            return gate(1, cells[t, b, j], t, b, j) * self.activations[2].of(cells[t, b, j])

        updates = [te.compute(h.shape, hidden, name="hidden"), cells]
        return te.scan([first_step(initial_h), first_step(initial_c)], updates, [h, c])
