"""A summed-area table: a running sum along each row, added to the row above."""

from edgec import script as T

H, W = 32, 120


@T.prim_func
def kernel(X: T.Buffer((H, W), "uint8"), S: T.Buffer((H + 1, W), "int32")):
    for x in range(W):
        S[0, x] = 0
    for y in range(H):
        run = 0
        for x in range(W):
            run += X[y, x]
            S[y + 1, x] = S[y, x] + run


def inputs(rng):
    return (rng.integers(0, 256, (H, W), "uint8"),)


def reference(x):
    return ([[0] * W, *x.astype("int32").cumsum(0).cumsum(1)],)
