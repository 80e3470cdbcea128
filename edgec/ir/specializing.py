"""Finds the sizes that a program leaves to the run, and gives them values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from edgec.ir.expr import Buffer, Expr, Parameter, Var, as_expr
from edgec.ir.simplify import simplify
from edgec.ir.sizes import Size, SizeVariable, substitute, variables
from edgec.ir.stmt import Block, PrimFunc, Stmt
from edgec.ir.visit import (
    allocated,
    blocks,
    map_buffers,
    map_children,
    map_expressions,
    own_expressions,
    statements,
    subexpressions,
)
from edgec.ir.visit import substitute as substitute_variables


def sizes_of(program: PrimFunc) -> list[SizeVariable]:
    """In order of first appearance."""
    buffers = [*program.params, *allocated(program.body)]
    found: list[Size] = [size for buffer in buffers for size in (*buffer.shape, *(buffer.layout or ()))]
    exprs = [expr for stmt in statements(program.body) for expr in own_expressions(stmt) if expr.has_sizes]
    found += [node.size for node in subexpressions(*exprs) if isinstance(node, Parameter)]
    found += [end for block in blocks(program.body) for it in block.iterators for end in (it.start, it.stop)]
    return variables(*found)


def with_sizes(program: PrimFunc, values: Mapping[SizeVariable, Size]) -> PrimFunc:
    def resized(buffer: Buffer) -> Buffer:
        shape, layout = (
            tuple(substitute(size, values) for size in each or ()) for each in (buffer.shape, buffer.layout)
        )
        return replace(buffer, shape=shape, layout=layout or None)

    def visit(stmt: Stmt) -> Stmt:
        if not isinstance(stmt := map_children(stmt, visit), Block):
            return stmt
        own = (
            replace(it, start=substitute(it.start, values), stop=substitute(it.stop, values)) for it in stmt.iterators
        )
        return replace(stmt, iterators=tuple(own))

    def settled(expr: Expr) -> Expr:
        return simplify(substitute_variables(expr, exprs)) if expr.has_sizes else expr

    exprs: dict[Var, Expr] = {Parameter(size): as_expr(value) for size, value in values.items()}
    buffers = {each: resized(each) for each in (*program.params, *allocated(program.body)) if not each.is_fixed}
    body = map_expressions(map_buffers(visit(program.body), buffers), settled)
    return replace(program, params=tuple(buffers.get(param, param) for param in program.params), body=body)
