"""MediaPipe's custom operators. Its transformations are 4x4 matrices, of which only the plane's part counts."""

from __future__ import annotations

import math
import struct

import numpy as np

from edgec.importers.tflite.layers import add_weighted
from edgec.importers.tflite.site import FLOAT, Site, converts
from edgec.ir.dtypes import FLOAT32, INT32
from edgec.ops.convolution import TransposedConvolution
from edgec.ops.matmul import MatMul
from edgec.ops.movement import Gather
from edgec.ops.operator import Value
from edgec.ops.sampling import Sample
from edgec.ops.shapes import check_tensor, require
from edgec.ops.window import same_padding

_SAME = 1


def _struct(site: Site, count: int) -> tuple[int, ...]:
    """Options that are stored as a C struct: the kind of padding, and then pairs of width and height."""
    require(len(site.record.custom_options) >= 4 * count, "its options are cut off")
    fields = struct.unpack_from(f"<{count}i", site.record.custom_options)
    require(all(0 < size < 1 << 15 for size in fields[1:]), f"it has the strides or windows {list(fields[1:])}")
    return fields


@converts("Convolution2DTransposeBias", FLOAT)
def _transposed_convolution(site: Site) -> Value:
    x, w, (mode, across, down) = site.input(0, [4]), site.input(1, [4]), _struct(site, 3)
    padding = same_padding(x.shape, w.shape[1:3], (down, across), (1, 1)) if mode == _SAME else ((0, 0), (0, 0))
    operator = TransposedConvolution((down, across), (1, 1), padding)
    return add_weighted(site, operator, x, w, site.input(2), site.output(FLOAT32), False)


@converts("Landmarks2TransformMatrix", FLOAT)
def _crop_matrix(site: Site) -> Value:
    """From a crop's pixels to the image's. The crop is turned along two landmarks, and fits around some others."""
    points = site.slice(site.reshape(site.input(0, [3]), (-1, 3)), {1: slice(2)})
    ends = [site.setting(f"{side}_rotation_idx", int) for side in ("left", "right")]
    chosen, size = site.setting("subset_idxs", list), [site.setting(f"output_{n}", int) for n in ("width", "height")]
    fits = all(isinstance(n, int) and 0 <= n < points.shape[0] for n in chosen + ends)
    require(fits and chosen and min(size) > 0, "its options do not suit its landmarks")
    left, right = site.unstack(site.emit(Gather(0), points, site.literal(ends, INT32)), 0)
    direction = site.apply("sub", right, left)
    length = site.apply("sqrt", site.reduce("sum", site.apply("mul", direction, direction), [0]))
    unit = site.apply(
        "where", site.apply("equal", length, 0), site.literal([1, 0], FLOAT32), site.apply("div", direction, length)
    )
    angle = site.setting("target_rotation_radians", float, 0.0)
    c, s = math.cos(angle), math.sin(angle)
    # The rotation by the direction's angle less the target, which is linear in the direction.
    rotation = site.emit(MatMul(), site.unsqueeze(unit, [0]), site.literal([[c, s, -s, c], [s, -c, c, s]], FLOAT32))
    rotation = site.reshape(rotation, (2, 2))
    upright = site.emit(MatMul(), site.emit(Gather(0), points, site.literal(chosen, INT32)), rotation)
    low, high = (site.reduce(kind, upright, [0]) for kind in ("min", "max"))
    scales = [site.setting(f"scale_{axis}", float) for axis in "xy"]
    extent = site.apply("mul", site.apply("sub", high, low), site.literal(scales, FLOAT32))
    corner = site.apply("mul", site.apply("sub", site.apply("add", low, high), extent), 0.5)
    linear = site.apply("mul", rotation, site.apply("div", extent, site.literal(size, FLOAT32)))
    rows = site.concat(
        [linear, site.filled((2, 1), 0, FLOAT32), site.emit(MatMul(transpose_b=True), rotation, corner)], 1
    )
    return site.unsqueeze(site.concat([rows, site.literal(np.eye(4)[2:], FLOAT32)], 0), [0])


def _transformed(site: Site, points: Value) -> Value:
    """Of [point, (x, y)], by the second input."""
    site.same_type(points, site.input(1))
    linear, _, shift = site.split(site.slice(site.reshape(site.input(1), (4, 4)), {0: slice(2)}), 1, [2, 1, 1])
    return site.emit(MatMul(transpose_b=True), points, linear, site.reshape(shift, (2,)))


@converts("TransformLandmarks", FLOAT)
def _transform_landmarks(site: Site) -> Value:
    x = site.input(0, [3])
    plane, depth = site.split(site.squeeze(x, [0]), 1, [2, x.shape[2] - 2])
    return site.unsqueeze(site.concat([_transformed(site, plane), depth], 1), [0])


@converts("TransformTensorBilinear", FLOAT)
def _warp(site: Site) -> Value:
    x, (height, width) = site.input(0, [4]), (site.setting(f"output_{name}", int) for name in ("height", "width"))
    require(x.shape[0] == 1 and min(height, width) > 0, "it needs one image, and a size")
    check_tensor(site.name, (height, width, x.shape[3] + 4), FLOAT32)
    centres = site.literal(np.indices((height, width))[::-1].reshape(2, -1).T + 0.5, FLOAT32)
    places = site.unsqueeze(
        site.slice(site.apply("sub", _transformed(site, centres), 0.5), {1: slice(None, None, -1)}), [0]
    )
    last = site.literal(np.array(x.shape[1:3]) - 1, FLOAT32)
    margin = site.reduce("min", site.apply("min", places, site.apply("sub", last, places)), [2])
    pixels = site.apply("where", site.apply("less", margin, 0), 0, site.emit(Sample("linear", "edge"), x, places))
    return site.reshape(pixels, (1, height, width, -1))
