"""Statements, blocks and programs. All are immutable; `dataclasses.replace` makes a changed copy."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from numpy.typing import NDArray

from edgec.ir.expr import TRUE, Buffer, Const, Expr, Var, size_of
from edgec.ir.sizes import Size, largest, least, maximum, typical

_MOST_IDLE_ITERATIONS = 64
LoopKind = Literal["serial", "parallel", "vectorized", "unrolled"]
Annotations: TypeAlias = Mapping[str, int | float | str | bool]


@dataclass(frozen=True, eq=False, slots=True)
class Store:
    buffer: Buffer
    indices: tuple[Expr, ...]
    value: Expr


@dataclass(frozen=True, eq=False, slots=True)
class Loop:
    """`for var in range(start, stop)`. No two loops of a program share a variable, so it names the loop.

    Bounds are affine in outer variables, with min, max and floor division, or they read memory once on entry.
    """

    var: Var
    start: Expr
    stop: Expr
    body: Stmt
    kind: LoopKind = "serial"
    annotations: Annotations = field(default_factory=dict)

    @property
    def extent(self) -> int | None:
        """The trip count, where both bounds are constants."""
        if isinstance(self.start, Const) and isinstance(self.stop, Const):
            return max(0, int(self.stop.value - self.start.value))
        return None

    @property
    def length(self) -> Size | None:
        """The trip count, where both bounds are sizes."""
        start, stop = size_of(self.start), size_of(self.stop)
        return None if start is None or stop is None else maximum(stop - start, 0)

    @property
    def typical(self) -> int:
        """The trip count to shape a schedule for; 0 if it depends on data or on other loops."""
        return typical(self.length or 0)

    @property
    def is_while(self) -> bool:
        """Whether it counts on its condition to end in time."""
        return self.condition is not None and (self.extent is None or self.extent > _MOST_IDLE_ITERATIONS)

    @property
    def condition(self) -> Expr | None:
        """Of a `while`: once it fails, no later iteration does anything."""
        body = self.body
        is_guarded = isinstance(body, If) and body.otherwise is None and body.condition.reads_memory
        if is_guarded and isinstance(body, If) and self.kind == "serial" and self.var not in body.condition.variables:
            return body.condition
        return None


@dataclass(frozen=True, eq=False, slots=True)
class If:
    condition: Expr
    then: Stmt
    otherwise: Stmt | None = None


@dataclass(frozen=True, eq=False, slots=True)
class Seq:
    """Build with `seq`, which keeps sequences flat."""

    stmts: tuple[Stmt, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Allocate:
    """Buffers that exist, with undefined contents, for one execution of the body.

    A buffer keeps its full shape wherever it is allocated; lowering shrinks it to what one execution touches.
    """

    buffers: tuple[Buffer, ...]
    body: Stmt


@dataclass(frozen=True, eq=False, slots=True)
class Iterator:
    """A block's iterator: it ranges over [start, stop) and takes the value of `binding`."""

    var: Var
    start: Size
    stop: Size
    kind: Literal["spatial", "reduce"]
    binding: Expr

    @property
    def range(self) -> tuple[int, int]:
        """A closed one that holds every value."""
        return least(self.start), max(least(self.start), largest(self.stop) - 1)


@dataclass(frozen=True, eq=False, slots=True)
class Region:
    """A box of a buffer: a half-open range for each axis."""

    buffer: Buffer
    ranges: tuple[tuple[Expr, Expr], ...]


@dataclass(frozen=True, eq=False, slots=True)
class Block:
    """The unit of scheduling. Its name is unique in the program.

    Bindings and the predicate are in terms of the variables around the block. The init and the body see the
    block's iterators and their own loops, and no other variable. Where the predicate holds, the init runs if every
    reducing iterator is at its start, and then the body runs.

    `reads` and `writes` are the regions that the author declared, in terms of the iterators; None leaves them to
    `edgec.analysis`. The annotation "intrinsic" marks a tensorized block, whose body still says what it computes.
    """

    name: str
    iterators: tuple[Iterator, ...]
    body: Stmt
    init: Stmt | None = None
    predicate: Expr = TRUE
    reads: tuple[Region, ...] | None = None
    writes: tuple[Region, ...] | None = None
    annotations: Annotations = field(default_factory=dict)


Stmt: TypeAlias = Store | Loop | If | Seq | Allocate | Block


@dataclass(frozen=True, eq=False, slots=True)
class PrimFunc:
    """A program. Every store is inside a block, and buffer names are unique.

    `constants` holds the contents of parameters in constant scope, by name. It is no part of the program's
    structure: schedules and code never depend on it.
    """

    name: str
    params: tuple[Buffer, ...]
    body: Stmt
    constants: Mapping[str, NDArray[Any]] = field(default_factory=dict, repr=False)


def seq(stmts: Iterable[Stmt]) -> Stmt:
    flat = [inner for stmt in stmts for inner in (stmt.stmts if isinstance(stmt, Seq) else (stmt,))]
    return flat[0] if len(flat) == 1 else Seq(tuple(flat))


def allocate(buffers: Iterable[Buffer], body: Stmt) -> Stmt:
    """Wraps `body`, joining an allocation that it already starts with."""
    buffers = tuple(buffers)
    if isinstance(body, Allocate):
        buffers, body = body.buffers + buffers, body.body
    return Allocate(buffers, body) if buffers else body
