"""RMSNorm of a few tokens."""

import numpy as np

from edgec import te

ROWS, D = 4, 1024
FAST_MATH = True
X = te.placeholder((ROWS, D), "float32", name="X")
G = te.placeholder((D,), "float32", name="G")
k = te.reduce_axis((0, D), name="k")
squares = te.compute((ROWS,), lambda t: te.sum(X[t, k] * X[t, k], axis=k), name="squares")
Y = te.compute((ROWS, D), lambda t, i: X[t, i] * te.rsqrt(squares[t] / D + 1e-5) * G[i], name="Y")
kernel = te.create_prim_func([X, G, Y])


def inputs(rng):
    return rng.standard_normal((ROWS, D), "float32"), rng.standard_normal(D, "float32")


def reference(x, g):
    return (x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5) * g,)
