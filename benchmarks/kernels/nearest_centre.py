"""The assignment step of k-means: for each point, the nearest centre."""

from edgec import script as T

N, K, D = 96, 10, 16
FAST_MATH = True


@T.prim_func
def kernel(P: T.Buffer((N, D), "float32"), C: T.Buffer((K, D), "float32"), nearest: T.Buffer((N,), "int32")):
    for i in range(N):
        best = T.float32(1e30)
        at = 0
        for c in range(K):
            distance = T.float32(0)
            for d in range(D):
                distance += (P[i, d] - C[c, d]) * (P[i, d] - C[c, d])
            if distance < best:
                best = distance
                at = c
        nearest[i] = at


def inputs(rng):
    return rng.standard_normal((N, D), "float32"), rng.standard_normal((K, D), "float32")


def reference(p, c):
    return (((p[:, None] - c) ** 2).sum(-1).argmin(1),)
