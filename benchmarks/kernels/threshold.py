"""Thresholds an image with an if statement."""

from edgec import script as T

N = 4096


@T.prim_func
def kernel(X: T.Buffer((N,), "uint8"), Y: T.Buffer((N,), "uint8")):
    for i in range(N):
        if X[i] > 100:
            Y[i] = 255
        else:
            Y[i] = 0


def inputs(rng):
    return (rng.integers(0, 256, N, "uint8"),)


def reference(x):
    return ((x > 100) * 255,)
