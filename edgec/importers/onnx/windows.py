"""The attributes that convolutions and pools share: strides, dilations and padding."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from edgec.importers.onnx.call import Call
from edgec.importers.onnx.refusals import require
from edgec.ops.operator import Value
from edgec.ops.window import Padding

IMAGE_RANKS = (3, 4, 5)
_LARGEST_STEP = 1 << 16


@dataclass(frozen=True)
class Windows:
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: Padding
    positions: tuple[int, ...]  # the output's spatial shape


def per_axis(node: Call, name: str, rank: int, least: int) -> tuple[int, ...]:
    values = node.integers(name, ()) or [least] * rank
    fits = len(values) == rank and all(least <= value <= _LARGEST_STEP for value in values)
    require(fits, f"its {name} must be {rank} numbers from {least} to {_LARGEST_STEP}")
    return tuple(values)


def _explicit_padding(node: Call, rank: int) -> Padding:
    pads = per_axis(node, "pads", 2 * rank, 0)
    return tuple(zip(pads[:rank], pads[rank:], strict=True))


def _halves(total: int, mode: str) -> tuple[int, int]:
    return (total // 2, total - total // 2) if mode == "SAME_UPPER" else (total - total // 2, total // 2)


def _auto_pad(node: Call) -> str:
    return node.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def sliding(node: Call, x: Value, kernel: Sequence[int]) -> Windows:
    """The windows over a tensor whose channels are last."""
    rank, mode, ceil = len(kernel), _auto_pad(node), node.integer("ceil_mode", 0)
    strides, dilations = per_axis(node, "strides", rank, 1), per_axis(node, "dilations", rank, 1)
    explicit = _explicit_padding(node, rank) if mode == "NOTSET" else ((0, 0),) * rank
    padding, positions, padded = [], [], []
    for extent, size, stride, dilation, (before, after) in zip(
        x.shape[1:-1], kernel, strides, dilations, explicit, strict=True
    ):
        reach = (size - 1) * dilation + 1
        if mode.startswith("SAME"):
            before, after = _halves(max(0, (extent - 1) // stride * stride + reach - extent), mode)
        slack = before + extent + after - reach
        count = slack // stride + 1
        if ceil and slack % stride and count * stride < before + extent:  # a last window, unless it is all padding
            count += 1
        require(count > 0, f"a window of {reach} does not fit an axis of {extent}")
        padding.append((before, after))
        positions.append(count)
        padded.append((count - 1) * stride + reach)
    node.new_value((x.shape[0], *padded, x.shape[-1]), x.dtype)  # the padded input has to be within the limits too
    return Windows(strides, dilations, tuple(padding), tuple(positions))


def spreading(node: Call, x: Value, kernel: Sequence[int]) -> Windows:
    """The windows of a transposed convolution. Its padding is what is cropped from the full result."""
    rank, mode = len(kernel), _auto_pad(node)
    strides, dilations = per_axis(node, "strides", rank, 1), per_axis(node, "dilations", rank, 1)
    axes = zip(x.shape[1:-1], kernel, strides, dilations, per_axis(node, "output_padding", rank, 0), strict=True)
    full = [(extent - 1) * stride + (size - 1) * dilation + 1 + extra for extent, size, stride, dilation, extra in axes]
    wanted = node.integers("output_shape", ())[-rank:]
    if not wanted and mode.startswith("SAME"):
        wanted = [extent * stride for extent, stride in zip(x.shape[1:-1], strides, strict=True)]
        if (cropped := list(map(min, full, wanted))) != wanted:
            warnings.warn(
                f"{node.label} gives {node.name!r} the size {wanted}, as ONNX specifies for auto_pad={mode}, but ONNX "
                f"Runtime gives it {cropped}. To get the same from both, export it with pads and output_padding.",
                stacklevel=2,
            )
    if wanted:
        require(len(wanted) == rank, f"its output_shape must have {rank} sizes")
        padding = tuple(_halves(max(0, whole - size), mode) for whole, size in zip(full, wanted, strict=True))
    else:
        padding = _explicit_padding(node, rank) if mode == "NOTSET" else ((0, 0),) * rank
        wanted = [whole - sum(pads) for whole, pads in zip(full, padding, strict=True)]
    require(min(wanted) > 0, "its result has no elements")
    spread = [(size - 1) * dilation + stride for size, stride, dilation in zip(kernel, strides, dilations, strict=True)]
    node.new_value((*spread, x.shape[-1]), x.dtype)  # likewise the weights, once they are sorted by phase
    return Windows(strides, dilations, padding, tuple(wanted))
