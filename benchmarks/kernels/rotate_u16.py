"""Turns a 16-bit depth image by a quarter."""

import numpy as np

from edgec import te

H, W = 60, 80
X = te.placeholder((H, W), "uint16", name="X")
kernel = te.create_prim_func([X, te.compute((W, H), lambda y, x: X[H - 1 - x, y], name="Y")])


def inputs(rng):
    return (rng.integers(0, 65536, X.shape, "uint16"),)


def reference(x):
    return (np.rot90(x, -1),)
