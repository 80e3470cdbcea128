"""Tensors with one axis whose length depends on the data.

Such a tensor has room for the largest length, and a count beside it. An operator may take one if it treats the
positions of that axis apart: what it makes of the unused ones is then unused too.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from edgec.graph.builder import GraphBuilder
from edgec.graph.model import Node
from edgec.ops.convolution import Convolution, TransposedConvolution
from edgec.ops.matmul import MatMul
from edgec.ops.movement import Concat, Gather, GatherElements, GatherND, Pad, Reshape, Slice, Tile, Transpose
from edgec.ops.normalization import Softmax
from edgec.ops.operator import Value
from edgec.ops.pooling import AveragePool, MaxPool
from edgec.ops.reduction import Reduce, Reduction, identity
from edgec.ops.sampling import RoiAlign
from edgec.ops.shapes import Unsupported


@dataclass(frozen=True)
class Length:
    axis: int
    count: Value  # an int32 scalar


def add_with_lengths(out: GraphBuilder, node: Node, lengths: dict[Value, Length]) -> tuple[Value, ...]:
    """Adds the node, and notes its output's length. `out` must know nothing of lengths."""
    varying = {index: lengths[x] for index, x in enumerate(node.inputs) if x in lengths}
    inputs, operator, axes = list(node.inputs), node.operator, set()
    for index, length in varying.items():
        x, axis, count = inputs[index], length.axis, length.count
        is_used = out.apply("less", out.indices(x.shape, axis), count)
        if isinstance(operator, Reduce) and axis in operator.axes and operator.kind != "mean":
            inputs[index] = out.apply("where", is_used, x, identity(operator.kind, x.dtype))
            continue
        if index and isinstance(operator, Gather | GatherND | GatherElements | RoiAlign):  # it must not stray
            inputs[index] = out.apply("where", is_used, x, 0)
        axes.add(_output_axis(node, index, axis))
    is_partial = isinstance(operator, Concat) and len(varying) < len(inputs)
    if None in axes or len(axes) > 1 or is_partial:
        raise Unsupported("the length of an input depends on the data, and this needs it at compile time")
    outputs = out.add(replace(node, inputs=tuple(inputs)))
    lengths.update((outputs[0], Length(axis, count)) for axis in axes if axis is not None)
    return outputs


def _output_axis(node: Node, index: int, axis: int) -> int | None:
    """The axis of the output whose positions go one for one with those of an axis of an input, if there is one."""
    x, y, operator = node.inputs[index].shape, node.outputs[0].shape, node.operator
    from_end = axis + len(y) - len(x)
    match operator:
        case _ if operator.pattern == "elementwise":
            return from_end if y[from_end] == x[axis] else None
        case Reshape():
            same = [n for n in range(len(y)) if (math.prod(y[:n]), y[n]) == (math.prod(x[:axis]), x[axis])]
            return same[0] if same else None
        case Transpose(permutation):
            return permutation.index(axis)
        case Slice(spans):
            return None if spans[axis] else axis
        case Pad(padding):
            return None if any(padding[axis]) else axis
        case Tile(repeats):
            return from_end if repeats[from_end] == 1 else None
        case Concat() | Softmax():
            return None if axis == operator.axis else axis
        case Reduction() if axis not in operator.axes:
            return axis - (not operator.keep) * sum(other < axis for other in operator.axes)
        case Gather() if not operator.batch_dims:
            if index:
                return operator.axis + axis
            return None if axis == operator.axis else axis if axis < operator.axis else from_end
        case GatherND() | GatherElements() if index:
            return axis if isinstance(operator, GatherElements) or axis < len(x) - 1 else None
        case MatMul() if not index and not operator.transpose_a:
            return from_end if axis < len(x) - 1 else None
        case Convolution() | TransposedConvolution() | MaxPool() | AveragePool() | RoiAlign():
            return 0 if axis == 0 and bool(index) == isinstance(operator, RoiAlign) else None
    return None
