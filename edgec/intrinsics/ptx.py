"""The tensor cores' instructions. One warp runs each: `C[i, j] += A[i, k] * B[j, k]`, with C in "fragment" scope."""

from __future__ import annotations

from collections.abc import Iterator

from edgec.intrinsics.neon import i, j, k, product_semantics
from edgec.intrinsics.record import Intrinsic
from edgec.ir.dtypes import FLOAT16, FLOAT32, INT8, INT32, UINT8

ROWS, COLUMNS, DEPTH_BYTES = 16, 8, 32
FEATURE = "mma"


def tensor_cores() -> Iterator[Intrinsic]:
    for name, dtypes in {
        "mma_f16_f32": (FLOAT16, FLOAT16, FLOAT32),
        "mma_f16": (FLOAT16, FLOAT16, FLOAT16),  # its fragments hold float32 too, and are rounded when they are read
        "mma_s8": (INT8, INT8, INT32),
        "mma_u8": (UINT8, UINT8, INT32),
        "mma_u8_s8": (UINT8, INT8, INT32),
    }.items():
        extents = {i: ROWS, j: COLUMNS, k: DEPTH_BYTES // dtypes[0].nbytes()}
        yield Intrinsic(name, product_semantics(extents, dtypes, [i, k], [j, k]), frozenset({FEATURE}))
