"""Moves points by a 3x4 camera matrix and divides by depth. One that lies behind the camera gets -1."""

import numpy as np

from edgec import script as T

N = 1000


@T.prim_func
def kernel(M: T.Buffer((3, 4), "float32"), P: T.Buffer((N, 3), "float32"), Q: T.Buffer((N, 2), "float32")):
    for i in range(N):
        moved = T.alloc_buffer((3,), "float32")
        for r in range(3):
            moved[r] = M[r, 0] * P[i, 0] + M[r, 1] * P[i, 1] + M[r, 2] * P[i, 2] + M[r, 3]
        if moved[2] > 0.5:
            Q[i, 0] = moved[0] / moved[2]
            Q[i, 1] = moved[1] / moved[2]
        else:
            Q[i, 0] = -1
            Q[i, 1] = -1


def inputs(rng):
    return rng.random((3, 4), "float32"), rng.standard_normal((N, 3), "float32")


def reference(m, p):
    moved = p @ m[:, :3].T + m[:, 3]
    return (np.where(moved[:, 2:] > 0.5, moved[:, :2] / moved[:, 2:], -1),)
