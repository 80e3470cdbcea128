"""fp32 matrix-vector product, row-major matrix given at run time (BLAS sgemv)."""

from edgec import te

M, K = 128, 256
FAST_MATH = True  # the C compilers may reorder the sum too
W = te.placeholder((M, K), "float32", name="W")
x = te.placeholder((K,), "float32", name="x")
k = te.reduce_axis((0, K), name="k")
y = te.compute((M,), lambda i: te.sum(W[i, k] * x[k], axis=k), name="y")
kernel = te.create_prim_func([W, x, y])


def inputs(rng):
    return rng.standard_normal((M, K), "float32"), rng.standard_normal(K, "float32")


def reference(w, x):
    return (w @ x,)
