"""Works out at compile time the float arithmetic that follows from one loop's counter, such as where a resize reads."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from edgec.ir.dtypes import BOOL
from edgec.ir.expr import Buffer, Call, Const, Expr, Load, Var
from edgec.ir.flatten import loop_ranges
from edgec.ir.interpreter import interpret
from edgec.ir.stmt import Block, Loop, PrimFunc, Stmt, Store
from edgec.ir.visit import map_children, subexpressions, with_args

_MOST_ENTRIES = 4096
_LEAST_OPERATIONS = 4


def tabulate(body: Stmt) -> tuple[Stmt, dict[Buffer, NDArray[Any]]]:
    """Also returns the tables that the body now reads. An integer one is bounded, and so needs no check."""
    ranges, tables, done = loop_ranges(body), dict[Buffer, NDArray[Any]](), dict[Expr, Expr]()

    def table(node: Expr, var: Var) -> Expr:
        low, high = ranges[var]
        result = Buffer("result", (high - low + 1,), node.dtype)
        fill = Loop(var, Const(low), Const(high + 1), Store(result, (var - low,), node))
        values = interpret(PrimFunc("table", (result,), fill), {})["result"]
        limits = (int(values.min()), int(values.max())) if node.dtype.is_integer else None
        buffer = Buffer(f"table.{len(tables)}", result.shape, node.dtype, "constant", limits)
        tables[buffer] = values
        return Load(buffer, (var - low if low else var,))

    def visit(node: Expr) -> Expr:
        if node not in done:
            if isinstance(node, Call) and not node.reads_memory and len(node.variables) == 1 and node.dtype != BOOL:
                (var,) = node.variables
                work = sum(isinstance(part, Call) and part.dtype.is_float for part in subexpressions(node))
                is_offset = node.op in ("add", "sub") and isinstance(node.args[1], Const) and node.dtype.is_integer
                is_short = var in ranges and ranges[var][1] - ranges[var][0] < _MOST_ENTRIES
                if work >= _LEAST_OPERATIONS and is_short and not is_offset:
                    done[node] = table(node, var)
                    return done[node]
            done[node] = with_args(node, tuple(map(visit, node.args)))
        return done[node]

    def change(stmt: Stmt) -> Stmt:
        if isinstance(stmt, Store):
            return Store(stmt.buffer, stmt.indices, visit(stmt.value))
        return stmt if isinstance(stmt, Block) else map_children(stmt, change)

    return change(body), tables
