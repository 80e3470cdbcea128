"""Bilinear resize of an interleaved uint8 RGB frame, then normalisation to planar float32."""

import numpy as np

from edgec import te

H, W, OH, OW = 60, 80, 32, 32
I = te.placeholder((H, W, 3), "uint8", name="I")
MEAN = te.constant(np.float32([123.7, 116.3, 103.5]), name="MEAN")
GAIN = te.constant(1 / np.float32([58.4, 57.1, 57.4]), name="GAIN")


def _place(i, size, out):
    at = (i.astype("float32") + 0.5) * (size / out) - 0.5
    low = te.clip(te.floor(at).astype("int32"), 0, size - 2)
    return low, at - low.astype("float32")


def _pixel(c, y, x):
    (y0, fy), (x0, fx) = _place(y, H, OH), _place(x, W, OW)
    p = lambda a, b: I[y0 + a, x0 + b, c].astype("float32")
    top, bottom = p(0, 0) + (p(0, 1) - p(0, 0)) * fx, p(1, 0) + (p(1, 1) - p(1, 0)) * fx
    return (top + (bottom - top) * fy - MEAN[c]) * GAIN[c]


kernel = te.create_prim_func([I, te.compute((3, OH, OW), _pixel, name="O")])


def inputs(rng):
    return (rng.integers(0, 256, I.shape, "uint8"),)


def reference(image):
    y, x = (np.arange(OH) + 0.5) * H / OH - 0.5, (np.arange(OW) + 0.5) * W / OW - 0.5
    y0, x0 = y.astype(int), x.astype(int)
    fy, fx = (y - y0)[:, None, None], (x - x0)[:, None]
    rows = image[y0] * (1 - fy) + image[y0 + 1] * fy
    return (
        ((rows[:, x0] * (1 - fx) + rows[:, x0 + 1] * fx - [123.7, 116.3, 103.5]) / [58.4, 57.1, 57.4]).transpose(
            2, 0, 1
        ),
    )
