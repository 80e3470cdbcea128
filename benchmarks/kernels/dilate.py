"""A 5x5 grey dilation, as a maximum over a window."""

import numpy as np

from edgec import te

H, W = 28, 140
X = te.placeholder((H + 4, W + 4), "uint8", name="X")
a, b = te.reduce_axis((0, 5), name="a"), te.reduce_axis((0, 5), name="b")
kernel = te.create_prim_func([X, te.compute((H, W), lambda y, x: te.max(X[y + a, x + b], axis=[a, b]), name="Y")])


def inputs(rng):
    return (rng.integers(0, 256, X.shape, "uint8"),)


def reference(x):
    return (np.lib.stride_tricks.sliding_window_view(x, (5, 5)).max((2, 3)),)
