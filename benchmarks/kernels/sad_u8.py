"""Block matching: the sum of absolute differences of a 16x16 block at 8x8 offsets."""

import numpy as np

from edgec import te

CUR, REF = te.placeholder((16, 16), "uint8", name="CUR"), te.placeholder((23, 23), "uint8", name="REF")
y, x = te.reduce_axis((0, 16), name="y"), te.reduce_axis((0, 16), name="x")
S = te.compute(
    (8, 8),
    lambda dy, dx: te.sum(te.abs(CUR[y, x].astype("int32") - REF[dy + y, dx + x].astype("int32")), axis=[y, x]),
    name="S",
)
kernel = te.create_prim_func([CUR, REF, S])


def inputs(rng):
    return rng.integers(0, 256, CUR.shape, "uint8"), rng.integers(0, 256, REF.shape, "uint8")


def reference(cur, ref):
    return (abs(np.lib.stride_tricks.sliding_window_view(ref.astype("int32"), (16, 16)) - cur).sum((2, 3)),)
