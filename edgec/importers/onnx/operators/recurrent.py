"""RNN, GRU and LSTM. The inputs of all steps are multiplied at once, and only the recurrence runs step by step."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec.graph.builder import Form
from edgec.importers.onnx.call import Call
from edgec.importers.onnx.operators.arithmetic import FUNCTIONS
from edgec.importers.onnx.operators.integer_products import matmul_integer
from edgec.importers.onnx.operators.quantizers import dynamic_quantize_linear
from edgec.importers.onnx.table import MICROSOFT, translates
from edgec.ir.dtypes import FLOAT32, INT8, INT16, INT32
from edgec.ops.elementwise import Elementwise
from edgec.ops.matmul import MatMul
from edgec.ops.operator import Operator, Quantization, Value
from edgec.ops.recurrent import GRU, LSTM, RNN
from edgec.ops.shapes import Span, Unsupported, require

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_DEFAULT_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_ACTIVATIONS = {
    name.lower(): FUNCTIONS[name]
    for name in ("Sigmoid", "Tanh", "HardSigmoid", "LeakyRelu", "Elu", "Softsign", "Softplus")
}


@translates(MICROSOFT + "DynamicQuantizeLSTM", note="Constant weights. Every sequence has the full length.")
def quantized_lstm(node: Call) -> list[Value]:
    """Its weights are transposed, and the inputs and each hidden state are quantised to meet them."""
    require(all(x.dtype == FLOAT32 for x in map(node.optional, (0, 3, 5, 6, 7, 8, 10)) if x), "its types do not match")
    weights, scales = [], []
    for position, first in ((1, 8), (2, 10)):
        stored, scale, zero = (node.constant(n, "weights") for n in (position, first, first + 1))
        require(stored.ndim == 3 and stored.dtype == zero.dtype and stored.itemsize == 1, "its weights must be bytes")
        require(
            {scale.shape, zero.shape} <= {stored.shape[:1], stored.shape[::2]}, "its scales do not suit its weights"
        )
        centred = stored.transpose(0, 2, 1).astype(np.int16) - zero.reshape(len(zero), -1, 1)
        weights.append(node.literal(centred, INT8 if np.array_equal(centred, centred.astype(np.int8)) else INT16))
        scales.append(np.broadcast_to(scale.reshape(len(scale), -1), stored.shape[::2]))
    return recurrent(node.given(node.input(), *weights, *node.inputs[3:8]).at("LSTM", node.name), scales)


def _projected(node: Call, rows: Value, weights: Value, bias: Value, scales: NDArray[Any] | None) -> Value:
    if scales is None:
        return node.emit(MatMul(transpose_b=True), rows, weights, bias)
    stored, scale, zero = dynamic_quantize_linear(node.given(rows))
    if weights.dtype == INT8:
        sums = matmul_integer(node.given(stored, node.transpose(weights, (1, 0)), zero))
    else:
        steps = node.apply("sub", node.cast(stored, INT16), node.cast(zero, INT16))
        sums = node.emit(MatMul(transpose_b=True), steps, weights, like=Form(INT32))
    return node.apply(
        "add", node.apply("mul", node.cast(sums, FLOAT32), node.apply("mul", scale, node.literal(scales))), bias
    )


@translates(*_GATES, note="Every sequence of the batch has the full length.")
def recurrent(node: Call, scales: Sequence[NDArray[Any]] = ()) -> list[Value]:
    """`scales` are those of integer weights: the inputs' and the recurrent ones, for each direction and row."""
    batch_first = bool(node.integer("layout", 0))

    def swapped(x: Value) -> Value:
        return node.transpose(x, (1, 0, 2)) if batch_first else x

    x, hidden = swapped(node.input(0, [3])), node.input(2, [3]).shape[2]
    (steps, batch, features), width = x.shape, _GATES[node.label] * hidden
    direction = node.choice("direction", "forward", "reverse", "bidirectional")
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    require(hidden == node.integer("hidden_size", hidden) > 0, "its hidden_size is not that of its weights")
    if node.optional(4) and (node.constant(4, "sequence_lens") != steps).any():
        raise Unsupported("every sequence must have the full length")

    def parameter(position: int, shape: tuple[int, ...], side: int) -> Value:
        """An input's part for one direction; zeros if the node leaves it out."""
        if node.optional(position) is None:
            return node.filled(shape, 0, x.dtype)
        value = swapped(node.input(position, [3])) if position in (5, 6) else node.input(position)
        fits = value.shape == (len(backwards), *shape)
        require(fits, f"its input {position} cannot have the shape {list(value.shape)}")
        return node.reshape(node.slice(value, {0: Span(side, 1)}), shape)

    sequences, finals = [], []
    for side, (backward, activations) in enumerate(zip(backwards, _activations(node, len(backwards)), strict=True)):
        bias, state_bias = node.split(parameter(3, (2 * width,), side), 0, [width, width])
        if node.label != "GRU":
            bias = node.apply("add", bias, state_bias)
        order = {0: slice(None, None, -1 if backward else 1)}
        rows, weights = node.reshape(node.slice(x, order), (-1, features)), parameter(1, (width, features), side)
        projected = _projected(node, rows, weights, bias, scales[0][side] if scales else None)
        recalling = parameter(2, (width, hidden), side)
        if scales:
            recalling = replace(recalling, quantization=Quantization(scales[1][side], np.zeros(1, np.int32)))
        inputs = [node.reshape(projected, (steps, batch, width)), recalling, parameter(5, (batch, hidden), side)]
        if node.label != "RNN":
            inputs.append(state_bias if node.label == "GRU" else parameter(6, (batch, hidden), side))
        if node.optional(7):
            inputs.append(parameter(7, (3 * hidden,), side))
        states = node.emit_all(_cell(node, activations), *inputs)
        sequence = node.slice(states[0], {0: slice(None, 0, -1) if backward else slice(1, None)})
        sequences.append(node.unsqueeze(sequence, [1]))
        finals.append([node.slice(state, {0: Span(steps, 1)}) for state in states])
    y = node.concat(sequences, 1)
    last = [swapped(node.concat(parts, 0)) for parts in zip(*finals, strict=True)]
    return [node.transpose(y, (2, 0, 1, 3)) if batch_first else y, *last]


def _cell(node: Call, activations: tuple[Elementwise, ...]) -> Operator:
    clip = node.real("clip", math.inf)
    require(clip > 0, "its clip must be above 0")
    if node.label == "LSTM":
        return LSTM(activations, clip, couple_gates=bool(node.integer("input_forget", 0)))
    if node.label == "GRU":
        return GRU(activations, clip, linear_before_reset=bool(node.integer("linear_before_reset", 0)))
    return RNN(activations, clip)


def _activations(node: Call, directions: int) -> list[tuple[Elementwise, ...]]:
    """For each direction. The lists of alphas and betas have entries only for the functions that take them."""
    defaults = _DEFAULT_ACTIVATIONS[node.label]
    names = node.several("activations", str, defaults * directions)
    require(len(names) >= len(defaults) * directions, f"it needs {len(defaults) * directions} activations")
    given = {key: iter(node.several(f"activation_{key}", float, ())) for key in ("alpha", "beta")}
    functions = []
    for name in names:
        if name.lower() == "relu":
            functions.append(Elementwise("clip", (0, math.inf)))
        elif name.lower() in _ACTIVATIONS:
            function, parameters = _ACTIVATIONS[name.lower()]
            functions.append(
                Elementwise(function, tuple(next(given[key], default) for key, default in parameters.items()))
            )
        else:
            raise Unsupported(f"the activation {name!r} is not implemented")
    return [tuple(functions[side * len(defaults) : (side + 1) * len(defaults)]) for side in range(directions)]
