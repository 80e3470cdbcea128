"""Reads unrolled loops as straight-line code: the stores that fill one another's gaps, and short sums as one value."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import cast

from edgec.ir.expr import Buffer, Const, Load
from edgec.ir.simplify import flat_index
from edgec.ir.stmt import Allocate, Block, Loop, Seq, Stmt, Store
from edgec.ir.visit import buffers_read, buffers_written, children, loads, map_children, rewrite, substitute_in

_MOST_STORES = 32


def _count(stmt: Stmt) -> float:
    """Of the stores that it makes; infinite unless it is only stores, in short unrolled loops."""
    if isinstance(stmt, Seq):
        return sum(map(_count, stmt.stmts))
    if (
        isinstance(stmt, Loop)
        and stmt.extent
        and (stmt.kind == "unrolled" or (stmt.extent == 1 and not stmt.annotations))
    ):
        count = stmt.extent * _count(stmt.body)
        return count if max(count, stmt.extent) <= _MOST_STORES else math.inf
    return 1 if isinstance(stmt, Store) else math.inf


def _stores(stmt: Stmt) -> list[Store]:
    """Of a statement whose count is finite."""
    if isinstance(stmt, Loop):
        inner, steps = _stores(stmt.body), (stmt.start + Const(step) for step in range(stmt.extent or 0))
        return [cast(Store, substitute_in(store, {stmt.var: step})) for step in steps for store in inner]
    return [stmt] if isinstance(stmt, Store) else [store for inner in children(stmt) for store in _stores(inner)]


def join_steps(stmt: Stmt) -> Stmt:
    """Puts an integer variable that a few stores build up into the one store that reads it, where its range shows."""
    stmt = stmt if isinstance(stmt, Block) else map_children(stmt, join_steps)
    if not (isinstance(stmt, Allocate) and len(stmt.buffers) == 1 and isinstance(stmt.body, Seq)):
        return stmt
    (buffer,), value = stmt.buffers, None
    if buffer.shape or not buffer.dtype.is_integer or not 1 < _count(stmt.body) < math.inf:
        return stmt
    variable, found = Load(buffer, ()), _stores(stmt.body)
    for store in found:
        if (store.buffer is buffer) == (store is found[-1]):
            return stmt
        if variable in loads(*store.indices) or (value is None and variable in loads(store.value)):
            return stmt
        value = rewrite(store.value, lambda node: value if value and node is variable else node)  # noqa: B023
    return replace(store, value=value) if value else stmt


def interleaved_stores(stmt: Stmt) -> list[list[Store]]:
    """Its stores, with neighbours in one list; or nothing, if it holds more than stores or no neighbours."""
    if not 1 < _count(stmt) <= _MOST_STORES or all(buffer.scope == "register" for buffer in buffers_written(stmt)):
        return []
    found, groups = _stores(stmt), list[list[Store]]()
    open_groups: dict[Buffer, list[Store]] = {}
    for store in found:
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
