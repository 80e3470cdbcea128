"""Replaces float arithmetic that exporters spell out by forms that cost less and differ only in rounding."""

from __future__ import annotations

import math

import numpy as np

from edgec.graph.model import Node
from edgec.graph.rewriting import Rewriter
from edgec.ir.dtypes import FLOAT32
from edgec.ops.elementwise import Elementwise
from edgec.ops.matmul import MatMul
from edgec.ops.operator import Value


class CheapenArithmetic(Rewriter):
    def visit(self, node: Node) -> None:
        inputs, y = [self.current(value) for value in node.inputs], node.outputs[0]
        function = _function(node) if all(value.dtype == FLOAT32 for value in (*inputs, y)) else None
        if function == "mul" and (x := self._gelu_input(inputs)) and x.shape == y.shape:
            self.emit(node, Elementwise("gelu"), [x], "Gelu")
        elif function == "div" and inputs[1].size != y.size and (factor := self._reciprocal(node, *inputs)):
            self.emit(node, Elementwise("mul"), [inputs[0], factor])
        else:
            super().visit(node)

    def _operands(self, value: Value, function: str) -> tuple[Value, ...]:
        producer = self.builder.producers.get(value)
        is_made = producer and _function(producer) == function and producer.inputs[0].dtype == value.dtype
        return producer.inputs if producer and is_made else ()

    def _reciprocal(self, node: Node, dividend: Value, divisor: Value) -> Value | None:
        """Only where a root or a sum has rounded already: a quotient that is whole must otherwise stay so."""
        builder = self.builder.at(node.label, divisor.name)
        if square := self._operands(divisor, "sqrt"):
            return builder.apply("rsqrt", *square)
        producer = self.builder.producers.get(dividend)
        is_sum = producer and isinstance(producer.operator, MatMul)
        is_moderate = divisor.data is not None and np.all(
            (np.abs(divisor.data) > 1e-30) & (np.abs(divisor.data) < 1e30)
        )
        return builder.apply("reciprocal", divisor) if is_sum and is_moderate else None

    def _factors(self, value: Value, depth: int = 2) -> tuple[float, list[Value]]:
        """The value as a number times other values."""
        if value.data is not None and value.size == 1:
            return float(value.data.item()), []
        if depth and (pair := self._operands(value, "mul")):
            (a, left), (b, right) = (self._factors(each, depth - 1) for each in pair)
            return a * b, left + right
        if (pair := self._operands(value, "div")) and (by := self._factors(pair[1], 0))[0] and not by[1]:
            return 1 / by[0], [pair[0]]
        return 1, [value]

    def _gelu_input(self, inputs: list[Value]) -> Value | None:
        """The x of 0.5 * x * (1 + erf(x / sqrt(2))), in any order."""
        for depth in range(3):
            (a, left), (b, right) = (self._factors(value, depth) for value in inputs)
            factors = left + right
            for x, gate in (factors, factors[::-1]) if a * b == 0.5 and len(factors) == 2 else ():
                terms = self._operands(gate, "add")
                for one, erf in (terms, terms[::-1]) if terms else ():
                    if self._factors(one, 0) == (1, []) and (argument := self._operands(erf, "erf")):
                        scale, rest = self._factors(argument[0], 1)
                        if rest == [x] and math.isclose(scale, math.sqrt(0.5), rel_tol=1e-6):
                            return x
        return None


def _function(node: Node) -> str | None:
    return node.operator.function if isinstance(node.operator, Elementwise) else None
