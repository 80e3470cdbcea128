"""int8 matrix-vector product, row-major matrix given at run time."""

from edgec import te

M, K = 128, 512
W = te.placeholder((M, K), "int8", name="W")
x = te.placeholder((K,), "int8", name="x")
k = te.reduce_axis((0, K), name="k")
y = te.compute((M,), lambda i: te.sum(W[i, k].astype("int32") * x[k].astype("int32"), axis=k), name="y")
kernel = te.create_prim_func([W, x, y])


def inputs(rng):
    return rng.integers(-128, 128, (M, K), "int8"), rng.integers(-128, 128, K, "int8")


def reference(w, x):
    return (w.astype("int32") @ x,)
