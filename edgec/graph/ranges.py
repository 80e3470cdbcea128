"""Bounds the values of each channel by interval arithmetic, to find the channels that no input can change."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgec.graph.evaluate import run_elementwise, run_node
from edgec.graph.model import Graph, Node
from edgec.graph.shape_arithmetic import is_symbolic
from edgec.graph.weighted import BYTE_TYPES, WeightedSum
from edgec.ops.elementwise import Elementwise
from edgec.ops.movement import Concat, Pad, Reshape, Slice, Transpose
from edgec.ops.operator import Value
from edgec.ops.pooling import AveragePool, MaxPool
from edgec.ops.quantized.reduce import QuantizedSum
from edgec.ops.quantized.scaling import Rescale, Storage, product_scale
from edgec.ops.reduction import Reduce
from edgec.ops.resize import Pick

# Stands for infinity: 0 times it is 0, and the least float32 above 0 times it is still beyond every float32.
_UNBOUNDED = 1e150
_LARGEST = float(np.finfo(np.float32).max)
# These give a number for any number. A channel that nobody needs may hold anything but NaN, which zero weights pass on.
_TAME_FUNCTIONS = frozenset(
    {"add", "sub", "mul", "min", "max", "neg", "abs", "clip", "prelu", "leaky_relu", "elu"}
    | {"sigmoid", "tanh", "hard_sigmoid", "hard_swish", "gelu", "gelu_tanh"}
)


@dataclass(frozen=True)
class Range:
    """The least and the greatest stored value of each channel. The last axis of a tensor counts its channels."""

    low: NDArray[np.float64]
    high: NDArray[np.float64]

    @classmethod
    def unknown(cls, value: Value) -> Range:
        low, high = (-_UNBOUNDED, _UNBOUNDED) if value.dtype.is_float else value.dtype.limits
        return cls(np.full(channels(value), float(low)), np.full(channels(value), float(high)))

    @property
    def is_constant(self) -> NDArray[np.bool_]:
        return np.asarray((self.low == self.high) & (np.abs(self.low) <= _LARGEST))


def channels(value: Value) -> int:
    """An axis of an open size counts as one channel."""
    return value.shape[-1] if value.shape and isinstance(value.shape[-1], int) else 1


def is_channelwise(node: Node) -> bool:
    """Whether each output channel comes from the same input channel alone, whatever the number of channels."""
    operator, output = node.operator, node.outputs[0]
    if len(node.outputs) > 1 or not output.shape or any(v.per_axis or not v.size for v in (*node.inputs, output)):
        return False
    if any(is_symbolic(v.shape[-1:]) for v in (*node.inputs, output)):
        return False
    if node.is_elementwise:
        return not isinstance(operator, Elementwise) or operator.function in _TAME_FUNCTIONS
    if not node.inputs or not node.inputs[0].shape or channels(node.inputs[0]) != channels(output):
        return False
    last = len(node.inputs[0].shape) - 1
    match operator:
        case Reduce() | QuantizedSum():
            return last not in operator.axes
        case Slice():
            return operator.spans[last] is None
        case Pad():
            return not any(operator.padding[last])
        case Concat():
            return operator.axis != last
        case Transpose():
            return operator.permutation[last] == last
        case Pick():
            return operator.sources[last] is None
    return isinstance(operator, Reshape | MaxPool | AveragePool)


def channel_ranges(graph: Graph) -> dict[Value, Range]:
    """Ranges of 8-bit and float values. Nothing is known of one that is left out."""
    ranges: dict[Value, Range] = {}
    for node in graph.nodes:
        output = node.outputs[0]
        if output.per_axis or not (output.dtype.is_float or output.dtype in BYTE_TYPES):
            continue
        if layer := WeightedSum.of(node):
            if layer.is_quantized != output.dtype.is_float:
                ranges[output] = _activated(layer, _sums(layer, ranges.get(node.inputs[0])))
        elif is_channelwise(node) and all(value in ranges for value in node.inputs if value.data is None):
            only_moves = isinstance(node.operator, Reshape | Slice | Transpose | Pick)
            if found := ranges.get(node.inputs[0]) if only_moves else _constants_through(node, ranges):
                ranges[output] = found
    return ranges


def _sums(layer: WeightedSum, given: Range | None) -> Range:
    x = given or Range.unknown(layer.node.inputs[0])
    ends, chunks = np.stack([x.low, x.high], axis=-1) - layer.input_zero, []
    for rows, weights in layer.centred():
        parts = np.maximum(weights, 0), np.minimum(weights, 0)
        rising, falling = (part * ends[rows, None] if layer.is_depthwise else part @ ends for part in parts)
        chunks.append(rising + falling[..., ::-1])
    # Padding adds nothing to a sum, so each kind of border has its own interval.
    terms = np.concatenate(chunks).reshape(len(layer.weights), *(mask.shape[1] for mask in layer.borders), 2)
    for mask in layer.borders:
        terms = np.tensordot(terms, mask.astype(np.float64), axes=(1, 1))
    terms = terms.reshape(len(terms), 2, -1)
    return Range(terms[:, 0].min(axis=1) + layer.bias, terms[:, 1].max(axis=1) + layer.bias)


def _activated(layer: WeightedSum, sums: Range) -> Range:
    (x, w), output, operator = layer.node.inputs[:2], layer.node.outputs[0], layer.operator
    if not layer.is_quantized:
        low = np.where(sums.low >= -_LARGEST, np.minimum(sums.low, _LARGEST), -_UNBOUNDED)
        high = np.where(sums.high <= _LARGEST, np.maximum(sums.high, -_LARGEST), _UNBOUNDED)
        return Range(np.clip(low, *operator.clamp), np.clip(high, *operator.clamp))
    storage = Storage.of(output, operator.clamp, operator.rounding)
    rescale = Rescale.of(product_scale(x, w, output, operator.rounding), storage, operator.rounding)
    # Requantisation never falls, so long as nothing overflows.
    is_safe = np.maximum(-sums.low, sums.high) * np.maximum(2 * rescale.scale, 1) < 2**31 - 1
    ends = storage.stored(rescale.steps(np.where(is_safe, [sums.low, sums.high], 0).astype(np.int64)))
    low, high = np.where(is_safe, ends, [[storage.low], [storage.high]]).astype(np.float64)
    return Range(low, high)


def _constants_through(node: Node, ranges: dict[Value, Range]) -> Range | None:
    """Runs a channelwise node on the channels that are constant in all of its inputs, and sees which stay so."""
    count = channels(node.outputs[0])
    given = [ranges[value] for value in node.inputs if value.data is None]
    known = np.all([np.broadcast_to(each.is_constant, count) for each in given], axis=0)
    if (
        not given
        or not known.any()
        or not (node.is_elementwise or all(v.is_fixed for v in (*node.inputs, *node.outputs)))
    ):
        return None
    samples = [
        np.where(ranges[v].is_constant, ranges[v].low, 0).astype(v.dtype) if v.data is None else v.data
        for v in node.inputs
    ]
    if node.is_elementwise:  # one position stands for all
        results = run_elementwise(node, samples)
    else:
        results = run_node(node, [np.broadcast_to(a, v.shape) for a, v in zip(samples, node.inputs, strict=True)])[0]
    results = results.reshape(-1, count).astype(np.float64)
    known &= (results == results[0]).all(axis=0) & np.isfinite(results[0])
    unknown = Range.unknown(node.outputs[0])
    return Range(np.where(known, results[0], unknown.low), np.where(known, results[0], unknown.high))
