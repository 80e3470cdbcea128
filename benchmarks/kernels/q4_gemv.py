"""A Q4_0 x Q8_0 matrix-vector product: blocks of 32 weights, two to a byte, a float16 scale for each block."""

import numpy as np

from edgec import te

N, BLOCKS = 64, 16
FAST_MATH = True
Wq = te.placeholder((N, BLOCKS, 16), "uint8", name="Wq")
Ws = te.placeholder((N, BLOCKS), "float16", name="Ws")
Xq = te.placeholder((BLOCKS, 32), "int8", name="Xq")
Xs = te.placeholder((BLOCKS,), "float32", name="Xs")
W = te.compute(
    (N, BLOCKS, 32),
    lambda n, b, k: te.if_then_else(k < 16, Wq[n, b, k % 16] & 15, Wq[n, b, k % 16] >> 4).astype("int8") - 8,
    name="W",
)
k = te.reduce_axis((0, 32), name="k")
dots = te.compute(
    (N, BLOCKS), lambda n, b: te.sum(W[n, b, k].astype("int32") * Xq[b, k].astype("int32"), axis=k), name="dots"
)
r = te.reduce_axis((0, BLOCKS), name="r")
y = te.compute(
    (N,), lambda n: te.sum(dots[n, r].astype("float32") * Ws[n, r].astype("float32") * Xs[r], axis=r), name="y"
)
kernel = te.create_prim_func([Wq, Ws, Xq, Xs, y])


def inputs(rng):
    return (
        rng.integers(0, 256, Wq.shape, "uint8"),
        rng.random(Ws.shape).astype("float16"),
        rng.integers(-127, 128, Xq.shape, "int8"),
        rng.random(Xs.shape, "float32"),
    )


def reference(wq, ws, xq, xs):
    w = np.concatenate([wq & 15, wq >> 4], axis=-1).astype("int32") - 8
    return (((w * xq).sum(-1) * ws.astype("float64") * xs).sum(-1),)
