"""The types of GGUF's tensors, each as the planes and factors of a `Matrix`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgec.errors import ModelError
from edgec.graph.block_weights import deferred
from edgec.ir.dtypes import FLOAT16, FLOAT32, INT8, UINT8, UINT16, DType
from edgec.ops.blocks import Matrix
from edgec.ops.operator import Value

Array = NDArray[Any]


class Part(NamedTuple):
    """One number for each `span` weights, which `read` takes from an array of the file's blocks."""

    read: Callable[[Array], Array]
    dtype: DType
    bits: int = 0
    span: int = 1


class Blocks(NamedTuple):
    layout: np.dtype[Any]
    planes: tuple[Part, ...]
    scales: tuple[Part, ...] = ()
    offsets: tuple[Part, ...] = ()


def _fields(packed: Array, bits: int) -> Array:
    """[..., run] bytes as [..., field, run], lowest field first."""
    return packed[..., None, :] >> np.arange(0, 8, bits, dtype=np.uint8)[:, None] & (1 << bits) - 1


def _nibbles(blocks: Array) -> Array:
    return _fields(blocks["low"], 4).reshape(len(blocks), -1)


def _under(blocks: Array, top: Array, bits: int) -> Array:
    """The highest four bits of each step, where `top` are those above its nibble."""
    return top.reshape(len(blocks), -1) << 4 - bits | _nibbles(blocks) >> bits


def _centred(fields: Array) -> Array:
    return fields.view(np.int8) - np.int8(8)


def _six_bit_factors(blocks: Array, which: int) -> Array:
    """Eight scales (0) or minima (1): four whole ones, and four whose top bits lie above those."""
    own, rest = blocks["factors"][:, which], blocks["factors"][:, 2]
    return np.concatenate([own & 63, rest >> 4 * which & 15 | own >> 6 << 4], axis=1)


def _scaled(blocks: Array, factors: Array) -> Array:
    return blocks["scale"].astype(np.float32)[:, None] * factors


def _whole(dtype: DType) -> Blocks:
    return Blocks(np.dtype(dtype), (Part(lambda blocks: blocks, dtype),))


_SCALE = (Part(lambda b: b["scale"], FLOAT16, span=32),)
_K_HEAD = [("scale", "<f2"), ("minimum", "<f2"), ("factors", "u1", (3, 4))]
_K_SCALE = (Part(lambda b: _scaled(b, _six_bit_factors(b, 0)), FLOAT16, span=32),)
_K_OFFSET = (Part(lambda b: b["minimum"], FLOAT16, span=256), Part(partial(_six_bit_factors, which=1), UINT8, span=32))
_LOWEST_BIT = Part(lambda b: _nibbles(b) & 1, UINT8, 1)

FORMATS = {
    "F32": _whole(FLOAT32),
    "F16": _whole(FLOAT16),
    "BF16": _whole(UINT16),
    "Q8_0": Blocks(np.dtype([("scale", "<f2"), ("steps", "i1", 32)]), (Part(lambda b: b["steps"], INT8),), _SCALE),
    "Q4_0": Blocks(
        np.dtype([("scale", "<f2"), ("low", "u1", 16)]), (Part(lambda b: _centred(_nibbles(b)), INT8, 4),), _SCALE
    ),
    # A Q4_K_M file has this in place of Q4_K wherever a row is no multiple of 256.
    "Q5_0": Blocks(
        np.dtype([("scale", "<f2"), ("top", "u1", 4), ("low", "u1", 16)]),
        (Part(lambda b: _centred(_under(b, np.unpackbits(b["top"], 1, bitorder="little"), 1)), INT8, 4), _LOWEST_BIT),
        _SCALE,
    ),
    "Q4_K": Blocks(np.dtype([*_K_HEAD, ("low", "u1", (4, 32))]), (Part(_nibbles, UINT8, 4),), _K_SCALE, _K_OFFSET),
    "Q5_K": Blocks(
        np.dtype([*_K_HEAD, ("top", "u1", 32), ("low", "u1", (4, 32))]),
        (Part(lambda b: _under(b, _fields(b["top"], 1), 1), UINT8, 4), _LOWEST_BIT),
        _K_SCALE,
        _K_OFFSET,
    ),
    "Q6_K": Blocks(
        np.dtype([("low", "u1", (2, 64)), ("top", "u1", (2, 32)), ("factors", "i1", 16), ("scale", "<f2")]),
        (
            Part(lambda b: _centred(_under(b, _fields(b["top"], 2), 2)), INT8, 4),
            Part(lambda b: _nibbles(b) & 3, UINT8, 2),
        ),
        (Part(lambda b: _scaled(b, b["factors"]), FLOAT16, span=16),),
    ),
}
_CHUNK_BYTES = 1 << 20


def matrix_of(name: str, kind: str, shape: tuple[int, int], content: Callable[[], Array]) -> Matrix[Value]:
    layout, *groups = FORMATS[kind]

    def value(part: Part) -> Value:
        own = (shape[0], shape[1] // part.span)

        def make() -> Array:
            blocks, step = np.asarray(content()).view(layout), _CHUNK_BYTES // layout.itemsize
            result = np.empty(own, part.dtype).reshape(len(blocks), -1)
            for start in range(0, len(blocks), step):
                chunk = result[start : start + step]
                with np.errstate(all="ignore"):
                    chunk[:] = part.read(blocks[start : start + step]).reshape(chunk.shape)
                if part.dtype.is_float and not np.isfinite(chunk).all():
                    raise ModelError(f"the model is damaged: {name} holds infinities or NaN. Download it again.")
            return result

        return deferred(name, own, part.dtype, make, part.bits)

    planes, scales, offsets = (tuple(map(value, parts)) for parts in groups)
    return Matrix(planes, scales, offsets)
