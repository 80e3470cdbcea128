"""The graph that tensor expressions build.

A stage is a buffer that carries its own definition, so the loads in an expression are the graph's edges.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from edgec.ir.expr import Buffer, Expr, Var
from edgec.ir.sizes import Size
from edgec.ir.stmt import Stmt
from edgec.ir.visit import loads

_SERIALS = itertools.count()


class AxisVar(Var):
    """A variable over [0, extent)."""

    __slots__ = ("extent", "reducing", "serial")

    def __init__(self, name: str, extent: Size, reducing: bool) -> None:
        super().__init__(name)
        self.extent, self.reducing, self.serial = extent, reducing, next(_SERIALS)


@dataclass(frozen=True, eq=False)
class Reduction:
    combine: Callable[[Expr, Expr], Expr]  # the result so far with one more term
    axes: tuple[AxisVar, ...]
    init: Expr


@dataclass(frozen=True, eq=False)
class Formula:
    """An element's value; under a reduction, one of its terms."""

    axes: tuple[AxisVar, ...]
    body: Expr
    reduction: Reduction | None = None

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.body,) if self.reduction is None else (self.body, self.reduction.init)


@dataclass(eq=False)
class Recurrence:
    """A scan. `cell` holds the stages that run at each step, in order; in them, `states` stand for `results`."""

    states: tuple[Stage, ...]
    inits: tuple[Stage, ...]
    updates: tuple[Stage, ...]
    cell: tuple[Stage, ...]
    results: tuple[Stage, ...] = ()


@dataclass(eq=False)
class Procedure:
    """Statements, and the stage that each of their parameters stands for."""

    body: Stmt
    arguments: dict[Buffer, Stage]
    results: dict[Buffer, Stage] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Stage(Buffer):
    """A placeholder has no definition and no data."""

    definition: Formula | Recurrence | Procedure | None = field(default=None, repr=False)
    data: NDArray[Any] | None = field(default=None, repr=False)
    anonymous: bool = False  # a reduction that is part of a larger expression


def free_axes(expressions: Iterable[Expr], bound: Sequence[Var]) -> tuple[AxisVar, ...]:
    """Spatial axes before reducing ones, each kind in the order of its creation."""
    found = {var for expr in expressions for var in expr.variables if isinstance(var, AxisVar)}
    return tuple(sorted(found.difference(bound), key=lambda axis: (axis.reducing, axis.serial)))


def _is_reduction(stage: Stage) -> bool:
    return isinstance(stage.definition, Formula) and stage.definition.reduction is not None


def producers(stage: Stage) -> list[Stage]:
    """The stages that must be complete before this one starts."""
    match stage.definition:
        case Formula() as formula:
            read = (load.buffer for load in loads(*formula.expressions))
            found = dict.fromkeys(buffer for buffer in read if isinstance(buffer, Stage))
            # A sum can take this stage as its epilogue only if all else that the stage reads is complete by then.
            return sorted(found, key=lambda other: _is_reduction(other) and other.size == stage.size)
        case Recurrence() as scan:
            inside = {*scan.states, *scan.cell}
            return [p for member in (*scan.inits, *scan.cell) for p in producers(member) if p not in inside]
        case Procedure() as procedure:
            return list(procedure.arguments.values())
    return []


def in_dependency_order(roots: Iterable[Stage], inputs: Callable[[Stage], list[Stage]] = producers) -> list[Stage]:
    """The roots and all that they need, producers first. It does not recurse, since graphs are deep."""
    order: list[Stage] = []
    seen: set[Stage] = set()
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        stage, ready = pending.pop()
        if ready:
            order.append(stage)
        elif stage not in seen:
            seen.add(stage)
            pending.append((stage, True))
            pending.extend((producer, False) for producer in reversed(inputs(stage)))
    return order
