"""The frame of a pass: it copies a graph node by node, and the pass changes what it knows how to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from edgec.graph.builder import GraphBuilder
from edgec.graph.model import Graph, Node
from edgec.ops.operator import Operator, Value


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
        outputs = [self.builder.at("reshape", value.name).named(self.current(value)) for value in self.graph.outputs]
        states = [replace(state, after=self.current(state.after)) for state in self.graph.states]
        nodes = self.builder.finish(self.graph.inputs, outputs, states).nodes
        return replace(self.graph, outputs=tuple(outputs), nodes=nodes, states=tuple(states))

    def visit(self, node: Node) -> None:
        self.emit(node, node.operator, [self.current(value) for value in node.inputs])

    def current(self, value: Value) -> Value:
        """What stands for a value of the old graph: it has the same shape, type and quantisation."""
        return self.replacements.get(value, value)

    def emit(self, node: Node, operator: Operator, inputs: Sequence[Value], label: str | None = None) -> None:
        """Computes the node's outputs in another way."""
        results = self.builder.add(Node(operator, tuple(inputs), node.outputs, label or node.label))
        self.replacements.update(zip(node.outputs, results, strict=True))

    def add(self, operator: Operator, inputs: Sequence[Value], like: Value, label: str) -> Value:
        """A new value with the name, the type and the quantisation of `like`."""
        return self.builder.at(label, like.name).emit(operator, *inputs, like=like)

    def viewed_as(self, value: Value, like: Value) -> Value:
        """The bytes of `value` with the shape and the quantisation of `like`."""
        return self.builder.at("reshape", like.name).reshape(value, like.shape, like)
