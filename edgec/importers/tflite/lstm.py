"""UNIDIRECTIONAL_SEQUENCE_LSTM: one product for all the steps' inputs, and then the recurrence."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgec.importers.limits import check_tensor
from edgec.importers.tflite.layers import add_weighted
from edgec.importers.tflite.site import Site, converts
from edgec.importers.tflite.tensors import Unsupported, quantization_of
from edgec.ops.elementwise import Elementwise
from edgec.ops.matmul import MatMul
from edgec.ops.movement import Slice
from edgec.ops.operator import Quantization, Value
from edgec.ops.quantized.lstm import GATE_SCALE, SequenceLstm
from edgec.ops.quantized.scaling import scale, zero_point

# The first of four inputs, one for each of the file's gates: input, forget, candidate, output.
_INPUT_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES = 1, 5, 12
_STATES = (18, 19)
_EXTRAS = {"peepholes": (9, 10, 11), "a projection": (16, 17), "layer normalisation": (20, 21, 22, 23)}
_HIDDEN = 4  # among the intermediates
_TANH = 4


def _stacked(site: Site, first: int, gates: Sequence[int], shape: tuple[int, ...]) -> Value:
    """The gates' constants as one, with a scale for each row if they are int8."""
    parts = [site.input(first + gate) for gate in gates]
    site.require(all(part.shape == shape for part in parts), f"needs weights of shape {list(shape)} from input {first}")
    data = np.concatenate([site.constant(first + gate, "weights") for gate in gates])
    quantization = None
    if site.same_type(*parts) == "int8":
        site.quantized(*parts)
        quantization = Quantization(np.repeat([scale(part) for part in parts], shape[0]), np.zeros(len(data), np.int32))
    return Value(parts[0].name, data.shape, data.dtype.name, quantization, data)


def _cell(site: Site, x: Value, h: Value, c: Value) -> SequenceLstm:
    tanh = site.option("FusedActivationFunction", 0) == _TANH
    activation = Elementwise("tanh") if tanh or x.dtype == "int8" else Elementwise("clip", site.clamp())
    cell = SequenceLstm(activation, site.option("CellClip", 0.0), site.option("AsymmetricQuantizeInputs", False))
    if x.dtype == "float32":
        site.same_type(x, h, c)
        return cell
    site.quantized(h, c)
    intermediates = site.record.intermediates
    hidden = quantization_of(site.tensors[intermediates[_HIDDEN]]) if len(intermediates) == _HIDDEN + 1 else None
    if hidden is None or (h.dtype, c.dtype) != ("int8", "int16") or not -15.01 < math.log2(scale(c)) < -8.99:
        raise Unsupported(
            "its integer form needs five intermediates, an int8 state, and an int16 cell of range 1 to 64"
        )
    written = replace(h, quantization=hidden)
    site.quantized(written)
    return replace(cell, hidden=(float(scale(written)), zero_point(written)))


@converts("UNIDIRECTIONAL_SEQUENCE_LSTM", ("float32", "int8"))
def _sequence_lstm(site: Site) -> Value:
    for extra, indices in _EXTRAS.items():
        if any(map(site.optional, indices)):
            raise Unsupported(f"a cell with {extra} is not supported")
    x, time_major = site.input(0, rank=3), site.option("TimeMajor", False)
    x = x if time_major else site.transposed(x, (1, 0, 2))
    (steps, batch, depth), units = x.shape, site.input(_INPUT_WEIGHTS + 1, rank=2).shape[0]
    gates = (2, 1, 3, 0) if site.optional(_INPUT_WEIGHTS) else (2, 1, 3)
    weights, bias = _stacked(site, _INPUT_WEIGHTS, gates, (units, depth)), _stacked(site, _BIASES, gates, (units,))
    recurrent = _stacked(site, _RECURRENT_WEIGHTS, gates, (units, units))
    if site.same_type(weights, recurrent) not in ("int8", x.dtype):
        raise Unsupported(f"{weights.dtype} weights are not supported")
    states = [site.input(index) for index in _STATES]
    records = [site.tensors[site.record.inputs[index]] for index in _STATES]
    fits = all(record.is_variable for record in records) and all(state.size == batch * units > 0 for state in states)
    site.require(fits, f"needs two variable tensors of {batch}x{units} as its state")
    cell = _cell(site, x, *states)

    projected = Value(x.name, (steps, batch, len(gates) * units), "float32")
    if x.dtype == "int8":
        projected = replace(projected, dtype="int16", quantization=Quantization(np.array([GATE_SCALE]), np.array([0])))
    product = MatMul(transpose_b=True, rounding="narrow")
    projected = add_weighted(site, product, (x, weights, bias), 0, projected, cell.asymmetric)
    histories = [replace(state, shape=(steps + 1, batch, units), data=None) for state in states]
    check_tensor(x.name, (steps + 1, *projected.shape[1:]), "int32")
    firsts = [site.reshaped(state, (batch, units)) for state in states]
    histories = list(site.builder.add(cell, [projected, recurrent, *firsts], histories, site.record.label))
    for record, state, history in zip(records, states, histories, strict=True):
        last = site.derive(Slice((steps, 0, 0), (1, 1, 1)), [history], (1, batch, units))
        site.variables.write(record, site.reshaped(last, state.shape))
    result = site.derive(Slice((1, 0, 0), (1, 1, 1)), [histories[0]], (steps, batch, units))
    return site.finish(result if time_major else site.transposed(result, (1, 0, 2)))
