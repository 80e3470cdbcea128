"""Lays out what a model remembers: counters, then the parts that a reset fills, then those that grow."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edgec.graph.control import inner_graphs
from edgec.graph.model import Graph, State
from edgec.ir.calls import Address
from edgec.ir.sizes import Size, SizeVariable, dense_strides, largest
from edgec.ops.matmul import MatMul
from edgec.ops.movement import Concat, Reshape, Transpose
from edgec.ops.operator import Value
from edgec.plan.storage import Place, Storage, long_axes
from edgec.plan.workspace import aligned

_GRAIN = 64  # rows that grow have room for whole tiles of up to this many lanes


@dataclass(frozen=True)
class StateLayout:
    counters: Sequence[SizeVariable]
    places: Sequence[Place]
    initial: bytes = field(repr=False)  # of its start
    zero_bytes: int  # that follow those
    nbytes: int


def lay_out_state(graphs: Sequence[Graph]) -> StateLayout:
    """For the entries of one model. A part whose size changes keeps the strides of its largest."""
    states, counters = graphs[0].states, graphs[0].counters
    grows = [growing_axis(state, counters) is not None for state in states]
    places, content = dict[int, Place](), bytearray(aligned(4 * len(counters)))
    end = filled = len(content)
    for index in sorted(range(len(states)), key=grows.__getitem__):
        before, initial = states[index].before, states[index].initial
        wanted = (_wanted_order(graph, graph.states[index].before, _long(before)) for graph in graphs)
        order = next(filter(None, wanted), _long(before))
        grain = _GRAIN if order and not isinstance(before.shape[order[-1]], int) else 1
        shape = [largest(before.shape[axis]) for axis in order]
        # With an odd number of grains, the rows do not all fall in the same few sets of a cache.
        shape[-1:] = [size if grain == 1 else (size + -size % grain) | grain for size in shape[-1:]]
        steps: dict[int, Any] = dict(zip(order, dense_strides(shape), strict=True))
        is_dense = before.is_fixed and order == _long(before)
        strides = None if is_dense else tuple(steps.get(axis, 0) for axis in range(len(before.shape)))
        storage = Storage(before.name, before.nbytes, Address("state", end))
        places[index] = Place(storage, 0, strides, grain)
        if before.is_fixed and np.any(initial):
            array = np.asarray(initial, before.dtype).reshape(long_axes(before.shape))
            content += bytes(end - len(content)) + array.transpose([_long(before).index(a) for a in order]).tobytes()
        end += aligned(before.dtype.nbytes(int(np.prod(shape, dtype=np.int64))))
        filled = filled if grows[index] else end
    content = bytearray(content.ljust(aligned(len(content)), b"\0") if any(content) else b"")
    return StateLayout(
        counters, [places[index] for index in range(len(states))], bytes(content), filled - len(content), end
    )


def _long(value: Value) -> list[int]:
    return [axis for axis, size in enumerate(value.shape) if size != 1]


def _wanted_order(graph: Graph, value: Value, axes: list[int]) -> list[int] | None:
    """The order in which a matrix product would like a state's axes. `axes` are those of `value` that are not 1."""
    for node in graph.nodes:
        y, found = node.outputs[0], None
        for place in (place for place, each in enumerate(node.inputs) if each is value):
            match node.operator:
                case MatMul(transpose_b=swapped) if place == 1 and 1 not in value.shape[-2:]:
                    return [*axes[:-2], *axes[-2:][:: 1 - 2 * swapped]]
                case Transpose(order):
                    found = _wanted_order(graph, y, [axes[_long(value).index(a)] for a in order if value.shape[a] != 1])
                case Reshape() if long_axes(value.shape) == long_axes(y.shape):
                    found = _wanted_order(graph, y, axes)
                case Concat() if place == 0 and not value.is_fixed and _long(value) == _long(y):
                    found = _wanted_order(graph, y, axes)
            for inner in inner_graphs(node) if place else ():
                found = found or _wanted_order(inner, inner.inputs[place - 1], axes)
        if found:
            return found
    return None


def growing_axis(state: State, counters: Sequence[Size]) -> int | None:
    return next((axis for axis, size in enumerate(state.before.shape) if size in counters), None)
