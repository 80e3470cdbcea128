"""Separable 5x5 binomial blur of a uint8 image, with the edge repeated (Halide's repeat_edge)."""

import numpy as np

from edgec import te

H, W = 48, 160
TAPS = (1, 4, 6, 4, 1)
I = te.placeholder((H, W), "uint8", name="I")
edge = te.compute((H + 4, W + 4), lambda y, x: I[te.clip(y - 2, 0, H - 1), te.clip(x - 2, 0, W - 1)], name="edge")
down = te.compute(
    (H, W + 4), lambda y, x: sum(edge[y + n, x].astype("uint16") * t for n, t in enumerate(TAPS)), name="down"
)
O = te.compute(
    (H, W), lambda y, x: ((sum(down[y, x + n] * t for n, t in enumerate(TAPS)) + 128) >> 8).astype("uint8"), name="O"
)
kernel = te.create_prim_func([I, O])


def inputs(rng):
    return (rng.integers(0, 256, (H, W), "uint8"),)


def reference(image):
    p = np.pad(image, 2, "edge").astype("int32")
    return ((sum(p[a : a + H, b : b + W] * s * t for a, s in enumerate(TAPS) for b, t in enumerate(TAPS)) + 128) >> 8,)
