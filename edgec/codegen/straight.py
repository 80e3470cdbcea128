"""Finds the stores of straight-line code that fill one another's gaps, such as the channels of a pixel."""

from __future__ import annotations

from edgec.ir.expr import Buffer, Const, Load
from edgec.ir.simplify import flat_index
from edgec.ir.stmt import Loop, Seq, Stmt, Store
from edgec.ir.visit import buffers_read, substitute_in

_MOST_STORES = 16


def _stores(stmt: Stmt) -> list[Stmt]:
    if isinstance(stmt, Seq):
        return [store for inner in stmt.stmts for store in _stores(inner)]
    if isinstance(stmt, Loop) and stmt.kind == "unrolled" and (stmt.extent or 0) in range(1, 5):
        steps = (stmt.start + Const(step) for step in range(stmt.extent or 0))
        return [substitute_in(store, {stmt.var: step}) for step in steps for store in _stores(stmt.body)]
    return [stmt]


def interleaved_stores(stmt: Stmt) -> list[list[Store]]:
    """Its stores, with neighbours in one list; or nothing, if it holds more than stores or no neighbours."""
    found, groups = _stores(stmt), list[list[Store]]()
    open_groups: dict[Buffer, list[Store]] = {}
    for store in found:
        if not isinstance(store, Store) or len(found) > _MOST_STORES:
            return []
        read = buffers_read(store)
        # A store joins an earlier one only if nothing between them writes what it reads, or reads what it writes.
        group = open_groups.get(store.buffer)
        if group and open_groups.keys().isdisjoint(read) and _is_beside(store, group[-1]):
            group.append(store)
            continue
        is_plain = store.buffer.scope != "register" and store.buffer not in read
        if group or not (is_plain and open_groups.keys().isdisjoint(read)):
            open_groups = {}
        groups.append([store])
        if is_plain:
            open_groups[store.buffer] = groups[-1]
    return groups if len(groups) < len(found) else []


def _is_beside(store: Store, other: Store) -> bool:
    gap = flat_index(Load(store.buffer, store.indices)).plus(flat_index(Load(other.buffer, other.indices)), -1)
    return not gap.terms and 0 < abs(gap.constant) < 4
