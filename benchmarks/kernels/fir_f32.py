"""A 32-tap float32 FIR filter on one channel."""

import numpy as np

from edgec import te

N, TAPS = 1024, 32
FAST_MATH = True
X = te.placeholder((N + TAPS - 1,), "float32", name="X")
Hc = te.placeholder((TAPS,), "float32", name="Hc")
k = te.reduce_axis((0, TAPS), name="k")
kernel = te.create_prim_func([X, Hc, te.compute((N,), lambda i: te.sum(X[i + k] * Hc[k], axis=k), name="Y")])


def inputs(rng):
    return rng.standard_normal(X.shape, "float32"), rng.standard_normal(TAPS, "float32")


def reference(x, h):
    return (np.correlate(x, h),)
