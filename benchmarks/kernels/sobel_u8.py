"""The Sobel edge strength of a uint8 image, |gx| + |gy|, clamped to a byte."""

import numpy as np

from edgec import script as T

H, W = 30, 150


@T.prim_func
def kernel(X: T.Buffer((H + 2, W + 2), "uint8"), Y: T.Buffer((H, W), "uint8")):
    for y, x in T.grid(H, W):
        right = T.int32(X[y, x + 2]) + 2 * T.int32(X[y + 1, x + 2]) + X[y + 2, x + 2]
        left = T.int32(X[y, x]) + 2 * T.int32(X[y + 1, x]) + X[y + 2, x]
        below = T.int32(X[y + 2, x]) + 2 * T.int32(X[y + 2, x + 1]) + X[y + 2, x + 2]
        above = T.int32(X[y, x]) + 2 * T.int32(X[y, x + 1]) + X[y, x + 2]
        Y[y, x] = T.uint8(min(abs(right - left) + abs(below - above), 255))


def inputs(rng):
    return (rng.integers(0, 64, (H + 2, W + 2), "uint8"),)


def reference(x):
    x = x.astype("int32")
    down, across = x[:-2] + 2 * x[1:-1] + x[2:], x[:, :-2] + 2 * x[:, 1:-1] + x[:, 2:]
    return (np.minimum(abs(down[:, 2:] - down[:, :-2]) + abs(across[2:] - across[:-2]), 255),)
