"""y = alpha * x + y over the first n elements. Scalars travel in buffers of no axes."""

import numpy as np

from edgec import script as T

MOST = 4096
IN_PLACE = True


@T.prim_func
def kernel(
    n: T.Buffer((), "int32"),
    alpha: T.Buffer((), "float32"),
    x: T.Buffer((MOST,), "float32"),
    y: T.Buffer((MOST,), "float32"),
):
    for i in range(n[()]):
        y[i] = alpha[()] * x[i] + y[i]


def inputs(rng):
    return np.array(4000, "int32"), np.array(1.5, "float32"), *rng.standard_normal((2, MOST), "float32")


def reference(n, alpha, x, y):
    return (np.where(np.arange(MOST) < n, alpha * x + y, y),)
