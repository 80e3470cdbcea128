"""Rotary position embedding, written as loops that store both halves of a pair."""

import numpy as np

from edgec import script as T

L, H, D = 8, 8, 64


@T.prim_func
def kernel(
    X: T.Buffer((L, H, D), "float32"),
    COS: T.Buffer((L, D // 2), "float32"),
    SIN: T.Buffer((L, D // 2), "float32"),
    Y: T.Buffer((L, H, D), "float32"),
):
    for t, h, i in T.grid(L, H, D // 2):
        Y[t, h, 2 * i] = X[t, h, 2 * i] * COS[t, i] - X[t, h, 2 * i + 1] * SIN[t, i]
        Y[t, h, 2 * i + 1] = X[t, h, 2 * i + 1] * COS[t, i] + X[t, h, 2 * i] * SIN[t, i]


def inputs(rng):
    return rng.standard_normal((L, H, D), "float32"), *rng.standard_normal((2, L, D // 2), "float32")


def reference(x, c, s):
    z = (x[..., ::2] + 1j * x[..., 1::2]) * (c + 1j * s)[:, None]
    return (np.stack([z.real, z.imag], -1).reshape(x.shape),)
