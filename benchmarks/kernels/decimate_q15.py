"""A 24-tap Q15 low-pass filter that keeps every third sample, rounded and saturated."""

import numpy as np

from edgec import script as T

N, TAPS = 400, 24


@T.prim_func
def kernel(X: T.Buffer((3 * N + TAPS,), "int16"), C: T.Buffer((TAPS,), "int16"), Y: T.Buffer((N,), "int16")):
    for i in range(N):
        total = 0
        for k in range(TAPS):
            total += T.int32(X[3 * i + k]) * C[k]
        Y[i] = T.sat_cast((total + 16384) >> 15, "int16")


def inputs(rng):
    return rng.integers(-30000, 30000, 3 * N + TAPS, "int16"), rng.integers(-2000, 2000, TAPS, "int16")


def reference(x, c):
    return (np.clip((np.correlate(x.astype("int64"), c)[: 3 * N : 3] + 16384) >> 15, -32768, 32767),)
