"""The rules of form that every program keeps: unique names, visible variables and buffers, matching types."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from edgec.errors import ProgramError
from edgec.ir.dtypes import BOOL, INDEX, INT64, DType
from edgec.ir.expr import Buffer, Expr, Var
from edgec.ir.specializing import sizes_of
from edgec.ir.stmt import Allocate, Block, If, Loop, PrimFunc, Stmt, Store
from edgec.ir.visit import allocated, blocks, children, loads, own_expressions, statements


def check_form(program: PrimFunc) -> None:
    everything = list(statements(program.body))
    _require_unique("blocks", (block.name for block in blocks(program.body)))
    _require_unique("buffers", (buffer.name for buffer in (*program.params, *allocated(program.body))))
    arrays = (buffer.name for buffer in program.params if not buffer.by_value or buffer.dtype not in (INDEX, INT64))
    _require_unique("sizes or parameters", (*arrays, *(size.name for size in sizes_of(program))))
    for var, count in Counter(stmt.var for stmt in everything if isinstance(stmt, Loop)).items():
        if count > 1:
            raise ProgramError(f"two loops share the variable {var.name}. Give each a variable of its own.")
    _check(program.body, frozenset(), frozenset(program.params), None)


def _require_unique(what: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ProgramError(f"two {what} are named {name}. Rename one.")


def _check(stmt: Stmt, variables: frozenset[Var], buffers: frozenset[Buffer], block: Block | None) -> None:
    where = f"block {block.name}" if block else "the program"
    exprs = own_expressions(stmt)
    if stray := sorted(var.name for expr in exprs for var in expr.variables - variables):
        raise ProgramError(f"{where} uses {stray[0]}, which is neither one of its loops nor one of its iterators.")
    accesses = [(load.buffer, load.indices) for load in loads(*exprs)]
    for buffer, indices in [*accesses, (stmt.buffer, stmt.indices)] if isinstance(stmt, Store) else accesses:
        if buffer not in buffers:
            raise ProgramError(f"{where} uses {buffer.name}, which is neither a parameter nor allocated around it.")
        if len(indices) != len(buffer.shape):
            raise ProgramError(f"{where} gives {len(indices)} indices to {buffer.name}, of shape {buffer.shape}.")
        _require_type(indices, INDEX, f"an index into {buffer.name}")
    match stmt:
        case Store():
            if block is None:
                raise ProgramError(f"a store to {stmt.buffer.name} is outside every block. Put it in one.")
            if stmt.buffer.scope == "constant" or stmt.buffer.by_value:
                raise ProgramError(f"{where} writes {stmt.buffer.name}, which is a constant. Write to a copy of it.")
            _require_type([stmt.value], stmt.buffer.dtype, f"the value stored to {stmt.buffer.name}")
        case Loop():
            _require_type(exprs, INDEX, f"a bound of loop {stmt.var.name}")
            for key, value in stmt.annotations.items():
                if key.startswith("prefetch.") and not isinstance(value, int):
                    raise ProgramError(
                        f"the annotation {key!r} of loop {stmt.var.name} must be a number of iterations."
                    )
            variables |= {stmt.var}
        case If():
            _require_type(exprs, BOOL, f"a condition in {where}")
        case Allocate():
            buffers = buffers.union(stmt.buffers)
        case Block():
            _require_type([stmt.predicate], BOOL, f"the predicate of block {stmt.name}")
            _require_type((it.binding for it in stmt.iterators), INDEX, f"a binding of block {stmt.name}")
            variables, block = frozenset(it.var for it in stmt.iterators), stmt
    for child in children(stmt):
        _check(child, variables, buffers, block)


def _require_type(exprs: Iterable[Expr], dtype: DType, what: str) -> None:
    for expr in exprs:
        if expr.dtype != dtype:
            raise ProgramError(f"{what} has type {expr.dtype}, and must be {dtype}. Cast it.")
