"""Products with, and rows of, a matrix that stays packed."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec.graph.builder import GraphBuilder
from edgec.graph.model import Node
from edgec.ir.dtypes import INT8, UINT8, DType
from edgec.ir.packed import Deferred, field_limits
from edgec.ops.blocks import BlockGather, BlockMatMul, BlockSums, Matrix, QuantizeBlocks
from edgec.ops.operator import Value

BLOCK = 32  # the most terms that share a scale of the activations


def deferred(name: str, shape: tuple[int, ...], dtype: DType, make: Callable[[], NDArray[Any]], bits: int = 0) -> Value:
    """A constant that only a `Matrix` may hold: other operators and passes expect an array."""
    data: Any = Deferred(shape, np.dtype(dtype), make)
    return Value(name, shape, dtype, data=data, bits=bits)


def multiply(builder: GraphBuilder, x: Value, matrix: Matrix[Value], quantize: bool) -> Value:
    """x[..., K] times the matrix's transpose. With `quantize`, x is rounded to int8 by blocks first.

    The matrix may have further columns, which pad its last block.
    """
    block = math.gcd(BLOCK, matrix.depth, *matrix.block_sizes)
    x = builder.pad(x, [*[(0, 0)] * (len(x.shape) - 1), (0, matrix.depth - x.shape[-1])])
    operands = _once(builder, QuantizeBlocks(block), x) if quantize else (x,)
    sums = _once(builder, BlockSums(block), *operands) if matrix.offsets else ()
    return builder.emit(BlockMatMul(matrix.form, matrix.planes[0].shape[0], block), *matrix.parts, *operands, *sums)


def gather(builder: GraphBuilder, matrix: Matrix[Value], indices: Value, wrap_negative: bool = False) -> Value:
    return builder.emit(BlockGather(matrix.form, matrix.planes[0].shape[0], wrap_negative), *matrix.parts, indices)


def _once(builder: GraphBuilder, operator: QuantizeBlocks | BlockSums, *inputs: Value) -> tuple[Value, ...]:
    """Several products of one tensor share what is made of it."""
    for node in builder.producers.values():
        if node.inputs == inputs and node.operator == operator:
            return node.outputs
    return builder.add(Node(operator, inputs, tuple(operator.infer(*inputs)), type(operator).__name__))


def integer_matrix(
    builder: GraphBuilder, steps: NDArray[Any], scales: NDArray[Any], zeros: NDArray[Any]
) -> Matrix[Value]:
    """(steps - zeros) * scales, each in the fewest bits that hold it. The last two are [N or 1, blocks]."""
    scales, zeros = (np.broadcast_to(each, (len(steps), each.shape[1])) for each in (scales, zeros))
    with np.errstate(over="ignore"):
        halves = scales.astype(np.float16)
    scale = builder.literal(halves if np.array_equal(halves, scales) else scales.astype(np.float32))
    low, high, zero = int(steps.min()), int(steps.max()), zeros[0, 0].item()
    if np.all(zeros == zero) and zero in range(high - 127, low + 129):
        return Matrix((_narrow(builder, steps, int(zero), INT8),), (scale,))
    shift, held = (low, UINT8) if high - low < 16 else (high - 127, INT8)
    points = zeros.astype(np.float32) - shift
    is_nibbles = np.isin(points, range(16)).all()
    offset = _narrow(builder, points, 0, UINT8) if is_nibbles else builder.literal(points)
    return Matrix((_narrow(builder, steps, shift, held),), (scale,), (scale, offset))


def _narrow(builder: GraphBuilder, numbers: NDArray[Any], less: int, held: DType) -> Value:
    low, high = int(numbers.min()) - less, int(numbers.max()) - less
    bits = next((n for n in (2, 4) if field_limits(held, n)[0] <= low and high <= field_limits(held, n)[1]), 0)
    return deferred(builder.name, numbers.shape, held, lambda: (numbers.astype(np.int16) - less).astype(held), bits)
