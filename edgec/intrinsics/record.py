"""What an intrinsic is."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Protocol, Self, TypeAlias

from edgec.errors import ProgramError
from edgec.ir.dtypes import DType
from edgec.ir.expr import TRUE, Load, Var
from edgec.ir.flatten import perfect_nest
from edgec.ir.stmt import Block, PrimFunc, Store
from edgec.ir.visit import loads

Effect: TypeAlias = Literal["read", "write", "update"]


class Lanes(Protocol):
    """An operand's elements, in the row-major order of its buffer in the semantics."""

    dtype: DType

    def __len__(self) -> int: ...
    def __getitem__(self, part: slice) -> Self: ...
    def repeated(self, times: int) -> Self: ...
    def is_zero(self) -> bool: ...


class Machine(Protocol):
    """What an emitter can ask of the code generator. Operands and results are `Lanes`."""

    def instruction(self, op: str, dtype: DType, count: int, *operands: Any) -> Any: ...
    def apply(self, op: str, *operands: Any) -> Any: ...
    def cast(self, value: Any, dtype: DType) -> Any: ...
    def long_multiply(self, left: Any, right: Any) -> Any: ...


@dataclass(frozen=True)
class Parameter:
    """An operand of a routine."""

    shape: tuple[int, ...]
    dtype: DType
    effect: Effect


@dataclass(frozen=True)
class Routine:
    """A user's function, in LLVM IR or in an object file.

    It takes a pointer for each parameter, and then, for each in turn, an `int64_t` stride in elements for every
    axis but the last.
    """

    symbol: str
    parameters: tuple[Parameter, ...]
    llvm_ir: str | None = field(default=None, repr=False)
    object_code: bytes | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Pattern:
    """The one statement that an intrinsic runs over its tile."""

    variables: tuple[Var, ...]
    extents: tuple[int, ...]
    store: Store
    inputs: tuple[Load, ...]  # in the order of the semantics' parameters

    @property
    def output(self) -> Load:
        return Load(self.store.buffer, self.store.indices)


@dataclass(frozen=True, eq=False)
class Intrinsic:
    """`emit(machine, output, *inputs)` gives the new output. One with no semantics is opaque."""

    name: str
    semantics: PrimFunc | None
    features: frozenset[str] = frozenset({"neon"})
    emit: Callable[..., Lanes] | None = None
    issues: tuple[str, ...] = ()  # its instructions, by their classes in a core's table of costs
    widens: bool = False  # whether 8-bit operands are widened first, once for each register
    load_bytes: int = 16  # the most that one load of an input from memory should take
    routine: Routine | None = None

    @cached_property
    def pattern(self) -> Pattern:
        assert self.semantics is not None
        loops, block = perfect_nest(self.semantics.body)
        if not (
            isinstance(block, Block)
            and isinstance(block.body, Store)
            and block.predicate is TRUE
            and [it.binding for it in block.iterators] == [loop.var for loop in loops]
            and all(it.start == 0 and loop.extent for it, loop in zip(block.iterators, loops, strict=True))
        ):
            raise ProgramError(
                f"the semantics of intrinsic {self.name} must be one statement in rectangular loops that start at 0; "
                "declare anything more as opaque"
            )
        store = block.body
        found = [load for load in loads(store.value) if load is not Load(store.buffer, store.indices)]
        if len({store.buffer, *(load.buffer for load in found)}) <= len(found):
            raise ProgramError(f"the semantics of intrinsic {self.name} must read each operand at one place only")
        inputs = sorted(found, key=lambda load: self.semantics.params.index(load.buffer) if self.semantics else 0)
        variables = tuple(it.var for it in block.iterators)
        return Pattern(variables, tuple(loop.extent or 0 for loop in loops), store, tuple(inputs))
