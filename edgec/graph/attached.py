"""Puts a user's kernels before and after a model, in one graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from edgec.errors import UsageError
from edgec.graph.model import Graph, Node
from edgec.ir.binary import Port
from edgec.ir.stmt import PrimFunc
from edgec.lang.extern import extern
from edgec.lang.tensor import Tensor
from edgec.ops.movement import Reshape
from edgec.ops.operator import Derived, Operand, Value


class Attached(Derived):
    program: PrimFunc  # with the parameters that it reads first

    def compute(self, *inputs: Operand) -> Sequence[Tensor]:
        return extern(self.program, inputs)


def _node(program: PrimFunc, ports: Sequence[Port]) -> Node:
    if updated := [port.name for port in ports if port.access == "update"]:
        raise UsageError(
            f"{program.name} updates {updated[0]} in place, which a kernel beside a model cannot. Write all of it "
            "before reading it, or use two buffers."
        )
    read, written = (
        {p.name: Value(p.name, p.shape, p.dtype) for p in ports if p.access == a} for a in ("read", "write")
    )
    params = tuple(sorted(program.params, key=lambda param: param.name not in read))
    return Node(Attached(replace(program, params=params)), tuple(read.values()), tuple(written.values()), program.name)


def _joints(sources: Sequence[Value], sinks: Sequence[Value], giver: str, taker: str) -> list[Node]:
    """Shapes may differ by axes of 1, such as a batch."""
    for source, sink in zip(sources, sinks, strict=False):
        if len({(value.dtype, *(size for size in value.shape if size != 1)) for value in (source, sink)}) > 1:
            raise UsageError(
                f"{giver} gives {source.name!r} as {source.dtype} {list(source.shape)}, but {taker} takes "
                f"{sink.name!r} as {sink.dtype} {list(sink.shape)}. Change the kernel's buffer."
            )
    return [
        Node(Reshape(sink.shape), (source,), (sink,), "reshape") for source, sink in zip(sources, sinks, strict=False)
    ]


def with_kernel_before(graph: Graph, program: PrimFunc, ports: Sequence[Port]) -> Graph:
    """The kernel's results are the model's first inputs. Whatever is left over on either side stays a port."""
    node = _node(program, ports)
    joints = _joints(node.outputs, graph.inputs, program.name, "the model")
    inputs, outputs = (*node.inputs, *graph.inputs[len(joints) :]), (*graph.outputs, *node.outputs[len(joints) :])
    return replace(graph, inputs=inputs, outputs=outputs, nodes=(node, *joints, *graph.nodes))


def with_kernel_after(graph: Graph, program: PrimFunc, ports: Sequence[Port]) -> Graph:
    """The model's outputs are the kernel's first inputs. Whatever is left over on either side stays a port."""
    node = _node(program, ports)
    joints = _joints(graph.outputs, node.inputs, "the model", program.name)
    inputs, outputs = (*graph.inputs, *node.inputs[len(joints) :]), (*node.outputs, *graph.outputs[len(joints) :])
    left = {value.name for value in outputs}
    measured = {name: length for name, length in graph.measured.items() if length[0] in left}
    return replace(graph, inputs=inputs, outputs=outputs, nodes=(*graph.nodes, *joints, node), measured=measured)
