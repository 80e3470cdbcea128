"""Solves L X = B in place for a lower-triangular L. The loop over k has a bound that moves with i."""

import numpy as np

import edgec
from edgec import script as T

N, COLUMNS = 23, 16


@T.prim_func
def solve(L: T.Buffer((N, N), "float32"), B: T.Buffer((N, COLUMNS), "float32")):
    for j in range(COLUMNS):
        for i in range(N):
            with T.block("row"):
                for k in range(i):
                    B[i, j] -= L[i, k] * B[k, j]
                B[i, j] /= L[i, i]


# Each row needs all those above it, but the columns are independent: they become the lanes of vectors.
schedule = edgec.Schedule(solve)
j, i = schedule.get_loops("row")
schedule.reorder(i, j)
schedule.vectorize(j)

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    lower = np.tril(rng.uniform(-1, 1, (N, N)) + 4 * np.eye(N)).astype("float32")
    b = rng.standard_normal((N, COLUMNS), "float32")
    library = edgec.build(schedule, target="cortex-a72")
    (x,) = library.run(lower, b)

    np.testing.assert_allclose(x, np.linalg.solve(lower, b), atol=1e-5)
    print("the solution equals NumPy's")
