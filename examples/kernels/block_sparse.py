"""A block-sparse matrix times a dense one. Loop bounds and indices come from data, and each block runs on `fmla`."""

import numpy as np

import edgec
from edgec import script as T

ROWS, COLUMNS, BLOCKS, N = 6, 10, 17, 16  # the first three count 4 x 4 blocks


@T.prim_func
def block_sparse(
    starts: T.Buffer((ROWS + 1,), "int32"),
    columns: T.Buffer((BLOCKS,), "int32"),
    blocks: T.Buffer((BLOCKS, 4, 4), "float32"),
    X: T.Buffer((COLUMNS * 4, N), "float32"),
    Y: T.Buffer((ROWS * 4, N), "float32"),
):
    for row in range(ROWS):
        sums = T.alloc_buffer((4, N), "float32", scope="register")
        for i, j in T.grid(4, N):
            with T.block("clear"):
                sums[i, j] = 0
        for b in range(starts[row], starts[row + 1]):
            for k, i, j in T.grid(4, 4, N):
                sums[i, j] += blocks[b, i, k] * X[columns[b] * 4 + k, j]
        for i, j in T.grid(4, N):
            Y[row * 4 + i, j] = sums[i, j]


schedule = edgec.Schedule(block_sparse)
*_, k, i, j = schedule.get_loops("sums")
vector, lane = schedule.split(j, [None, 4])
schedule.tensorize(lane, "fmla_lane")
for loop in (k, i, vector):
    schedule.unroll(loop)
for block in ("clear", "Y"):
    *_, i, j = schedule.get_loops(block)
    schedule.unroll(i)
    schedule.vectorize(j)

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    rows, columns = np.divmod(np.sort(rng.choice(ROWS * COLUMNS, BLOCKS, replace=False)).astype("int32"), COLUMNS)
    starts = np.searchsorted(rows, np.arange(ROWS + 1)).astype("int32")
    blocks, x = rng.standard_normal((BLOCKS, 4, 4), "float32"), rng.standard_normal((COLUMNS * 4, N), "float32")
    library = edgec.build(schedule, target="cortex-a76")
    (y,) = library.run(starts, columns, blocks, x)

    dense = np.zeros((ROWS, 4, COLUMNS, 4))
    dense[rows, :, columns] = blocks
    np.testing.assert_allclose(y, dense.reshape(ROWS * 4, COLUMNS * 4) @ x, atol=1e-5)
    print("the block-sparse product equals NumPy's")
