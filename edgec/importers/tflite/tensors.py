"""Turns the file's tensors into values, and checks what the file says of each."""

from __future__ import annotations

import math

import numpy as np

from edgec.importers.tflite.flatbuffer import TensorRecord, damaged
from edgec.ir.dtypes import BOOL, DTYPES, INT8, INT16, UINT8
from edgec.ops.operator import Quantization, Value
from edgec.ops.shapes import Unsupported, check_tensor

# Any product or quotient of three of these is a finite float32.
LEAST_SCALE, MOST_SCALE = 1e-14, 1e9


def declared_value(record: TensorRecord) -> Value:
    """The tensor as the file declares it, with its data if it is a constant."""
    if record.dtype not in DTYPES:
        raise Unsupported(f"{record.dtype} tensors are not supported")
    if record.is_sparse:
        raise Unsupported("sparse tensors are not supported")
    dtype = DTYPES[record.dtype]
    check_tensor(record.name, record.shape, dtype)
    data = None
    if record.content is not None:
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
