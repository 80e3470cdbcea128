"""Causal multi-head attention as tensor expressions. It has no hand schedule: edgec finds `fmla` by itself."""

import numpy as np

import edgec
from edgec import te

HEADS, LENGTH, DEPTH = 2, 29, 32

Q, K, V = (te.placeholder((HEADS, LENGTH, DEPTH), "float32", name) for name in "QKV")
d = te.reduce_axis((0, DEPTH), name="d")
key = te.reduce_axis((0, LENGTH), name="key")

square = (HEADS, LENGTH, LENGTH)
dots = te.compute(square, lambda h, i, j: te.sum(Q[h, i, d] * K[h, j, d], axis=d), name="dots")
scores = te.compute(square, lambda h, i, j: te.if_then_else(j <= i, dots[h, i, j] * DEPTH**-0.5, -np.inf), "scores")
largest = te.compute((HEADS, LENGTH), lambda h, i: te.max(scores[h, i, key], axis=key), name="largest")
weights = te.compute(square, lambda h, i, j: te.exp(scores[h, i, j] - largest[h, i]), name="weights")
total = te.compute((HEADS, LENGTH), lambda h, i: te.sum(weights[h, i, key], axis=key), name="total")
mixed = te.compute(Q.shape, lambda h, i, c: te.sum(weights[h, i, key] * V[h, key, c], axis=key), name="mixed")
Y = te.compute(Q.shape, lambda h, i, c: mixed[h, i, c] / total[h, i], name="Y")
attention = te.create_prim_func([Q, K, V, Y])

if __name__ == "__main__":
    q, k, v = np.random.default_rng(0).standard_normal((3, *Q.shape), "float32")
    library = edgec.build(attention, target="cortex-a76")
    (y,) = library.run(q, k, v)

    p = np.tril(np.exp(q @ k.mT / np.sqrt(DEPTH)))
    np.testing.assert_allclose(y, p / p.sum(axis=2, keepdims=True) @ v, atol=1e-5)
    print("attention equals NumPy's")
