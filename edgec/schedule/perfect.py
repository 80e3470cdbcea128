"""Perfect nests, and the bounds that their loops take in another order."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

from edgec.analysis.facts import Facts, constant_divisor
from edgec.analysis.sites import Context, Path
from edgec.errors import ScheduleError
from edgec.ir.expr import Call, Expr, Var, call, conjoin
from edgec.ir.linear import Linear, Ranges, linearize
from edgec.ir.simplify import simplify
from edgec.ir.stmt import If, Loop, Stmt
from edgec.ir.visit import blocks, buffers_written, loads
from edgec.schedule.tree import guard, loop_at, rebind, wrap

_MOST_CONSTRAINTS = 64  # derived ones only spare empty iterations, so they may be dropped


def perfect_nest(paths: Sequence[Path], action: str) -> tuple[list[Loop], Stmt]:
    """All loops from the outermost of those given to the innermost, and their body, with conditions moved into it."""
    if not paths:
        raise ScheduleError(f"{action} needs at least one loop.")
    top, bottom = min(paths, key=len), max(paths, key=len)
    names = ", ".join(loop_at(path).var.name for path in paths)
    if len({path[-1] for path in paths}) < len(paths):
        raise ScheduleError(f"cannot {action} loops {names}: a loop is given twice.")
    if any(bottom[: len(path)] != path for path in paths):
        raise ScheduleError(f"cannot {action} loops {names}: they are not nested in one another.")
    loops, body = [], loop_at(bottom).body
    for stmt in bottom[len(top) - 1 :]:
        if isinstance(stmt, Loop):
            loops.append(stmt)
        elif not _can_sink(stmt, bottom[len(top) - 1 :]):
            others = [block.name for block in blocks(stmt) if block not in blocks(body)]
            obstacle = f"block {others[0]}" if others else "an allocation or a condition on data"
            raise ScheduleError(
                f"cannot {action} loops {names}: {obstacle} lies between them. "
                f"Use distribute to give it loops of its own, or {action} before placing it there."
            )
    for stmt in reversed(bottom[len(top) :]):
        if isinstance(stmt, If):
            body = If(stmt.condition, body) if stmt.condition.reads_memory else guard(body, stmt.condition)
    return loops, body


def _can_sink(stmt: Stmt, chain: Path) -> bool:
    if not isinstance(stmt, If) or stmt.otherwise is not None:
        return False
    below = chain[chain.index(stmt) :]
    if any(isinstance(inner, Loop) and (inner.start.reads_memory or inner.stop.reads_memory) for inner in below):
        return False  # the condition may be what keeps those reads inside their buffer
    return {load.buffer for load in loads(stmt.condition)}.isdisjoint(buffers_written(chain[0]))


def _expand(form: Linear) -> list[Linear]:
    """Inequalities, free of min, max and division where possible, that together say `form >= 0`."""
    for atom, coefficient in form.terms.items():
        rest = form.plus(Linear({atom: coefficient}), -1)
        if isinstance(atom, Call) and atom.op == ("min" if coefficient > 0 else "max"):
            return [part for arg in atom.args for part in _expand(rest.plus(linearize(arg), coefficient))]
        divisor = constant_divisor(atom, "floordiv")
        if divisor and abs(coefficient) == 1:
            rounding = Linear({}, divisor - 1 if coefficient < 0 else 0)
            return _expand(rest.times(divisor).plus(linearize(atom.args[0]), coefficient).plus(rounding))
    common = math.gcd(*form.terms.values()) or 1
    return [Linear({atom: c // common for atom, c in form.terms.items()}, form.constant // common)]


def _tightest(op: str, candidates: Sequence[Expr], ranges: Ranges) -> Expr:
    facts, kept = Facts(ranges), list(dict.fromkeys(simplify(bound, ranges) for bound in candidates))
    for bound in list(kept):
        pairs = [(bound, other) if op == "max" else (other, bound) for other in kept if other is not bound]
        if any(facts.proves(call("le", *pair)) for pair in pairs):
            kept.remove(bound)
    return functools.reduce(lambda left, right: call(op, left, right), kept)


def permute(chain: Sequence[Loop], order: Sequence[Loop], body: Stmt, context: Context) -> Stmt:
    """The nest with the same iterations in a new order. Bounds come from Fourier-Motzkin elimination."""
    variables = [loop.var for loop in order]
    if any(not _bound_variables(loop).isdisjoint(variables[place:]) for place, loop in enumerate(order)):
        order, body = _solve_bounds(chain, order, body, context)
        return rebind(wrap(order, body), {}, context)
    return wrap(order, body)


def _bound_variables(loop: Loop) -> frozenset[Var]:
    return loop.start.variables | loop.stop.variables


def _solve_bounds(
    chain: Sequence[Loop], order: Sequence[Loop], body: Stmt, context: Context
) -> tuple[list[Loop], Stmt]:
    constraints: list[Linear] = []
    for loop in chain:
        if loop.start.reads_memory or loop.stop.reads_memory:
            raise ScheduleError(
                f"cannot reorder a nest whose bounds depend both on one another and, in loop {loop.var.name}, on data. "
                "Keep each loop inside those that its bounds use."
            )
        context = context.enter(loop, loop.body)
        constraints += _expand(linearize(loop.var - loop.start)) + _expand(linearize(loop.stop - 1 - loop.var))
    ranges, solved, leftover = context.ranges, [], []
    for loop in reversed(order):
        var, (low, high) = loop.var, ranges[loop.var]
        lower, upper = [Linear({var: 1}, -low)], [Linear({var: -1}, high)]
        outer = []
        for form in constraints:
            if any(atom is not var and var in atom.variables for atom in form.terms):
                leftover.append(call("le", 0, form.expr()))
            elif var in form.terms:
                (lower if form.terms[var] > 0 else upper).append(form)
            else:
                outer.append(form)
        starts: list[Expr] = []
        for form in lower:
            scale = form.terms[var]
            starts.append((Linear({var: scale}, scale - 1).plus(form, -1).expr()) // scale)
        stops = [form.plus(Linear({var: -form.terms[var]})).expr() // -form.terms[var] + 1 for form in upper]
        solved.append(replace(loop, start=_tightest("max", starts, ranges), stop=_tightest("min", stops, ranges)))
        for below in lower:
            for above in upper:
                for form in _expand(below.times(-above.terms[var]).plus(above, below.terms[var])):
                    if form.bounds(ranges)[0] < 0 and form not in outer and len(outer) < _MOST_CONSTRAINTS:
                        outer.append(form)
        constraints = outer
    return solved[::-1], guard(body, conjoin(leftover))
