"""The evidence behind a refusal: an element, and the iterations that touch it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from edgec.analysis.sites import Access, Site
from edgec.ir.expr import Const, Expr, Var
from edgec.ir.simplify import simplify
from edgec.ir.visit import substitute


def show_iteration(point: Mapping[Var, int]) -> str:
    return "(" + ", ".join(f"{var.name}={value}" for var, value in point.items()) + ")"


def value_at(expr: Expr, point: Mapping[Var, int]) -> int | None:
    value = simplify(substitute(expr, {var: Const(number) for var, number in point.items()}))
    return int(value.value) if isinstance(value, Const) else None


@dataclass(frozen=True)
class Touch:
    """One access at one iteration."""

    site: Site
    access: Access
    point: Mapping[Var, int]

    @property
    def element(self) -> str:
        return show_element(self.access, self.point)

    def describe(self, with_block: bool = True) -> str:
        action = "written" if self.access.writes else "read"
        block = f" by block {self.site.block.name}" if with_block else ""
        return action + block + (f" at {show_iteration(self.point)}" if self.point else "")


def show_element(access: Access, point: Mapping[Var, int]) -> str:
    values = (value_at(index, point) for index in access.indices)
    return f"{access.buffer.name}[{', '.join('?' if value is None else str(value) for value in values)}]"


@dataclass(frozen=True)
class Conflict:
    """Two touches of one element, of which at least one writes, in the order of the program."""

    first: Touch
    second: Touch

    def distance(self, variables: Sequence[Var]) -> list[int]:
        return [self.second.point[var] - self.first.point[var] for var in variables]

    def __str__(self) -> str:
        apart = self.first.site.block.name != self.second.site.block.name
        is_certain = "?" not in self.first.element + self.second.element
        element = self.second.element if "?" in self.first.element else self.first.element
        verb = "is" if is_certain else "may be"
        return f"{element} {verb} {self.first.describe(apart)} and {self.second.describe(apart)}"

    @property
    def reversal(self) -> str:
        action = "write" if self.second.access.writes else "read"
        both_write = self.first.access.writes and self.second.access.writes
        return f"{self}, and the new order would " + ("swap the writes" if both_write else f"{action} it first")
