"""A biquad IIR filter (transposed direct form II) on 8 interleaved channels."""

import numpy as np

from edgec import script as T

N, CH = 256, 8
B0, B1, B2, A1, A2 = 0.2, 0.4, 0.2, -0.4, 0.2


@T.prim_func
def kernel(X: T.Buffer((N, CH), "float32"), Y: T.Buffer((N, CH), "float32")):
    for c in range(CH):
        s1 = T.float32(0)
        s2 = T.float32(0)
        for t in range(N):
            y = B0 * X[t, c] + s1
            s1 = B1 * X[t, c] - A1 * y + s2
            s2 = B2 * X[t, c] - A2 * y
            Y[t, c] = y


def inputs(rng):
    return (rng.standard_normal((N, CH), "float32"),)


def reference(x):
    y, s1, s2 = np.zeros(x.shape), 0, 0
    for t in range(N):
        y[t] = B0 * x[t] + s1
        s1, s2 = B1 * x[t] - A1 * y[t] + s2, B2 * x[t] - A2 * y[t]
    return (y,)
