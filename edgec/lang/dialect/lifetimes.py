"""Decides from the syntax whether a local name can simply stand for its expression, or needs storage."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field


@dataclass
class _Effects:
    used_first: set[str] = field(default_factory=set)  # before the statement writes anything
    used_later: set[str] = field(default_factory=set)
    stored: set[str] = field(default_factory=set)  # buffers
    assigned: set[str] = field(default_factory=set)
    assigned_at_run_time: set[str] = field(default_factory=set)  # in a loop or a branch


def _names(nodes: Iterable[ast.AST]) -> set[str]:
    return {name.id for node in nodes for name in ast.walk(node) if isinstance(name, ast.Name)}


def local_names(function: ast.FunctionDef) -> frozenset[str]:
    names = (node for node in ast.walk(function) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    return frozenset(name.id for name in names) | {arg.arg for arg in function.args.args}


class Lifetimes:
    def __init__(self, locals_: Set[str]) -> None:
        self._locals = locals_
        self._known: dict[ast.stmt, _Effects] = {}

    def changes(self, name: str, later: Iterable[ast.stmt]) -> bool:
        """Whether a loop or a branch assigns the name again."""
        return any(name in self._effects(stmt).assigned_at_run_time for stmt in later)

    def goes_stale(self, name: str, sources: Set[str], later: Iterable[ast.stmt]) -> bool:
        """Whether the name may be used after a write to one of the buffers that its value was read from."""
        overwritten = False
        for effects in map(self._effects, later):
            if overwritten and name in effects.used_first:
                return True
            overwritten |= not (sources.isdisjoint(effects.stored) and sources.isdisjoint(effects.assigned))
            if overwritten and name in effects.used_later:
                return True
        return False

    def _effects(self, stmt: ast.stmt) -> _Effects:
        if stmt not in self._known:
            self._known[stmt] = self._compound(stmt) if isinstance(stmt, ast.For | ast.If | ast.With) else _simple(stmt)
        return self._known[stmt]

    def _compound(self, stmt: ast.For | ast.If | ast.With) -> _Effects:
        header: Sequence[ast.AST]
        header = stmt.items if isinstance(stmt, ast.With) else [stmt.iter if isinstance(stmt, ast.For) else stmt.test]
        effects = _Effects(used_first=_names(header))
        chosen_at_compile_time = isinstance(stmt, ast.If) and self._locals.isdisjoint(effects.used_first)
        for inner in map(self._effects, [*stmt.body, *getattr(stmt, "orelse", ())]):
            effects.used_later |= inner.used_first | inner.used_later
            effects.stored |= inner.stored
            effects.assigned |= inner.assigned
            effects.assigned_at_run_time |= inner.assigned_at_run_time if chosen_at_compile_time else inner.assigned
        return effects


def _simple(stmt: ast.stmt) -> _Effects:
    effects = _Effects(used_first=_names([stmt]))
    for node in ast.walk(stmt):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            effects.assigned.add(node.id)
        elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            effects.stored |= _names([node.value])
    if isinstance(stmt, ast.Assign) and not (len(stmt.targets) == 1 and isinstance(stmt.targets[0], ast.Subscript)):
        effects.used_later = _names(
            node for t in stmt.targets for node in ast.walk(t) if isinstance(node, ast.Subscript)
        )
    return effects
