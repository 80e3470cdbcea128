"""Finds the nodes that a graph's outputs need, in an order in which they can run."""

from __future__ import annotations

import heapq
from collections.abc import Container, Iterable, Sequence
from graphlib import CycleError, TopologicalSorter

from onnx import NodeProto

from edgec.importers.onnx.tensors import text
from edgec.ops.shapes import Invalid, require


def names_read(node: NodeProto) -> list[str]:
    """A node's inputs, and whatever its subgraphs take from around it. Protobuf bounds the depth of the recursion."""
    names = [text(name) for name in node.input if name]
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {text(item.name) for item in (*graph.input, *graph.initializer)}
        own.update(text(sparse.values.name) for sparse in graph.sparse_initializer)
        own.update(text(name) for inner in graph.node for name in inner.output)
        used = [name for inner in graph.node for name in names_read(inner)] + [text(out.name) for out in graph.output]
        names += [name for name in used if name not in own]
    return names


def needed_in_order(nodes: Sequence[NodeProto], known: Container[str], outputs: Iterable[str]) -> list[NodeProto]:
    """Keeps the file's order wherever that is a valid one. `known` holds the names that exist before any node."""
    writer: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in map(text, filter(None, node.output)):
            require(name not in writer and name not in known, f"tensor {name!r} is written twice")
            writer[name] = index

    def writers(names: Iterable[str]) -> set[int]:
        wanted = [name for name in names if name not in known]
        if missing := [name for name in wanted if name not in writer]:
            raise Invalid(f"tensor {missing[0]!r} is read, but it is no input, constant or result of a node")
        return {writer[name] for name in wanted}

    waits_for: dict[int, set[int]] = {}
    pending = sorted(writers(outputs))
    while pending:
        if (index := pending.pop()) not in waits_for:
            waits_for[index] = writers(names_read(nodes[index]))
            pending += sorted(waits_for[index])
    sorter, ordered = TopologicalSorter(waits_for), []
    try:
        sorter.prepare()
    except CycleError as error:
        raise Invalid(
            f"the graph has a cycle: {text(nodes[min(error.args[1])].output[0])!r} depends on itself"
        ) from None
    ready: list[int] = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        sorter.done(index := heapq.heappop(ready))
        ordered.append(nodes[index])
    return ordered
