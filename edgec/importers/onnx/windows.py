"""The attributes that convolutions and pools share: strides, dilations and padding."""

from __future__ import annotations

import warnings

from edgec.importers.onnx.call import Call
from edgec.ops.operator import Value
from edgec.ops.shapes import Padding, Shape, require
from edgec.ops.window import reach, same_padding

IMAGE_RANKS = (3, 4, 5)
_LARGEST_STEP = 1 << 16


def per_axis(node: Call, name: str, rank: int, least: int) -> tuple[int, ...]:
    values = node.integers(name, ()) or [least] * rank
    fits = len(values) == rank and all(least <= value <= _LARGEST_STEP for value in values)
    require(fits, f"its {name} must be {rank} numbers from {least} to {_LARGEST_STEP}")
    return tuple(values)


def _halves(total: int, mode: str) -> tuple[int, int]:
    return (total // 2, total - total // 2) if mode == "SAME_UPPER" else (total - total // 2, total // 2)


def _written(node: Call, rank: int) -> tuple[Shape, Shape, Padding, str]:
    mode = node.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    pads = per_axis(node, "pads", 2 * rank, 0) if mode == "NOTSET" else (0,) * 2 * rank
    padding = tuple(zip(pads[:rank], pads[rank:], strict=True))
    return per_axis(node, "strides", rank, 1), per_axis(node, "dilations", rank, 1), padding, mode


def sliding(node: Call, x: Value, kernel: Shape) -> tuple[Shape, Shape, Padding]:
    """The strides, dilations and padding of windows over a tensor whose channels are last."""
    strides, dilations, padding, mode = _written(node, len(kernel))
    if mode.startswith("SAME"):
        padding = tuple(_halves(sum(sides), mode) for sides in same_padding(x.shape, kernel, strides, dilations))
    return strides, dilations, padding


def spreading(node: Call, x: Value, kernel: Shape) -> tuple[Shape, Shape, Padding]:
    """The same for a transposed convolution, whose padding is what is cropped from the full result."""
    rank = len(kernel)
    (strides, dilations, padding, mode), extras = _written(node, rank), per_axis(node, "output_padding", rank, 0)
    axes = zip(x.shape[1:-1], strides, map(reach, kernel, dilations), extras, strict=True)
    full = [(extent - 1) * stride + width + extra for extent, stride, width, extra in axes]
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
        excesses = [whole - size for whole, size in zip(full, wanted, strict=True)]
        padding = tuple(_halves(excess, mode) if excess > 0 else (0, excess) for excess in excesses)
    return strides, dilations, tuple((low, high - extra) for (low, high), extra in zip(padding, extras, strict=True))
