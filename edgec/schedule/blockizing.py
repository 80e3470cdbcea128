"""The primitive that wraps a loop in a block."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Literal

from edgec.analysis.facts import Facts
from edgec.analysis.sites import Context
from edgec.errors import ScheduleError
from edgec.ir.expr import Expr, Var, conjoin, conjuncts
from edgec.ir.linear import Linear, is_index, linearize
from edgec.ir.stmt import Block, Iterator, Loop, PrimFunc, Stmt
from edgec.ir.visit import children, map_children, map_own_expressions, with_args
from edgec.schedule.handles import BlockHandle, LoopHandle, child_blocks, loop_path
from edgec.schedule.tree import Names, block_at, loop_at, path_to_block, rebuild, splice

Kind = Literal["spatial", "reduce"]


class _Boundary:
    """Turns what a nest uses of the loops around it into the iterators of a new block."""

    def __init__(self, context: Context, conditions: list[Expr]) -> None:
        self._outer = frozenset(context.variables)
        self._facts = Facts(context.ranges, [*context.conditions, *conditions])
        self.iterators: dict[Expr, Iterator] = {}

    def _iterator(self, binding: Expr, name: str, kind: Kind) -> Var:
        if binding not in self.iterators:
            low, high = self._facts.bounds(binding)
            self.iterators[binding] = Iterator(Var(f"{name}_o"), low, max(low, high) + 1, kind, binding)
        elif kind == "spatial":
            self.iterators[binding] = replace(self.iterators[binding], kind=kind)
        return self.iterators[binding].var

    def convert(self, expr: Expr, name: str = "v", kind: Kind | None = None) -> Expr:
        """`kind` is that of the iterator which the expression binds, if it binds one."""
        if expr.variables.isdisjoint(self._outer):
            return expr
        if not is_index(expr):
            return with_args(expr, tuple(self.convert(arg, name, kind) for arg in expr.args))
        form = linearize(expr)
        outside = {atom: c for atom, c in form.terms.items() if atom.variables <= self._outer}
        result = Linear({}, form.constant)
        if outside:
            step = math.gcd(*outside.values()) * (1 if max(outside.values()) > 0 else -1)
            binding = Linear({atom: c // step for atom, c in outside.items()}).expr()
            known = next((it for it in self.iterators.values() if linearize(it.binding) == linearize(binding)), None)
            result.terms[
                self._iterator(known.binding if known else binding, name, kind or (known.kind if known else "spatial"))
            ] = step
        for atom, coefficient in form.terms.items():
            if atom not in outside:
                converted = with_args(atom, tuple(self.convert(arg, name, kind) for arg in atom.args))
                result = result.plus(Linear({converted: coefficient}))
        return result.expr()

    def bindings(self, stmt: Stmt) -> None:
        """Comes first, so that iterators take the order, the names and the kinds of those inside."""
        if isinstance(stmt, Block):
            for iterator in stmt.iterators:
                self.convert(iterator.binding, iterator.var.name, iterator.kind)
        else:
            for child in children(stmt):
                self.bindings(child)

    def statement(self, stmt: Stmt) -> Stmt:
        stmt = map_own_expressions(stmt, self.convert)
        return stmt if isinstance(stmt, Block) else map_children(stmt, self.statement)


def blockize(program: PrimFunc, loop: LoopHandle) -> tuple[PrimFunc, BlockHandle]:
    """Wrap a loop in a new block NAME_o, whose iterators count tiles. Returns that block.

    for i_0 in range(4):            ->  for i_0 in range(4):
        for i_1 in range(8):                with T.block("B_o"):
            B[i_0 * 8 + i_1] = 0                vi_o = T.axis.spatial(4, i_0)
                                                for i_1 in range(8):
                                                    B[vi_o * 8 + i_1] = 0

    Conditions on the outer loops alone become the new block's predicate. An init stays with its own block.
    """
    path = loop_path(program, loop)
    node, context = loop_at(path), Context.around(path)
    inner = child_blocks(node)
    if not inner:
        raise ScheduleError(f"cannot blockize loop {loop.name}: it holds no block.")
    body: Stmt = node
    hoisted: list[Expr] = []
    if len(inner) == 1:
        below = path_to_block(node, inner[0].name)
        block = block_at(below)
        if all(isinstance(stmt, Loop) for stmt in below[:-1]) and not block.predicate.reads_memory:
            tests = conjuncts(block.predicate)
            hoisted = [test for test in tests if test.variables <= set(context.variables)]
            body = rebuild(below, replace(block, predicate=conjoin(test for test in tests if test not in hoisted)))
    boundary = _Boundary(context, hoisted)
    boundary.bindings(body)
    body = boundary.statement(body)
    name = Names(program).block(f"{inner[0].name}_o")
    new = Block(name, tuple(boundary.iterators.values()), body, predicate=conjoin(hoisted))
    return splice(program, path, new), BlockHandle(name)
