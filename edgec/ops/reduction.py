"""Reductions over axes. An output either keeps the reduced axes, with extent 1, or drops them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from edgec import te
from edgec.lang.tensor import Tensor
from edgec.lang.value import Value as Scalar
from edgec.ops.elementwise import divide
from edgec.ops.operator import Operand, Operator, Value

_REDUCERS: dict[str, Callable[..., Scalar]] = {
    "sum": te.sum,
    "mean": te.sum,
    "max": te.max,
    "min": te.min,
    "prod": te.prod,
}


def reduce_over(
    reducer: Callable[..., Scalar],
    element: Callable[[tuple[Scalar, ...]], Scalar],
    shape: Sequence[int],
    axes: Sequence[int],
    name: str,
    keep: bool = True,
) -> Tensor:
    """Reduces `element(index)` over `axes` of `shape` with `te.sum`, `te.max` or `te.min`."""
    running = {axis: te.reduce_axis((0, shape[axis]), name=f"r{axis}") for axis in sorted(axes)}
    result_axes = [axis for axis in range(len(shape)) if keep or axis not in running]

    def reduced(*at: Scalar) -> Scalar:
        index = dict(zip(result_axes, at, strict=True)) | running
        term = element(tuple(index[axis] for axis in range(len(shape))))
        return reducer(term, axis=list(running.values()))

    return te.compute(tuple(1 if axis in running else shape[axis] for axis in result_axes), reduced, name=name)


@dataclass(frozen=True)
class Reduce(Operator):
    """The mean of integers is truncated towards zero."""

    kind: Literal["sum", "mean", "max", "min", "prod"]
    axes: tuple[int, ...]
    pattern: ClassVar = "anchor"

    def define(self, inputs: Sequence[Operand], outputs: Sequence[Value]) -> Sequence[Tensor]:
        x, shape = inputs[0].tensor, outputs[0].shape
        reducer = _REDUCERS[self.kind]
        total = reduce_over(reducer, x.__getitem__, x.shape, self.axes, self.kind, keep=len(shape) == len(x.shape))
        if self.kind != "mean":
            return [total]
        count = math.prod(x.shape[axis] for axis in self.axes)
        return [te.compute(shape, lambda *at: divide(total[at], te.const(count, x.dtype)), name="average")]


@dataclass(frozen=True)
class ArgReduce(Operator):
    """The position of the first extreme element along an axis, or of the last. A NaN counts as extreme."""

    kind: Literal["max", "min"]
    axis: int
    last: bool = False
    pattern: ClassVar = "anchor"

    def define(self, inputs: Sequence[Operand], outputs: Sequence[Value]) -> Sequence[Tensor]:
        x, output = inputs[0].tensor, outputs[0]
        find = te.argmax if self.kind == "max" else te.argmin

        def position(term: Scalar, axis: Sequence[te.ReduceAxis]) -> Scalar:
            return find(term, axis, self.last).astype(output.dtype)

        keep = len(output.shape) == len(x.shape)
        return [reduce_over(position, x.__getitem__, x.shape, [self.axis], f"arg{self.kind}", keep)]


@dataclass(frozen=True)
class CumulativeSum(Operator):
    """Along the first axis. The output has one more element there: it starts with the empty sum."""

    def define(self, inputs: Sequence[Operand], outputs: Sequence[Value]) -> Sequence[Tensor]:
        x, shape = inputs[0].tensor, outputs[0].shape
        sums = te.placeholder(shape, x.dtype, "sums")
        first = te.compute((1, *shape[1:]), lambda *at: te.const(0, x.dtype), name="first")
        later = te.compute(shape, lambda t, *at: sums[(t - 1, *at)] + x[(t - 1, *at)], name="later")
        return [te.scan(first, later, sums)]
