"""Operators that copy elements without changing them. They serve every type, quantised or not."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from edgec import te
from edgec.ir.dtypes import INT32
from edgec.lang.tensor import Tensor
from edgec.lang.value import Value as Scalar
from edgec.ops.operator import Operand, Operator, Value

Index = Scalar | int
PadMode = Literal["constant", "edge", "reflect", "symmetric", "wrap"]


@dataclass(frozen=True)
class Reshape(Operator):
    """The same elements in the same order."""

    pattern: ClassVar = "injective"

    def define(self, inputs: Sequence[Operand], outputs: Sequence[Value]) -> Sequence[Tensor]:
        return [reshape(inputs[0].tensor, outputs[0].shape)]


def reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Only axes that really merge or split share an index, which keeps the other accesses affine."""
    old, new = tuple(x.shape), tuple(shape)
    if old == new:
        return x

    def element(*at: Scalar) -> Scalar:
        source: list[Index] = [0] * len(old)
        for old_axes, new_axes in _matching_runs(old, new):
            flat: Index = at[new_axes[0]]
            for axis in new_axes[1:]:
                flat = flat * new[axis] + at[axis]
            for axis in reversed(old_axes[1:]):
                source[axis], flat = flat % old[axis], flat // old[axis]
            source[old_axes[0]] = flat
        return x[tuple(source)]

    return te.compute(new, element, name="reshape")


def _matching_runs(old: Sequence[int], new: Sequence[int]) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of axes, those of extent 1 aside, that hold as many elements in both shapes."""
    old_axes, new_axes = ([axis for axis, extent in enumerate(shape) if extent > 1] for shape in (old, new))
    runs = []
    while old_axes:
        left, right = [old_axes.pop(0)], [new_axes.pop(0)]
        while excess := math.prod(old[axis] for axis in left) - math.prod(new[axis] for axis in right):
            if excess > 0:
                right.append(new_axes.pop(0))
            else:
                left.append(old_axes.pop(0))
        runs.append((left, right))
    return runs


@dataclass(frozen=True)
class Transpose(Operator):
    """Axis i of the output is axis `permutation[i]` of the input."""

    permutation: tuple[int, ...]
    pattern: ClassVar = "injective"

    def define(self, inputs: Sequence[Operand], outputs: Sequence[Value]) -> Sequence[Tensor]:
        x = inputs[0].tensor
        inverse = [self.permutation.index(axis) for axis in range(len(self.permutation))]
        return [te.compute(outputs[0].shape, lambda *at: x[tuple(at[axis] for axis in inverse)], name="transpose")]


@dataclass(frozen=True)
class Slice(Operator):
    """Index i of each axis reads `start + i * step`. A step may be negative."""

    starts: tuple[int, ...]
    steps: tuple[int, ...]
    pattern: ClassVar = "injective"

    def define(self, inputs: Sequence[Operand], outputs: Sequence[Value]) -> Sequence[Tensor]:
        x = inputs[0].tensor

        def element(*at: Scalar) -> Scalar:
            return x[tuple(i * step + start for i, start, step in zip(at, self.starts, self.steps, strict=True))]

        return [te.compute(outputs[0].shape, element, name="slice")]


@dataclass(frozen=True)
class Concat(Operator):
    axis: int
    pattern: ClassVar = "injective"

    def define(self, inputs: Sequence[Operand], outputs: Sequence[Value]) -> Sequence[Tensor]:
        axis = self.axis

        def choose(parts: Sequence[Tensor], start: int, at: Sequence[Scalar]) -> Scalar:
            if len(parts) == 1:
                return parts[0][(*at[:axis], at[axis] - start, *at[axis + 1 :])]
            half = len(parts) // 2  # halving keeps the expression shallow for hundreds of parts
            middle = start + sum(part.shape[axis] for part in parts[:half])
            return te.if_then_else(at[axis] < middle, choose(parts[:half], start, at), choose(parts[half:], middle, at))

        tensors = [operand.tensor for operand in inputs]
        return [te.compute(outputs[0].shape, lambda *at: choose(tensors, 0, at), name="concat")]


@dataclass(frozen=True)
class Pad(Operator):
    """Adds `before` elements ahead of each axis, and after it what the output's shape leaves. Modes are NumPy's.

    `value` is as stored: for a quantised tensor, the zero point stands for 0.
    """

    before: tuple[int, ...]
    mode: PadMode = "constant"
    value: float = 0
    pattern: ClassVar = "injective"

    def define(self, inputs: Sequence[Operand], outputs: Sequence[Value]) -> Sequence[Tensor]:
        x, shape = inputs[0].tensor, outputs[0].shape
        axes = [
            (low, extent, total - extent - low) for low, extent, total in zip(self.before, x.shape, shape, strict=True)
        ]

        def filled(*at: Scalar) -> Scalar:
            inside = [i >= low for i, (low, _, _) in zip(at, axes, strict=True) if low]
            inside += [i < low + extent for i, (low, extent, high) in zip(at, axes, strict=True) if high]
            element = x[tuple(i - low for i, low in zip(at, self.before, strict=True))]
            return te.if_then_else(te.all(*inside), element, te.const(self.value, x.dtype)) if inside else element

        def continued(*at: Scalar) -> Scalar:
            return x[tuple(self._source(i, *axis) for i, axis in zip(at, axes, strict=True))]

        return [te.compute(shape, filled if self.mode == "constant" else continued, name="pad")]

    def _source(self, index: Scalar, low: int, extent: int, high: int) -> Index:
        if not low and not high:
            return index
        if extent == 1:
            return 0
        if self.mode == "edge":
            return te.minimum(te.maximum(index - low, 0), extent - 1)
        period = {"wrap": extent, "reflect": 2 * extent - 2, "symmetric": 2 * extent}[self.mode]
        phase = (index + -low % period) % period
        if self.mode == "wrap":
            return phase
        # The last bound changes no index; it lets interval analysis see that the read is inside the tensor.
        return te.minimum(te.minimum(phase, period - (self.mode == "symmetric") - phase), extent - 1)


@dataclass(frozen=True)
class Gather(Operator):
    """Inputs: data, indices. The indices' axes replace `axis`; the first `batch_dims` axes are common to both.

    Code generation checks an index that comes from data, so none is clamped here.
    """

    axis: int
    batch_dims: int = 0
    wrap_negative: bool = False
    pattern: ClassVar = "injective"

    def define(self, inputs: Sequence[Operand], outputs: Sequence[Value]) -> Sequence[Tensor]:
        data, indices = inputs[0].tensor, inputs[1].tensor
        end = self.axis + len(indices.shape) - self.batch_dims

        def element(*at: Scalar) -> Scalar:
            index = _data_index(
                indices[at[: self.batch_dims] + at[self.axis : end]], data.shape[self.axis], self.wrap_negative
            )
            return data[(*at[: self.axis], index, *at[end:])]

        return [te.compute(outputs[0].shape, element, name="gather")]


@dataclass(frozen=True)
class GatherElements(Operator):
    """Inputs: data, indices. Each index replaces its own position along `axis`; a negative one counts from the end."""

    axis: int
    pattern: ClassVar = "injective"

    def define(self, inputs: Sequence[Operand], outputs: Sequence[Value]) -> Sequence[Tensor]:
        data, indices, axis = inputs[0].tensor, inputs[1].tensor, self.axis

        def element(*at: Scalar) -> Scalar:
            return data[(*at[:axis], _data_index(indices[at], data.shape[axis]), *at[axis + 1 :])]

        return [te.compute(outputs[0].shape, element, name="gather")]


@dataclass(frozen=True)
class GatherND(Operator):
    """Inputs: data, indices. The indices' last axis holds a position in the data's axes that follow the batch."""

    batch_dims: int
    pattern: ClassVar = "injective"

    def define(self, inputs: Sequence[Operand], outputs: Sequence[Value]) -> Sequence[Tensor]:
        data, indices = inputs[0].tensor, inputs[1].tensor
        end, extents = len(indices.shape) - 1, data.shape[self.batch_dims :][: indices.shape[-1]]

        def element(*at: Scalar) -> Scalar:
            position = [_data_index(indices[(*at[:end], n)], extent) for n, extent in enumerate(extents)]
            return data[(*at[: self.batch_dims], *position, *at[end:])]

        return [te.compute(outputs[0].shape, element, name="gather")]


def _data_index(stored: Scalar, extent: int, wrap_negative: bool = True) -> Scalar:
    """An element of an index tensor as an index. It saturates, so that 2**32 stays out of range."""
    index = te.sat_cast(stored, INT32)
    return te.if_then_else(index < 0, index + extent, index) if wrap_negative else index


@dataclass(frozen=True)
class Tile(Operator):
    """Repeats the input until it fills the output, which may have more leading axes. Broadcasting is a case of it."""

    pattern: ClassVar = "injective"

    def define(self, inputs: Sequence[Operand], outputs: Sequence[Value]) -> Sequence[Tensor]:
        x, shape = inputs[0].tensor, outputs[0].shape
        new_axes = len(shape) - len(x.shape)

        def element(*at: Scalar) -> Scalar:
            axes = zip(at[new_axes:], x.shape, shape[new_axes:], strict=True)
            return x[tuple(0 if extent == 1 else i if extent == total else i % extent for i, extent, total in axes)]

        return [te.compute(shape, element, name="tile")]


@dataclass(frozen=True)
class DepthToSpace(Operator):
    """NHWC. The input's channels count as (row in the block, column in the block, output channel)."""

    block: int
    pattern: ClassVar = "injective"

    def define(self, inputs: Sequence[Operand], outputs: Sequence[Value]) -> Sequence[Tensor]:
        source, block, channels = inputs[0].tensor, self.block, outputs[0].shape[3]

        def element(n: Scalar, y: Scalar, x: Scalar, c: Scalar) -> Scalar:
            return source[n, y // block, x // block, (y % block * block + x % block) * channels + c]

        return [te.compute(outputs[0].shape, element, name="depth_to_space")]


@dataclass(frozen=True)
class SpaceToDepth(Operator):
    """The inverse of `DepthToSpace`."""

    block: int
    pattern: ClassVar = "injective"

    def define(self, inputs: Sequence[Operand], outputs: Sequence[Value]) -> Sequence[Tensor]:
        source, block = inputs[0].tensor, self.block
        batch, height, width, _ = outputs[0].shape
        # With the block's axes apart, the channels stay a plain innermost loop.
        blocks = te.compute(
            (batch, height, width, block, block, source.shape[3]),
            lambda n, y, x, row, column, c: source[n, y * block + row, x * block + column, c],
            name="space_to_depth",
        )
        return [reshape(blocks, outputs[0].shape)]
