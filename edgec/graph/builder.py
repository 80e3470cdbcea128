"""Builds a graph node by node. Operators infer their outputs, and what is constant is folded on the way."""

from __future__ import annotations

import builtins
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgec.graph.control import Control
from edgec.graph.evaluate import run_node
from edgec.graph.model import Graph, Node, State
from edgec.graph.shape_arithmetic import computed_elements, is_symbolic, known_elements
from edgec.ir.dtypes import DTYPES, INT32, DType
from edgec.ir.packed import PACKED_TYPES
from edgec.ir.sizes import largest, maximum
from edgec.ops.attention import Positions
from edgec.ops.elementwise import Elementwise
from edgec.ops.known_sizes import Sizes
from edgec.ops.movement import Concat, Gather, GatherElements, GatherND, Pad, PadMode, Reshape, Slice, Tile, Transpose
from edgec.ops.operator import Operator, Quantization, Value
from edgec.ops.reduction import Reduce, identity
from edgec.ops.shapes import Shape, Span, agree, assume, broadcast, check_tensor, positive_axes, positive_axis, require

_LARGE_BYTES = 1 << 22
_MOST_GROWTH = 8


@dataclass(frozen=True)
class Form:
    """How an operator that converts is asked to store its output. A `Value` serves as well."""

    dtype: DType
    quantization: Quantization | None = None


@dataclass(frozen=True, kw_only=True)
class GraphBuilder:
    """Builders that share `producers` add to one graph."""

    producers: dict[Value, Node] = field(default_factory=dict, repr=False)
    label: str = ""  # of the nodes that it adds
    name: str = ""  # of the values that it makes

    def at(self, label: str, name: str) -> Self:
        return replace(self, label=label, name=name)

    def add(self, node: Node, *, fold: bool = True) -> tuple[Value, ...]:
        """Returns the values that stand for the node's outputs from here on.

        Those are constants, and no node is added, when they are empty, or `fold` is set and every input is constant.
        """
        if not any(value.size for value in node.outputs):
            return tuple(
                replace(value, data=np.zeros(tuple(map(largest, value.shape)), value.dtype)) for value in node.outputs
            )
        y = node.outputs[0]
        if all(value.data is not None for value in node.inputs):
            is_fixed = all(x.is_fixed for x in node.outputs) and not is_symbolic(tuple(vars(node.operator).values()))
            if fold and is_fixed and not isinstance(node.operator, Control) and not _blows_up(node):
                return _folded(node)
        elif not y.dtype.is_float and (elements := computed_elements(node, self.producers)) is not None:
            return (self.at(node.label, y.name).sizes(elements, y.dtype),)
        self.producers.update(dict.fromkeys(node.outputs, node))
        return node.outputs

    def finish(self, inputs: Sequence[Value], outputs: Sequence[Value], states: Sequence[State] = ()) -> Graph:
        """The graph, without the nodes that no output or state needs."""
        needed = {*outputs, *(state.after for state in states)}
        alive = []
        for node in reversed(dict.fromkeys(self.producers.values())):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                alive.append(node)
        return Graph(tuple(inputs), tuple(outputs), tuple(reversed(alive)), tuple(states))

    def emit_all(
        self, operator: Operator, *inputs: Value, like: Sequence[Form | Value | None] = ()
    ) -> tuple[Value, ...]:
        """The operator's outputs, the first of them with the types and quantisations of `like`."""
        outputs = []
        for value, form in itertools.zip_longest(operator.infer(*inputs), like):
            outputs.append(Value(self.name, value.shape, (form or value).dtype, (form or value).quantization))
            check_tensor(self.name, value.shape, outputs[-1].dtype)
        return self.add(Node(operator, inputs, tuple(outputs), self.label))

    def emit(self, operator: Operator, *inputs: Value, like: Form | Value | None = None) -> Value:
        return self.emit_all(operator, *inputs, like=[like])[0]

    def literal(self, data: ArrayLike, dtype: DType | None = None) -> Value:
        array = np.asarray(data) if dtype is None else np.asarray(data).astype(dtype)
        held, bits = PACKED_TYPES.get(array.dtype.name) or (DTYPES[array.dtype.name], 0)
        return Value(self.name, array.shape, held, data=array.astype(held) if bits else array, bits=bits)

    def sizes(self, elements: Any, dtype: DType) -> Value:
        """A tensor of sizes, which is a constant if they all are."""
        array = np.array(elements, object)
        if not is_symbolic(tuple(array.flat)):
            return self.literal(array, dtype)
        return self.emit(Sizes(tuple(array.flat), array.shape, dtype))

    def known(self, x: Value) -> NDArray[Any] | None:
        """Its data, or its elements if they are sizes."""
        return x.data if x.data is not None or x.dtype.is_float else known_elements(x, self.producers)

    def arange(self, first: Any, length: Any, dtype: DType) -> Value:
        if is_symbolic((first, length)):
            return self.cast(self.emit(Positions(first, length)), dtype)
        return self.literal(np.arange(first, first + length), dtype)

    def filled(self, shape: Sequence[int], element: ArrayLike, dtype: DType) -> Value:
        """A constant that takes no memory until it is used."""
        check_tensor(self.name, shape, DTYPES[dtype])
        if is_symbolic(tuple(shape)):
            return self.expand(self.literal(element, dtype), shape)
        return self.literal(np.broadcast_to(np.asarray(element).astype(dtype), shape))

    def indices(self, shape: Shape, axis: int, dtype: DType = INT32) -> Value:
        """Each position's index along one axis, shaped to broadcast against `shape`."""
        return self.reshape(self.arange(0, shape[axis], dtype), (shape[axis], *[1] * len(shape[axis:][1:])))

    def apply(
        self, function: str, *operands: Value | float, parameters: Sequence[float] = (), dtype: DType | None = None
    ) -> Value:
        """An elementwise function. Plain numbers have the type of the last value."""
        common = [operand for operand in operands if isinstance(operand, Value)][-1].dtype
        inputs = [operand if isinstance(operand, Value) else self.literal(operand, common) for operand in operands]
        return self.emit(Elementwise(function, tuple(parameters)), *inputs, like=Form(dtype) if dtype else None)

    def cast(self, x: Value, dtype: DType) -> Value:
        return x if x.dtype == dtype else self.apply("cast", x, dtype=dtype)

    def reshape(self, x: Value, shape: Sequence[int], like: Form | Value | None = None) -> Value:
        """With `like`, the same bytes take its quantisation."""
        is_same = tuple(shape) == x.shape and (like is None or same_quantization(x.quantization, like.quantization))
        return x if is_same else self.emit(Reshape(tuple(shape)), x, like=like)

    def named(self, x: Value) -> Value:
        """The same tensor, under this builder's name."""
        return x if x.name == self.name else self.emit(Reshape(), x, like=x)

    def squeeze(self, x: Value, axes: Sequence[int] = ()) -> Value:
        """Without axes, it drops all of extent 1."""
        axes = positive_axes(axes or [axis for axis, size in enumerate(x.shape) if size == 1], len(x.shape))
        return self.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])

    def unsqueeze(self, x: Value, axes: Sequence[int]) -> Value:
        rank, sizes = len(x.shape) + len(axes), iter(x.shape)
        new = set(positive_axes(axes, rank))
        return self.reshape(x, [1 if axis in new else next(sizes) for axis in range(rank)])

    def along(self, vector: Value, axis: int, like: Value) -> Value:
        """One number, or one for each index of an axis of `like`, shaped to broadcast against it."""
        return self.reshape(vector, () if vector.size == 1 else (like.shape[axis],) + (1,) * len(like.shape[axis:][1:]))

    def tile(self, x: Value, repeats: Sequence[int]) -> Value:
        require(len(repeats) >= len(x.shape), f"it has {len(repeats)} repeats for {len(x.shape)} axes")
        tile = Tile(tuple(repeats))
        return self.reshape(x, tile.shape(x.shape)) if set(repeats) <= {1} else self.emit(tile, x)

    def expand(self, x: Value, shape: Sequence[int]) -> Value:
        """Broadcasts x against a shape."""
        shape = broadcast(x.shape, shape)
        own = (1,) * (len(shape) - len(x.shape)) + x.shape
        return self.tile(x, [total if size == 1 else 1 for size, total in zip(own, shape, strict=True)])

    def transpose(self, x: Value, permutation: Sequence[int]) -> Value:
        return x if list(permutation) == list(range(len(x.shape))) else self.emit(Transpose(tuple(permutation)), x)

    def move_axis(self, x: Value, source: int, destination: int) -> Value:
        order = list(range(len(x.shape)))
        order.insert(destination % len(order), order.pop(source))
        return self.transpose(x, order)

    def slice(self, x: Value, cuts: Mapping[int, builtins.slice | Span]) -> Value:
        """The given indices of some axes, and the whole of the others."""
        spans = {axis: cut if isinstance(cut, Span) else Span.of(cut, x.shape[axis]) for axis, cut in cuts.items()}
        spans = {axis: span for axis, span in spans.items() if span != (0, x.shape[axis], 1)}
        return self.emit(Slice(tuple(map(spans.get, range(len(x.shape))))), x) if spans else x

    def split(self, x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
        fits = all(map(assume, sizes)) and agree(sum(sizes), x.shape[axis])
        require(fits, f"an axis of {x.shape[axis]} does not split into {list(sizes[:16])}")
        return [self.slice(x, {axis: Span(end - n, n)}) for n, end in zip(sizes, accumulate(sizes), strict=True)]

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        """Parts without elements may have any shape."""
        parts = [part for part in parts if part.size] or parts
        return parts[0] if len(parts) == 1 else self.emit(Concat(positive_axis(axis, len(parts[0].shape))), *parts)

    def pad(self, x: Value, padding: Sequence[tuple[int, int]], mode: PadMode = "constant", value: float = 0) -> Value:
        """A negative amount crops."""
        shape = Pad(tuple(padding)).shape(x.shape)
        cuts = [builtins.slice(maximum(0, -low), high if high < 0 else None) for low, high in padding]
        if not (x := self.slice(x, dict(enumerate(cuts)))).size:
            require(mode == "constant", f"mode {mode} has nothing to repeat")
            return self.expand(replace(self.literal(value, x.dtype), quantization=x.quantization), shape)
        added: Any = tuple((maximum(0, low), maximum(0, high)) for low, high in padding)
        return x if x.shape == shape else self.emit(Pad(added, mode, value), x)

    def gather(self, operator: Gather | GatherElements | GatherND, x: Value, indices: Value) -> Value:
        """Indices that are known are checked now."""
        require(indices.dtype.is_integer, f"its indices cannot be {indices.dtype}")
        operator.shape(x.shape, indices.shape)
        if indices.data is not None and x.is_fixed:
            if isinstance(operator, GatherND):
                sizes = np.array(x.shape[operator.batch_dims :][: indices.shape[-1]])
            else:
                sizes = np.array(x.shape[operator.axis])
            low = -sizes * getattr(operator, "wrap_negative", True)
            require(np.all((low <= indices.data) & (indices.data < sizes)), f"an index lies outside an axis of {sizes}")
        return self.emit(operator, x, indices)

    def reduce(self, kind: str, x: Value, axes: Sequence[int], keep: bool = True) -> Value:
        operator = Reduce(kind, tuple(sorted(positive_axes(axes, len(x.shape)))), keep)
        if not x.size:
            return self.filled(operator.shape(x.shape), identity(kind, x.dtype), x.dtype)
        return self.emit(operator, x) if axes else x


def same_quantization(a: Quantization | None, b: Quantization | None) -> bool:
    if a is None or b is None:
        return a is b
    is_aligned = a.axis == b.axis or a.scale.size == a.zero_point.size == 1
    return is_aligned and np.array_equal(a.scale, b.scale) and np.array_equal(a.zero_point, b.zero_point)


def _blows_up(node: Node) -> bool:
    """A large tensor that is broadcast from a small one is not worth its room in the library."""
    before, after = (sum(value.nbytes for value in values) for values in (node.inputs, node.outputs))
    return after > max(_LARGE_BYTES, _MOST_GROWTH * before)


def _folded(node: Node) -> tuple[Value, ...]:
    arrays = [value.data for value in node.inputs if value.data is not None]
    match node.operator:  # these two move whole weight matrices, which need not be copied
        case Reshape():
            results = [arrays[0].reshape(node.outputs[0].shape)]
        case Transpose(permutation):
            results = [arrays[0].transpose(permutation)]
        case _:
            results = run_node(node, arrays)
    return tuple(replace(value, data=data) for value, data in zip(node.outputs, results, strict=True))
