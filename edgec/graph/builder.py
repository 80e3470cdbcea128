"""Builds a graph node by node, folding what is constant on the way."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgec.graph.evaluate import run_node
from edgec.graph.model import Graph, Node, State
from edgec.ops.movement import Reshape, Transpose
from edgec.ops.operator import Operator, Value

_LARGE_BYTES = 1 << 22
_MOST_GROWTH = 8


class GraphBuilder:
    def __init__(self) -> None:
        self._nodes: list[Node] = []
        self._producers: dict[Value, Node] = {}

    def add(
        self, operator: Operator, inputs: Sequence[Value], outputs: Sequence[Value], label: str, *, fold: bool = True
    ) -> tuple[Value, ...]:
        """Adds a node, and returns the values that stand for `outputs` from here on.

        Those are constants, and no node is added, when `fold` is set and the outputs depend on no input of the model.
        """
        node = Node(operator, tuple(inputs), tuple(outputs), label)
        if fold and not any(value.size for value in outputs):
            return tuple(replace(value, data=np.zeros(value.shape, value.dtype)) for value in outputs)
        if fold and all(value.data is not None for value in inputs) and not _blows_up(node):
            return _folded(node)
        self._nodes.append(node)
        self._producers.update(dict.fromkeys(outputs, node))
        return node.outputs

    def producer(self, value: Value) -> Node | None:
        return self._producers.get(value)

    def finish(self, inputs: Sequence[Value], outputs: Sequence[Value], states: Sequence[State] = ()) -> Graph:
        """The graph, without the nodes that no output or state needs."""
        needed = {*outputs, *(state.after for state in states)}
        alive = []
        for node in reversed(self._nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                alive.append(node)
        return Graph(tuple(inputs), tuple(outputs), tuple(reversed(alive)), tuple(states))


def _blows_up(node: Node) -> bool:
    """A large tensor that is broadcast from a small one is not worth its room in the library."""
    before, after = (sum(value.nbytes for value in values) for values in (node.inputs, node.outputs))
    return after > max(_LARGE_BYTES, _MOST_GROWTH * before)


def _folded(node: Node) -> tuple[Value, ...]:
    arrays = [value.data for value in node.inputs if value.data is not None]
    match node.operator:  # these two move whole weight matrices, which need not be copied
        case Reshape():
            results = [arrays[0].reshape(node.outputs[0].shape)]
        case Transpose(permutation):
            results = [arrays[0].transpose(permutation)]
        case _:
            results = run_node(node, arrays)
    return tuple(replace(value, data=data) for value, data in zip(node.outputs, results, strict=True))
