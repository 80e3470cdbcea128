"""A matrix product whose number of rows is known only at run time, as for a prompt of any length."""

import numpy as np

from edgec import script as T

MOST, N, K = 32, 48, 40
FAST_MATH = True


@T.prim_func
def kernel(
    m: T.Buffer((), "int32"),
    A: T.Buffer((MOST, K), "float32"),
    B: T.Buffer((K, N), "float32"),
    C: T.Buffer((MOST, N), "float32"),
):
    for i in range(m[()]):
        for j in range(N):
            total = T.float32(0)
            for k in range(K):
                total += A[i, k] * B[k, j]
            C[i, j] = total


def inputs(rng):
    return np.array(MOST, "int32"), rng.standard_normal((MOST, K), "float32"), rng.standard_normal((K, N), "float32")


def reference(m, a, b):
    return (a @ b,)
