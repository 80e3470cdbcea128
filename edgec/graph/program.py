"""Turns a run of nodes into one block program."""

from __future__ import annotations

from collections.abc import Sequence

from edgec.errors import ModelError
from edgec.graph.model import Node
from edgec.ir.sizes import UndecidedSize
from edgec.ir.stmt import PrimFunc
from edgec.lang.tensor import Tensor, compute, create_prim_func
from edgec.ops.operator import Operand, Value


def define_program(nodes: Sequence[Node], outputs: Sequence[Value]) -> tuple[PrimFunc, tuple[Value, ...]]:
    """The program that computes `outputs`, and the values that its parameters stand for, constants aside.

    No name in the program comes from the model, so layers of equal structure give equal programs.
    """
    tensors: dict[Value, Tensor] = {}
    inputs: list[Value] = []
    for node in nodes:
        for value in node.inputs:
            if value not in tensors:
                tensors[value] = Operand(value, name=f"input{len(inputs)}" if value.data is None else "constant")
                inputs += [value] * (value.data is None)
        try:
            defined = node.operator.define(node.outputs[0], *(Operand(value, tensors[value]) for value in node.inputs))
        except UndecidedSize as error:
            raise ModelError(
                f"{node.label}, which makes {node.outputs[0].name!r}: {error} Fix it with --shape."
            ) from None
        results = [defined] if isinstance(defined, Tensor) else defined
        _check_results(node, results)
        tensors.update(zip(node.outputs, results, strict=True))
    written: list[Tensor] = []
    for tensor in map(tensors.__getitem__, outputs):
        is_fresh = tensor.stage.definition is not None and all(tensor.stage is not other.stage for other in written)
        written.append(tensor if is_fresh else _copy(tensor))
    return create_prim_func([*(tensors[value] for value in inputs), *written], name="layer"), (*inputs, *outputs)


def _copy(tensor: Tensor) -> Tensor:
    return compute(tensor.shape, lambda *indices: tensor[indices], name="copy")


def _check_results(node: Node, results: Sequence[Tensor]) -> None:
    found = [(tensor.dtype, tuple(tensor.shape)) for tensor in results]
    declared = [(value.dtype, value.shape) for value in node.outputs]
    if found != declared:
        found_text, declared_text = (", ".join(f"{t}{list(s)}" for t, s in types) for types in (found, declared))
        raise ModelError(
            f"{node.label} computes {found_text}, but the model declares {node.outputs[0].name!r} as {declared_text}."
        )
