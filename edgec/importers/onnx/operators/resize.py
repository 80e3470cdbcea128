"""Resize and Upsample: ONNX's coordinate rules, as a table of taps for each axis."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec.graph.shape_arithmetic import is_symbolic
from edgec.importers.onnx import qdq
from edgec.importers.onnx.call import Call
from edgec.importers.onnx.table import translates
from edgec.ir.sizes import largest, maximum, minimum
from edgec.ops.operator import Value
from edgec.ops.resize import Interpolate, Pick
from edgec.ops.shapes import Unsupported, check_tensor, positive_axes, require

_MOST_TAPS = 1 << 22  # in the table of one axis
_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
_TRANSFORMS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)


@dataclass(frozen=True)
class _Axis:
    old: int
    new: int
    scale: float  # 0 where it is the ratio of sizes that are chosen at run time
    region: tuple[float, float]


@translates("Resize", "Upsample", note="Constant scales, sizes and roi. Integers only in nearest mode.")
def resize(node: Call) -> Value:
    x, mode = node.input(0), node.choice("mode", "nearest", "linear", "bilinear", "cubic")
    axes, transform = _axes(node, x), _transform(node)
    if not all(isinstance(size, int) for axis in axes if axis.old != axis.new for size in (axis.old, axis.new)):
        return _stretched(node, x, axes, mode)
    check_tensor(node.name, [axis.new for axis in axes], x.dtype)  # before any table is made
    if not all(0 < largest(axis.new) <= _MOST_TAPS for axis in axes):
        raise Unsupported(f"each size of its result must be from 1 to {_MOST_TAPS:,}")
    if mode != "nearest" and not x.dtype.is_float:
        raise Unsupported(f"mode {mode} takes only floats")
    source = qdq.integers_behind(node, x) if mode == "nearest" and transform != "tf_crop_and_resize" else None
    order = (0, 2, 3, 1) if len(axes) == 4 and axes[1].old == axes[1].new else tuple(range(len(axes)))
    axes = [
        axis if isinstance(axis.old, int) else _Axis(1, 1, 1.0, (0.0, 1.0)) for axis in axes
    ]  # those stay as they are
    axes, y = [axes[axis] for axis in order], node.transpose(source or x, order)
    places = [_coordinates(axis, transform) for axis in axes]
    y = _pick(node, y, axes, places) if mode == "nearest" else _interpolate(node, y, axes, places, mode == "cubic")
    if transform == "tf_crop_and_resize":
        for number, (axis, at) in enumerate(zip(axes, places, strict=True)):
            if (outside := (at < 0) | (at > axis.old - 1)).any():
                y = node.apply(
                    "where", node.along(node.literal(outside), number, y), node.real("extrapolation_value", 0.0), y
                )
    y = node.transpose(y, np.argsort(order).tolist())
    return qdq.dequantize(node, y) if source else y


def _stretched(node: Call, x: Value, axes: list[_Axis], mode: str) -> Value:
    """For sizes that are chosen at run time."""
    transform, rule = _transform(node), node.choice("nearest_mode", *_ROUNDINGS) if node.opset >= 11 else "floor"
    is_plain = transform in ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
    if not is_plain or mode == "cubic" or node.integer("antialias", 0) or not (mode == "nearest" or x.dtype.is_float):
        raise Unsupported(f"mode {mode} with {transform} and these attributes needs fixed sizes")
    order = (0, 2, 3, 1) if len(axes) == 4 and axes[1].old == axes[1].new else tuple(range(len(axes)))
    source = qdq.integers_behind(node, x) if mode == "nearest" else None
    y = node.transpose(source or x, order)
    for number, axis in enumerate(axes[each] for each in order):
        if axis.old == axis.new:
            continue
        ratio: Any = axis.scale.as_integer_ratio() if axis.scale else (axis.new, axis.old)
        under, over = ratio
        if transform == "align_corners":
            over, under = axis.old - 1, maximum(axis.new - 1, 1)
        offset = (over - under) * ("half" in transform)
        offset *= minimum(axis.new - 1, 1) if transform == "pytorch_half_pixel" else 1
        rounding = dict(zip(_ROUNDINGS, (under - 1, under, 0, 2 * under - 1), strict=True))[rule] * (mode == "nearest")
        y = node.stretch(y, number, axis.new, (2 * over, offset + rounding, 2 * under), mode != "nearest")
    y = node.transpose(y, np.argsort(order).tolist())
    return qdq.dequantize(node, y) if source else y


def _transform(node: Call) -> str:
    return "asymmetric" if node.opset < 11 else node.choice("coordinate_transformation_mode", *_TRANSFORMS)


def _axes(node: Call, x: Value) -> list[_Axis]:
    chosen = positive_axes(node.integers("axes", range(len(x.shape))), len(x.shape))
    old = [x.shape[axis] for axis in chosen]
    if "scales" in node.attributes:
        scales, sizes = node.several("scales", float), None
    else:
        scales, sizes = node.listed(1 if node.opset < 11 else 2, "scales") or [], node.listed(3, "sizes")
    require(len(sizes or scales) == len(chosen), f"it needs a scale or a size for each of {len(chosen)} axes")
    require(all(0 < largest(each) < math.inf for each in sizes or scales), "its scales or sizes must be above 0")
    require(x.size, "its input has no elements")
    if sizes:
        scales = [
            1.0 if new == was else 0.0 if is_symbolic((new, was)) else new / was
            for new, was in zip(sizes, old, strict=True)
        ]
        if (policy := node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")) != "stretch":
            scales = [min(scales) if policy == "not_larger" else max(scales)] * len(old)
            sizes = [int(scales[0] * extent + 0.5) for extent in old]
    else:
        sizes = list(map(_scaled, old, scales))
    roi = [0.0] * len(old) + [1.0] * len(old)
    if _transform(node) == "tf_crop_and_resize":
        roi = node.listed(1, "roi") or roi
        require(len(roi) == 2 * len(old) and all(abs(end) < 1e6 for end in roi), "its roi needs two ends for each axis")
    axes = [_Axis(extent, extent, 1.0, (0.0, 1.0)) for extent in x.shape]
    for i, axis in enumerate(chosen):
        axes[axis] = _Axis(old[i], sizes[i], scales[i], (roi[i], roi[i + len(old)]))
    return axes


def _scaled(extent: int, scale: float) -> int:
    """In float32, as runtimes do: 10 times the float nearest to 0.7 is then 7, not 6."""
    if isinstance(extent, int):
        return int(np.minimum(np.float32(scale) * np.float32(extent), 2.0**62))
    over, under = scale.as_integer_ratio()
    if max(over, under) > 1 << 10:
        raise Unsupported(f"the scale {scale:g} needs a fixed size")
    return extent * over // under


def _coordinates(axis: _Axis, transform: str) -> NDArray[Any]:
    """Where in the input each element of the output lies."""
    i = np.arange(axis.new, dtype=np.float64)
    (start, end), last = axis.region, axis.old - 1
    if axis.scale == 1 and axis.region == (0, 1):
        return i
    match transform:
        case "asymmetric":
            return i / axis.scale
        case "tf_half_pixel_for_nn":
            return (i + 0.5) / axis.scale
        case "tf_crop_and_resize" if axis.new == 1:
            return i + (start + end) * last / 2
        case "tf_crop_and_resize" | "align_corners":
            return start * last + i * (end - start) * last / max(1, axis.new - 1)
        case "pytorch_half_pixel" if axis.new == 1:
            return i
        case "half_pixel_symmetric":
            return (axis.old - axis.new / axis.scale) / 2 + (i + 0.5) / axis.scale - 0.5
    return (i + 0.5) / axis.scale - 0.5


def _pick(node: Call, x: Value, axes: list[_Axis], places: list[NDArray[Any]]) -> Value:
    rule = node.choice("nearest_mode", *_ROUNDINGS)
    sources: list[NDArray[Any] | None] = []
    for axis, exact in zip(axes, places, strict=True):
        if node.opset < 11:
            rule = "ceil" if axis.scale < 1 else "floor"
        at = exact.astype(np.float32).astype(np.float64)  # a tie that rounding errors have moved is still a tie
        shifted = at + {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(rule, 0)
        whole = np.ceil(shifted) if rule in ("round_prefer_floor", "ceil") else np.floor(shifted)
        table = np.clip(whole, 0, axis.old - 1).astype(np.int32)
        sources.append(None if axis.old == axis.new and np.array_equal(table, np.arange(axis.old)) else table)
    return node.emit(Pick(tuple(sources)), x)


def _interpolate(node: Call, x: Value, axes: list[_Axis], places: list[NDArray[Any]], cubic: bool) -> Value:
    for number, (axis, at) in enumerate(zip(axes, places, strict=True)):
        if axis.old == axis.new and np.array_equal(at, np.arange(axis.old)):
            continue
        shrink = min(axis.scale, 1.0) if node.integer("antialias", 0) else 1.0
        reach = math.ceil((2 if cubic else 1) / shrink)
        if 2 * reach * axis.new > _MOST_TAPS:
            raise Unsupported(f"it needs more than {_MOST_TAPS:,} taps along one axis")
        sources = np.floor(at)[:, None] + np.arange(1 - reach, reach + 1)
        distance = np.abs(sources - at[:, None]) * shrink
        weights = _cubic(distance, node.real("cubic_coeff_a", -0.75)) if cubic else np.maximum(0, 1 - distance)
        if node.integer("exclude_outside", 0):
            weights[(sources < 0) | (sources >= axis.old)] = 0
        totals = weights.sum(axis=1, keepdims=True)
        operator = Interpolate(number, np.clip(sources, 0, axis.old - 1), weights / np.where(totals, totals, 1))
        x = node.emit(operator, x)
    return x


def _cubic(distance: NDArray[Any], a: float) -> NDArray[Any]:
    """Keys' cubic convolution kernel."""
    near, far = np.polyval([a + 2, -a - 3, 0, 1], distance), a * np.polyval([1, -5, 8, -4], distance)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))
