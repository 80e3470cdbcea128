"""Attention with an online softmax over tiles of keys, so that the matrix of scores never exists whole."""

import numpy as np

from edgec import script as T

L, D, TILE = 48, 32, 16
FAST_MATH = True


@T.prim_func
def kernel(
    Q: T.Buffer((L, D), "float32"),
    K: T.Buffer((L, D), "float32"),
    V: T.Buffer((L, D), "float32"),
    O: T.Buffer((L, D), "float32"),
):
    for qt in range(L // TILE):
        top = T.alloc_buffer((TILE,), "float32")
        total = T.alloc_buffer((TILE,), "float32")
        acc = T.alloc_buffer((TILE, D), "float32")
        for i in range(TILE):
            top[i] = -1e30
            total[i] = 0
            for d in range(D):
                acc[i, d] = 0
        for kt in range(L // TILE):
            S = T.alloc_buffer((TILE, TILE), "float32")
            for i, j in T.grid(TILE, TILE):
                dot = T.float32(0)
                for d in range(D):
                    dot += Q[qt * TILE + i, d] * K[kt * TILE + j, d]
                S[i, j] = dot * D**-0.5
            for i in range(TILE):
                new = top[i]
                for j in range(TILE):
                    new = max(new, S[i, j])
                shrink = T.exp(top[i] - new)
                top[i] = new
                total[i] = total[i] * shrink
                for j in range(TILE):
                    S[i, j] = T.exp(S[i, j] - new)
                    total[i] += S[i, j]
                for d in range(D):
                    acc[i, d] = acc[i, d] * shrink
            for i, j, d in T.grid(TILE, TILE, D):
                acc[i, d] += S[i, j] * V[kt * TILE + j, d]
        for i, d in T.grid(TILE, D):
            O[qt * TILE + i, d] = acc[i, d] / total[i]


def inputs(rng):
    return tuple(rng.standard_normal((3, L, D), "float32"))


def reference(q, k, v):
    p = np.exp(q @ k.T / np.sqrt(D))
    return (p / p.sum(1, keepdims=True) @ v,)
