"""The Hamming distances between two sets of 256-bit descriptors."""

import numpy as np

from edgec import te

N, M, BYTES = 24, 40, 32
A, B = te.placeholder((N, BYTES), "uint8", name="A"), te.placeholder((M, BYTES), "uint8", name="B")
k = te.reduce_axis((0, BYTES), name="k")
D = te.compute((N, M), lambda i, j: te.sum(te.popcount(A[i, k] ^ B[j, k]).astype("int32"), axis=k), name="D")
kernel = te.create_prim_func([A, B, D])


def inputs(rng):
    return rng.integers(0, 256, A.shape, "uint8"), rng.integers(0, 256, B.shape, "uint8")


def reference(a, b):
    return (np.unpackbits(a[:, None] ^ b, axis=-1).sum(-1),)
