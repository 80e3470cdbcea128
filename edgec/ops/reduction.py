"""Reductions over axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from edgec import te
from edgec.ir.dtypes import INT64, DType
from edgec.ops.elementwise import FUNCTIONS, divide
from edgec.ops.operator import Derived, Operand, Operator, Value
from edgec.ops.shapes import Shape

_REDUCERS: dict[str, Callable[..., te.Value]] = {
    "sum": te.sum,
    "mean": te.sum,
    "max": te.max,
    "min": te.min,
    "prod": te.prod,
}


def identity(kind: str, dtype: DType) -> float:
    """What a reduction of nothing gives."""
    low, high = (-math.inf, math.inf) if dtype.is_float else dtype.limits
    return {"max": low, "min": high, "prod": 1}.get(kind, 0)


def reduce_over(
    reducer: Callable[..., te.Value],
    element: Callable[[tuple[te.Value, ...]], te.Value],
    shape: Sequence[int],
    axes: Sequence[int],
    name: str,
    keep: bool = True,
) -> te.Tensor:
    """Reduces `element(index)` over `axes` of `shape` with `te.sum`, `te.max` or `te.min`."""
    running = {axis: te.reduce_axis((0, shape[axis]), name=f"r{axis}") for axis in sorted(axes)}
    result_axes = [axis for axis in range(len(shape)) if keep or axis not in running]

    def reduced(*at: te.Value) -> te.Value:
        index = dict(zip(result_axes, at, strict=True)) | running
        term = element(tuple(index[axis] for axis in range(len(shape))))
        return reducer(term, axis=list(running.values()))

    return te.compute(tuple(1 if axis in running else shape[axis] for axis in result_axes), reduced, name=name)


class Reduction(Operator):
    kind: str
    axes: tuple[int, ...]
    keep: bool = True  # the reduced axes, with extent 1
    pattern = "anchor"

    def shape(self, x: Shape) -> Shape:
        return tuple(1 if axis in self.axes else n for axis, n in enumerate(x) if self.keep or axis not in self.axes)

    def count(self, x: te.Tensor) -> int:
        return math.prod(x.shape[axis] for axis in self.axes)


class Reduce(Reduction):
    """One of `_REDUCERS`. The mean of integers is truncated towards zero."""

    def define(self, y: Value, x: Operand) -> te.Tensor:
        total = reduce_over(_REDUCERS[self.kind], x.__getitem__, x.shape, self.axes, self.kind, self.keep)
        if self.kind != "mean":
            return total
        return te.compute(y.shape, lambda *at: divide(total[at], te.cast(self.count(x), x.dtype)), name="average")


class ArgReduce(Reduction):
    """The position of the first "max" or "min" element, or of the last. A NaN counts as extreme."""

    last: bool = False

    def dtype(self, *inputs: DType) -> DType:
        return INT64

    def define(self, y: Value, x: Operand) -> te.Tensor:
        def position(term: te.Value, axis: Sequence[te.ReduceAxis]) -> te.Value:
            return (te.argmax if self.kind == "max" else te.argmin)(term, axis, self.last).astype(y.dtype)

        return reduce_over(position, x.__getitem__, x.shape, self.axes, f"arg{self.kind}", self.keep)


class Accumulate(Derived):
    """Folds the first axis with an elementwise function. The output has one more element there: it starts empty."""

    function: str = "add"

    def compute(self, x: Operand) -> Sequence[te.Tensor]:
        combine, empty = FUNCTIONS[self.function], {"add": 0, "mul": 1, "log_add_exp": -math.inf}[self.function]
        sums = te.placeholder((x.shape[0] + 1, *x.shape[1:]), x.dtype, "sums")
        first = te.compute((1, *x.shape[1:]), lambda *at: te.const(empty, x.dtype), name="first")
        later = te.compute(sums.shape, lambda t, *at: combine(sums[t - 1, *at], x[t - 1, *at]), name="later")
        return [te.scan(first, later, sums)]
