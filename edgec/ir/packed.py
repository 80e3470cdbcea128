"""Integers of fewer than 8 bits. They are a way to store a buffer: its elements are read as int8 or uint8.

A constant lies in runs of 16 bytes, so that a shift of one loaded vector gives 16 neighbouring elements:

    byte        0   1  ..  15 | 16  17 ..
    bits 0-3    0   1  ..  15 | 32  33 ..
    bits 4-7   16  17  ..  31 | 48  49 ..
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec.ir.dtypes import INT8, UINT8, DType

RUN = 16
PACKED_TYPES = {f"{held.kind}{bits}": (held, bits) for held in (INT8, UINT8) for bits in (1, 2, 4)}


def field_limits(held: DType, bits: int) -> tuple[int, int]:
    return held.limits[0] >> 8 - bits, held.limits[1] >> 8 - bits


def pack(elements: NDArray[Any], bits: int) -> NDArray[np.uint8]:
    flat, fields = elements.reshape(-1).view(np.uint8), 8 // bits
    if spare := -flat.size % (fields * RUN):
        flat = np.pad(flat, (0, spare))
    runs = flat.reshape(-1, fields, RUN)
    packed = np.zeros((len(runs), RUN), np.uint8)
    for field in range(fields):
        packed |= (runs[:, field] & (1 << bits) - 1) << field * bits
    return packed


def unpack_bytes(content: NDArray[Any], bits: int, held: DType = UINT8) -> NDArray[Any]:
    """As files store them: neighbours along the last axis share a byte, the first in its low bits."""
    raised = content.view(held)[..., None] << np.arange(8 - bits, -1, -bits).astype(held)
    return np.reshape(raised >> 8 - bits, (*content.shape[:-1], -1))


@dataclass(frozen=True, eq=False)
class Deferred:
    """A large constant that is made whenever NumPy asks for it, so that a model's are never all in memory."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    make: Callable[[], NDArray[Any]]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.make(), self.dtype).reshape(self.shape)
