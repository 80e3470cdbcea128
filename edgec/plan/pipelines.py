"""Joins groups into one kernel where the scheduler would then keep only a few rows of what passes between them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from edgec.autoschedule.traffic import placed_traffic
from edgec.graph.custom import Custom
from edgec.graph.model import Graph, Node
from edgec.graph.program import define_program
from edgec.ir.dtypes import INT8
from edgec.ir.sizes import largest
from edgec.ops.convolution import Convolution
from edgec.ops.pooling import AveragePool, MaxPool
from edgec.ops.winograd import WinogradConvolution
from edgec.plan.fusion import Group, fuse
from edgec.plan.storage import needs_no_kernel
from edgec.target import Target

_LEAST_BYTES = 128 * 1024  # a smaller tensor would save little, and its layers would share no code with others
_MOST_ANCHORS = 10  # so that no kernel is slow to compile
_SHORT_ROWS_SHARE = 0.01  # of its products' time, that a layer loses by working on a few rows at once


def kernel_groups(graph: Graph, target: Target) -> list[Group]:
    """In an order in which they can run. Taken last to first, each joins the one that holds all of its readers."""
    groups, readers = fuse(graph), graph.readers()
    group_of: dict[Node | None, Group] = {node: group for group in groups for node in group.nodes}
    place = {node: index for index, node in enumerate(graph.nodes)}

    @lru_cache(16)
    def cycles(*nodes: Node) -> float:
        return placed_traffic(define_program(nodes, nodes[-1].outputs)[0], target)

    def ends(group: Group) -> tuple[set[Group | None], list[Node]]:
        """The kernels that read its results, None for the caller; and the views that lie on the way."""
        found, views = set[Group | None](), list[Node]()
        for reader in {group_of.get(node) for value in group.outputs for node in readers[value]}:
            if reader and needs_no_kernel(reader.nodes[-1]) and len(reader.inputs) == 1:
                further, passed = ends(reader)
                found, views = found | further, [*views, *reader.nodes, *passed]
            else:
                found.add(reader)
        return found, views

    for group in reversed(groups):
        if sum(value.room for value in group.outputs) < _LEAST_BYTES or not _can_join(group):
            continue
        (reader, *others), views = ends(group) if any(map(readers.get, group.outputs)) else ([None], [])
        if others or not reader or not _can_join(reader) or len(group.anchors + reader.anchors) > _MOST_ANCHORS:
            continue
        nodes = sorted([*group.nodes, *views, *reader.nodes], key=place.__getitem__)
        if not _has_rows(nodes):
            continue
        if cycles(*nodes) + _short_rows_cycles(group, target) < cycles(*group.nodes) + cycles(*reader.nodes):
            reader.nodes = nodes
            group_of.update(dict.fromkeys(nodes, reader))
    return [group for group in groups if group_of[group.nodes[-1]] is group]


def _can_join(group: Group) -> bool:
    """Winograd's stages have bands of their own."""
    return not needs_no_kernel(group.nodes[-1]) and all(
        not isinstance(node.operator, Custom | WinogradConvolution)
        and node.operator.pattern != "opaque"
        and all(largest(size) for value in (*node.inputs, *node.outputs) for size in value.shape)
        for node in group.nodes
    )


def _has_rows(nodes: Sequence[Node]) -> bool:
    """Open sizes are costed at their largest. That suits an image, but a sequence is often one token long."""
    anchors = [node.operator for node in nodes if node.operator.pattern == "anchor"]
    is_image = bool(anchors) and all(isinstance(each, Convolution | MaxPool | AveragePool) for each in anchors)
    shapes = [value.shape for node in nodes for value in (*node.inputs, *node.outputs)]
    return is_image or all(isinstance(size, int) for shape in shapes for size in shape)


def _short_rows_cycles(group: Group, target: Target) -> float:
    return _SHORT_ROWS_SHARE * sum(
        target.model.peak_cycles(
            largest(node.operator.macs(node.inputs, node.outputs)), dtype if dtype.is_float else INT8
        )
        for node in group.anchors
        for dtype in [node.inputs[0].dtype]
    )
