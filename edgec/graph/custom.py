"""Operators that a user defines as tensor expressions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

from edgec.errors import ModelError, UsageError
from edgec.graph.builder import GraphBuilder
from edgec.ir.dtypes import BOOL
from edgec.lang.tensor import Tensor, constant, placeholder
from edgec.ops.operator import Operand, Operator, Quantization, Value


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
        def scale(node):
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


@dataclass(frozen=True, eq=False)
class Custom(Operator):
    name: str
    definition: Definition
    attributes: Mapping[str, Any] = field(repr=False)
    present: tuple[bool, ...]  # for each of the file's inputs

    def define(self, inputs: Sequence[Operand], outputs: Sequence[Value]) -> Sequence[Tensor]:
        given = iter(inputs)
        operands = [next(given) if present else None for present in self.present]
        node = CustomNode(
            inputs=tuple(operand.tensor if operand else None for operand in operands),
            attributes=dict(self.attributes),
            input_quantization=tuple(operand.value.quantization if operand else None for operand in operands),
            output_quantization=tuple(value.quantization for value in outputs),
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
    builder: GraphBuilder,
    name: str,
    inputs: Sequence[Value | None],
    attributes: Mapping[str, Any],
    outputs: Sequence[Value | str],
) -> tuple[Value, ...]:
    """Adds a node of a registered operator. An output is given as the file declares it, or just by its name.

    Shapes and types come from the definition.
    """
    operator = Custom(name, _DEFINITIONS[name], attributes, tuple(value is not None for value in inputs))
    present = [value for value in inputs if value is not None]
    operands = [Operand(v, placeholder(v.shape, v.dtype) if v.data is None else constant(v.data)) for v in present]
    declared = [Value(output, (), BOOL) if isinstance(output, str) else output for output in outputs]
    values = []
    for output, value, tensor in zip(outputs, declared, operator.define(operands, declared), strict=True):
        if value is output and tensor.dtype != value.dtype:
            raise ModelError(
                f"the definition of {name} computes {tensor.dtype}, but the model declares {value.name!r} as "
                f"{value.dtype}. Convert the result with .astype({value.dtype!r})."
            )
        values.append(Value(value.name, tensor.shape, tensor.dtype, value.quantization))
    return builder.add(operator, present, values, name)
