"""Spectra. The windows need no translation: the standard's functions for them fold to constants."""

from __future__ import annotations

import math

import numpy as np

from edgec.importers.onnx.call import Call
from edgec.importers.onnx.table import translates
from edgec.importers.onnx.tensors import computed_type, element_type
from edgec.ir.dtypes import FLOAT64
from edgec.ops.fourier import Fourier, Frames
from edgec.ops.operator import Value
from edgec.ops.shapes import check_tensor, positive_axis, require


@translates("DFT", note="Constant length and axis.")
def transform(node: Call) -> Value:
    x, inverse, one_sided = node.input(0), bool(node.integer("inverse", 0)), bool(node.integer("onesided", 0))
    axis = node.scalar(2, "axis") if node.optional(2) else node.integer("axis", 1 if node.opset < 20 else -2)
    require((axis := positive_axis(axis, len(x.shape))) < len(x.shape) - 1, "its axis holds the parts")
    points = 2 * (x.shape[axis] - 1) if inverse and one_sided else x.shape[axis]
    length = node.scalar(1, "dft_length") if node.optional(1) else points
    return node.move_axis(node.emit(Fourier(length, inverse, one_sided), node.move_axis(x, axis, -2)), -2, axis)


@translates("STFT", note="Constant frame_step and frame_length.")
def short_time_transform(node: Call) -> Value:
    x, window = node.input(0, [2, 3]), node.optional(2)
    length = node.scalar(3, "frame_length") if node.optional(3) else window.size if window else x.shape[1]
    frames = node.emit(Frames(length, node.scalar(1, "frame_step")), x if len(x.shape) == 3 else node.unsqueeze(x, [2]))
    if window:
        frames = node.apply("mul", frames, node.reshape(window, (length, 1)))
    return node.emit(Fourier(length, one_sided=bool(node.integer("onesided", 1))), frames)


@translates("MelWeightMatrix", note="Constant inputs.")
def mel_weights(node: Call) -> Value:
    bands, length, rate, low, high = (node.scalar(position, "inputs") for position in range(5))
    require(min(bands, length, rate) > 0 and 0 <= low <= high < math.inf, "its inputs are out of range")
    check_tensor(node.name, (length // 2 + 1, bands + 2), FLOAT64)
    mels = np.linspace(np.log10(1 + low / 700), np.log10(1 + high / 700), bands + 2, endpoint=False)
    edges = (length + 1) * 700 * (10**mels - 1) // rate
    bins, (left, centre, right) = np.arange(length // 2 + 1)[:, None], (edges[n : n + bands] for n in range(3))
    slopes = np.where(bins < centre, (bins - left) / (centre - left), (right - bins) / (right - centre))
    weights = np.where(bins == centre, 1, np.where((left <= bins) & (bins < right), slopes, 0))
    return node.literal(weights, computed_type(element_type(node.integer("output_datatype", 1))))
