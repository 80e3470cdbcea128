"""Replaces a chain of functions from one 8-bit tensor to another with a single table."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec.graph.evaluate import run_elementwise
from edgec.graph.model import Graph, Node
from edgec.graph.rewriting import Rewriter
from edgec.graph.weighted import BYTE_TYPES
from edgec.ir.dtypes import UINT8
from edgec.ops.operator import Value
from edgec.ops.quantized.table import LookupTable, every_byte

_BYTES = every_byte(UINT8)


class ComposeTables(Rewriter):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.functions: dict[Value, tuple[Value, NDArray[Any]]] = {}  # the source, and the result for each of its bytes

    def visit(self, node: Node) -> None:
        source, output = self._source(node), node.outputs[0]
        if source is None:
            return super().visit(node)
        table = self._tabulate(node)
        self.functions[output] = source, table
        is_long = any(v in self.functions and not self._is_relabelled(v) for v in node.inputs)
        if self._is_relabelled(output):
            self.replacements[output] = self.viewed_as(self.current(source), output)
        elif is_long and output.dtype in BYTE_TYPES and not node.is_relabelling:
            self.emit(node, LookupTable(table), [self.current(source)])
        else:
            super().visit(node)

    def _is_relabelled(self, value: Value) -> bool:
        source, table = self.functions[value]
        return source.dtype == value.dtype and np.array_equal(table.view(np.uint8), _BYTES)

    def _source(self, node: Node) -> Value | None:
        """The 8-bit tensor that alone decides the node's output, element by element."""
        if not node.is_elementwise or len(node.outputs) > 1 or any(v.per_axis for v in (*node.inputs, *node.outputs)):
            return None
        varying = [value for value in node.inputs if value.data is None or value.size > 1]
        sources = {self.functions[value][0] if value in self.functions else value for value in varying}
        if len(sources) != 1:
            return None
        (source,) = sources
        is_whole = source.data is None and source.shape == node.outputs[0].shape
        return source if is_whole and source.dtype in BYTE_TYPES else None

    def _tabulate(self, node: Node) -> NDArray[Any]:
        def column(value: Value) -> NDArray[Any]:
            if value.data is not None:
                return value.data.reshape(())
            return self.functions[value][1] if value in self.functions else _BYTES.view(value.dtype)

        return run_elementwise(node, list(map(column, node.inputs)))
