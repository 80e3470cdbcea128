"""Sparse matrix (CSR) times vector."""

import itertools

import numpy as np

from edgec import script as T

ROWS, COLS, NNZ = 256, 256, 4096
FAST_MATH = True


@T.prim_func
def kernel(
    starts: T.Buffer((ROWS + 1,), "int32"),
    columns: T.Buffer((NNZ,), "int32"),
    values: T.Buffer((NNZ,), "float32"),
    x: T.Buffer((COLS,), "float32"),
    y: T.Buffer((ROWS,), "float32"),
):
    for i in range(ROWS):
        total = T.float32(0)
        for p in range(starts[i], starts[i + 1]):
            total += values[p] * x[columns[p]]
        y[i] = total


def inputs(rng):
    starts = np.int32([0, *np.sort(rng.integers(0, NNZ, ROWS - 1)), NNZ])
    return (
        starts,
        rng.integers(0, COLS, NNZ, "int32"),
        rng.standard_normal(NNZ, "float32"),
        rng.standard_normal(COLS, "float32"),
    )


def reference(starts, columns, values, x):
    return ([(values * x[columns])[a:b].sum() for a, b in itertools.pairwise(starts)],)
