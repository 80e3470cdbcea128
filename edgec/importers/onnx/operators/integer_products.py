"""MatMulInteger and ConvInteger, whose zero points may be known only at run time.

With p the product of int8 operands, and 1 a tensor of ones,

    p(x - zx, w - zw) = p(x, w) - zx * p(1, w) - zw * (p(x, 1) - zx * p(1, 1))

so the large product stays on int8 x int8, and p(1, w) is folded when the weights are constant. A zero point that is
constant goes into its operand's quantisation instead, where the operators deal with it.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from edgec.graph.builder import Form
from edgec.importers.onnx import qdq
from edgec.importers.onnx.call import Call, Result
from edgec.importers.onnx.operators.products import convolve, multiply
from edgec.importers.onnx.table import translates
from edgec.importers.onnx.windows import IMAGE_RANKS, sliding
from edgec.ir.dtypes import INT8, INT32
from edgec.ops.operator import Value
from edgec.ops.shapes import require
from edgec.ops.window import reach

_ONE = np.ones(1, np.float32)


def _signed(node: Call, x: Value) -> Value:
    """uint8 less 128. The projections of an attention layer read one tensor, and share this."""
    if x.dtype == INT8:
        return x
    if (key := (x, "signed")) not in node.draft.shared:
        node.draft.shared[key] = node.apply("xor", x, 128, dtype=INT8)
    return node.draft.shared[key]


def _operand(node: Call, x: Value, zero: Value | None, axis: int | None) -> tuple[Value, Value | None]:
    """The operand, and the zero point that is still to be taken off. A constant one may vary along `axis`."""
    zero = zero or node.literal(0, x.dtype)
    require(zero.size, "a zero point has no elements")
    if zero.data is not None and (zero.size == 1 or (axis is not None and zero.shape == (x.shape[axis],))):
        return qdq.with_quantization(node, x, qdq.quantization_of(_ONE, zero.data, axis or 0)), None
    signed = _signed(node, x)
    return node.reshape(signed, signed.shape, Form(INT8)), _signed(node, zero)


def _corrected(
    node: Call,
    product: Callable[[Value, Value], Value],
    operands: tuple[Value, Value],
    zeros: tuple[Value | None, Value | None],
    ones: tuple[Value, Value],
) -> Value:
    (x, w), (x_zero, w_zero), (x_ones, w_ones) = operands, zeros, ones

    def less(total: Value, zero: Value, sums: Value) -> Value:
        result = node.apply("sub", total, node.apply("mul", node.cast(zero, INT32), sums))
        require(result.shape == total.shape, "the shape of a zero point does not suit its operand")
        return result

    def centred(weights: Value) -> Value:
        return less(product(x, weights), x_zero, product(x_ones, weights)) if x_zero else product(x, weights)

    return less(centred(w), w_zero, centred(w_ones)) if w_zero else centred(w)


@translates("MatMulInteger")
def matmul_integer(node: Call) -> Value:
    a, b = node.input(0), node.input(1)
    require(a.shape and b.shape, "its operands must be vectors or matrices")
    a, a_zero = _operand(node, a, node.optional(2), None)
    b, b_zero = _operand(node, b, node.optional(3), len(b.shape) - 1 if len(b.shape) > 1 else None)
    if a_zero and len(a_zero.shape) == 1:  # one for each row
        a_zero = node.reshape(a_zero, (a_zero.size, 1) if a_zero.size > 1 else ())
    if b_zero and b_zero.size == 1:
        b_zero = node.reshape(b_zero, ())
    row = node.filled((1, a.shape[-1])[-len(a.shape) :], 1, INT8)
    column = node.filled((a.shape[-1], 1)[: len(b.shape)], 1, INT8)
    return _corrected(node, lambda *pair: multiply(node, pair, Result(INT32)), (a, b), (a_zero, b_zero), (row, column))


@translates("ConvInteger", note="1 to 3 spatial axes.")
def conv_integer(node: Call) -> Value:
    x, w = node.input(0, IMAGE_RANKS), node.input(1, [len(node.input(0).shape)])
    require(node.optional(2) is None or node.input(2).size == 1, "its input must have one zero point")
    x, x_zero = _operand(node, x, node.optional(2), None)
    w, w_zero = _operand(node, w, node.optional(3), 0)
    x_ones = x
    if x_zero:
        x_zero = node.reshape(x_zero, ())
        _, dilations, padding = sliding(node, node.channels_last(x), w.shape[2:])
        if any(map(any, padding)):
            # The padding has to hold the zero point, and xor turns zeros into it.
            x = node.apply("xor", node.pad(node.apply("xor", x, x_zero), ((0, 0), (0, 0), *padding)), x_zero)
            node = node.given(auto_pad="VALID")
        x_ones = node.filled((1, x.shape[1], *map(reach, w.shape[2:], dilations)), 1, INT8)
    if w_zero:
        w_zero = node.reshape(w_zero, (w_zero.size,) + (1,) * (len(x.shape) - 2))
    ones = x_ones, node.filled(w.shape, 1, INT8)
    return _corrected(node, lambda *pair: convolve(node, pair, Result(INT32)), (x, w), (x_zero, w_zero), ones)
