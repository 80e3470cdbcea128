"""TFLite's rules for where a resized pixel comes from. They are computed in its own types, to the last bit."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from edgec.graph.shape_arithmetic import is_symbolic
from edgec.importers.tflite.site import WIDE, Site, converts
from edgec.ir.dtypes import FLOAT32, INT8, INT16
from edgec.ir.sizes import largest, maximum
from edgec.ops.operator import Value
from edgec.ops.quantized.bilinear import WEIGHT_BITS, QuantizedBilinear, Taps
from edgec.ops.quantized.fixed_point import round_away
from edgec.ops.resize import Interpolate, Pick
from edgec.ops.shapes import Unsupported, require

_MOST_PIXELS = 1 << 20  # along one axis


def _resized(site: Site) -> tuple[Value, list[tuple[int, int]]]:
    """The input, and its old and new height and width."""
    x, size = site.input(0, [4]), site.integers(1, "size", 2)
    require(x.size and min(map(largest, size)) > 0, f"it resizes {list(x.shape)} to {size}")
    if max(map(largest, size)) > _MOST_PIXELS:
        raise Unsupported(f"sides above {_MOST_PIXELS} are not supported")
    return x, list(zip(x.shape[1:3], size, strict=True))


def _ratio(site: Site, old: int, new: int) -> tuple[int, int]:
    return (old - 1, new - 1) if site.option("AlignCorners", False) and new > 1 else (old, new)


def _centres(site: Site, old: int, new: int) -> tuple[NDArray[np.float32], float]:
    """Where each output lies in the input, and the offset of a pixel's centre."""
    offset = 0.5 * site.option("HalfPixelCenters", False)
    numerator, denominator = _ratio(site, old, new)
    return (np.arange(new, dtype=np.float32) + offset) * (np.float32(numerator) / np.float32(denominator)), offset


def _stretched(site: Site, x: Value, sides: list[tuple[int, int]], linear: bool) -> Value:
    aligned, centred = site.option("AlignCorners", False), site.option("HalfPixelCenters", False)
    for axis, (old, new) in enumerate(sides, 1):
        over, under = (old - 1, maximum(new - 1, 1)) if aligned else (old, new)
        offset = over * centred + under * (-centred if linear else aligned)
        x = site.stretch(x, axis, new, (2 * over, offset, 2 * under), linear)
    return x


@converts("RESIZE_NEAREST_NEIGHBOR", WIDE)
def _nearest(site: Site) -> Value:
    x, sides = _resized(site)
    if is_symbolic(tuple(sides)):
        return _stretched(site, x, sides, linear=False)
    whole = round_away if site.option("AlignCorners", False) else np.floor
    sources = [np.minimum(whole(_centres(site, old, new)[0]).astype(np.int32), old - 1) for old, new in sides]
    return site.emit(Pick((None, *sources, None)), x)


def _real_taps(site: Site, old: int, new: int) -> Taps:
    places, offset = _centres(site, old, new)
    places = places - offset
    sources = np.clip(np.stack([np.floor(places), np.ceil(places)], axis=1), 0, old - 1)
    fraction = places - sources[:, 0]
    return Taps(sources.astype(np.int32), np.stack([1 - fraction, fraction], axis=1))


def _integer_taps(site: Site, old: int, new: int) -> Taps:
    one, (numerator, denominator) = 1 << WEIGHT_BITS, _ratio(site, old, new)
    step = (one * numerator + denominator // 2) // denominator
    places = np.arange(new) * step + (step // 2 - one // 2) * site.option("HalfPixelCenters", False)
    sources = np.clip(np.stack([places // one, -(-places // one)], axis=1), 0, old - 1)
    fraction = np.clip(places - sources[:, 0] * one, 0, one)
    return Taps(sources, np.stack([one - fraction, fraction], axis=1).astype(np.int32))


@converts("RESIZE_BILINEAR", WIDE)
def _bilinear(site: Site) -> Value:
    x, sides = _resized(site)
    if is_symbolic(tuple(sides)) and x.dtype == FLOAT32:
        return _stretched(site, x, sides, linear=True)
    rows, columns = ((_integer_taps if x.dtype in (INT8, INT16) else _real_taps)(site, *side) for side in sides)
    if x.dtype != FLOAT32:
        return site.emit(QuantizedBilinear(rows, columns), x, like=site.output(x.dtype))
    wide = site.emit(Interpolate(2, columns.sources, columns.weights), x)
    return site.emit(Interpolate(1, rows.sources, rows.weights), wide)
