"""Runs a graph in the reference interpreter, one node at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec.errors import UsageError
from edgec.graph.model import Graph, Node
from edgec.graph.program import define_program
from edgec.ir.interpreter import interpret
from edgec.ops.operator import Value


def run_node(node: Node, arrays: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
    """The node's outputs, given an array for each of its inputs."""
    results = {value: np.zeros(value.shape, value.dtype) for value in node.outputs}
    if wanted := [value for value in node.outputs if value.size]:
        given = dict(zip(node.inputs, arrays, strict=True))
        program, values = define_program([node], wanted)
        names = {value: param.name for value, param in zip(values, program.params, strict=False)}
        written = interpret(program, {name: given[value] for value, name in names.items() if value in given})
        results.update({value: written[names[value]] for value in wanted})
    return [results[value] for value in node.outputs]


def run_elementwise(node: Node, arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """The output of an elementwise node for arrays of other shapes than its inputs'."""
    inputs = tuple(value.reshaped(array.shape) for value, array in zip(node.inputs, arrays, strict=True))
    output = node.outputs[0].reshaped(np.broadcast_shapes(*(array.shape for array in arrays)))
    return run_node(Node(node.operator, inputs, (output,), node.label), arrays)[0]


def initial_state(graph: Graph) -> list[NDArray[Any]]:
    """The state after a reset."""
    return [np.array(state.initial, state.before.dtype).reshape(state.before.shape) for state in graph.states]


def evaluate(
    graph: Graph, inputs: Sequence[NDArray[Any]], state: list[NDArray[Any]] | None = None
) -> list[NDArray[Any]]:
    """The outputs of one call. `state` comes from `initial_state` and is updated in place."""
    if len(inputs) != len(graph.inputs):
        raise UsageError(f"the model takes {len(graph.inputs)} inputs, but {len(inputs)} were given.")
    state = initial_state(graph) if state is None else state
    arrays = dict(zip(graph.inputs, map(np.asarray, inputs), strict=True))
    arrays.update(zip((each.before for each in graph.states), state, strict=True))

    def read(value: Value) -> NDArray[Any]:
        return arrays[value] if value.data is None else value.data

    last_reader = {value: node for node in graph.nodes for value in node.inputs}
    kept = set(graph.results)
    for node in graph.nodes:
        arrays.update(zip(node.outputs, run_node(node, [read(value) for value in node.inputs]), strict=True))
        for value in node.inputs:
            if last_reader[value] is node and value not in kept:
                arrays.pop(value, None)
    state[:] = [np.array(read(each.after)).reshape(each.before.shape) for each in graph.states]
    return [np.array(read(value)) for value in graph.outputs]
