"""Turns the file's tensors into values, and checks what the file says of each."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec.importers.tflite.flatbuffer import Sparsity, TensorRecord, damaged
from edgec.ir.dtypes import BOOL, DTYPES, INT8, INT16, UINT8
from edgec.ir.packed import PACKED_TYPES, unpack_bytes
from edgec.ops.operator import Quantization, Value
from edgec.ops.shapes import Unsupported, check_tensor

# Any product or quotient of three of these is a finite float32.
LEAST_SCALE, MOST_SCALE = 1e-14, 1e9


def declared_value(record: TensorRecord) -> Value:
    """The tensor as the file declares it, with its data if it is a constant."""
    if record.dtype in PACKED_TYPES and record.content is not None:
        record = _unpacked(record, record.content)
    if record.dtype not in DTYPES:
        raise Unsupported(f"{record.dtype} tensors are not supported")
    dtype = DTYPES[record.dtype]
    check_tensor(record.name, record.shape, dtype)
    data = None
    if record.sparsity:
        data = _densified(record, record.sparsity)
    elif record.content is not None:
        needed = dtype.nbytes(math.prod(record.shape))
        if len(record.content) != needed:
            shown = f"{record.dtype}{list(record.shape)}"
            raise damaged(
                f"tensor {record.name!r} is {shown}, or {needed} bytes, but its buffer has {len(record.content)}"
            )
        data = np.frombuffer(record.content, UINT8 if record.dtype == BOOL else record.dtype)
        data = np.require(data != 0 if record.dtype == BOOL else data, requirements="A").reshape(record.shape)
    elif 0 in record.shape:
        data = np.zeros(record.shape, record.dtype)
    return Value(record.name, record.shape, dtype, quantization_of(record), data)


def _densified(record: TensorRecord, sparsity: Sparsity) -> NDArray[Any]:
    """Walks the levels, keeping for each stored entry its offset in the dense tensor."""
    rank, levels, fault = len(record.shape), sparsity.levels, damaged(f"sparse tensor {record.name!r} has bad indices")
    sizes, strides = list(record.shape), [math.prod(record.shape[axis + 1 :]) for axis in range(rank)]
    if sorted(sparsity.order) != list(range(len(levels))) or len(levels) != rank + len(sparsity.blocked):
        raise fault
    for inner, axis in enumerate(sparsity.blocked, start=rank):
        block = levels[sparsity.order.index(inner)]
        if not (0 <= axis < rank and isinstance(block, int) and block > 0 and sizes[axis] % block == 0):
            raise fault
        sizes, strides = [*sizes, block], [*strides, strides[axis]]
        sizes[axis], strides[axis] = sizes[axis] // block, strides[axis] * block
    offsets = np.zeros(1, np.int64)
    for axis, level in zip(sparsity.order, levels, strict=True):
        if isinstance(level, int):
            if level != sizes[axis] or offsets.size * level > math.prod(record.shape):
                raise fault
            offsets = (offsets[:, None] + np.arange(level) * strides[axis]).reshape(-1)
            continue
        counts, indices = np.diff(level[0]), level[1]
        is_ordered = counts.size == offsets.size and counts.sum() == indices.size and (counts >= 0).all()
        if not is_ordered or ((indices < 0) | (indices >= sizes[axis])).any():
            raise fault
        offsets = np.repeat(offsets, counts) + indices * strides[axis]
    dense = np.zeros(record.shape, record.dtype)
    if len(record.content or b"") != offsets.size * dense.itemsize:
        raise fault
    dense.reshape(-1)[offsets] = np.frombuffer(record.content or b"", record.dtype)
    return dense


def _unpacked(record: TensorRecord, content: bytes | memoryview) -> TensorRecord:
    """With an element in each byte. A product packs such weights again."""
    (held, bits), count = PACKED_TYPES[record.dtype], math.prod(record.shape)
    if len(content) != (count * bits + 7) // 8:
        raise damaged(f"tensor {record.name!r} has {count} elements of {bits} bits in {len(content)} bytes")
    return replace(record, dtype=held, content=unpack_bytes(np.frombuffer(content, held), bits, held)[:count].data)


def quantization_of(record: TensorRecord) -> Quantization | None:
    """None for wider types: a bias takes its scale from the other operands."""
    scales, zeros, axis = record.scales, record.zero_points, record.quantized_axis
    if record.dtype not in (INT8, UINT8, INT16):
        return None
    scales = np.where(np.isfinite(scales), scales, np.float32(-1))  # even comparing a signalling NaN warns
    if not scales.any():
        return None
    if not ((scales >= (0 if record.content else LEAST_SCALE)) & (scales <= MOST_SCALE)).all():
        raise damaged(f"tensor {record.name!r} has a scale outside {LEAST_SCALE:g} to {MOST_SCALE:g}")
    if scales.size > 1 and not (0 <= axis < len(record.shape) and record.shape[axis] == scales.size):
        raise damaged(f"tensor {record.name!r} has {scales.size} scales for axis {axis} of {list(record.shape)}")
    low, high = DTYPES[record.dtype].limits
    if zeros.size not in (0, 1, scales.size) or ((zeros < low) | (zeros > high)).any():
        raise damaged(f"tensor {record.name!r} has zero points that do not fit its type or its scales")
    zeros = np.broadcast_to(zeros if zeros.size else 0, scales.shape).astype(np.int32)
    return Quantization(scales.astype(np.float32), zeros, axis if scales.size > 1 else 0)
