"""Folds a Pad into the convolution or the pool that reads it, where no result changes."""

from __future__ import annotations

import math
from dataclasses import replace

from edgec.graph.model import Graph, Node
from edgec.graph.rewriting import Rewriter
from edgec.graph.weighted import BYTE_TYPES
from edgec.ops.activation import NO_CLAMP
from edgec.ops.convolution import Convolution
from edgec.ops.movement import Pad
from edgec.ops.operator import Value
from edgec.ops.pooling import AveragePool, MaxPool
from edgec.ops.quantized.scaling import zero_point


def fold_pads(graph: Graph) -> Graph:
    return _Folder(graph).run()


class _Folder(Rewriter):
    def visit(self, node: Node) -> None:
        operator, inputs = node.operator, [self.current(value) for value in node.inputs]
        while isinstance(operator, Convolution | MaxPool | AveragePool) and (pad := self._pad_before(inputs[0])):
            assert isinstance(pad.operator, Pad)
            padded, source, before = inputs[0], pad.inputs[0], pad.operator.before
            after = [total - size - low for total, size, low in zip(padded.shape, source.shape, before, strict=True)]
            if before[0] or after[0] or before[-1] or after[-1] or min(*before, *after) < 0 or padded.per_axis:
                break
            added = zip(operator.padding, before[1:-1], after[1:-1], strict=True)
            folded = replace(operator, padding=tuple((low + a, high + b) for (low, high), a, b in added))
            if isinstance(folded, Convolution):
                is_exact = pad.operator.value == (zero_point(padded) if padded.dtype in BYTE_TYPES else 0)
            elif isinstance(folded, MaxPool):
                is_exact = pad.operator.value <= self._least(source) and _windows_meet(folded, source, node.outputs[0])
            else:
                counted = folded.count_padding or not any(map(any, operator.padding))
                is_exact = counted and source.dtype.is_float and pad.operator.value == 0
                folded = replace(folded, count_padding=True)
            if not is_exact or not source.size:
                break
            operator, inputs[0] = folded, self.viewed_as(source, replace(source, quantization=padded.quantization))
        self.emit(node, operator, inputs)

    def _pad_before(self, value: Value) -> Node | None:
        node = self.builder.producer(value)
        while node and node.is_relabelling:
            node = self.builder.producer(node.inputs[0])
        return node if node and isinstance(node.operator, Pad) and node.operator.mode == "constant" else None

    def _least(self, value: Value) -> float:
        """No element is less than this."""
        if not value.dtype.is_float:
            return value.dtype.limits[0]
        producer = self.builder.producer(value)
        return getattr(producer.operator, "clamp", NO_CLAMP)[0] if producer else -math.inf


def _windows_meet(pool: MaxPool, source: Value, output: Value) -> bool:
    """Whether every window holds an element of the source."""
    axes = zip(pool.window, pool.strides, pool.padding, source.shape[1:-1], output.shape[1:-1], strict=True)
    return set(pool.dilations) == {1} and all(
        before < window and (count - 1) * stride - before < size for window, stride, (before, _), size, count in axes
    )
