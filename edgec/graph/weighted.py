"""One view of the convolutions and fully connected layers whose weights are known, for passes that work by channel."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec.graph.model import Node
from edgec.ir.dtypes import DTYPES, INT8, INT32, UINT8
from edgec.ops.convolution import Convolution
from edgec.ops.matmul import MatMul
from edgec.ops.operator import Quantization, Value

BYTE_TYPES = (INT8, UINT8)
_WIDEST_OPEN = 16  # window over an input of an open size, where every run of taps is a kind of border
_CHUNK = 1 << 16  # weights that are worked on at once


def is_finite(array: NDArray[Any]) -> bool:
    return bool(np.isfinite([array.min(), array.max()]).all())


@dataclass(frozen=True, eq=False)
class WeightedSum:
    node: Node
    operator: Convolution | MatMul
    weights: NDArray[Any]  # as stored, arranged [output channel, tap, input channel]; depthwise has one input channel
    bias: NDArray[Any]  # for each output channel

    @classmethod
    def of(cls, node: Node) -> WeightedSum | None:
        operator = node.operator
        if not isinstance(operator, Convolution | MatMul):
            return None
        (x, w, *rest), channels = node.inputs, node.outputs[0].shape[-1]
        bias_type = x.dtype if x.dtype.is_float else INT32
        bias = rest[0].data if rest else np.zeros(1, bias_type)
        if w.data is None or bias is None or bias.dtype != bias_type or x.data is not None or x.per_axis or not w.size:
            return None
        if not (x.dtype.is_float and w.dtype.is_float) and not (x.dtype in BYTE_TYPES and w.dtype in BYTE_TYPES):
            return None
        if isinstance(operator, MatMul):
            is_plain = len(w.shape) == 2 and not operator.transpose_a
            data = w.data if operator.transpose_b else w.data.T
        else:
            is_plain, data = operator.groups == 1 or operator.groups == channels == x.shape[-1], w.data
        is_plain = (
            is_plain and isinstance(x.shape[-1], int) and (x.is_fixed or max((0, *w.shape[1:-1])) <= _WIDEST_OPEN)
        )
        if not is_plain or (w.dtype.is_float and not is_finite(data)):
            return None
        return cls(node, operator, data.reshape(channels, -1, data.shape[-1]), np.broadcast_to(bias.ravel(), channels))

    @property
    def is_depthwise(self) -> bool:
        return isinstance(self.operator, Convolution) and self.operator.groups > 1

    @property
    def is_quantized(self) -> bool:
        return self.node.inputs[0].dtype in BYTE_TYPES

    @property
    def input_zero(self) -> int:
        return self.node.inputs[0].zero_point

    @property
    def weight_zeros(self) -> NDArray[Any]:
        """Shaped to broadcast against `weights`."""
        zeros = self.node.inputs[1].zero_points
        return np.broadcast_to(zeros, len(self.weights)).astype(self.weights.dtype)[:, None, None]

    def centred(self) -> Iterator[tuple[slice, NDArray[np.float64]]]:
        """A few output channels at a time, and their weights less the zero point. Sums of bytes' products are exact."""
        step, zeros = max(1, _CHUNK // self.weights[0].size), self.weight_zeros
        for rows in (slice(start, start + step) for start in range(0, len(self.weights), step)):
            yield rows, np.subtract(self.weights[rows], zeros[rows], dtype=np.float64)

    @cached_property
    def borders(self) -> list[NDArray[np.bool_]]:
        """For each spatial axis, [kind of position, tap]: whether the tap falls inside the input."""
        if isinstance(self.operator, MatMul):
            return []
        (x, w), output, masks = self.node.inputs[:2], self.node.outputs[0], []
        geometry = zip(self.operator.strides, self.operator.dilations, self.operator.padding, strict=True)
        for axis, (stride, dilation, (before, after)) in enumerate(geometry, start=1):
            if not isinstance(x.shape[axis], int):
                taps = np.arange(w.shape[axis])
                runs = (
                    itertools.combinations_with_replacement(range(len(taps) + 1), 2)
                    if before or after
                    else [(0, len(taps))]
                )
                masks.append(np.array([(first <= taps) & (taps < end) for first, end in runs]))
                continue
            offsets = np.arange(w.shape[axis]) * dilation - before
            # A new kind starts only where some tap enters or leaves the input.
            starts = np.concatenate([[0], *(-((offsets - edge) // stride) for edge in (0, x.shape[axis]))])
            index = np.unique(starts[(starts >= 0) & (starts < output.shape[axis])])[:, None] * stride + offsets
            masks.append((index >= 0) & (index < x.shape[axis]))
        return masks

    def operands(self, weights: NDArray[Any], bias: NDArray[Any], channels: NDArray[np.intp]) -> tuple[Value, Value]:
        """The operator's inputs for the listed output channels of other weights, arranged as `weights` is."""
        old, weights, bias = self.node.inputs[1], weights[channels], bias[channels]
        data = weights.reshape(len(weights), *old.shape[1:-1], weights.shape[-1])
        if isinstance(self.operator, MatMul) and not self.operator.transpose_b:
            data = data.T
        quantization = old.quantization
        if quantization and old.per_axis:
            scale, zero = (np.broadcast_to(each, len(self.weights))[channels] for each in (old.scales, old.zero_points))
            quantization = Quantization(scale, zero, quantization.axis)
        new = replace(old, shape=data.shape, quantization=quantization, data=data)
        return new, Value("bias", bias.shape, DTYPES[bias.dtype.name], data=bias)
