"""Operators that copy elements without changing them. They serve every type, quantised or not."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

from edgec import te
from edgec.ir.dtypes import INT32
from edgec.ir.sizes import largest, least
from edgec.ops.operator import Operand, Operator, Value
from edgec.ops.shapes import MAX_RANK, Padding, Shape, Span, agree, require, with_axis

Index = te.Value | int
PadMode = Literal["constant", "edge", "reflect", "symmetric", "wrap"]


class Movement(Operator):
    pattern = "injective"


class Reshape(Movement):
    """The same elements in the same order. One size may be -1. Without sizes, it only relabels."""

    sizes: Shape | None = None

    def shape(self, x: Shape) -> Shape:
        sizes, count = x if self.sizes is None else self.sizes, math.prod(x)
        if sizes.count(-1) == 1 and len(sizes) <= MAX_RANK and (known := -math.prod(sizes)):
            sizes = with_axis(sizes, sizes.index(-1), count // known)
        fits = len(sizes) > MAX_RANK or agree(math.prod(sizes), count)  # the builder refuses that many axes
        require(fits, f"a tensor of shape {list(x)} cannot take the shape {list(sizes)}")
        return sizes

    def define(self, y: Value, x: Operand) -> te.Tensor:
        return reshape(x, y.shape)


def reshape(x: te.Tensor, shape: Sequence[int]) -> te.Tensor:
    """Only axes that really merge or split share an index, which keeps the other accesses affine."""
    old, new = tuple(x.shape), tuple(shape)
    if old == new:
        return x

    def element(*at: te.Value) -> te.Value:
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
    old_axes, new_axes = ([axis for axis, extent in enumerate(shape) if extent != 1] for shape in (old, new))
    runs = list[tuple[list[int], list[int]]]()
    while old_axes and new_axes:
        left, right = [old_axes.pop(0)], [new_axes.pop(0)]
        while excess := math.prod(old[axis] for axis in left) - math.prod(new[axis] for axis in right):
            if not (old_axes and new_axes) or least(excess) < 0 < largest(excess):  # all that is left is one run
                return [*runs, (left + old_axes, right + new_axes)]
            if largest(excess) > 0:
                right.append(new_axes.pop(0))
            else:
                left.append(old_axes.pop(0))
        runs.append((left, right))
    return runs


class Transpose(Movement):
    """Axis i of the output is axis `permutation[i]` of the input."""

    permutation: tuple[int, ...]

    def infer(self, *inputs: Value) -> Sequence[Value]:
        order, rank = list(self.permutation), len(inputs[0].shape)
        require(sorted(order) == list(range(rank)), f"{order} does not permute {rank} axes")
        return [inputs[0].permuted(order)]

    def define(self, y: Value, x: Operand) -> te.Tensor:
        inverse = [self.permutation.index(axis) for axis in range(x.ndim)]
        return te.compute(y.shape, lambda *at: x[tuple(at[axis] for axis in inverse)], name="transpose")


class Slice(Movement):
    """A span of each axis; None takes it whole."""

    spans: tuple[Span | None, ...]

    def shape(self, x: Shape) -> Shape:
        return tuple(span.length if span else extent for span, extent in zip(self.spans, x, strict=True))

    def define(self, y: Value, x: Operand) -> te.Tensor:
        def element(*at: te.Value) -> te.Value:
            spans = [span or Span(0, extent) for span, extent in zip(self.spans, x.shape, strict=True)]
            return x[[i * span.step + span.start for i, span in zip(at, spans, strict=True)]]

        return te.compute(y.shape, element, name="slice")


class Concat(Movement):
    axis: int

    def shape(self, *parts: Shape) -> Shape:
        others = {with_axis(part, self.axis) for part in parts}
        fits = len(set(map(len, parts))) == 1 and all(
            agree(axis[0], n) for axis in zip(*others, strict=True) for n in axis
        )
        require(fits, f"the shapes of its inputs differ on an axis other than {self.axis}")
        return with_axis(parts[0], self.axis, sum(part[self.axis] for part in parts))

    def define(self, y: Value, *inputs: Operand) -> te.Tensor:
        axis = self.axis

        def choose(parts: Sequence[te.Tensor], start: int, at: Sequence[te.Value]) -> te.Value:
            if len(parts) == 1:
                return parts[0][(*at[:axis], at[axis] - start, *at[axis + 1 :])]
            half = len(parts) // 2  # halving keeps the expression shallow for hundreds of parts
            middle = start + sum(part.shape[axis] for part in parts[:half])
            return te.if_then_else(at[axis] < middle, choose(parts[:half], start, at), choose(parts[half:], middle, at))

        return te.compute(y.shape, lambda *at: choose(inputs, 0, at), name="concat")


def pad(x: te.Tensor, before: Sequence[int | None], shape: Shape, fill: float, name: str) -> te.Tensor:
    axes = [(low or 0, extent, total) for low, extent, total in zip(before, x.shape, shape, strict=True)]

    def element(*at: te.Value) -> te.Value:
        inside = [i >= low for i, low in zip(at, before, strict=True) if low]
        inside += [i < low + n for i, (low, n, total) in zip(at, axes, strict=True) if largest(total - low - n) > 0]
        source = x[[i if low is None else i - low for i, low in zip(at, before, strict=True)]]
        return te.if_then_else(te.all(*inside), source, te.const(fill, x.dtype)) if inside else source

    return te.compute(shape, element, name=name)


class Pad(Movement):
    """Modes are NumPy's. `value` is as stored: for a quantised tensor, the zero point stands for 0."""

    padding: Padding
    mode: PadMode = "constant"
    value: float = 0

    def shape(self, x: Shape) -> Shape:
        return tuple(extent + sum(sides) for extent, sides in zip(x, self.padding, strict=True))

    def define(self, y: Value, x: Operand) -> te.Tensor:
        if self.mode == "constant":
            return pad(x, [low for low, _ in self.padding], y.shape, self.value, "pad")
        return te.compute(y.shape, lambda *at: x[list(map(self._source, at, x.shape, self.padding))], name="pad")

    def _source(self, index: te.Value, extent: int, sides: tuple[int, int]) -> Index:
        low, high = sides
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


class Gather(Movement):
    """Inputs: data, indices. The indices' axes replace `axis`; the first `batch_dims` axes are common to both.

    Code generation checks an index that comes from data, so none is clamped here.
    """

    axis: int
    batch_dims: int = 0
    wrap_negative: bool = False

    def shape(self, x: Shape, indices: Shape) -> Shape:
        batch = self.batch_dims
        _require_fit(0 <= batch <= min(self.axis, len(indices)) and x[:batch] == indices[:batch], x, indices)
        return with_axis(x, self.axis, *indices[batch:])

    def define(self, y: Value, x: Operand, indices: Operand) -> te.Tensor:
        axis, end = self.axis, self.axis + indices.ndim - self.batch_dims

        def element(*at: te.Value) -> te.Value:
            index = data_index(indices[at[: self.batch_dims] + at[axis:end]], x.shape[axis], self.wrap_negative)
            return x[*at[:axis], index, *at[end:]]

        return te.compute(y.shape, element, name="gather")


class PanelGather(Movement):
    """Rows of a table that is stored as [panel, column, row of the panel]. Inputs: that, and the indices."""

    rows: int
    wrap_negative: bool

    def shape(self, x: Shape, indices: Shape) -> Shape:
        return (*indices, x[1])

    def define(self, y: Value, x: Operand, indices: Operand) -> te.Tensor:
        def element(*at: te.Value) -> te.Value:
            index = data_index(indices[at[:-1]], self.rows, self.wrap_negative)
            row = te.if_then_else(index < self.rows, index, -1)  # those that pad the last panel are out of range too
            return x[row // x.shape[2], at[-1], row % x.shape[2]]

        return te.compute(y.shape, element, name="gather")


class GatherElements(Movement):
    """Inputs: data, indices. Each index replaces its own position along `axis`; a negative one counts from the end."""

    axis: int

    def shape(self, x: Shape, indices: Shape) -> Shape:
        pairs = zip(with_axis(x, self.axis), with_axis(indices, self.axis), strict=False)
        _require_fit(len(x) == len(indices) and all(least(extent - size) >= 0 for extent, size in pairs), x, indices)
        return indices

    def define(self, y: Value, x: Operand, indices: Operand) -> te.Tensor:
        def element(*at: te.Value) -> te.Value:
            return x[*at[: self.axis], data_index(indices[at], x.shape[self.axis]), *at[self.axis + 1 :]]

        return te.compute(y.shape, element, name="gather")


class GatherND(Movement):
    """Inputs: data, indices. The indices' last axis holds a position in the data's axes that follow the batch."""

    batch_dims: int = 0

    def shape(self, x: Shape, indices: Shape) -> Shape:
        batch = self.batch_dims
        fits = 0 <= batch < len(indices) and 0 < indices[-1] <= len(x) - batch and x[:batch] == indices[:batch]
        _require_fit(fits, x, indices)
        return indices[:-1] + x[batch + indices[-1] :]

    def define(self, y: Value, x: Operand, indices: Operand) -> te.Tensor:
        end, extents = indices.ndim - 1, x.shape[self.batch_dims :][: indices.shape[-1]]

        def element(*at: te.Value) -> te.Value:
            position = [data_index(indices[*at[:end], n], extent) for n, extent in enumerate(extents)]
            return x[*at[: self.batch_dims], *position, *at[end:]]

        return te.compute(y.shape, element, name="gather")


def _require_fit(fits: bool, x: Shape, indices: Shape) -> None:
    require(fits, f"indices of shape {list(indices)} do not fit {list(x)}")


def data_index(stored: te.Value, extent: int, wrap_negative: bool = True) -> te.Value:
    """An element of an index tensor as an index. It saturates, so that 2**32 stays out of range."""
    index = te.sat_cast(stored, INT32)
    return te.if_then_else(index < 0, index + extent, index) if wrap_negative else index


class Tile(Movement):
    """There may be more repeats than axes, for new leading ones. Broadcasting is a case of it."""

    repeats: Shape

    def shape(self, x: Shape) -> Shape:
        return tuple(n * size for n, size in zip(self.repeats, (1,) * (len(self.repeats) - len(x)) + x, strict=True))

    def define(self, y: Value, x: Operand) -> te.Tensor:
        def element(*at: te.Value) -> te.Value:
            axes = zip(at[len(at) - x.ndim :], x.shape, self.repeats[len(at) - x.ndim :], strict=True)
            return x[[0 if extent == 1 else i if times == 1 else i % extent for i, extent, times in axes]]

        return te.compute(y.shape, element, name="tile")


class DepthToSpace(Movement):
    """NHWC. The input's channels count as (row in the block, column in the block, output channel)."""

    block: int

    def shape(self, x: Shape) -> Shape:
        require(self.block > 0 and x[3] % self.block**2 == 0, f"{x[3]} channels do not fill blocks of {self.block}")
        return x[0], x[1] * self.block, x[2] * self.block, x[3] // self.block**2

    def define(self, output: Value, source: Operand) -> te.Tensor:
        block, channels = self.block, output.shape[3]

        def element(n: te.Value, y: te.Value, x: te.Value, c: te.Value) -> te.Value:
            return source[n, y // block, x // block, (y % block * block + x % block) * channels + c]

        return te.compute(output.shape, element, name="depth_to_space")


class SpaceToDepth(Movement):
    """The inverse of `DepthToSpace`."""

    block: int

    def shape(self, x: Shape) -> Shape:
        block = self.block
        require(block > 0 and x[1] % block == x[2] % block == 0, f"{x[1]}x{x[2]} does not fill blocks of {block}")
        return x[0], x[1] // block, x[2] // block, x[3] * block**2

    def define(self, y: Value, source: Operand) -> te.Tensor:
        block, (batch, height, width, _) = self.block, y.shape
        # With the block's axes apart, the channels stay a plain innermost loop.
        blocks = te.compute(
            (batch, height, width, block, block, source.shape[3]),
            lambda n, y, x, row, column, c: source[n, y * block + row, x * block + column, c],
            name="space_to_depth",
        )
        return reshape(blocks, y.shape)
