"""Decides which values share memory, so that reshapes, slices and concatenations need no kernel."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import accumulate

from edgec.graph.model import Node
from edgec.ir.calls import Address
from edgec.ops.movement import Concat, Reshape, Slice
from edgec.ops.operator import Value
from edgec.ops.shapes import Span

_MOST_CHOICES = 16  # a kernel's compile time grows with their square


@dataclass(eq=False)
class Storage:
    """A run of bytes. It lies at `home`, or `inside` another, or else somewhere in the workspace."""

    name: str
    nbytes: int
    home: Address | None = None
    inside: Place | None = None


@dataclass(frozen=True)
class Place:
    storage: Storage
    offset: int = 0

    def plus(self, offset: int) -> Place:
        return Place(self.storage, self.offset + offset)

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
        return Place(storage, offset + self.offset)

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
