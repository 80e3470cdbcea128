"""Finds the loop nests that are still to be scheduled, and how their accesses move."""

from __future__ import annotations

from edgec.autoschedule.inlining import constant_blocks
from edgec.ir.expr import Load, Var
from edgec.ir.simplify import flat_index
from edgec.ir.stmt import Block, Loop, Stmt, Store
from edgec.ir.visit import blocks, children, loads, own_expressions, statements
from edgec.schedule.schedule import Schedule
from edgec.schedule.tree import is_scheduled


def free_loops(sch: Schedule) -> list[Loop]:
    """The outermost plain loops that neither hold nor lie in anything scheduled, apart from those on constants."""
    constants = constant_blocks(sch)

    def visit(stmt: Stmt) -> list[Loop]:
        if is_scheduled(stmt) or (isinstance(stmt, Block) and stmt.name in constants):
            return []
        if isinstance(stmt, Loop) and not any(
            is_scheduled(s) or getattr(s, "kind", "") == "parallel" for s in statements(stmt)
        ):
            inside = blocks(stmt)
            return [] if inside and all(block.name in constants for block in inside) else [stmt]
        return [loop for child in children(stmt) for loop in visit(child)]

    return visit(sch.program.body)


def elements(stmt: Stmt) -> list[Load]:
    """What a statement without blocks reads and writes in memory."""
    inner = list(statements(stmt))
    written = [Load(store.buffer, store.indices) for store in inner if isinstance(store, Store)]
    found = dict.fromkeys([*written, *loads(*(expr for each in inner for expr in own_expressions(each)))])
    return [element for element in found if element.buffer.scope != "register"]


def step(element: Load, var: Var) -> int | None:
    """How many elements apart successive iterations are; None if that varies."""
    if var not in element.variables:
        return 0
    terms = flat_index(element).terms
    return None if any(atom is not var and var in atom.variables for atom in terms) else terms.get(var, 0)
