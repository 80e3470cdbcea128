"""Cuts a loop where the guards inside it change, so that each piece knows them at compile time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from edgec.ir.expr import COMPARISONS, Call, Expr, Var
from edgec.ir.flatten import loop_range
from edgec.ir.linear import Interval, Linear, Ranges, is_index, linearize
from edgec.ir.stmt import Block, If, Loop, Stmt, Store
from edgec.ir.visit import children, statements, subexpressions

_MOST_PEELED = 2  # iterations on which one guard is partly true
_MOST_PIECES = 24


@dataclass(frozen=True)
class Guards:
    """The guards in a loop that follow its variable. Each holds where `scale * variable + rest` is at least 0."""

    forms: list[tuple[int, Linear]]
    inner_loops: list[Loop]

    def pieces(self, loop: Loop, first: int, stop: int, outer: Ranges) -> list[tuple[int, int]]:
        ranges: dict[Var, Interval] = {**outer, loop.var: (first, stop - 1)}
        for inner in self.inner_loops if self.forms else ():
            ranges[inner.var] = loop_range(inner, ranges)
        cuts = {first, stop}
        for scale, rest in self.forms:
            ends = sorted(-(end // scale) if scale > 0 else end // -scale + 1 for end in rest.bounds(ranges))
            undecided = range(max(ends[0], first), min(ends[1], stop) + 1)
            if len(undecided) <= _MOST_PEELED + 1:
                cuts.update(undecided)
        return list(pairwise(sorted(cuts))) if len(cuts) <= _MOST_PIECES else [(first, stop)]


def find_guards(loop: Loop) -> Guards:
    """Leaves out those that cost little at run time, unless the loop is annotated "peel".

    Those are a condition on a value that is the same for all lanes, and a plain guard around whole loops.
    """
    forms: list[tuple[int, Linear]] = []
    inner_loops: list[Loop] = []
    peels = loop.annotations.get("peel")

    def add(condition: Expr, lanes: frozenset[Var] | None) -> None:
        for node in subexpressions(condition):
            if loop.var in node.variables and (lanes is None or not lanes.isdisjoint(node.variables)):
                for form in _margins(node):
                    scale = form.terms.pop(loop.var, 0)
                    if scale and all(loop.var not in atom.variables for atom in form.terms):
                        forms.append((scale, form))

    def visit(stmt: Stmt, lanes: frozenset[Var], tensorized: bool) -> None:
        if isinstance(stmt, Loop):
            inner_loops.append(stmt)
            lanes |= {stmt.var} if tensorized or stmt.kind == "vectorized" else set()
        elif isinstance(stmt, If):
            holds_loop = any(isinstance(each, Loop) and each.kind == "serial" for each in statements(stmt))
            unrolled = frozenset(each.var for each in inner_loops if each.kind == "unrolled")
            add(stmt.condition, lanes | unrolled if holds_loop and not tensorized and not peels else None)
        elif isinstance(stmt, Store) and loop.var in stmt.value.variables:
            for node in subexpressions(stmt.value):
                if isinstance(node, Call) and node.op == "select":
                    add(node.args[0], None if peels else lanes)
                elif isinstance(node, Call) and node.op in ("min", "max") and is_index(node):  # a clamped border
                    add(Call("le" if node.op == "min" else "lt", node.args), None if peels else lanes)
        for child in children(stmt):
            visit(child, lanes, tensorized or isinstance(stmt, Block))

    visit(loop.body, frozenset(), False)
    return Guards(forms, inner_loops)


def _margins(node: Expr) -> Iterator[Linear]:
    if isinstance(node, Call) and node.op in COMPARISONS and all(map(is_index, node.args)):
        gap = linearize(node.args[1]).plus(linearize(node.args[0]), -1)
        if node.op != "lt":
            yield gap.plus(Linear())
        if node.op != "le":
            yield gap.plus(Linear({}, -1))
