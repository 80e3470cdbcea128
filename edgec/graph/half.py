"""Runs a float model's convolutions and matrix products in float16. Ports and states stay float32."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from edgec.graph.model import Graph, Node
from edgec.graph.rewriting import Rewriter
from edgec.ir.dtypes import FLOAT16, FLOAT32
from edgec.ops.convolution import Convolution, TransposedConvolution
from edgec.ops.elementwise import Elementwise
from edgec.ops.matmul import MatMul
from edgec.ops.movement import Pad
from edgec.ops.operator import Value
from edgec.ops.pooling import MaxPool

# Averages, normalisations and transcendental functions lose too much in 11 bits.
_PLAIN_FUNCTIONS = frozenset({"add", "sub", "mul", "min", "max", "neg", "abs", "clip", "prelu", "leaky_relu"})
_LARGEST = float(np.finfo(np.float16).max)


def use_float16(graph: Graph) -> Graph:
    return _Narrower(graph).run()


class _Narrower(Rewriter):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.halves: dict[Value, Value] = {}
        self.computed_in_half: set[Value] = set()

    def current(self, value: Value) -> Value:
        if value in self.computed_in_half and value not in self.replacements:
            self.replacements[value] = self.add(Elementwise("cast"), [self.halves[value]], value, "cast")
        return super().current(value)

    def visit(self, node: Node) -> None:
        if not self._narrows(node):
            return super().visit(node)
        (output,) = node.outputs
        inputs = [self._half(value) for value in node.inputs]
        self.halves[output] = self.add(node.operator, inputs, replace(output, dtype=FLOAT16), node.label)
        self.computed_in_half.add(output)

    def _half(self, value: Value) -> Value:
        if value not in self.halves:
            half = replace(value, dtype=FLOAT16, data=None)
            self.halves[value] = self.add(Elementwise("cast"), [self.current(value)], half, "cast")
        return self.halves[value]

    def _narrows(self, node: Node) -> bool:
        operator = node.operator
        if len(node.outputs) > 1 or any(value.dtype != FLOAT32 for value in (*node.inputs, *node.outputs)):
            return False
        if any(value.data is not None and np.abs(value.data).max(initial=0) > _LARGEST for value in node.inputs):
            return False
        if isinstance(operator, Convolution | TransposedConvolution | MatMul):
            return True
        if isinstance(operator, Elementwise):
            follows = operator.function in _PLAIN_FUNCTIONS
        elif isinstance(operator, Pad):
            follows = abs(operator.value) <= _LARGEST
        else:
            follows = operator.pattern == "injective" or isinstance(operator, MaxPool)
        return follows and all(value in self.computed_in_half for value in node.inputs if value.data is None)
