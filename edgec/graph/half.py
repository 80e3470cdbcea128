"""Runs a float model's convolutions and matrix products in float16. Ports and states stay float32.

Float16 spans 6e-5 to 65504 in 11 bits. So float32 also keeps whatever has the range of a square, until a root, a
logarithm or a quotient brings it back; and whatever feeds a function that magnifies the error of a value near zero.
"""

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
from edgec.ops.normalization import L2Normalize, Normalize, Softmax
from edgec.ops.operator import Value
from edgec.ops.pooling import MaxPool

_PRODUCTS = Convolution | TransposedConvolution | MatMul
# Averages, normalisations and transcendental functions lose too much in 11 bits.
_PLAIN_FUNCTIONS = frozenset({"add", "sub", "mul", "min", "max", "neg", "abs", "clip", "prelu", "leaky_relu"})
_WIDENING = frozenset({"pow", "exp", "squared_difference"})
_COMPRESSING = frozenset({"log", "log1p", "sqrt", "rsqrt", "div", "tanh", "sigmoid", "hard_sigmoid", "softsign"})
_STEEP_AT_ZERO = {"log": 0, "sqrt": 0, "rsqrt": 0, "reciprocal": 0, "div": -1}  # with the operand that matters
_SMALLEST, _LARGEST = float(np.finfo(np.float16).smallest_normal), float(np.finfo(np.float16).max)


def use_float16(graph: Graph) -> Graph:
    return _Narrower(graph).run()


def _function(node: Node) -> str | None:
    return node.operator.function if isinstance(node.operator, Elementwise) else None


def _wide_values(graph: Graph) -> set[Value]:
    wide: set[Value] = set()
    origins: dict[Value, Value] = {}  # of values that are another's elements, moved
    for node in graph.nodes:
        varying = [origins.get(value, value) for value in node.inputs if value.data is None]
        if node.operator.pattern == "injective" and len(varying) == 1:
            origins.update(dict.fromkeys(node.outputs, varying[0]))
        multiplies = _function(node) == "mul" or isinstance(node.operator, MatMul)
        squares = _function(node) in _WIDENING or (multiplies and len(set(varying)) < len(varying))
        compresses = _function(node) in _COMPRESSING or isinstance(node.operator, Softmax | Normalize | L2Normalize)
        if squares or (not compresses and not wide.isdisjoint(node.inputs)):
            wide.update(node.outputs)
    return wide


def _delicate_values(graph: Graph, wide: set[Value]) -> set[Value]:
    """Those whose smallest elements count, back to the sums that made them. A mean hides their errors."""
    delicate: set[Value] = set()
    for node in reversed(graph.nodes):
        if (function := _function(node)) in _STEEP_AT_ZERO:
            delicate.add(node.inputs[_STEEP_AT_ZERO[function]])
        moves = node.operator.pattern in ("elementwise", "injective")
        filters = isinstance(node.operator, _PRODUCTS) and not wide.isdisjoint(node.inputs)
        if (moves or filters) and not delicate.isdisjoint(node.outputs):
            delicate.update(node.inputs)
    return delicate


def _fits(value: Value, least: float = _SMALLEST) -> bool:
    largest = 0 if value.data is None else np.abs(value.data).max(initial=0)
    return bool(largest == 0 or least <= largest <= _LARGEST)


class _Narrower(Rewriter):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.halves: dict[Value, Value] = {}
        self.computed_in_half: set[Value] = set()
        self.kept_in_single = (wide := _wide_values(graph)) | _delicate_values(graph, wide)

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
        if node.outputs[0] in self.kept_in_single:
            return False
        if isinstance(operator, _PRODUCTS):  # a bias too small to hold is too small to matter
            return all(map(_fits, node.inputs[:2])) and all(_fits(bias, 0) for bias in node.inputs[2:])
        if not all(map(_fits, node.inputs)):
            return False
        if isinstance(operator, Elementwise):
            is_product = operator.function == "mul" and all(value.data is None for value in node.inputs)
            follows = operator.function in _PLAIN_FUNCTIONS and not is_product
        elif isinstance(operator, Pad):
            follows = abs(operator.value) <= _LARGEST
        else:
            follows = operator.pattern == "injective" or isinstance(operator, MaxPool)
        return follows and all(value in self.computed_in_half for value in node.inputs if value.data is None)
