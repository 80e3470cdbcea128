"""A function from indices to indices, held as data so that a trace can store it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from edgec.errors import ProgramError, ScheduleError
from edgec.ir.dtypes import INDEX
from edgec.ir.expr import Call, Const, Expr, Var
from edgec.ir.visit import subexpressions, substitute
from edgec.lang.value import Value, as_value

_OPERATIONS = ("add", "sub", "mul", "floordiv", "floormod")


@dataclass(frozen=True)
class IndexMap:
    inputs: tuple[Var, ...]
    outputs: tuple[Expr, ...]

    def __call__(self, indices: Sequence[Expr]) -> tuple[Expr, ...]:
        values = dict(zip(self.inputs, indices, strict=True))
        return tuple(substitute(output, values) for output in self.outputs)

    @staticmethod
    def of(function: MapLike, rank: int) -> IndexMap:
        if isinstance(function, IndexMap):
            return function
        inputs = tuple(Var(f"i{axis}") for axis in range(rank))
        try:
            inspect.signature(function).bind(*inputs)
        except (TypeError, ValueError):
            raise ScheduleError(f"the index map must be a function of {rank} indices.") from None
        problem = "an index map returns a tuple of indices, made from its own and from integers by +, -, *, // and %."
        try:
            results = function(*map(Value, inputs))
            outputs = tuple(
                as_value(each).expr for each in (results if isinstance(results, tuple | list) else [results])
            )
        except (TypeError, IndexError, ProgramError):
            raise ScheduleError(problem) from None
        for node in subexpressions(*outputs):
            is_allowed = (
                node in inputs or isinstance(node, Const) or (isinstance(node, Call) and node.op in _OPERATIONS)
            )
            if not is_allowed or node.dtype != INDEX:
                raise ScheduleError(problem)
        return IndexMap(inputs, outputs)

    def to_json(self) -> list[Any]:
        def encode(node: Expr) -> Any:
            if isinstance(node, Call):
                return [node.op, *map(encode, node.args)]
            return node.value if isinstance(node, Const) else ["index", self.inputs.index(node)]

        return [len(self.inputs), *map(encode, self.outputs)]

    @staticmethod
    def from_json(data: object) -> IndexMap:
        damaged = ScheduleError("the index map is damaged.")
        if not isinstance(data, list) or not data or type(data[0]) is not int or not 0 <= data[0] <= 64:
            raise damaged
        inputs = tuple(Var(f"i{axis}") for axis in range(data[0]))

        def decode(node: object) -> Expr:
            match node:
                case int():
                    return Const(node)
                case ["index", int(axis)] if 0 <= axis < len(inputs):
                    return inputs[axis]
                case [str(op), left, right] if op in _OPERATIONS:
                    return Call(op, (decode(left), decode(right)))
            raise damaged

        return IndexMap(inputs, tuple(map(decode, data[1:])))


MapLike = Callable[..., Any] | IndexMap
