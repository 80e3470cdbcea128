"""Stores a float embedding that is also the output layer once."""

from __future__ import annotations

import math

import numpy as np

from edgec.graph.model import Graph, Node
from edgec.graph.rewriting import Rewriter
from edgec.ir.dtypes import FLOAT32
from edgec.ops.matmul import MatMul
from edgec.ops.movement import Gather, PanelGather
from edgec.ops.operator import Value

_LEAST_BYTES = 1 << 20
_PANEL = 16  # columns. A product's own layout of so few is the same bytes, and the library holds equal bytes once.


class ShareFloatTables(Rewriter):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.panels: dict[Node, Value] = {}
        gathers = [node for node in graph.nodes if _is_embedding(node)]
        for node in graph.nodes:
            match node.operator, node.inputs:
                case MatMul(transpose_a=False, transpose_b=swapped), (_, w) if w.data is not None and len(w.shape) == 2:
                    rows = w.data if swapped else w.data.T
                    if readers := [each for each in gathers if np.array_equal(np.asarray(each.inputs[0].data), rows)]:
                        whole = np.pad(rows, ((0, -len(rows) % _PANEL), (0, 0))).reshape(-1, _PANEL, rows.shape[1])
                        self.panels |= dict.fromkeys([node, *readers], self.builder.literal(whole.swapaxes(1, 2)))

    def visit(self, node: Node) -> None:
        if (panels := self.panels.get(node)) is None:
            return super().visit(node)
        inputs, y = [self.current(value) for value in node.inputs], node.outputs[0]
        if isinstance(node.operator, Gather):
            return self.emit(node, PanelGather(inputs[0].shape[0], node.operator.wrap_negative), [panels, inputs[1]])
        assert isinstance(node.operator, MatMul)
        out, count = self.builder.at(node.label, y.name), math.prod(y.shape[:-1])
        sums = out.emit(MatMul(clamp=node.operator.clamp), out.reshape(inputs[0], (count, panels.shape[1])), panels)
        joined = out.reshape(out.transpose(sums, (1, 0, 2)), (count, panels.shape[0] * _PANEL))
        self.replacements[y] = out.reshape(out.slice(joined, {1: slice(y.shape[-1])}), y.shape)


def _is_embedding(node: Node) -> bool:
    if not isinstance(node.operator, Gather) or node.operator.axis or (table := node.inputs[0]).data is None:
        return False
    return table.dtype == FLOAT32 and len(table.shape) == 2 and table.nbytes >= _LEAST_BYTES
