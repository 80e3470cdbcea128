"""Removes the channels that the weights prove constant or unused, and rounds channel counts up to whole vectors.

Tensors that channelwise nodes connect form a space, and keep the same channels. A space can change only if dense
layers produce and consume all of it. A dense layer takes a constant input channel into its bias.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from edgec.graph.model import Graph, Node
from edgec.graph.ranges import Range, channel_ranges, channels, is_channelwise
from edgec.graph.rewriting import Rewriter
from edgec.graph.weighted import WeightedSum
from edgec.ops.convolution import Convolution
from edgec.ops.movement import Reshape
from edgec.ops.operator import Value
from edgec.ops.quantized.fixed_point import fits_int32

_MOST_GROWTH = 4 / 3  # of a tensor, for the sake of whole vectors


class PruneChannels(Rewriter):
    """A channel that is kept though nobody needs it may hold anything: every dense reader gives it zero weights."""

    def __init__(self, graph: Graph, lanes: int) -> None:
        super().__init__(graph)
        self.ranges = channel_ranges(graph)
        self.layers = {node: layer for node in graph.nodes if (layer := WeightedSum.of(node))}
        self.passed = {node: self._passed_on(node) for node in graph.nodes}
        self.dense_needs: dict[Node, NDArray[np.bool_]] = {}  # of input channels
        self.needs: dict[Value, NDArray[np.bool_]] = {}
        self._need_whole(*graph.results)
        for node in reversed(graph.nodes):
            self._propagate_needs(node)
        self.kept = self._choose_channels(lanes)

    def _is_dense(self, node: Node) -> bool:
        return node in self.layers and not self.layers[node].is_depthwise and not node.outputs[0].per_axis

    def _passed_on(self, node: Node) -> dict[Value, None]:
        """The inputs whose channels are those of the output, as an ordered set."""
        if node in self.layers:
            return {} if self._is_dense(node) or node.outputs[0].per_axis else {node.inputs[0]: None}
        is_whole = [value for value in node.inputs if value.shape and channels(value) == channels(node.outputs[0])]
        return dict.fromkeys(is_whole) if is_channelwise(node) else {}

    def _need(self, value: Value, mask: NDArray[np.bool_]) -> None:
        self.needs[value] = self.needs[value] | mask if value in self.needs else mask

    def _need_whole(self, *values: Value) -> None:
        for value in values:
            self._need(value, np.ones(channels(value), np.bool_))

    def _propagate_needs(self, node: Node) -> None:
        if self._is_dense(node):
            layer, x = self.layers[node], node.inputs[0]
            needed = self.needs[node.outputs[0]]
            is_weighted = reduce(np.logical_or, (part[needed[rows]].any(axis=(0, 1)) for rows, part in layer.centred()))
            mask = self.dense_needs[node] = is_weighted & ~self._foldable(layer)
            return self._need(x, mask)
        passed = self.passed[node]
        for value in node.inputs:
            if value in passed:
                self._need(value, self.needs[node.outputs[0]])
            else:
                self._need_whole(value)

    def _input_range(self, layer: WeightedSum) -> Range:
        return self.ranges.get(layer.node.inputs[0]) or Range.unknown(layer.node.inputs[0])

    def _foldable(self, layer: WeightedSum) -> NDArray[np.bool_]:
        """The input channels that add the same to every position. Where taps meet padding, that has to be nothing."""
        given = self._input_range(layer)
        is_padded = not all(mask.all() for mask in layer.borders)
        return given.is_constant & (given.low == layer.input_zero) if is_padded else given.is_constant

    def _choose_channels(self, lanes: int) -> dict[Value, NDArray[np.intp]]:
        """For each value that changes, the old channel behind each new one."""
        neighbours: defaultdict[Value, list[Value]] = defaultdict(list)
        free: set[Value] = set()
        for node in self.graph.nodes:
            output, passed = node.outputs[0], self.passed[node]
            for value in passed:
                if value.data is None:
                    neighbours[value].append(output)
                    neighbours[output].append(value)
            readers_adapt = all(r and (self._is_dense(r) or output in self.passed[r]) for r in self.readers[output])
            if (passed or self._is_dense(node)) and readers_adapt:
                free.add(output)
        kept: dict[Value, NDArray[np.intp]] = {}
        seen: set[Value] = set()
        for start in (node.outputs[0] for node in self.graph.nodes if node.outputs[0] not in seen):
            space = [start]
            seen.add(start)
            for value in space:
                space += [other for other in dict.fromkeys(neighbours[value]) if other not in seen]
                seen.update(neighbours[value])
            if free.issuperset(space):
                chosen = _whole_vectors(np.any([self.needs[value] for value in space], axis=0), lanes)
                kept.update(dict.fromkeys(space, chosen) if len(chosen) != channels(start) else {})
        return kept

    def visit(self, node: Node) -> None:
        output, operator = node.outputs[0], node.operator
        kept, inputs = self.kept.get(output), [self.current(value) for value in node.inputs]
        if self._is_dense(node):
            if kept is not None or node.inputs[0] in self.kept or not self.dense_needs[node].all():
                inputs[1:] = self._dense_operands(self.layers[node])
        elif kept is not None and (layer := self.layers.get(node)):
            assert isinstance(operator, Convolution)
            operator, inputs[1:] = replace(operator, groups=len(kept)), layer.operands(layer.weights, layer.bias, kept)
        elif kept is not None:
            for index, old in enumerate(node.inputs):
                if old.data is not None and old in self.passed[node]:
                    inputs[index] = replace(old, shape=(*old.shape[:-1], len(kept)), data=old.data[..., kept])
            operator = Reshape((*output.shape[:-1], len(kept))) if isinstance(operator, Reshape) else operator
        if kept is None:
            self.emit(node, operator, inputs)
        else:
            self.replacements[output] = self.add(operator, inputs, output, node.label)

    def _dense_operands(self, layer: WeightedSum) -> tuple[Value, Value]:
        x, output, folded = layer.node.inputs[0], layer.node.outputs[0], self._foldable(layer)
        offsets = np.where(folded, self._input_range(layer).low - layer.input_zero, 0)
        bias = layer.bias + np.concatenate([part.sum(axis=1) @ offsets for _, part in layer.centred()])
        bias = bias.astype(np.int64) if layer.is_quantized else bias
        if not layer.is_quantized or layer.operator.rounding != "even" or fits_int32(bias):
            bias = bias.astype(layer.bias.dtype)  # wraps, as TFLite's sums do
        sources = self.kept.get(x, np.arange(channels(x)))
        is_read = self.dense_needs[layer.node][sources] & (np.diff(sources, prepend=-1) > 0)
        weights = np.where(is_read, layer.weights[:, :, sources], layer.weight_zeros)
        return layer.operands(weights, bias, self.kept.get(output, np.arange(channels(output))))


def _whole_vectors(needed: NDArray[np.bool_], lanes: int) -> NDArray[np.intp]:
    """The needed channels in order, then the last of them again until the count suits the kernels."""
    chosen = np.flatnonzero(needed) if needed.any() else np.zeros(1, np.intp)
    room = -(-len(needed) // lanes) * lanes
    room = room if room <= _MOST_GROWTH * len(needed) else len(needed)
    count = min(len(chosen) + -len(chosen) % (2 * lanes), room)  # with pairs of vectors, fewer remainders need code
    return np.pad(chosen, (0, count - len(chosen)), mode="edge")
