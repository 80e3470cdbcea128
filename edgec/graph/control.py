"""Operators that run graphs of their own: a branch and a loop. Each graph takes its inputs from the node, in order."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from edgec.errors import CompileError
from edgec.graph.model import Graph, Node
from edgec.ir.sizes import Size, SizeVariable
from edgec.ops.operator import Operator


class Control(Operator):
    """Its first input is a condition, and the others are those of its graphs."""

    graphs: tuple[Graph, ...]

    def define(self, *y_and_inputs: Any, **_: Any) -> NoReturn:
        raise CompileError("a branch or a loop is no kernel: an entry runs it.")


class Branch(Control):
    """Gives the outputs of the first graph if the condition holds, and else those of the second.

    Where their shapes differ, an output has a size of its own, which the branch sets.
    """


class Repeat(Control):
    """Runs its graph while the condition holds, `count` times at most.

    The graph gives the next condition, the next of its first `carried` inputs, and then a row of each further output.
    """

    carried: int
    trip: SizeVariable
    count: Size


def chosen_sizes(node: Node) -> dict[SizeVariable, tuple[Size, Size]]:
    """The sizes that a branch sets, and what each of its graphs gives them."""
    assert isinstance(node.operator, Branch)
    values = zip(node.outputs, *(graph.outputs for graph in node.operator.graphs), strict=True)
    axes: Iterator[Any] = (axis for each in values for axis in zip(*(value.shape for value in each), strict=True))
    return {own: (first, second) for own, first, second in axes if first != second}


def all_nodes(graph: Graph) -> list[Node]:
    """With those inside branches and loops, after the node that holds them."""
    return [
        each for node in graph.nodes for each in (node, *(x for inner in inner_graphs(node) for x in all_nodes(inner)))
    ]


def inner_graphs(node: Node) -> Sequence[Graph]:
    return node.operator.graphs if isinstance(node.operator, Control) else ()


def map_graphs(graph: Graph, change: Callable[[Graph], Graph]) -> Graph:
    """Applies a pass to each entry and to each graph inside, innermost first."""

    def changed(node: Node) -> Node:
        if not isinstance(node.operator, Control):
            return node
        graphs = tuple(map_graphs(inner, change) for inner in node.operator.graphs)
        return replace(node, operator=replace(node.operator, graphs=graphs))

    entries = {name: map_graphs(entry, change) for name, entry in graph.entries.items()}
    own = change(replace(graph, nodes=tuple(map(changed, graph.nodes)), entries={}))
    return replace(own, requirements=graph.requirements, entries=entries)
