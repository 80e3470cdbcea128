"""Branches, loops and sequences of tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from edgec.importers.control import TensorList, branch, loop
from edgec.importers.onnx.call import Call, Subgraph
from edgec.importers.onnx.table import Translate, translates
from edgec.ir.dtypes import INT64
from edgec.ir.sizes import UNBOUNDED, maximum
from edgec.ops.operator import Value
from edgec.ops.shapes import Span, Unsupported, agree, positive_axis, require

_KNOWN = "Lengths and positions are known at compile time."
STRUCTURAL: set[str] = set()  # the operators here, whose inputs no schema describes


def _structural(*kinds: str, note: str = "") -> Callable[[Translate], Translate]:
    STRUCTURAL.update(kinds)
    return translates(*kinds, note=note)


@_structural("If")
def choose(node: Call) -> Sequence[Any]:
    sides = (partial(node.attribute(f"{name}_branch", Subgraph).run, (), node.wanted) for name in ("then", "else"))
    results = iter(branch(node, node.input(0), *sides))
    return [next(results) if wanted else None for wanted in node.wanted]


@_structural("Loop", note="With scan outputs, the number of trips follows from shapes and constants.")
def repeat(node: Call) -> Sequence[Value]:
    body, limit, true = node.attribute("body", Subgraph), node.optional(0), node.literal(True)
    first = [node.input(position) for position in range(2, len(node.inputs))]
    require(not limit or (limit.size, limit.dtype) == (1, INT64), "its trip count must be one int64")
    require(body.outputs > len(first), "its body gives too few results")
    known = node.known(limit) if limit else None

    def within(going: Value, trip: Value) -> Value:
        """A limit that only the run tells is part of the condition."""
        return node.apply("and", going, node.apply("less", trip, limit)) if limit and known is None else going

    def step(trip: Value, carried: Sequence[Value]) -> Sequence[Value]:
        going, *results = body.run([trip, true, *carried])
        return [within(going if node.optional(1) else true, node.apply("add", trip, 1)), *results]

    count: Any = UNBOUNDED if known is None else maximum(known.item(), 0)
    count = min(count, UNBOUNDED) if isinstance(count, int) else count
    going = within(node.optional(1) or true, node.literal(0, INT64))
    return loop(node, step, going, first, count, body.outputs - 1 - len(first))


@_structural("Scan", note="From opset 9.")
def scan(node: Call) -> Sequence[Value]:
    body, count, true = node.attribute("body", Subgraph), node.integer("num_scan_inputs"), node.literal(True)
    if node.opset < 9:
        raise Unsupported("export it with opset 9 or later")
    inputs = node.all_inputs()
    require(0 < count <= len(inputs) and body.outputs >= len(inputs) - count, "its body does not suit its inputs")
    first, stacks = inputs[:-count], body.outputs - len(inputs) + count

    def ways(side: str, values: Sequence[Value]) -> list[tuple[Value, int, slice]]:
        axes, backwards = (node.integers(f"scan_{side}_{name}", [0] * len(values)) for name in ("axes", "directions"))
        require(len(axes) == len(backwards) == len(values), f"it needs an axis and a direction for each {side}")
        each = zip(values, axes, backwards, strict=True)
        return [(x, positive_axis(axis, len(x.shape)), slice(None, None, -1 if back else 1)) for x, axis, back in each]

    scanned = [node.slice(node.move_axis(x, axis, 0), {0: way}) for x, axis, way in ways("input", inputs[-count:])]
    require(all(agree(x.shape[0], scanned[0].shape[0]) for x in scanned), "its inputs differ in length")

    def step(trip: Value, carried: Sequence[Value]) -> Sequence[Value]:
        at: Any = node.known(trip)
        return [
            true,
            *body.run([*carried, *(node.squeeze(node.slice(x, {0: Span(at.item(), 1)}), [0]) for x in scanned)]),
        ]

    results = loop(node, step, true, first, scanned[0].shape[0], stacks)
    stacked = [
        node.move_axis(node.slice(y, {0: way}), 0, axis) for y, axis, way in ways("output", results[len(first) :])
    ]
    return [*results[: len(first)], *stacked]


def _listed(node: Call, items: Sequence[Value]) -> Value:
    require(not any(isinstance(item, TensorList) for item in items), "a sequence holds only tensors")
    return TensorList(node.name, (), INT64, items=tuple(items))


def _items(node: Call) -> list[Value]:
    sequence = node.input(0)
    require(isinstance(sequence, TensorList), "its first input must be a sequence")
    return list(getattr(sequence, "items", ()))


def _position(node: Call, index: int, last: int) -> int:
    position, count = int(node.scalar(index, "position")) if node.optional(index) else last, len(_items(node))
    require(-count <= position <= last and last >= 0, f"position {position} lies outside a sequence of {count}")
    return position + count * (position < 0)


@_structural("SequenceEmpty", "SequenceConstruct")
def construct(node: Call) -> Value:
    return _listed(node, node.all_inputs() if node.inputs else ())


@_structural("SequenceLength")
def length(node: Call) -> Value:
    return node.literal(len(_items(node)), INT64)


@_structural("SequenceAt", "SequenceErase", note=_KNOWN)
def take(node: Call) -> Value:
    items = _items(node)
    taken = items.pop(_position(node, 1, len(items) - 1))
    return taken if node.label == "SequenceAt" else _listed(node, items)


@_structural("SequenceInsert", note=_KNOWN)
def insert(node: Call) -> Value:
    items = _items(node)
    items.insert(_position(node, 2, len(items)), node.input(1))
    return _listed(node, items)


@_structural("SplitToSequence", note=_KNOWN)
def split_to_sequence(node: Call) -> Value:
    x = node.input(0)
    axis, sizes = node.axis(len(x.shape), 0), node.listed(1, "split")
    if sizes is None and not node.integer("keepdims", 1):
        return _listed(node, node.unstack(x, axis))
    if sizes is None or not node.input(1).shape:
        (share,) = sizes or [1]
        require(share > 0, "its split must be above 0")
        sizes = [min(share, x.shape[axis] - start) for start in range(0, x.shape[axis], share)]
    return _listed(node, node.split(x, axis, sizes))


@_structural("ConcatFromSequence")
def concat_from_sequence(node: Call) -> Value:
    require(items := _items(node), "its sequence is empty")
    return (node.stack if node.integer("new_axis", 0) else node.concat)(items, node.integer("axis"))
