"""Branches and loops, in any format. What is decided at compile time leaves no trace."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from edgec.graph.builder import GraphBuilder
from edgec.graph.control import Branch, Repeat
from edgec.graph.model import Graph, Node
from edgec.importers.call import OperatorCall
from edgec.ir.dtypes import BOOL, INT64
from edgec.ir.sizes import UNBOUNDED, Size, SizeVariable, largest, least
from edgec.ops.operator import Value
from edgec.ops.shapes import Unsupported, assumptions, require

_MOST_UNROLLED_NODES = 8192
_MOST_UNROLLED_TRIPS = 512

# Given a trip's number and what is carried: whether to go on, what is carried next, and a row of each further output.
Step = Callable[[Value, Sequence[Value]], Sequence[Value]]


@dataclass(frozen=True, eq=False)
class TensorList(Value):
    """Tensors whose number is known at compile time. It never reaches a graph."""

    items: tuple[Value, ...] = ()


class Unavailable(Exception):
    """A value comes from an operator that is reported already."""


def branch(out: GraphBuilder, condition: Value, *sides: Callable[[], Sequence[Value]]) -> Sequence[Value]:
    """The results of the first side if the condition holds, and else of the second."""
    if (condition := _flag(out, condition)).data is not None:
        return sides[not condition.data.item()]()
    graphs = [_traced(out, side) for side in sides]
    require(len(graphs[0].outputs) == len(graphs[1].outputs), "its branches give different numbers of results")
    inputs = tuple(dict.fromkeys(x for graph in graphs for x in graph.inputs))
    chosen: dict[tuple[Size, Size], SizeVariable] = {}

    def either(pair: tuple[Size, Size]) -> Any:
        size = SizeVariable(f"chosen{len(out.producers)}_{len(chosen)}", min(map(least, pair)), max(map(largest, pair)))
        return pair[0] if pair[0] == pair[1] else chosen.setdefault(pair, size)

    outputs = []
    for first, second in zip(*(graph.outputs for graph in graphs), strict=True):
        require(first.dtype == second.dtype, f"its branches give {first.dtype} and {second.dtype}")
        if len(first.shape) != len(second.shape):
            shapes = f"{list(first.shape)} and {list(second.shape)}"
            raise Unsupported(
                f"its branches give {shapes}, so its condition must be known at compile time: use --value"
            )
        shape = tuple(map(either, zip(first.shape, second.shape, strict=True)))
        outputs.append(Value(out.name, shape, first.dtype, first.quantization))
    operator = Branch(tuple(replace(graph, inputs=inputs) for graph in graphs))
    return _added(out, Node(operator, (condition, *inputs), tuple(outputs), out.label))


def loop(
    out: OperatorCall, step: Step, going: Value, first: Sequence[Value], count: Size = UNBOUNDED, stacks: int = 0
) -> Sequence[Value]:
    """What is carried in the end, and then each stack of rows. A short loop of a known length is written out."""
    going = _flag(out, going)
    if (results := _unrolled(out, step, going, first, count, stacks)) is not None:
        return results
    trip = SizeVariable(f"trip{len(out.producers)}", 0, max(largest(count) - 1, 0))
    carried = [Value(x.name, x.shape, x.dtype, x.quantization) for x in _tensors(first)]

    def one_trip() -> Sequence[Value]:
        condition, *results = step(out.sizes(trip, INT64), carried)
        return [_flag(out, condition), *results]

    body = _traced(out, one_trip)
    for old, new in zip(carried, body.outputs[1:], strict=False):
        if (old.shape, old.dtype) != (new.shape, new.dtype):
            raise Unsupported(f"a trip turns {list(old.shape)} into {list(new.shape)}, so the size has no bound")
    if stacks and (
        count == UNBOUNDED or not all(x.data is not None and x.data.all() for x in (going, body.outputs[0]))
    ):
        raise Unsupported("it gathers a row in each trip, so the number of trips must follow from shapes or --value")
    captured = [x for x in body.inputs if x not in carried]
    length: Any = count
    rows = body.outputs[1 + len(carried) :]
    outputs = [*map(replace, carried), *(Value(out.name, (length, *x.shape), x.dtype, x.quantization) for x in rows)]
    operator = Repeat((replace(body, inputs=(*carried, *captured)),), len(carried), trip, count)
    return _added(out, Node(operator, (going, *first, *captured), tuple(outputs), out.label))


def _unrolled(
    out: OperatorCall, step: Step, going: Value, first: Sequence[Value], count: Size, stacks: int
) -> Sequence[Value] | None:
    if not isinstance(count, int) or (_MOST_UNROLLED_TRIPS < count < UNBOUNDED):
        return None
    carried, rows, start = first, list[Sequence[Value]](), len(out.producers)
    while len(rows) < count and (going.data is None or going.data.item()):
        if going.data is None or len(rows) > _MOST_UNROLLED_TRIPS or len(out.producers) > start + _MOST_UNROLLED_NODES:
            return None
        going, *results = step(out.literal(len(rows), INT64), carried)
        going, carried = _flag(out, going), results[: len(first)]
        rows.append(results[len(first) :])
    return None if stacks and not rows else [*carried, *(out.stack(each, 0) for each in zip(*rows, strict=True))]


def _flag(out: GraphBuilder, condition: Value) -> Value:
    require(condition.size == 1 and condition.dtype == BOOL, "its condition must be one bool")
    return out.reshape(_tensors([condition])[0], ())


def _tensors(values: Sequence[Value]) -> Sequence[Value]:
    if any(isinstance(value, TensorList) for value in values):
        raise Unsupported("the length of a sequence must be known at compile time")
    return values


def _traced(out: GraphBuilder, run: Callable[[], Sequence[Value]]) -> Graph:
    """Moves the nodes that `run` adds to a graph of their own. Its inputs are what they take from outside."""
    start = len(out.producers)
    with assumptions() as assumed:
        outputs = _tensors(run())
    own = {value: out.producers.pop(value) for value in list(itertools.islice(out.producers, start, None))}
    graph = GraphBuilder(producers=own).finish((), outputs)
    read = itertools.chain(*(node.inputs for node in graph.nodes), outputs)
    inputs = dict.fromkeys(x for x in read if x.data is None and x not in own)
    return replace(graph, inputs=tuple(inputs), requirements=tuple(dict.fromkeys(assumed)))


def _added(out: GraphBuilder, node: Node) -> Sequence[Value]:
    return GraphBuilder.add(out, node, fold=False) if node.outputs else ()
