"""Runs a graph in the reference interpreter, one node at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec.errors import UsageError
from edgec.graph.control import Branch, Repeat, chosen_sizes
from edgec.graph.model import Graph, Node
from edgec.graph.program import define_program
from edgec.ir.interpreter import interpret
from edgec.ir.sizes import SizeVariable, shape_at, solve, substitute
from edgec.ops.operator import Value

Arrays = Sequence[NDArray[Any]]
Sizes = dict[SizeVariable, int]


def run_node(node: Node, arrays: Arrays, sizes: Sizes | None = None) -> list[NDArray[Any]]:
    """The node's outputs, given an array for each of its inputs. A branch adds the sizes that it sets to `sizes`."""
    sizes = {} if sizes is None else sizes
    if isinstance(node.operator, Branch):
        outputs = _run(node.operator.graphs[not arrays[0].item()], arrays[1:], sizes)
        sizes.update(sizes_from(node.outputs, outputs, {k: v for k, v in sizes.items() if k not in chosen_sizes(node)}))
        return outputs
    if isinstance(node.operator, Repeat):
        return _repeat(node.operator, node.outputs, arrays, sizes)
    results = {value: np.zeros(shape_at(value.shape, sizes), value.dtype) for value in node.outputs}
    if wanted := [value for value in node.outputs if results[value].size]:
        given = dict(zip(node.inputs, arrays, strict=True))
        program, values = define_program([node], wanted)
        names = {value: param.name for value, param in zip(values, program.params, strict=False)}
        named = {size.name: np.array(value) for size, value in sizes.items()}
        written = interpret(program, named | {name: given[value] for value, name in names.items() if value in given})
        results.update({value: written[names[value]] for value in wanted})
    return [results[value] for value in node.outputs]


def _repeat(loop: Repeat, outputs: Sequence[Value], arrays: Arrays, sizes: Sizes) -> list[NDArray[Any]]:
    going, carried, captured = arrays[0], list(arrays[1 : 1 + loop.carried]), arrays[1 + loop.carried :]
    stacks = [np.zeros(shape_at(value.shape, sizes), value.dtype) for value in outputs[loop.carried :]]
    for trip in range(substitute(loop.count, sizes)):
        if not going.item():
            break
        going, *results = _run(loop.graphs[0], [*carried, *captured], {**sizes, loop.trip: trip})
        carried = results[: loop.carried]
        for stack, row in zip(stacks, results[loop.carried :], strict=True):
            stack[trip] = row
    return [*carried, *stacks]


def sizes_from(values: Sequence[Value], arrays: Arrays, known: Sizes | None = None) -> Sizes:
    pairs = zip(values, arrays, strict=True)
    return solve((axis for x, array in pairs for axis in zip(x.shape, np.shape(array), strict=False)), known or {})


def run_elementwise(node: Node, arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """The output of an elementwise node for arrays of other shapes than its inputs'."""
    inputs = tuple(value.reshaped(array.shape) for value, array in zip(node.inputs, arrays, strict=True))
    output = node.outputs[0].reshaped(np.broadcast_shapes(*(array.shape for array in arrays)))
    return run_node(Node(node.operator, inputs, (output,), node.label), arrays)[0]


def initial_state(graph: Graph) -> list[NDArray[Any]]:
    """The state after a reset."""
    least = {size: size.least for size in [*graph.sizes, *graph.counters]}
    return [
        np.array(each.initial, each.before.dtype).reshape(each.before.shape)
        if each.before.is_fixed
        else np.zeros(shape_at(each.before.shape, least), each.before.dtype)
        for each in graph.states
    ]


def next_state(graph: Graph, old: Arrays, results: Arrays) -> list[NDArray[Any]]:
    """Given the array of each state's `after`."""
    steps = zip(graph.states, old, results, strict=True)
    return [
        was if not new.size else new.reshape(was.shape) if each.before.is_fixed else new for each, was, new in steps
    ]


def evaluate(
    graph: Graph, inputs: Sequence[NDArray[Any]], state: list[NDArray[Any]] | None = None
) -> list[NDArray[Any]]:
    """The outputs of one call. `state` comes from `initial_state` and is updated in place."""
    if len(inputs) != len(graph.inputs):
        raise UsageError(f"the model takes {len(graph.inputs)} inputs, but {len(inputs)} were given.")
    state = initial_state(graph) if state is None else state
    whole = replace(
        graph, inputs=(*graph.inputs, *(each.before for each in graph.states)), outputs=graph.results, states=()
    )
    arrays = [*map(np.asarray, inputs), *state]
    results = _run(whole, arrays, sizes_from(whole.inputs, arrays))
    state[:] = next_state(graph, state, results[len(graph.outputs) :])
    return results[: len(graph.outputs)]


def _run(graph: Graph, inputs: Arrays, sizes: Sizes) -> list[NDArray[Any]]:
    arrays = dict(zip(graph.inputs, inputs, strict=True))

    def read(value: Value) -> NDArray[Any]:
        return arrays[value] if value.data is None else value.data

    last_reader = {value: node for node in graph.nodes for value in node.inputs}
    kept = set(graph.results)
    for node in graph.nodes:
        arrays.update(zip(node.outputs, run_node(node, [read(value) for value in node.inputs], sizes), strict=True))
        for value in node.inputs:
            if last_reader[value] is node and value not in kept:
                arrays.pop(value, None)
    return [np.array(read(value)) for value in graph.outputs]
