"""Moves elementwise nodes ahead of reshapes, so that they can fuse with what produced the tensor."""

from __future__ import annotations

from itertools import dropwhile

from edgec.graph.model import Graph, Node
from edgec.graph.rewriting import Rewriter
from edgec.ops.movement import Reshape
from edgec.ops.operator import Value


class SinkReshapes(Rewriter):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.position = {value: index for index, node in enumerate(graph.nodes) for value in node.outputs}

    def visit(self, node: Node) -> None:
        if isinstance(node.operator, Reshape):
            self.replacements[node.outputs[0]] = self._viewed(node.inputs[0], node.outputs[0])
        elif node.operator.pattern != "elementwise" or not self._hoist(node):
            super().visit(node)

    def _origin(self, old: Value) -> Value:
        value = self.current(old)
        producer = self.builder.producers.get(value)
        return producer.inputs[0] if producer and isinstance(producer.operator, Reshape) else value

    def _viewed(self, old: Value, like: Value) -> Value:
        return self.viewed_as(self._origin(old), like)

    def _hoist(self, node: Node) -> bool:
        output = node.outputs[0]
        whole = [value for value in node.inputs if value.size == output.size and value in self.position]
        if not whole or len(node.outputs) > 1 or any(value.per_axis for value in (*node.inputs, output)):
            return False
        shape = self._origin(max(whole, key=self.position.__getitem__)).shape
        shapes = [_broadcast(value, output, shape) for value in node.inputs]
        if shape == output.shape or None in shapes:
            return False
        inputs = [
            self._viewed(value, value.reshaped(new or ())) for value, new in zip(node.inputs, shapes, strict=True)
        ]
        result = self.add(node.operator, inputs, output, node.label)
        self.replacements[output] = self.viewed_as(result, output)
        return True


def _broadcast(operand: Value, output: Value, shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """The shape in which an operand meets the same elements once the output has `shape`."""
    if operand.size == output.size:
        return shape
    tail = tuple(dropwhile(lambda extent: extent == 1, operand.shape))
    repeats_whole = not tail or output.shape[-len(tail) :] == tail == shape[-len(tail) :]
    return tail if repeats_whole else None
