"""Turns a camera's frame into a model's input, as an operator like any other.

The result is that of converting every pixel to RGB, and then resizing bilinearly. Only the four pixels around each
sample are read and converted, in 16-bit fixed point.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any, no_type_check

import numpy as np
from numpy.typing import NDArray

from edgec import script as T
from edgec import te
from edgec.errors import UsageError
from edgec.graph.builder import GraphBuilder
from edgec.graph.model import Graph
from edgec.images.preprocessing import LETTERBOX_GREY, LUMA, Frame, Layout, Preprocessing, Span
from edgec.ir.binary import Binary, FrameView, Port
from edgec.ir.dtypes import FLOAT32, INT16, INT32, UINT8, DType
from edgec.lang.extern import extern
from edgec.ops.movement import Transpose
from edgec.ops.operator import Derived, Operand, Value

_LANES = 16
_FRACTION = 5  # bits. A colour before clipping spans -290 to 550.
# From one pixel to the next, and from one pair of pixels to the next for the chroma that they share.
_STRIDES = {"nv12": (1, 2), "i420": (1, 1), "yuyv": (2, 4), "gray": (1, 0), "rgb": (3, 0), "bgr": (3, 0)}
_YUV = {"jpeg": (0.299, 0.114, 255, 255), "bt601": (0.299, 0.114, 219, 224), "bt709": (0.2126, 0.0722, 219, 224)}


def _row_starts(frame: Frame, y: NDArray[np.int64]) -> list[NDArray[np.int64]]:
    """For each of a pixel's bytes, where it lies in the first pixel of these rows."""
    width, luma = frame.width, frame.width * frame.height
    match frame.format:
        case "nv12":
            return [y * width, *(luma + y // 2 * width + byte for byte in (0, 1))]
        case "i420":
            return [y * width, *(luma + plane * luma // 4 + y // 2 * (width // 2) for plane in (0, 1))]
        case "yuyv":
            return [y * width * 2 + byte for byte in (0, 1, 3)]
        case "gray":
            return [y * width]
    return [y * width * 3 + byte for byte in range(3)[:: -1 if frame.format == "bgr" else 1]]


def _colours(frame: Frame, how: Preprocessing, channels: int) -> Any:
    """A row for each of the model's channels: a factor for each of a pixel's bytes, and then a constant."""
    if frame.format == "gray":
        return np.tile([1.0, 0], (channels, 1))
    rows = np.eye(3, 4)
    if frame.format not in ("rgb", "bgr"):
        red, blue, luma_steps, chroma_steps = _YUV[frame.colorspace]
        u, v, green = 510 / chroma_steps * (1 - blue), 510 / chroma_steps * (1 - red), 1 - red - blue
        rows = np.array([[255 / luma_steps, *each] for each in ((0, v), (-u * blue / green, -v * red / green), (u, 0))])
        rows = np.column_stack([rows, rows @ [-16 * (luma_steps < 255), -128, -128]])
        if channels == 1:
            return np.array([[red, green, blue]]) @ rows
    return np.array([LUMA]) @ rows if channels == 1 else rows[:: -1 if how.order == "bgr" else 1]


def _line(span: Span) -> tuple[int, int, int]:
    """Sample n lies at (step * n + first) / unit in the frame, where whole numbers are the centres of pixels."""
    first = span.offset + span.scale * (span.start + Fraction(1, 2)) - Fraction(1, 2)
    unit = math.lcm(span.scale.denominator, first.denominator)
    return int(span.scale * unit), int(first * unit), unit


def _samples(span: Span, count: int) -> tuple[NDArray[np.int64], NDArray[np.int16]]:
    """The pixel before each sample, and the weight of the next in 15 bits."""
    step, first, unit = _line(span)
    pixel, rest = np.divmod(step * np.arange(count) + first, unit)
    return pixel, ((rest << 15) // unit).astype(np.int16)


def _offset(colour: NDArray[np.float64]) -> int:
    return round(float(colour[-1]) * (1 << _FRACTION))


def _level(colour: NDArray[np.float64], pixel: Sequence[te.Value]) -> te.Value:
    """A pixel's colour less its offset, which is added once for the four around a sample."""
    total, offset = te.const(0, INT16), _offset(colour)
    for factor, byte in zip(np.rint(colour * 2 ** (8 + _FRACTION)).astype(int).tolist(), pixel, strict=False):
        if factor == 1 << 8 + _FRACTION:
            total += byte.astype(INT16) << _FRACTION
        elif factor:
            total += te.rounding_mul_high(byte.astype(INT16) << 7, te.const(factor, INT16))
    return te.clip(total, -offset, (255 << _FRACTION) - offset) if offset else total


def _bilinear(down: te.Value, across: te.Value, *corners: te.Value) -> te.Value:
    upper, lower = (left + te.rounding_mul_high(right - left, across) for left, right in (corners[:2], corners[2:]))
    return upper + te.rounding_mul_high(lower - upper, down)


def _pick(index: te.Value, choices: Sequence[te.Value]) -> te.Value:
    """The index is that of an unrolled loop, so the choice costs nothing."""
    return (
        te.if_then_else(index == len(choices) - 1, choices[-1], _pick(index, choices[:-1]))
        if choices[1:]
        else choices[0]
    )


class ConvertFrame(Derived):
    """From the frame's bytes to [1, height, width, channel] of the type `stored`."""

    frame: Frame
    how: Preprocessing
    layout: Layout
    stored: DType
    affine: tuple[Sequence[float], Sequence[float]]  # each channel's gain and bias

    @property
    def spans(self) -> tuple[Span, Span]:
        return self.how.spans(self.frame.height, self.frame.width, self.layout)

    def compute(self, frame_bytes: Operand) -> Sequence[te.Tensor]:
        frame, (down, across), (height, width, channels, _), stored = self.frame, self.spans, self.layout, self.stored
        top, rows, left, columns = down.start, down.stop - down.start, across.start, across.stop - across.start
        vectors, size = -(-columns // _LANES), math.prod(frame.shape)
        (above, row_weights), (_, column_weights) = _samples(down, rows), _samples(across, vectors * _LANES)
        step, first, unit = _line(across)
        pairs = np.stack([above, above + 1]).clip(0, frame.height - 1)
        starts = np.array(_row_starts(frame, pairs), np.int32)
        planes = len(starts)
        colours = _colours(frame, self.how, channels)

        def column(plane: te.Value, j: te.Value, x: te.Value) -> te.Value:
            pixel = te.clip((step * x + first) // unit + j, 0, frame.width - 1)
            own, shared = _STRIDES[frame.format]
            is_chroma = te.minimum(plane, 1 if shared else 0)
            return pixel * own * (1 - is_chroma) + pixel // 2 * shared * is_chroma

        def colour(channel: te.Value, *pixel: te.Value) -> te.Value:
            return _pick(channel, [_level(each, pixel[:planes]) for each in colours])

        def finish(channel: te.Value, level: te.Value) -> te.Value:
            return _pick(channel, [self._normalised(level + _offset(each), at) for at, each in enumerate(colours)])

        def border(channel: te.Value) -> te.Value:
            grey = te.const(LETTERBOX_GREY << _FRACTION, INT16)
            return _pick(channel, [self._normalised(grey, at) for at in range(channels)])

        u, v = min(1, planes - 1), planes - 1
        borders = rows < height or columns < width

        @T.prim_func
        @no_type_check
        def convert(
            pixels: T.Buffer((size,), "uint8"),
            row_starts: T.Buffer((planes, 2, rows), "int32"),
            result: T.Buffer((1, height, width, channels), stored),
        ):
            if borders:
                for y, x in T.grid(height, width):
                    if y < top or y >= top + rows or x < left or x >= left + columns:
                        for c in T.unroll(channels):
                            result[0, y, x, c] = border(c)
            for y in T.parallel(rows):
                t = T.alloc_buffer((2, 2, planes, vectors * _LANES), "uint8")
                line = T.alloc_buffer((channels, vectors * _LANES), stored)
                for i in range(2):
                    # Unrolled, each vector's columns are constants, and shuffles gather them.
                    for vector in T.unroll(vectors):
                        for plane in T.unroll(planes):
                            for j in T.unroll(2):
                                for lane in T.vectorized(_LANES):
                                    t[i, j, plane, vector * _LANES + lane] = pixels[
                                        row_starts[plane, i, y] + column(plane, j, vector * _LANES + lane)
                                    ]
                for c in T.unroll(channels):
                    for x in T.vectorized(vectors * _LANES):
                        line[c, x] = finish(
                            c,
                            _bilinear(
                                row_weights[y],
                                column_weights[x],
                                colour(c, t[0, 0, 0, x], t[0, 0, u, x], t[0, 0, v, x]),
                                colour(c, t[0, 1, 0, x], t[0, 1, u, x], t[0, 1, v, x]),
                                colour(c, t[1, 0, 0, x], t[1, 0, u, x], t[1, 0, v, x]),
                                colour(c, t[1, 1, 0, x], t[1, 1, u, x], t[1, 1, v, x]),
                            ),
                        )
                for x in T.vectorized(columns):
                    for c in T.vectorized(channels):
                        result[0, top + y, left + x, c] = line[c, x]

        return extern(convert, [frame_bytes, te.constant(starts, "rows", bounds=(0, int(starts.max())))])

    def _normalised(self, level: te.Value, channel: int) -> te.Value:
        gain, bias = (each[channel] for each in self.affine)
        if self.stored.nbytes() == 1 and gain < 4 and abs(bias) < 1000:
            scaled = te.rounding_mul_high(level << 7 - _FRACTION, te.const(int(gain * 2 ** (8 + _FRACTION)), INT16))
            steps = te.rounding_shr(te.sat_add(scaled, te.const(round(bias * 2**_FRACTION), INT16)), _FRACTION)
            return te.sat_cast(steps, self.stored)
        real = level.astype(INT32).astype(FLOAT32) * (gain / 2**_FRACTION) + bias
        return (
            real.astype(self.stored) if self.stored.is_float else te.sat_cast(te.round(real).astype(INT32), self.stored)
        )


def with_frames(graph: Graph, frames: Mapping[str, Frame], how: Preprocessing) -> Graph:
    """The graph in which these inputs are frames. The name "" stands for the only input."""
    inputs, nodes = list(graph.inputs), graph.nodes
    for name, frame in frames.items():
        names = [value.name for value in graph.inputs]
        if name not in names and (name or len(names) > 1):
            raise UsageError(f"--frame must name one of the inputs {names}, as in --frame {names[0]}={frame}.")
        old = graph.inputs[index := names.index(name or names[0])]
        inputs[index] = Value(old.name, frame.shape, UINT8)
        out = GraphBuilder(label="FRAME", name=old.name)
        new = _converted(out, inputs[index], old, frame, how)
        *first, last = out.finish([], [new]).nodes
        nodes = (*first, replace(last, outputs=(old,)), *nodes)
    return replace(graph, inputs=tuple(inputs), nodes=nodes)


def _converted(out: GraphBuilder, pixels: Value, wanted: Value, frame: Frame, how: Preprocessing) -> Value:
    if not all(isinstance(size, int) for size in wanted.shape):
        raise UsageError(f"a frame needs the input {wanted.name!r} to have fixed sizes. Give them with --shape.")
    layout = Layout.of(wanted.shape)
    if not layout or wanted.per_axis or not (wanted.dtype.is_float or wanted.dtype.nbytes() <= 2):
        raise UsageError(
            f"the input {wanted.name!r} is {wanted.dtype} {list(wanted.shape)}, which is not one picture of 1 or 3 "
            "channels. Leave --frame out, or put a kernel of your own before the model."
        )
    scale = float(wanted.scale) if wanted.quantization else None
    gain, bias = how.affine(layout.channels, wanted.dtype, scale, wanted.zero_point)
    if wanted.dtype.is_integer and max(gain) * 255 > 4 * 2**wanted.dtype.bits:
        low, high = ((end - wanted.zero_point) * float(wanted.scale) for end in wanted.dtype.limits)
        raise UsageError(
            f"the input {wanted.name!r} holds {low:.3g} to {high:.3g}, so most pixels would saturate. Give the "
            "--mean and --std of its training, or neither."
        )
    x = out.emit(ConvertFrame(frame, how, layout, wanted.dtype, (gain, bias)), out.reshape(pixels, (pixels.size,)))
    x = out.emit(Transpose((0, 3, 1, 2)), x) if layout.channels_first else x
    return out.reshape(x, wanted.shape, like=wanted)


def with_frame_views(binary: Binary, graph: Graph) -> Binary:
    """Tells the ports that are frames how they map to the model's picture."""
    views = {}
    for node in graph.nodes:
        if isinstance(operator := node.operator, ConvertFrame):
            (down, across), frame = operator.spans, operator.frame
            mapping = map(float, (across.scale, across.offset, down.scale, down.offset))
            views[node.inputs[0].name] = FrameView(frame.format, frame.width, frame.height, *mapping)

    def viewed(port: Port) -> Port:
        return replace(port, frame=views.get(port.name)) if port.access == "read" else port

    entries = tuple(replace(entry, ports=tuple(map(viewed, entry.ports))) for entry in binary.entries)
    return replace(binary, entries=entries) if views else binary
