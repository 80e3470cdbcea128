"""The frame of a pass: it copies a graph node by node, and the pass changes what it knows how to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgec.graph.builder import GraphBuilder
from edgec.graph.model import Graph, Node
from edgec.ops.movement import Reshape
from edgec.ops.operator import Operator, Quantization, Value


class Rewriter:
    """As it stands, it folds constants and drops dead nodes. A pass overrides `visit`."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.readers = graph.readers()
        self.builder = GraphBuilder()
        self.replacements: dict[Value, Value] = {}

    def run(self) -> Graph:
        for node in self.graph.nodes:
            self.visit(node)
        outputs = [self._as_port(value) for value in self.graph.outputs]
        states = [replace(state, after=self.current(state.after)) for state in self.graph.states]
        return self.builder.finish(self.graph.inputs, outputs, states)

    def visit(self, node: Node) -> None:
        self.emit(node, node.operator, [self.current(value) for value in node.inputs])

    def current(self, value: Value) -> Value:
        """What stands for a value of the old graph: it has the same shape, type and quantisation."""
        return self.replacements.get(value, value)

    def emit(self, node: Node, operator: Operator, inputs: Sequence[Value], label: str | None = None) -> None:
        """Computes the node's outputs in another way."""
        results = self.builder.add(operator, inputs, node.outputs, label or node.label)
        self.replacements.update(zip(node.outputs, results, strict=True))

    def add(self, operator: Operator, inputs: Sequence[Value], output: Value, label: str) -> Value:
        return self.builder.add(operator, inputs, [output], label)[0]

    def viewed_as(self, value: Value, like: Value) -> Value:
        """The bytes of `value` with the shape and the quantisation of `like`."""
        if value.shape == like.shape and same_quantization(value.quantization, like.quantization):
            return value
        return self.add(Reshape(), [value], replace(like, data=None), "reshape")

    def _as_port(self, output: Value) -> Value:
        value = self.current(output)
        if value.name == output.name:
            return value
        return self.add(Reshape(), [value], replace(output, data=None), "reshape")


def same_quantization(a: Quantization | None, b: Quantization | None) -> bool:
    if a is None or b is None:
        return a is b
    return (
        np.array_equal(a.scale, b.scale)
        and np.array_equal(a.zero_point, b.zero_point)
        and (a.axis == b.axis or a.scale.size == a.zero_point.size == 1)
    )
