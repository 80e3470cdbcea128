"""Decides which values share memory, so that reshapes, slices and concatenations need no kernel."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import accumulate

from edgec.graph.model import Node
from edgec.ir.calls import Address
from edgec.ops.movement import Concat, Reshape, Slice, Transpose
from edgec.ops.operator import Value
from edgec.ops.shapes import Shape, Span

_MOST_CHOICES = 16  # a kernel's compile time grows with their square


@dataclass(eq=False)
class Storage:
    """A run of bytes. It lies at `home`, or `inside` another, or else somewhere in the workspace."""

    name: str
    nbytes: int  # or a symbolic size
    home: Address | None = None
    inside: Place | None = None


@dataclass(frozen=True)
class Place:
    storage: Storage
    offset: int = 0
    strides: Shape | None = None  # in elements, of a tensor that does not lie densely
    grain: int = 1  # its rows may be read up to a multiple of this

    def plus(self, offset: int) -> Place:
        return replace(self, offset=self.offset + offset)

    def resolved(self) -> Place:
        """The same place, in a storage that lies inside no other."""
        chain, storage = [], self.storage
        while storage.inside:
            chain.append((storage, storage.inside))
            storage = storage.inside.storage
        offset = 0
        for link, inside in reversed(chain):
            offset += inside.offset
            link.inside = Place(storage, offset)
        return replace(self, storage=storage, offset=offset + self.offset)

    def movable(self, nbytes: int) -> Storage | None:
        """The storage that these bytes fill, if nothing has fixed where it lies."""
        storage = self.resolved().storage
        return storage if storage.home is None and storage.nbytes == nbytes else None


def view_offset(node: Node) -> int | None:
    """The byte at which the output starts, if it is a contiguous part of the input."""
    if isinstance(node.operator, Reshape):
        return 0
    if not isinstance(node.operator, Slice):
        return None
    source, result = node.inputs[0], node.outputs[0]
    offset = 0
    for axis, span in enumerate(node.operator.spans):
        (start, _, step), stride = span or Span(0, 0), math.prod(source.shape[axis + 1 :])
        if result.shape[axis] != 1 and step * stride != math.prod(result.shape[axis + 1 :]):
            return None
        offset += start * stride
    return offset * source.dtype.nbytes()


def strided_view(node: Node, source: Place) -> Place | None:
    """Where the output lies, if it is only another way to step through an input that is not dense."""
    x, y, strides = node.inputs[0], node.outputs[0], source.strides or ()
    match node.operator:
        case Transpose(order):
            return replace(source, strides=tuple(strides[axis] for axis in order))
        case Reshape() if long_axes(x.shape) == long_axes(y.shape):
            kept = (stride for stride, size in zip(strides, x.shape, strict=True) if size != 1)
            return replace(source, strides=tuple(0 if size == 1 else next(kept) for size in y.shape))
        case Slice(spans) if all(not span or span.step > 0 for span in spans):
            axes = [(span or Span(0, 0), stride) for span, stride in zip(spans, strides, strict=True)]
            offset = source.offset + sum(span.start * stride for span, stride in axes) * x.dtype.nbytes()
            return Place(source.storage, offset, tuple(span.step * stride for span, stride in axes))
    return None


def long_axes(shape: Shape) -> list[int]:
    return [size for size in shape if size != 1]


def concatenated_parts(node: Node) -> list[tuple[Value, int]] | None:
    """Each input with the byte at which it starts, if the inputs are put in place one by one.

    That is so if they lie end to end, and if they are too many for one kernel to choose between.
    """
    if not isinstance(node.operator, Concat) or not (rows := math.prod(node.outputs[0].shape[: node.operator.axis])):
        return None
    starts = accumulate((value.nbytes // rows for value in node.inputs), initial=0)
    return list(zip(node.inputs, starts, strict=False)) if rows == 1 or len(node.inputs) > _MOST_CHOICES else None


def needs_no_kernel(node: Node) -> bool:
    return view_offset(node) is not None or concatenated_parts(node) is not None
