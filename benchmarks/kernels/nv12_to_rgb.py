"""NV12 to interleaved RGB, written as loops with three stores for each pixel."""

import numpy as np

from edgec import script as T

H, W = 32, 128


@T.prim_func
def kernel(Y: T.Buffer((H, W), "uint8"), UV: T.Buffer((H // 2, W // 2, 2), "uint8"), RGB: T.Buffer((H, W, 3), "uint8")):
    for y, x in T.grid(H, W):
        luma = T.int16(Y[y, x]) * 64 + 32
        u = T.int16(UV[y // 2, x // 2, 0]) - 128
        v = T.int16(UV[y // 2, x // 2, 1]) - 128
        RGB[y, x, 0] = T.sat_cast((luma + 90 * v) >> 6, "uint8")
        RGB[y, x, 1] = T.sat_cast((luma - 22 * u - 46 * v) >> 6, "uint8")
        RGB[y, x, 2] = T.sat_cast((luma + 113 * u) >> 6, "uint8")


def inputs(rng):
    return rng.integers(0, 256, (H, W), "uint8"), rng.integers(0, 256, (H // 2, W // 2, 2), "uint8")


def reference(y, uv):
    u, v = (uv[..., n].astype("int32").repeat(2, 0).repeat(2, 1) - 128 for n in range(2))
    return (
        np.clip(
            (y.astype("int32")[..., None] * 64 + 32 + np.stack([90 * v, -22 * u - 46 * v, 113 * u], -1)) >> 6, 0, 255
        ),
    )
