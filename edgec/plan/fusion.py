"""Gathers nodes into groups, each of which becomes one kernel."""

from __future__ import annotations

from dataclasses import dataclass, field

from edgec.graph.model import Graph, Node, Readers
from edgec.ir.sizes import largest
from edgec.ops.movement import Concat, Pad
from edgec.ops.operator import Value
from edgec.ops.reduction import Reduce
from edgec.plan.storage import needs_no_kernel

_MOST_NODES = 24  # in a group, so that no kernel is slow to compile


@dataclass(eq=False)
class Group:
    """Nodes in order. Only the outputs of the last are read outside the group."""

    nodes: list[Node] = field(default_factory=list)

    @property
    def inputs(self) -> list[Value]:
        inside = {value for node in self.nodes for value in node.outputs}
        return list(dict.fromkeys(value for node in self.nodes for value in node.inputs if value not in inside))

    @property
    def outputs(self) -> tuple[Value, ...]:
        return self.nodes[-1].outputs

    @property
    def anchors(self) -> list[Node]:
        return [node for node in self.nodes if node.operator.pattern == "anchor"]


def fuse(graph: Graph) -> list[Group]:
    """The groups, in an order in which they can run.

    Nodes are taken last to first, and one joins a group only if that holds all of its readers. So a fork that meets
    again, such as x * sigmoid(x), fuses whole, and no two groups wait for each other.
    """
    readers = graph.readers()
    epilogues = _epilogues(graph, readers)
    group_of: dict[Node | None, Group] = {}
    groups: list[Group] = []
    for node in reversed(graph.nodes):
        users = [reader for value in node.outputs for reader in readers[value]]
        group = group_of.get(users[0]) if users else None
        if not (group and all(group_of.get(user) is group for user in users) and _joins(node, group, epilogues)):
            groups.append(group := Group())
        group.nodes.insert(0, node)
        group_of[node] = group
    return groups[::-1]


def _epilogues(graph: Graph, readers: Readers) -> set[Node]:
    """The elementwise nodes that an anchor before them could take, which is where they cost least."""
    found: set[Node] = set()
    open_ends: set[Value] = set()
    for node in graph.nodes:
        if node.is_elementwise and any(v in open_ends and v.shape == node.outputs[0].shape for v in node.inputs):
            found.add(node)
        if node in found or node.operator.pattern == "anchor":
            open_ends.update(value for value in node.outputs if all(r and r.is_elementwise for r in readers[value]))
    return found


def _joins(node: Node, group: Group, epilogues: set[Node]) -> bool:
    root = group.nodes[-1]
    if isinstance(root.operator, Concat | Pad):  # a choice between sources would break up the vectors
        return False
    if len(node.outputs) > 1 or len(group.nodes) >= _MOST_NODES or needs_no_kernel(root):
        return False
    (value,) = node.outputs
    users = [user for user in group.nodes if value in user.inputs]
    if not all(_reads_each_element_once(user, value) for user in users):
        return False
    only_elementwise = all(member.is_elementwise for member in group.nodes)
    match "elementwise" if node.is_elementwise else node.operator.pattern:
        case "anchor":
            return only_elementwise and all(member.outputs[0].shape == value.shape for member in group.nodes)
        case "injective":
            is_plain = not needs_no_kernel(node) and not isinstance(node.operator, Concat | Pad)
            return is_plain and not group.anchors and len(users) == 1
        case "elementwise":
            return only_elementwise or node not in epilogues
    return False


def _reads_each_element_once(user: Node, value: Value) -> bool:
    """Whether a producer can move into this reader without being computed again."""
    if len(user.outputs) > 1:
        return False
    if user.operator.pattern in ("elementwise", "injective"):
        return largest(user.outputs[0].size) <= largest(value.size)
    return isinstance(user.operator, Reduce)
