"""Operators that a user defines as tensor expressions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from edgec.errors import ModelError, UsageError
from edgec.graph.builder import GraphBuilder
from edgec.lang.tensor import Tensor
from edgec.ops.operator import Derived, Operand, Quantization, Value


@dataclass(frozen=True)
class CustomNode:
    """One use of a custom operator in a model.

    An optional input that the file leaves out is None, and one that is constant has its array in `.data`. A
    quantisation has the arrays `scale` and `zero_point`; it is None where the file gives none.
    """

    inputs: tuple[Tensor | None, ...]
    attributes: Mapping[str, Any]
    input_quantization: tuple[Quantization | None, ...]
    output_quantization: tuple[Quantization | None, ...]


Definition: TypeAlias = Callable[[CustomNode], Tensor | Sequence[Tensor]]
_Function = TypeVar("_Function", bound=Definition)
_DEFINITIONS: dict[str, Definition] = {}


def custom_operator(name: str) -> Callable[[_Function], _Function]:
    """Registers a function from a `CustomNode` to its output tensors as the definition of the operator `name`.

    The name is the one that `edgec inspect` prints. It serves every model compiled afterwards, and takes the place of
    an earlier definition or of edgec's own.

        @edgec.custom_operator("com.example.Scale")
        def node.scale:
            (x,) = node.inputs
            return te.compute(x.shape, lambda *i: x[i] * node.attributes["factor"])
    """
    if not isinstance(name, str) or not name:
        raise UsageError('custom_operator needs the name of the operator, as in @edgec.custom_operator("MyOp").')

    def register(function: _Function) -> _Function:
        _DEFINITIONS[name] = function
        return function

    return register


def custom_names() -> list[str]:
    return sorted(_DEFINITIONS)


def is_custom(name: str) -> bool:
    return name in _DEFINITIONS


class Custom(Derived):
    name: str
    definition: Definition
    attributes: Mapping[str, Any]
    present: tuple[bool, ...]  # for each of the file's inputs
    declared: tuple[Value | None, ...]  # each output, where the file gives its type

    def infer(self, *inputs: Value) -> Sequence[Value]:
        outputs = list(super().infer(*inputs))
        for value, output in zip(self.declared, outputs, strict=True):
            if value and output.dtype != value.dtype:
                raise ModelError(
                    f"the definition of {self.name} computes {output.dtype}, but the model declares {value.name!r} as "
                    f"{value.dtype}. Convert the result with .astype({value.dtype!r})."
                )
        return outputs

    def compute(self, *inputs: Operand) -> Sequence[Tensor]:
        given, outputs = iter(inputs), self.declared
        operands = tuple(next(given) if present else None for present in self.present)
        node = CustomNode(
            inputs=operands,
            attributes=dict(self.attributes),
            input_quantization=tuple(operand.value.quantization if operand else None for operand in operands),
            output_quantization=tuple(value.quantization if value else None for value in outputs),
        )
        try:
            result = self.definition(node)
        except Exception as error:  # the user's code may raise anything
            raise ModelError(f"the definition of {self.name} failed: {type(error).__name__}: {error}") from error
        tensors: list[Any] = list(result) if isinstance(result, tuple | list) else [result]
        if len(tensors) != len(outputs) or not all(isinstance(tensor, Tensor) for tensor in tensors):
            raise ModelError(
                f"the definition of {self.name} returned {result!r}. "
                f"It must return a te.compute for each of the operator's {len(outputs)} output(s)."
            )
        return tensors


def add_custom(
    out: GraphBuilder, inputs: Sequence[Value | None], attributes: Mapping[str, Any], declared: Sequence[Value | None]
) -> tuple[Value, ...]:
    """Adds a node of the registered operator that the builder's label names."""
    operator = Custom(out.label, _DEFINITIONS[out.label], attributes, tuple(map(bool, inputs)), tuple(declared))
    return out.emit_all(operator, *filter(None, inputs), like=declared)
