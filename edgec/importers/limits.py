"""The largest model that edgec reads. Importers check these before they allocate."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from edgec.errors import ModelError
from edgec.ir.dtypes import DType

MAX_FILE_BYTES = 2 << 30
MAX_TENSOR_BYTES = 1 << 30
MAX_NODES = 100_000
MAX_RANK = 8
MAX_NESTING = 32


def check_tensor(name: str, shape: Sequence[int], dtype: DType) -> None:
    if len(shape) > MAX_RANK:
        raise ModelError(f"tensor {name!r} has {len(shape)} axes, and the limit is {MAX_RANK}. Merge some of them.")
    if any(size < 0 for size in shape):
        raise ModelError(f"tensor {name!r} has a negative size, {list(shape)}. Export the model again.")
    if math.prod(max(int(size), 1) for size in shape) * np.dtype(dtype).itemsize > MAX_TENSOR_BYTES:
        raise ModelError(
            f"tensor {name!r} is {dtype}{list(shape)}, over the limit of {MAX_TENSOR_BYTES >> 30} GiB. "
            "Give the model smaller inputs, or split it."
        )


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise ModelError(f"the model has {count:,} operators, and the limit is {MAX_NODES:,}. Split it.")
