"""Gauss-Seidel sweeps in place, tiled in time so that a band of rows is swept repeatedly while it is in the cache."""

import numpy as np

import edgec
from edgec import script as T

SWEEPS, HEIGHT, WIDTH = 5, 37, 29


@T.prim_func
def smooth(A: T.Buffer((HEIGHT, WIDTH), "float32")):
    for _sweep in range(SWEEPS):
        for i in range(1, HEIGHT - 1):
            for j in range(1, WIDTH - 1):
                A[i, j] = (A[i - 1, j] + A[i + 1, j] + A[i, j - 1] + A[i, j + 1]) * 0.25


# A row needs the row below it from the sweep before, so upright bands are refused. Leaning ones are legal.
schedule = edgec.Schedule(smooth)
sweep, i, j = schedule.get_loops("A")
sweep, leaning = schedule.skew(sweep, i, factor=1)
schedule.reorder(leaning, sweep)
band, row = schedule.split(leaning, [None, 8])
schedule.reorder(band, sweep, row)

if __name__ == "__main__":
    a = np.random.default_rng(0).standard_normal((HEIGHT, WIDTH), "float32")
    library = edgec.build(schedule, target="cortex-a53")
    (smoothed,) = library.run(a)

    for _, y, x in np.ndindex(SWEEPS, HEIGHT - 2, WIDTH - 2):
        a[y + 1, x + 1] = (a[y, x + 1] + a[y + 2, x + 1] + a[y + 1, x] + a[y + 1, x + 2]) * 0.25
    np.testing.assert_array_equal(smoothed, a)
    print("the tiled sweeps equal NumPy's, bit for bit")
