"""UNIDIRECTIONAL_SEQUENCE_LSTM: one product for all the steps' inputs, and then the recurrence."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgec.graph.builder import Form
from edgec.importers.tflite.layers import add_weighted
from edgec.importers.tflite.site import Site, converts
from edgec.importers.tflite.tensors import declared_value
from edgec.ir.dtypes import FLOAT32, INT8, INT16, INT32, DType
from edgec.ops.elementwise import Elementwise
from edgec.ops.matmul import MatMul
from edgec.ops.operator import Quantization, Value
from edgec.ops.quantized.lstm import SequenceLstm
from edgec.ops.shapes import Span, Unsupported, require

# Where the file keeps each gate's operands, in the order of `SequenceLstm`'s gates.
_INPUT_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES, _GAINS = (3, 2, 4, 1), (7, 6, 8, 5), (14, 13, 15, 12), (22, 21, 23, 20)
_PEEPHOLES = (10, 10, 11, 9)  # the candidate has none, and its place is only filled
_PROJECTION, _PROJECTION_BIAS, _STATES = 16, 17, (18, 19)
_GATE_INTERMEDIATES, _HIDDEN_INTERMEDIATE = (2, 1, 3, 0), 4
_TANH = 4


def _symmetric(scale_of_each: ArrayLike) -> Quantization:
    array = np.atleast_1d(np.asarray(scale_of_each, np.float32))
    return Quantization(array, np.zeros(array.size, np.int32))


def _stacked(site: Site, indices: Sequence[int], shape: tuple[int, ...], dtype: DType) -> Value:
    """The gates' constants as one, with a scale for each row if they are quantised."""
    parts = [site.input(index) for index in indices]
    require(all(part.shape == shape for part in parts), f"it needs the shape {list(shape)} in inputs {indices}")
    if site.same_type(*parts) != dtype:
        raise Unsupported(f"{parts[0].dtype} weights are not supported where {dtype} is expected")
    data, quantization = np.concatenate([site.constant(index, "weights") for index in indices]), None
    if dtype in (INT8, INT16):
        site.quantized(*parts)
        quantization = _symmetric(np.repeat([part.scale for part in parts], shape[0]))
    return Value(parts[0].name, data.shape, dtype, quantization, data)


def _constants(site: Site, x: Value, units: int, width: int) -> dict[str, Value]:
    """All but the first two by the names that `SequenceLstm` knows."""
    gates, integer = 4 if site.optional(_INPUT_WEIGHTS[-1]) else 3, x.dtype == INT8
    weight_type = INT8 if integer or site.input(_INPUT_WEIGHTS[0]).dtype == INT8 else FLOAT32
    bias_type = INT32 if integer else FLOAT32
    layouts = {
        "weights": (_INPUT_WEIGHTS, (units, x.shape[2]), weight_type),
        "recurrent": (_RECURRENT_WEIGHTS, (units, width), weight_type),
        "offsets": (_BIASES, (units,), bias_type),
    }
    optional = {
        "peepholes": (_PEEPHOLES, (units,), INT16 if integer else weight_type),
        "gains": (_GAINS, (units,), INT16 if integer else FLOAT32),
        "projection": ((_PROJECTION,), (width, units), weight_type),
        "projection_bias": ((_PROJECTION_BIAS,), (width,), bias_type),
    }
    given = [*layouts.items(), *(entry for entry in optional.items() if site.optional(entry[1][0][0]))]
    require(width == units or site.optional(_PROJECTION), f"it has {units} units and a state of {width}")
    return {name: _stacked(site, indices[:gates], shape, dtype) for name, (indices, shape, dtype) in given}


def _in_integers(
    site: Site, cell: SequenceLstm, constants: dict[str, Value], x: Value, h: Value, c: Value
) -> SequenceLstm:
    """Gives each weight its whole factor as its scale. Here the reference multiplies scales in float32."""
    site.quantized(x, h, c)
    intermediates = site.record.intermediates
    if len(intermediates) != 5 or (h.dtype, c.dtype) != (INT8, INT16) or not -15.01 < math.log2(c.scale) < -8.99:
        raise Unsupported(
            "its integer form needs five intermediates, an int8 state, and an int16 cell of range 1 to 64"
        )
    if "peepholes" in constants and h.size != c.size:
        raise Unsupported("integer peepholes are not supported with a projection to another width")

    def intermediate(index: int) -> Value:
        site.quantized(value := declared_value(site.tensors[intermediates[index]]))
        return value

    hidden, rows = intermediate(_HIDDEN_INTERMEDIATE), constants["weights"].shape[0]
    gate_scales: NDArray[Any] = np.full(rows, 2**-12, np.float32)
    if "gains" in constants:
        gates = _GATE_INTERMEDIATES[: 4 if site.optional(_INPUT_WEIGHTS[-1]) else 3]
        gate_scales = np.repeat([intermediate(index).scale for index in gates], rows // len(gates))
    sides = {"weights": (x, gate_scales), "recurrent": (h, gate_scales), "peepholes": (c, gate_scales)}
    for name, (operand, result) in {**sides, "projection": (hidden, h.scales)}.items():
        if name in constants:
            factors = constants[name].scales * operand.scale / result
            constants[name] = replace(constants[name], quantization=_symmetric(factors))
    # Ahead of a projection, the reference stores the result with the zero point negated.
    zero = -hidden.zero_point if "projection" in constants else hidden.zero_point
    return replace(
        cell,
        cell_clip=int(min(max(cell.cell_clip, 0) / float(c.scale), 2**15 - 1)),
        projection_clip=int(min(max(cell.projection_clip, 0) / float(h.scale), 127)),
        hidden=(float(hidden.scale), zero),
    )


def _input_products(site: Site, x: Value, weights: Value, bias: Value | None, asymmetric: bool) -> Value:
    products = Value(x.name, (), FLOAT32)
    if x.dtype == INT8:  # the weights' scales hold the whole factor
        x = site.reshape(x, x.shape, Form(INT8, Quantization(np.ones(1), np.array([x.zero_point]))))
        products = Value(x.name, (), INT16, _symmetric(1))
    return add_weighted(site, MatMul(transpose_b=True), x, weights, bias, products, asymmetric)


@converts("UNIDIRECTIONAL_SEQUENCE_LSTM", (FLOAT32, INT8))
def _sequence_lstm(site: Site) -> Value:
    x, time_major = site.input(0, [3]), site.option("TimeMajor", False)
    x = x if time_major else site.transpose(x, (1, 0, 2))
    (steps, batch, _), (units, width) = x.shape, site.input(_RECURRENT_WEIGHTS[0], [2]).shape
    constants = _constants(site, x, units, width)
    h, c = map(site.input, _STATES)
    records = [site.tensors[site.record.inputs[index]] for index in _STATES]
    fits = all(record.is_variable for record in records) and (h.size, c.size) == (batch * width, batch * units)
    require(fits and h.size and c.size, f"it needs variable tensors of {batch}x{width} and {batch}x{units}")
    tanh = site.option("FusedActivationFunction", 0) == _TANH or x.dtype == INT8
    cell = SequenceLstm(
        Elementwise("tanh") if tanh else Elementwise("clip", site.clamp()),
        cell_clip=site.option("CellClip", 0.0),
        projection_clip=site.option("ProjClip", 0.0),
        asymmetric=site.option("AsymmetricQuantizeInputs", False),
    )
    if x.dtype == INT8:
        cell = _in_integers(site, cell, constants, x, h, c)
    else:
        site.same_type(x, h, c)
    bias = None if "gains" in constants else constants.pop("offsets")  # it follows a normalisation
    products = _input_products(site, x, constants.pop("weights"), bias, cell.asymmetric)
    firsts = site.reshape(h, (batch, width)), site.reshape(c, (batch, units))
    inputs = [products, constants.pop("recurrent"), *firsts, *constants.values()]
    histories = site.emit_all(replace(cell, extras=tuple(constants)), *inputs, like=firsts)
    for record, state, history in zip(records, (h, c), histories, strict=True):
        site.variables.write(record, site.reshape(site.slice(history, {0: Span(steps, 1)}), state.shape))
    result = site.slice(histories[0], {0: Span(1, steps)})
    return result if time_major else site.transpose(result, (1, 0, 2))
