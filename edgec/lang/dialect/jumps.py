"""Rewrites `while`, `break`, `continue` and `return` as flags, so that the IR needs only loops and conditions.

    for i in range(n):              going = True
        if A[i] == 0:               for i in range(n):
            break           ->          if going:
        B[i] = 1                            if A[i] == 0:
                                                going = False
                                            if going:
                                                B[i] = 1

A loop of that form ends when its condition first fails: see `Loop.condition`.
"""

from __future__ import annotations

import ast
import copy
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from edgec.lang.dialect.source import Source

MOST_STEPS = (1 << 31) - 1  # of a `while`
_Node = TypeVar("_Node", bound=ast.AST)


class Forever(ast.For):
    """A loop of `MOST_STEPS`, with no variable."""


@dataclass(frozen=True)
class _Flags:
    """The names that stay true until the function, the loop or its iteration is left."""

    function: str
    loop: str | None = None
    iteration: str | None = None


def without_jumps(body: list[ast.stmt], source: Source) -> list[ast.stmt]:
    if not any(isinstance(x, ast.While | ast.Break | ast.Continue | ast.Return) for s in body for x in ast.walk(s)):
        return body
    rewriter = _Rewriter(source, {x.id for stmt in body for x in ast.walk(stmt) if isinstance(x, ast.Name)})
    flags = _Flags(rewriter.fresh("running"))
    rewritten, lowered = rewriter.suite(body, flags)
    return [_set(flag, True, body[0]) for flag in lowered] + rewritten


def _at(node: _Node, place: ast.AST) -> _Node:
    return ast.fix_missing_locations(ast.copy_location(node, place))


def _set(flag: str, value: bool, place: ast.AST) -> ast.stmt:
    return _at(ast.Assign([ast.Name(flag, ast.Store())], ast.Constant(value)), place)


def _under(flags: Sequence[str], body: list[ast.stmt], *tests: ast.expr) -> list[ast.stmt]:
    parts = [*(ast.Name(flag, ast.Load()) for flag in flags), *tests]
    if not parts or not body:
        return body
    return [_at(ast.If(ast.BoolOp(ast.And(), parts) if len(parts) > 1 else parts[0], body, []), body[0])]


class _Rewriter:
    def __init__(self, source: Source, taken: set[str]) -> None:
        self._source, self._taken = source, taken

    def fresh(self, stem: str) -> str:
        name = next(name for n in itertools.count() if (name := f"{stem}_{n}" if n else stem) not in self._taken)
        self._taken.add(name)
        return name

    def suite(self, body: Sequence[ast.stmt], flags: _Flags) -> tuple[list[ast.stmt], list[str]]:
        """The new statements, and the flags that they may lower."""
        done: list[ast.stmt] = []
        for place, stmt in enumerate(body, 1):
            new, lowered = self._statement(stmt, flags)
            done += new
            if lowered:
                rest, later = self.suite(body[place:], flags)
                return done + _under(lowered, rest), list(dict.fromkeys(lowered + later))
        return done, []

    def _statement(self, stmt: ast.stmt, flags: _Flags) -> tuple[list[ast.stmt], list[str]]:
        match stmt:
            case ast.Return(value=ast.expr()):
                raise self._source.blame(stmt, "a kernel returns nothing. Write its results to a parameter.")
            case ast.Return() | ast.Break() | ast.Continue():
                flag = {ast.Return: flags.function, ast.Break: flags.loop}.get(type(stmt), flags.iteration)
                if flag is None:
                    raise self._source.blame(stmt, "this belongs in a loop.")
                return [_set(flag, False, stmt)], [flag]
            case ast.If() | ast.With():
                new, lowered = copy.copy(stmt), []
                for part in ("body", "orelse") if isinstance(stmt, ast.If) else ("body",):
                    inner, own = self.suite(getattr(stmt, part), flags)
                    setattr(new, part, inner)
                    lowered += own
                return [new], list(dict.fromkeys(lowered))
            case ast.For() | ast.While():
                return self._loop(stmt, flags)
        return [stmt], []

    def _loop(self, loop: ast.For | ast.While, outer: _Flags) -> tuple[list[ast.stmt], list[str]]:
        going, unfinished = self.fresh("going"), self.fresh("unfinished")
        body, lowered = self.suite(loop.body, _Flags(outer.function, going, unfinished))
        body = [_set(unfinished, True, loop)] * (unfinished in lowered) + body
        exits = [flag for flag in lowered if flag != unfinished]
        if isinstance(loop, ast.For):
            new = ast.For(loop.target, loop.iter, _under(exits, body), [])
        elif not exits and isinstance(loop.test, ast.Constant) and loop.test.value:
            raise self._source.blame(loop, "this loop never ends. Give it a condition, a break or a return.")
        else:
            is_endless = isinstance(loop.test, ast.Constant) and loop.test.value
            new = Forever(ast.Constant(0), ast.Constant(0), _under(exits, body, *[loop.test] * (not is_endless)), [])
        otherwise, later = self.suite(loop.orelse, outer)
        stmts = [*[_set(going, True, loop)] * (going in exits), _at(new, loop), *_under(exits, otherwise)]
        return stmts, list(dict.fromkeys([flag for flag in exits if flag != going] + later))
