"""A convolution of 2-bit activations with 2-bit weights, by `and` and `cnt` on planes of bits.

x * w is the sum over planes p and q of (bit p of x) * (bit q of w) << (p + q), and one byte holds 8 channels' bits.
"""

import numpy as np

import edgec
from edgec import te

BITS, SIZE, CHANNELS, FILTERS = 2, 9, 64, 16
OUT = SIZE - 2

weights = np.random.default_rng(0).integers(0, 1 << BITS, (FILTERS, 3, 3, CHANNELS), "uint8")


def bit_planes(tensor: te.Tensor) -> te.Tensor:
    """[..., channel] becomes [plane, ..., byte]."""

    def pack(plane, *place):
        return sum((tensor[*place[:-1], place[-1] * 8 + bit] >> plane & 1) << bit for bit in range(8))

    return te.compute((BITS, *tensor.shape[:-1], CHANNELS // 8), pack, name=f"{tensor.name}_planes")


X = te.placeholder((SIZE, SIZE, CHANNELS), "uint8", name="X")
x_planes, w_planes = bit_planes(X), bit_planes(te.constant(weights, name="W"))  # the second is made at compile time
r, s, byte = te.reduce_axis(3, "r"), te.reduce_axis(3, "s"), te.reduce_axis(CHANNELS // 8, "byte")
counts = te.compute(
    (BITS, BITS, OUT, OUT, FILTERS),
    lambda p, q, h, w, f: te.sum(
        te.popcount(x_planes[p, h + r, w + s, byte] & w_planes[q, f, r, s, byte]).astype("int32"), axis=[r, s, byte]
    ),
    name="counts",
)
Y = te.compute(
    (OUT, OUT, FILTERS), lambda h, w, f: sum(counts[p, q, h, w, f] << p + q for p, q in np.ndindex(BITS, BITS)), "Y"
)
bit_serial = te.create_prim_func([X, Y])

if __name__ == "__main__":
    x = np.random.default_rng(1).integers(0, 1 << BITS, X.shape, "uint8")
    library = edgec.build(bit_serial, target="cortex-a53")
    (y,) = library.run(x)

    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), axis=(0, 1))
    np.testing.assert_array_equal(y, np.einsum("hwcrs,frsc->hwf", windows, weights, dtype="int32"))
    print("the bit-serial convolution equals NumPy's")
