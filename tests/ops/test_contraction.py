"""Convolutions and matrix products in the forms that TFLite cannot express, against loops in NumPy."""

import numpy as np
import pytest

from edgec.graph.evaluate import run_node
from edgec.graph.model import Node
from edgec.ops.convolution import Convolution, TransposedConvolution
from edgec.ops.matmul import MatMul
from edgec.ops.operator import Quantization, Value


def operand(rng, shape, constant, channel_axis=None):
    """A random 8-bit value, its array, and the array less its zero points."""
    dtype = str(rng.choice(["int8", "uint8"]))
    least, count = np.iinfo(dtype).min, 1 if channel_axis is None or rng.random() < 0.5 else shape[channel_axis]
    array, zeros = rng.integers(least, least + 256, shape).astype(dtype), rng.integers(least, least + 256, count)
    quantization = Quantization(np.ones(count, np.float32), zeros, channel_axis or 0)
    centred = array - zeros.reshape(-1, *[1] * (len(shape) - (channel_axis or 0) - 1))
    return Value("v", tuple(shape), dtype, quantization, array if constant else None), array, centred


def assert_sums(rng, operator, x, w, sums):
    bias = rng.integers(-1000, 1000, sums.shape[-1]).astype(np.int32)
    inputs = x[0], w[0], Value("b", bias.shape, "int32", data=bias if rng.random() < 0.5 else None)
    node = Node(operator, inputs, (Value("y", sums.shape, "int32"),), "")
    np.testing.assert_array_equal(run_node(node, [x[1], w[1], bias])[0], sums + bias)


@pytest.mark.parametrize("transposed", [False, True])
def test_convolutions_with_zero_points(transposed):
    rng = np.random.default_rng(transposed)
    for _ in range(40):
        axes, groups, depth, width = rng.integers(1, 4, 4).tolist()
        kernel, strides, dilations = rng.integers(1, 4, (3, axes))
        padding, reach = rng.integers(0, 3, (axes, 2)), (kernel - 1) * dilations + 1
        extents = rng.integers(5, 7, axes) if transposed else reach + rng.integers(0, 3, axes)
        x = operand(rng, [2, *extents.tolist(), groups * depth], False)
        w = operand(rng, [groups * width, *kernel.tolist(), depth], rng.random() < 0.5, 0)
        image = x[2] if transposed else np.pad(x[2], [(0, 0), *padding, (0, 0)])
        counts = extents if transposed else (extents + padding.sum(axis=1) - reach) // strides + 1
        sums = np.zeros([2, *((counts - 1) * strides + reach if transposed else counts), groups * width], np.int64)
        for tap in np.ndindex(*kernel):
            spread = (slice(None), *map(slice, tap * dilations, tap * dilations + (counts - 1) * strides + 1, strides))
            read, written = (..., spread) if transposed else (spread, ...)
            source, matrix = image[read], w[2][:, *tap].reshape(groups, width, depth)
            products = np.einsum("...gc,goc->...go", source.reshape(*source.shape[:-1], groups, depth), matrix)
            sums[written] += products.reshape(*source.shape[:-1], -1)
        if transposed:
            sums = sums[:, *map(slice, padding[:, 0], sums.shape[1:-1] - padding[:, 1])]
        kind = TransposedConvolution if transposed else Convolution
        operator = kind(tuple(strides.tolist()), tuple(dilations.tolist()), tuple(map(tuple, padding.tolist())), groups)
        assert_sums(rng, operator, x, w, sums)


def test_batched_products_with_zero_points():
    rng = np.random.default_rng(2)
    batches = [(), (3,), (1,), (2, 1), (2, 3)]
    for _ in range(40):
        rows, depth, columns = rng.integers(1, 6, 3).tolist()
        flip_a, flip_b = (rng.random(2) < 0.5).tolist()
        a_batch, b_batch = (batches[n] for n in rng.integers(0, 5, 2))
        a = operand(rng, [*a_batch, *[rows, depth][:: 1 - 2 * flip_a]], False)
        b_shape = [*b_batch, *[depth, columns][:: 1 - 2 * flip_b]]
        b = operand(rng, b_shape, rng.random() < 0.5, len(b_shape) - 1 - flip_b)
        sums = (a[2].mT if flip_a else a[2]) @ (b[2].mT if flip_b else b[2])
        assert_sums(rng, MatMul(flip_a, flip_b), a, b, sums)
