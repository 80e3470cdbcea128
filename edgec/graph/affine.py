"""Folds float batch normalisation, bias and clipping into the convolution or matrix product before them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec.graph.model import Node
from edgec.graph.rewriting import Rewriter
from edgec.graph.weighted import is_finite
from edgec.ops.convolution import Convolution, TransposedConvolution
from edgec.ops.elementwise import Elementwise
from edgec.ops.matmul import MatMul
from edgec.ops.operator import NO_CLAMP, Value


class FoldAffine(Rewriter):
    def visit(self, node: Node) -> None:
        varying = [value for value in node.inputs if value.data is None]
        producer = self.builder.producers.get(self.current(varying[0])) if len(varying) == 1 else None
        is_sole_reader = producer and len(self.readers[varying[0]]) == 1
        if producer and is_sole_reader and (folded := _fold(producer, node)):
            self.emit(node, folded.operator, folded.inputs, producer.label)
        else:
            super().visit(node)


def _fold(producer: Node, node: Node) -> Node | None:
    """The producer, changed to do the node's work as well."""
    operator, step, result, output = producer.operator, node.operator, producer.outputs[0], node.outputs[0]
    if not isinstance(operator, Convolution | TransposedConvolution | MatMul) or not isinstance(step, Elementwise):
        return None
    if not result.dtype.is_float or (result.shape, result.dtype) != (output.shape, output.dtype):
        return None
    if step.function == "clip" and step.parameters[0] <= step.parameters[1]:
        low, high = (min(max(end, step.parameters[0]), step.parameters[1]) for end in operator.clamp)
        return replace(producer, operator=replace(operator, clamp=(low, high)))
    if not isinstance(output.shape[-1], int):
        return None
    line = _as_line(node, step.function)
    x, weights, *rest = producer.inputs
    bias = rest[0].data if rest else np.zeros(output.shape[-1], output.dtype)
    if line is None or operator.clamp != NO_CLAMP or bias is None or bias.dtype != output.dtype:
        return None
    factor, offset = line
    if np.any(factor != 1):
        if weights.data is None or not weights.dtype.is_float:
            return None
        axis = (-2 if operator.transpose_b else -1) if isinstance(operator, MatMul) else -len(weights.shape)
        scaled = np.multiply(weights.data, factor.reshape(-1, *[1] * (-1 - axis)), out=np.empty_like(weights.data))
        if not is_finite(scaled):  # the unfolded result need not overflow
            return None
        weights = replace(weights, data=scaled)
    if not is_finite(bias := (bias * factor + offset).astype(output.dtype)):
        return None
    return replace(producer, inputs=(x, weights, Value("bias", bias.shape, output.dtype, data=bias)))


def _as_line(node: Node, function: str) -> tuple[NDArray[Any], NDArray[Any]] | None:
    """(factor, offset) for each channel, if the node is `x * factor + offset`."""
    if len(node.inputs) != 2:
        return None
    is_first = node.inputs[0].data is not None
    data = node.inputs[not is_first].data
    if data is None or data.size != (data.shape[-1] if data.shape else 1):
        return None
    number = data.reshape(-1).astype(np.float64)
    one, zero = np.ones(1), np.zeros(1)
    lines = {"add": (one, number), "mul": (number, zero), "sub": (-one, number) if is_first else (one, -number)}
    if not is_first and number.all():
        lines["div"] = (1 / number, zero)
    return lines.get(function)
