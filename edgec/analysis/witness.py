"""Finds an iteration at which a condition fails."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from edgec.analysis.exact import is_affine, iteration_where
from edgec.analysis.facts import Facts
from edgec.analysis.sites import Context, negate
from edgec.ir.expr import FALSE, Expr, Var, call, conjoin, conjuncts
from edgec.ir.interpreter import evaluate
from edgec.ir.linear import Interval
from edgec.ir.simplify import simplify

_MOST_BOXES = 40_000


def counterexample(
    context: Context, claim: Expr, given: Sequence[Expr] = ()
) -> dict[Var, int] | Literal["undecided"] | None:
    """An iteration where `given` holds and `claim` does not. Conditions on data are taken to hold."""
    facts = Facts(context.ranges, (*context.conditions, *given))
    if all(facts.proves(part) for part in conjuncts(claim)):
        return None
    tests = [test for test in (*context.conditions, *given, negate(claim)) if not test.reads_memory]
    for level in context.levels:
        limits = (call("le", level.start, level.var), call("lt", level.var, level.stop))
        tests += [test for test in limits if not test.reads_memory]
    point = iteration_where(context, tests)
    return point if point is None or is_affine(context, tests) else _bisect(conjoin(tests), context)


def _bisect(condition: Expr, context: Context) -> dict[Var, int] | Literal["undecided"] | None:
    """For conditions that are not affine: halves the ranges until intervals rule a box out, or it is one point."""
    pending: list[dict[Var, Interval]] = [dict(context.ranges)]
    condition = simplify(condition, context.ranges)
    for _ in range(_MOST_BOXES):
        if not pending:
            return None
        ranges = pending.pop()
        rest = simplify(condition, ranges)
        if rest is FALSE:
            continue
        open_ended = [var for var in ranges if var in rest.variables]
        if not open_ended:
            if evaluate(rest, {}, {}):
                return {var: low for var, (low, _) in ranges.items()}
            continue
        widest = max(open_ended, key=lambda var: ranges[var][1] - ranges[var][0])
        low, high = ranges[widest]
        middle = (low + high) // 2
        pending += [{**ranges, widest: (middle + 1, high)}, {**ranges, widest: (low, middle)}]
    return "undecided"
