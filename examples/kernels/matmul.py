"""An int8 matrix product, scheduled by hand for the Cortex-A76. benchmarks/matmul_steps.py costs each step."""

import numpy as np

import edgec
from edgec import te

M, N, K = 96, 128, 256

rng = np.random.default_rng(0)
weights = rng.integers(-128, 128, (K, N), "int8")

A = te.placeholder((M, K), "int8", name="A")
B = te.constant(weights, name="B")
k = te.reduce_axis((0, K), name="k")
C = te.compute((M, N), lambda i, j: te.sum(A[i, k].astype("int32") * B[k, j].astype("int32"), axis=k), name="C")
matmul = te.create_prim_func([A, C])


def scheduled(registers: bool = True, vector_loads: bool = True) -> edgec.Schedule:
    """Steps 2 and 3 can be left out, to see what each is worth."""
    sch = edgec.Schedule(matmul)

    # 1. Tile. 4 rows by 16 columns are 16 vectors of sums, enough to keep both pipes busy.
    i, j, k = sch.get_loops("C")
    i0, row = sch.split(i, [None, 4])
    j0, column, lane = sch.split(j, [None, 4, 4])
    k0, k1, k2 = sch.split(k, [None, 4, 4])
    sch.reorder(i0, j0, k0, k1, row, column, lane, k2)

    # 2. Keep the tile in registers, which needs every index into it to be a constant: hence the unrolling.
    if registers:
        write_back = sch.cache_write("C", 0, "register")
        sch.reverse_compute_at(write_back, j0)
        clear = sch.decompose_reduction("C", k0)
        for block in (clear, write_back):
            *rows, lanes = sch.get_loops(block)[2:]
            sch.vectorize(lanes)
            for loop in rows:
                sch.unroll(loop)
        for loop in (k1, row, column):
            sch.unroll(loop)
    else:
        sch.decompose_reduction("C", k0)

    # 3. Load 16 bytes from each row of A at once. They feed 16 sdot, each of which picks its 4 bytes by lane.
    if vector_loads:
        load = sch.cache_read("C", "A", "register")
        sch.compute_at(load, k0)
        *_, rows, lanes = sch.get_loops(load)
        sch.unroll(rows)
        sch.vectorize(lanes)

    # 4. Pack B in the order in which the loops read it. It is a constant, so the compiler makes the copy.
    sch.reindex("C", "B")
    sch.tensorize(lane, "sdot_lane")
    return sch


if __name__ == "__main__":
    a = rng.integers(-128, 128, (M, K), "int8")
    for steps in [(False, False), (True, False), (True, True)]:
        library = edgec.build(scheduled(*steps), target="cortex-a76")
        np.testing.assert_array_equal(library.run(a)[0], a.astype("int32") @ weights)
    print(library.script)
    print("each schedule's product equals NumPy's")
