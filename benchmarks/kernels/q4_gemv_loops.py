"""Q4_0 x Q8_0 matrix-vector product, written as loops like ggml's scalar code."""

import numpy as np

from edgec import script as T

N, BLOCKS = 64, 16
C_NAME = "q4_gemv"
FAST_MATH = True


@T.prim_func
def kernel(
    Wq: T.Buffer((N, BLOCKS, 16), "uint8"),
    Ws: T.Buffer((N, BLOCKS), "float16"),
    Xq: T.Buffer((BLOCKS, 32), "int8"),
    Xs: T.Buffer((BLOCKS,), "float32"),
    y: T.Buffer((N,), "float32"),
):
    for n in range(N):
        total = T.float32(0)
        for b in range(BLOCKS):
            dot = 0
            for k in range(16):
                low = T.int32(Wq[n, b, k] & 15) - 8
                high = T.int32(Wq[n, b, k] >> 4) - 8
                dot += low * Xq[b, k] + high * Xq[b, k + 16]
            total += T.float32(dot) * T.float32(Ws[n, b]) * Xs[b]
        y[n] = total


def inputs(rng):
    return (
        rng.integers(0, 256, (N, BLOCKS, 16), "uint8"),
        rng.random((N, BLOCKS)).astype("float16"),
        rng.integers(-127, 128, (BLOCKS, 32), "int8"),
        rng.random(BLOCKS, "float32"),
    )


def reference(wq, ws, xq, xs):
    w = np.concatenate([wq & 15, wq >> 4], axis=-1).astype("int32") - 8
    return (((w * xq).sum(-1) * ws.astype("float64") * xs).sum(-1),)
