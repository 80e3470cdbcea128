"""Functions of one quantised tensor as int32 arithmetic: those of 16 bits, whose whole tables would be too large."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec import te
from edgec.ir.dtypes import FLOAT32, INT16, INT32
from edgec.ops.operator import NO_CLAMP, Clamp, Operand, Operator, Value
from edgec.ops.quantized.fixed_point import INT32_MAX, Multiplier, channel_constant, round_away
from edgec.ops.quantized.scaling import Storage

StepFunction = Callable[[te.Value], te.Value]
_SEGMENTS = 512


class OfSteps(Operator):
    """`function` takes an element's steps from its zero point, and gives the result's."""

    function: StepFunction
    clamp: Clamp = NO_CLAMP
    pattern = "elementwise"

    def define(self, y: Value, x: Operand) -> te.Tensor:
        def element(*at: te.Value) -> te.Value:
            steps = x[at].astype(INT32)
            if x.value.zero_point:
                steps -= channel_constant(x.value.zero_point, 0, "zero_point")
            return Storage.of(y, self.clamp).store(self.function(steps))

        return te.compute(y.shape, element, name="mapped")


def leaky(x: Value, y: Value, slope: float) -> StepFunction:
    """A slope of 1 only rescales, and one of -1 gives the magnitude."""
    above, below = (Multiplier.of(float(x.scale) * factor / float(y.scale)) for factor in (1, slope))
    if abs(slope) == 1:
        return lambda steps: above.apply(steps if slope > 0 else abs(steps))
    return lambda steps: te.if_then_else(steps >= 0, above.apply(steps), below.apply(steps))


def truncated_root(x: Value, y: Value) -> StepFunction:
    before, after = (partial(channel_constant, each.scale, 0, "scale", FLOAT32) for each in (x, y))
    return lambda steps: (te.sqrt(steps.astype(FLOAT32) * before()) / after()).astype(INT32)


def interpolation(
    function: Callable[[NDArray[Any]], Any], source: tuple[Any, int], result: tuple[Any, int], real: Any = np.float32
) -> StepFunction:
    """Of stored int16 values with these scales and zero points, by 512 straight lines, computed in the type `real`.

    Each point is moved by half of the error in the middle of its line.
    """
    (low, high), (least, most) = (real(np.array(INT16.limits) - zero) * real(scale) for scale, zero in (source, result))
    step, gain = (high - low) / _SEGMENTS, 65536 / (most - least)
    points = low + np.arange(_SEGMENTS + 1, dtype=real) * step
    with np.errstate(all="ignore"):
        exact, middle, last = (np.clip(function(at) * gain, -1e30, 1e30) for at in (points, points + step / 2, high))
        whole = round_away(exact[:-1])
        error = round_away((exact[1:] + whole) / 2) - round_away(middle[:-1])
        table = np.nan_to_num(np.append(whole - round_away(error / 2), round_away(last)))
    stored = np.clip(table, *INT16.limits).astype(np.int16)
    lines = np.stack([stored[:-1], np.diff(stored)], axis=1)

    def interpolated(x: te.Value) -> te.Value:
        line, constants = te.clip((x >> 7) + _SEGMENTS // 2, 0, _SEGMENTS - 1), te.constant(lines, "lines")
        start, slope = (constants[line, part].astype(INT32) for part in (0, 1))
        return (start + te.rounding_shr(slope * (x & 127), 7)).astype(INT16).astype(INT32)

    return interpolated


def sigmoid(scale: float, is_tanh: bool) -> StepFunction:
    """Q0 of int16, from one table of the logistic function in steps of 1/24."""
    curve = 65536 / (1 + np.exp(-np.arange(513) / 48))
    table = np.rint(curve[:-1:2] - ((curve[:-1:2] + curve[2::2]) / 2 - curve[1::2]) / 2).astype(np.int32)
    table[-1] = 65535
    factor, shift, bits = scale * 4096 * 3, 0, 8 if is_tanh else 9
    while factor <= 32767 / 2 and shift <= 30:
        factor, shift = factor * 2, shift + 1

    def function(steps: te.Value) -> te.Value:
        x = te.rounding_shr(steps * channel_constant(min(factor, INT32_MAX), 0, "multiplier"), shift)
        line, points = te.clip(abs(x) >> bits, 0, 254), te.constant(table, "table")
        height = (points[line] << bits) + (abs(x) & (1 << bits) - 1) * (points[line + 1] - points[line])
        height = te.if_then_else(abs(x) >> bits < 255, height, 0xFFFF << 8 if is_tanh else 0x7FFF << 10)
        if is_tanh:
            return te.if_then_else(x >= 0, height - 2**23, 2**23 - 1 - height) + 2**7 >> 8
        return te.if_then_else(x >= 0, height, 2**25 - 1 - height) + 2**9 >> 10

    return function
