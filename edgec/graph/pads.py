"""Folds a Pad into the convolution or the pool that reads it, where no result changes."""

from __future__ import annotations

import math
from dataclasses import replace

from edgec.graph.model import Node
from edgec.graph.rewriting import Rewriter
from edgec.ir.sizes import largest
from edgec.ops.convolution import Convolution
from edgec.ops.movement import Pad
from edgec.ops.operator import NO_CLAMP, Value
from edgec.ops.pooling import AveragePool, MaxPool


class FoldPads(Rewriter):
    def visit(self, node: Node) -> None:
        operator, inputs = node.operator, [self.current(value) for value in node.inputs]
        while isinstance(operator, Convolution | MaxPool | AveragePool) and (pad := self._pad_before(inputs[0])):
            assert isinstance(pad.operator, Pad)
            padded, source, (batch, *spatial, depth) = inputs[0], pad.inputs[0], pad.operator.padding
            if any(batch + depth) or padded.per_axis:
                break
            added = zip(operator.padding, spatial, strict=True)
            folded = replace(operator, padding=tuple((low + a, high + b) for (low, high), (a, b) in added))
            if isinstance(folded, Convolution):
                is_exact = pad.operator.value == padded.zero_point
            elif isinstance(folded, MaxPool):
                is_exact = pad.operator.value <= self._least(source) and _windows_meet(folded, source, node.outputs[0])
            else:
                counted = folded.count_padding or not any(map(any, operator.padding))
                is_exact = counted and source.dtype.is_float and pad.operator.value == 0
                folded = replace(folded, count_padding=True)
            if not is_exact or not source.size:
                break
            operator, inputs[0] = folded, self.viewed_as(source, padded.reshaped(source.shape))
        self.emit(node, operator, inputs)

    def _pad_before(self, value: Value) -> Node | None:
        node = self.builder.producers.get(value)
        while node and node.is_relabelling:
            node = self.builder.producers.get(node.inputs[0])
        return node if node and isinstance(node.operator, Pad) and node.operator.mode == "constant" else None

    def _least(self, value: Value) -> float:
        """No element is less than this."""
        if not value.dtype.is_float:
            return value.dtype.limits[0]
        producer = self.builder.producers.get(value)
        return getattr(producer.operator, "clamp", NO_CLAMP)[0] if producer else -math.inf


def _windows_meet(pool: MaxPool, source: Value, output: Value) -> bool:
    """Whether every window holds an element of the source."""
    axes = zip(pool.window, pool.strides, pool.padding, source.shape[1:-1], output.shape[1:-1], strict=True)
    return set(pool.dilations) == {1} and all(
        largest(before) < window and largest((count - 1) * stride - before - size) < 0
        for window, stride, (before, _), size, count in axes
    )
