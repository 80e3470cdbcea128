"""A 256-bin histogram of bytes."""

import numpy as np

from edgec import script as T

N = 8192


@T.prim_func
def kernel(X: T.Buffer((N,), "uint8"), counts: T.Buffer((256,), "int32")):
    for i in range(256):
        counts[i] = 0
    for i in range(N):
        counts[X[i]] += 1


def inputs(rng):
    return (rng.integers(0, 256, N, "uint8"),)


def reference(x):
    return (np.bincount(x, minlength=256),)
