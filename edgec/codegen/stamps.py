"""Lowers an operation once for each arrangement of its operands' lanes, and stamps those instructions out after."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from edgec.codegen.arithmetic import Arithmetic
from edgec.codegen.lanes import Lane, Vector
from edgec.ir.dtypes import DType
from edgec.ir.expr import Const
from edgec.isa.base import Isa
from edgec.vector_ir.function import Function, Module
from edgec.vector_ir.nodes import Value

_Place: TypeAlias = tuple[int, int] | Const | None  # a lane, with its register given by number
_Arrangement: TypeAlias = tuple[DType, tuple[_Place, ...]]


class Recipe(NamedTuple):
    """`lower(arithmetic, *before, *operands, *after)`, which may depend on nothing else and make only pure values."""

    lower: Callable[..., Any]
    before: tuple[Hashable, ...] = ()
    after: tuple[Hashable, ...] = ()


class _Stamp(NamedTuple):
    """Registers are numbered in order: the operands', and then what each step makes."""

    steps: list[tuple[Value, list[int]]]  # an instruction, and the numbers of its arguments
    result: _Arrangement


def stamped(arithmetic: Arithmetic, recipe: Recipe, *operands: Vector) -> Vector:
    numbers: dict[Value, int] = {}
    arrangements = tuple([_arrangement(operand, numbers) for operand in operands])
    registers = list(numbers)
    stamp = _stamp(arithmetic.isa, recipe, arrangements, tuple([(each.dtype, each.width) for each in registers]))
    for like, args in stamp.steps:
        registers.append(arithmetic.function.like(like, *[registers[number] for number in args]))
    return _vector(stamp.result, registers)


def _arrangement(vector: Vector, numbers: dict[Value, int]) -> _Arrangement:
    places = [(numbers.setdefault(x[0], len(numbers)), x[1]) if isinstance(x, tuple) else x for x in vector.lanes]
    return vector.dtype, tuple(places)


def _vector(arrangement: _Arrangement, registers: Sequence[Value]) -> Vector:
    lanes: list[Lane] = [(registers[x[0]], x[1]) if isinstance(x, tuple) else x for x in arrangement[1]]
    return Vector(arrangement[0], lanes)


@lru_cache(maxsize=4096)
def _stamp(
    isa: Isa, recipe: Recipe, arrangements: Sequence[_Arrangement], shapes: Sequence[tuple[DType, int]]
) -> _Stamp:
    registers = [Value("argument", dtype, width) for dtype, width in shapes]
    function = Function(Module(), "stamp", registers, "internal")
    operands = (_vector(arrangement, registers) for arrangement in arrangements)
    result = recipe.lower(Arithmetic(function, isa), *recipe.before, *operands, *recipe.after)
    made = [node for node in function.body if isinstance(node, Value)]
    used = [*(arg for value in made for arg in value.args), *(x[0] for x in result.lanes if isinstance(x, tuple))]
    made[:0] = dict.fromkeys(value for value in used if value.op == "constant")
    numbers = {value: number for number, value in enumerate([*registers, *made])}
    return _Stamp([(value, [numbers[arg] for arg in value.args]) for value in made], _arrangement(result, numbers))
