"""Lays an RGBA image over an RGB one."""

from edgec import te

N = 2000
TOP, BASE = te.placeholder((N, 4), "uint8", name="TOP"), te.placeholder((N, 3), "uint8", name="BASE")


def _pixel(i, c):
    alpha = TOP[i, 3].astype("int32")
    return ((TOP[i, c] * alpha + BASE[i, c] * (255 - alpha) + 255) >> 8).astype("uint8")


kernel = te.create_prim_func([TOP, BASE, te.compute((N, 3), _pixel, name="OUT")])


def inputs(rng):
    return rng.integers(0, 256, TOP.shape, "uint8"), rng.integers(0, 256, BASE.shape, "uint8")


def reference(top, base):
    alpha = top[:, 3:].astype("int32")
    return ((top[:, :3] * alpha + base * (255 - alpha) + 255) >> 8,)
