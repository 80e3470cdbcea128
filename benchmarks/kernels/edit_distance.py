"""Levenshtein's table for two strings: each cell needs its left, upper and upper left neighbours."""

import numpy as np

from edgec import script as T

N = 64


@T.prim_func
def kernel(A: T.Buffer((N,), "uint8"), B: T.Buffer((N,), "uint8"), D: T.Buffer((N + 1, N + 1), "int32")):
    for i in range(N + 1):
        D[i, 0] = i
    for j in range(N + 1):
        D[0, j] = j
    for i, j in T.grid(N, N):
        swap = D[i, j] + (1 if A[i] != B[j] else 0)
        D[i + 1, j + 1] = min(min(D[i, j + 1], D[i + 1, j]) + 1, swap)


def inputs(rng):
    return tuple(rng.integers(0, 4, (2, N), "uint8"))


def reference(a, b):
    d = np.add.outer(np.arange(N + 1), np.arange(N + 1))
    for i, j in np.ndindex(N, N):
        d[i + 1, j + 1] = min(d[i, j + 1] + 1, d[i + 1, j] + 1, d[i, j] + (a[i] != b[j]))
    return (d,)
