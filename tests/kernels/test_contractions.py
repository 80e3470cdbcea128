"""The eight kinds of operator in the TensorIR paper, written plainly, reach an intrinsic with no hand schedule."""

import re

import numpy as np
import pytest

import edgec
from edgec import te
from tests.support.decisions import without_plain_lanes

# The image's sides, input channels, output channels, and groups where there are any.
SIZES = {"round": (8, 16, 16, 2), "prime": (7, 5, 11, 3)}
TYPES = {"int8": ("int32", "sdot"), "float32": ("float32", "fmla")}


def convolution(shape, channels, filters, dtype, stride=1, dilation=1, groups=1):
    """Channels last, a window of 3 on each axis, and padding that keeps the size at stride 1."""
    wide, rank = TYPES[dtype][0], len(shape)
    x = te.placeholder((*shape, groups * channels), dtype, "X")
    w = te.placeholder((*[3] * rank, channels, groups * filters), dtype, "W")
    taps, c = [te.reduce_axis(3, f"r{axis}") for axis in range(rank)], te.reduce_axis(channels, "c")

    def pad(*index):
        place = [at - dilation for at in index[:-1]]
        inside = te.all(*((at >= 0) & (at < size) for at, size in zip(place, shape, strict=True)))
        return te.if_then_else(inside, x[*place, index[-1]], 0)

    padded = te.compute((*(size + 2 * dilation for size in shape), x.shape[-1]), pad, "padded")

    def element(*index):
        place, f = [at * stride + tap * dilation for at, tap in zip(index, taps, strict=False)], index[-1]
        channel = c if groups == 1 else f // filters * channels + c
        return te.sum(padded[*place, channel].astype(wide) * w[*taps, c, f].astype(wide), [*taps, c])

    def reference(image, weights):
        image = np.pad(image, [(dilation, dilation)] * rank + [(0, 0)])
        total = 0
        for tap in np.ndindex(*[3] * rank):
            part = image[*(slice(t * dilation, t * dilation + n, stride) for t, n in zip(tap, shape, strict=True))]
            by_group = part.reshape(*part.shape[:-1], groups, channels), weights[tap].reshape(channels, groups, filters)
            total = total + np.einsum("...gc,cgf->...gf", *by_group)
        return total.reshape(*total.shape[:-2], -1)

    return x, w, te.compute((*(-(-size // stride) for size in shape), w.shape[-1]), element, "Y"), reference


def depthwise(side, channels, dtype):
    wide = TYPES[dtype][0]
    x, w = te.placeholder((side, side, channels), dtype, "X"), te.placeholder((3, 3, channels), dtype, "W")
    r, s, out = te.reduce_axis(3, "r"), te.reduce_axis(3, "s"), side - 2
    y = te.compute(
        (out, out, channels), lambda i, j, c: te.sum(x[i + r, j + s, c].astype(wide) * w[r, s, c].astype(wide), [r, s])
    )
    return x, w, y, lambda a, b: sum(a[r : r + out, s : s + out] * b[r, s] for r, s in np.ndindex(3, 3))


def transposed(side, channels, filters, dtype):
    """At stride 2: a convolution, with the window reversed, of the input spread out by zeros."""
    wide, out = TYPES[dtype][0], 2 * side + 1
    x, w = te.placeholder((side, side, channels), dtype, "X"), te.placeholder((3, 3, channels, filters), dtype, "W")
    r, s, c = te.reduce_axis(3, "r"), te.reduce_axis(3, "s"), te.reduce_axis(channels, "c")

    def spread(i, j, channel):
        held = te.all(*((at >= 2) & (at < out) & (at % 2 == 0) for at in (i, j)))
        return te.if_then_else(held, x[i // 2 - 1, j // 2 - 1, channel], 0)

    z = te.compute((out + 2, out + 2, channels), spread, "spread")
    y = te.compute(
        (out, out, filters),
        lambda i, j, f: te.sum(z[i + r, j + s, c].astype(wide) * w[2 - r, 2 - s, c, f].astype(wide), [r, s, c]),
    )

    def reference(image, weights):
        total = np.zeros(y.shape)
        for i, j in np.ndindex(3, 3):
            total[i : i + 2 * side : 2, j : j + 2 * side : 2] += image @ weights[i, j]
        return total

    return x, w, y, reference


def matmul(m, depth, n, dtype):
    wide, k = TYPES[dtype][0], te.reduce_axis(depth)
    a, b = te.placeholder((2, m, depth), dtype, "X"), te.placeholder((2, depth, n), dtype, "W")
    c = te.compute((2, m, n), lambda batch, i, j: te.sum(a[batch, i, k].astype(wide) * b[batch, k, j].astype(wide), k))
    return a, b, c, np.matmul


KINDS = {
    "1-D": lambda n, c, f, g, dtype: convolution((n,), c, f, dtype),
    "2-D": lambda n, c, f, g, dtype: convolution((n, n), c, f, dtype, stride=2),
    "3-D": lambda n, c, f, g, dtype: convolution((n, n, n), c, f, dtype),
    "depthwise": lambda n, c, f, g, dtype: depthwise(n, f, dtype),
    "dilated": lambda n, c, f, g, dtype: convolution((n, n), c, f, dtype, dilation=2),
    "grouped": lambda n, c, f, g, dtype: convolution((n, n), c, f, dtype, groups=g),
    "transposed": lambda n, c, f, g, dtype: transposed(n, c, f, dtype),
    "matmul": lambda n, c, f, g, dtype: matmul(n, c, f, dtype),
}


@pytest.mark.parametrize("constant_weights", [True, False], ids=["constant", "variable"])
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("kind", KINDS)
def test_tensorized_and_correct(kind, dtype, size, constant_weights):
    x, w, y, reference = KINDS[kind](*SIZES[size], dtype)
    rng = np.random.default_rng(0)
    # Whole numbers, so that float sums are exact in any order.
    image, weights = (rng.integers(-128, 128, tensor.shape).astype(dtype) for tensor in (x, w))
    constants = {"W": weights} if constant_weights else {}
    program = te.create_prim_func([x, w, y])
    if (kind, dtype, size, constant_weights) == ("matmul", "float32", "prime", False):  # too small to pay for a tile
        program = without_plain_lanes(program)
    library = edgec.build(program, target="cortex-a76", constants=constants)

    instruction = TYPES[dtype][1]
    assert f'"intrinsic": "{instruction}' in library.script
    assert re.search(rf"\b{instruction}\s+v\d+\.4s", library.assembly)
    (got,) = library.run(image) if constant_weights else library.run(image, weights)
    np.testing.assert_array_equal(got, reference(image.astype("float64"), weights.astype("float64")))
