"""Passes that keep a model's integer weights packed, and in the library once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgec.graph.block_weights import deferred, gather, integer_matrix, multiply
from edgec.graph.builder import GraphBuilder
from edgec.graph.model import Graph, Node
from edgec.graph.rewriting import Rewriter
from edgec.ir.dtypes import FLOAT32, INT8, UINT8
from edgec.ops.blocks import LEAST_PACKED, TILE_ROWS, BlockGather, BlockMatMul, DequantizeBlocks, Matrix
from edgec.ops.matmul import MatMul
from edgec.ops.movement import Gather, Transpose
from edgec.ops.operator import NO_CLAMP, Operator, Quantization, Value
from edgec.ops.quantized.convert import Dequantize
from edgec.ops.shapes import with_axis


def stays_packed(node: Node) -> bool:
    """Whether the node makes floats of a constant matrix. An importer does not fold it."""
    if not isinstance(node.operator, Dequantize | DequantizeBlocks) or any(v.data is None for v in node.inputs):
        return False
    return _is_table(node.inputs[0])


def _is_table(x: Value) -> bool:
    return x.data is not None and len(x.shape) == 2 and x.dtype in (INT8, UINT8) and x.size >= LEAST_PACKED


class _Stored(NamedTuple):
    """(steps - zeros) * scales. An element of the last two covers `spans` steps along the two axes."""

    steps: NDArray[Any]
    scales: NDArray[Any]
    zeros: NDArray[Any]
    spans: tuple[int, ...]

    @staticmethod
    def of(operator: Operator, inputs: Sequence[Value]) -> _Stored:
        x = inputs[0]
        if isinstance(operator, DequantizeBlocks):
            return _Stored(
                _array(x), _array(inputs[1]), _array(inputs[2]), with_axis((1, 1), operator.axis, operator.block)
            )
        own = x.quantization or Quantization(np.ones(1, np.float32), np.zeros(1, np.int32))
        scales, zeros = (each.reshape(with_axis((1, 1), own.axis, -1)) for each in (own.scale, own.zero_point))
        return _Stored(_array(x), scales, zeros, with_axis(x.shape, own.axis, 1) if x.per_axis else x.shape)

    def transposed(self) -> _Stored:
        return _Stored(self.steps.T, self.scales.T, self.zeros.T, self.spans[::-1])

    def matrix(self, builder: GraphBuilder) -> Matrix[Value] | None:
        """None unless the blocks lie along the rows."""
        (rows, depth), (down, along) = self.steps.shape, self.spans
        if 1 < down < rows or (along < depth and along % 16):
            return None
        spare = -depth % (along if along < depth else 16)
        steps = np.pad(self.steps, ((0, 0), (0, spare)), mode="edge") if spare else self.steps
        return integer_matrix(builder, steps, self.scales, self.zeros)


class KeepPacked(Rewriter):
    """Lets products and gathers read a matrix's integers in place of its floats. Other readers get those as before.

    With `quantize`, every such product rounds its input to int8.
    """

    def __init__(self, graph: Graph, quantize: bool) -> None:
        super().__init__(graph)
        self.quantize, self.stored = quantize, dict[Value, _Stored]()

    def visit(self, node: Node) -> None:
        inputs, (output, *_) = [self.current(value) for value in node.inputs], node.outputs
        if stays_packed(node):
            self.stored[output] = _Stored.of(node.operator, inputs)
        elif isinstance(node.operator, Transpose) and inputs[0] in self.stored and node.operator.permutation == (1, 0):
            self.stored[output] = self.stored[inputs[0]].transposed()
        elif result := self._packed(self.builder.at(node.label, output.name), node.operator, inputs):
            self.replacements[output] = result
            return
        self.builder.add(replace(node, inputs=tuple(inputs)), fold=False)  # the next pass folds what is still read

    def _packed(self, out: GraphBuilder, operator: Operator, inputs: Sequence[Value]) -> Value | None:
        match operator:
            case Gather(axis=0, batch_dims=0) if inputs[0] in self.stored:
                return _rows(out, self.stored[inputs[0]], inputs[1], operator)
            case Dequantize() if not inputs[0].per_axis:
                source = self.builder.producers.get(inputs[0])
                source = self.builder.producers.get(source.inputs[0]) if source and source.is_relabelling else source
                if (
                    source
                    and isinstance(source.operator, Gather)
                    and source.operator.axis == 0
                    and _is_table(source.inputs[0])
                ):
                    table = replace(source.inputs[0], quantization=inputs[0].quantization)
                    return _rows(out, _Stored.of(operator, [table]), source.inputs[1], source.operator)
            case MatMul(transpose_a=False) if inputs[1] in self.stored and inputs[0].dtype == FLOAT32:
                stored = self.stored[inputs[1]]
                if matrix := (stored if operator.transpose_b else stored.transposed()).matrix(out):
                    y = multiply(out, inputs[0], matrix, self.quantize)
                    y = out.apply("add", y, inputs[2]) if inputs[2:] else y
                    return y if operator.clamp == NO_CLAMP else out.apply("clip", y, parameters=operator.clamp)
            case BlockMatMul(form) if self.quantize and form.scales:
                matrix = Matrix.of(form, inputs)
                if (x := inputs[len(matrix.parts)]).dtype == FLOAT32:
                    return multiply(out, x, matrix, quantize=True)
        return None


def _rows(out: GraphBuilder, stored: _Stored, indices: Value, operator: Gather) -> Value | None:
    if indices.data is not None or not (matrix := stored.matrix(out)):
        return None
    rows = gather(out, matrix, indices, operator.wrap_negative)
    return out.slice(rows, {len(indices.shape): slice(stored.steps.shape[1])})


class ShareTables(Rewriter):
    """Gives an embedding that is also the output layer a layout that both kernels read as it lies."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.tiled: dict[Node, Matrix[Value]] = {}
        tables = {n: Matrix.of(n.operator.form, n.inputs) for n in graph.nodes if isinstance(n.operator, BlockGather)}
        for node in graph.nodes:
            if isinstance(node.operator, BlockMatMul):
                own = Matrix.of(node.operator.form, node.inputs)
                if readers := [reader for reader, table in tables.items() if _is_same(table, own)]:
                    # Integer products take four terms of a column at a time, and float ones a single term.
                    tile = 1 if node.inputs[len(own.parts)].dtype.is_float else math.gcd(4, own.depth)
                    self.tiled |= dict.fromkeys([node, *readers], self.tiled.get(readers[0]) or _tiled(own, tile))

    def visit(self, node: Node) -> None:
        if (matrix := self.tiled.get(node)) is None:
            return super().visit(node)
        assert isinstance(node.operator, BlockGather | BlockMatMul)
        others = map(self.current, node.inputs[len(matrix.parts) :])
        self.emit(node, replace(node.operator, form=matrix.form), [*matrix.parts, *others])


def _is_same(a: Matrix[Value], b: Matrix[Value]) -> bool:
    return a.form == b.form and all(
        x is y or ((x.shape, x.dtype, x.bits) == (y.shape, y.dtype, y.bits) and np.array_equal(_array(x), _array(y)))
        for x, y in zip(a.parts, b.parts, strict=True)
    )


def _array(value: Value) -> NDArray[Any]:
    return np.asarray(value.data)


def _tiled(matrix: Matrix[Value], tile: int) -> Matrix[Value]:
    def laid_out(part: Value, *run: int) -> Value:
        rows, length = part.shape
        shape = (-(-rows // TILE_ROWS), length // math.prod(run), TILE_ROWS, *run)

        def make() -> NDArray[Any]:
            whole = np.pad(_array(part), ((0, -rows % TILE_ROWS), (0, 0))) if rows % TILE_ROWS else _array(part)
            return whole.reshape(shape[0], TILE_ROWS, shape[1], *run).swapaxes(1, 2)

        return deferred(part.name, shape, part.dtype, make, part.bits)

    scales, offsets = (tuple(map(laid_out, factors)) for factors in (matrix.scales, matrix.offsets))
    return Matrix(tuple(laid_out(plane, tile) for plane in matrix.planes), scales, offsets, tile)
