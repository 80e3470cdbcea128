"""ONNX Runtime's operators on weights of a few bits."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec.graph.block_weights import gather, integer_matrix, multiply
from edgec.importers.onnx.call import Call
from edgec.importers.onnx.table import MICROSOFT, translates
from edgec.ir.dtypes import FLOAT32, UINT8
from edgec.ir.packed import unpack_bytes
from edgec.ops.blocks import Matrix
from edgec.ops.operator import Value
from edgec.ops.shapes import Unsupported, positive_axis, require

_INT8_ACCURACY = 4


def _bits(node: Call) -> int:
    if (bits := node.integer("bits", 4)) not in (2, 4, 8):
        raise Unsupported(f"its weights have {bits} bits, and must have 2, 4 or 8")
    return bits


def _by_rows(array: NDArray[Any], rows: int, length: int, role: str, bits: int = 8) -> NDArray[Any]:
    """Each row starts a byte."""
    require(array.size == rows * -(-length * bits // 8), f"its {role} do not suit {rows} rows of {length}")
    return unpack_bytes(array.reshape(rows, -1), bits)[:, :length] if bits < 8 else array.reshape(rows, length)


def _matrix(node: Call, steps: NDArray[Any], block: int, bits: int, middle: int) -> Matrix[Value]:
    """Inputs 2 and 3 are the scales and the zero points. Those have `bits` if they are uint8."""
    rows, blocks = len(steps), steps.shape[1] // block
    scales, zeros = _by_rows(node.constant(2, "scales"), rows, blocks, "scales"), np.full((1, 1), middle)
    if node.optional(3):
        given = node.constant(3, "zero points")
        zeros = _by_rows(given, rows, blocks, "zero points", bits if given.dtype == UINT8 else 8)
    return integer_matrix(node, steps, scales, zeros)


@translates(
    MICROSOFT + "MatMulNBits", note="Constant weights; no `g_idx`. `accuracy_level` 4 rounds the input to int8."
)
def matmul_nbits(node: Call) -> Value:
    x, packed, bits = node.input(0), node.constant(1, "weights"), _bits(node)
    columns, depth, block = (node.integer(name) for name in ("N", "K", "block_size"))
    if node.optional(4) or node.integer("weight_prepacked", 0):
        raise Unsupported("reordered or prepacked weights are not supported")
    require(min(columns, depth, block) > 0 and x.shape[-1:] == (depth,), f"its input cannot be {list(x.shape)}")
    require(x.dtype == FLOAT32 and packed.dtype == UINT8, "it takes floats, and weights as uint8")
    steps = _by_rows(packed, columns, -(-depth // block) * block, "weights", bits)
    matrix = _matrix(node, steps, block, bits, 1 << bits - 1)
    y = multiply(node, x, matrix, node.integer("accuracy_level", 0) == _INT8_ACCURACY)
    return node.apply("add", y, node.input(5)) if node.optional(5) else y


@translates(MICROSOFT + "GatherBlockQuantized", note="Rows of a constant matrix of integers, with blocks along them.")
def gather_block_quantized(node: Call) -> Value:
    data, indices, block = node.constant(0, "data"), node.input(1), node.integer("block_size", 128)
    axes = [
        positive_axis(node.integer(name, at), data.ndim) for at, name in enumerate(["gather_axis", "quantize_axis"])
    ]
    if data.ndim != 2 or axes != [0, 1]:
        raise Unsupported("it must take rows of a matrix whose blocks lie along them")
    require(block > 0 and data.size and data.itemsize == 1 and indices.dtype.is_integer, "its operands do not suit it")
    is_bytes = data.dtype == UINT8 and not node.input(0).bits
    bits = _bits(node) if is_bytes else 8
    steps = unpack_bytes(data, bits) if is_bytes else data
    padded = np.pad(steps, ((0, 0), (0, -steps.shape[1] % block))) if steps.shape[1] % block else steps
    rows = gather(node, _matrix(node, padded, block, bits, is_bytes << bits - 1), indices, wrap_negative=True)
    return node.slice(rows, {len(rows.shape) - 1: slice(steps.shape[1])})
