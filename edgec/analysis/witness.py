"""Finds an iteration at which a condition fails."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from edgec.analysis.exact import is_affine, iteration_where
from edgec.analysis.facts import Facts, slack
from edgec.analysis.sites import Context, negate
from edgec.ir.expr import FALSE, TRUE, Call, Expr, Parameter, Var, conjoin, conjuncts, size_of
from edgec.ir.interpreter import evaluate
from edgec.ir.linear import Interval, bounds
from edgec.ir.simplify import simplify
from edgec.ir.sizes import OPERATORS, Size, least, maximum
from edgec.ir.visit import subexpressions

_MOST_BOXES = 40_000


def counterexample(
    context: Context, claim: Expr, given: Sequence[Expr] = ()
) -> dict[Var, int] | Literal["undecided"] | None:
    """An iteration where `given` holds and `claim` does not. Conditions on data are taken to hold."""
    facts = Facts(context.ranges, (*context.known, *given))
    claim = conjoin(part for part in conjuncts(claim) if not (facts.proves(part) or _holds_at_extremes(part, context)))
    if claim is TRUE:
        return None
    tests = [test for test in (*context.conditions, *given, negate(claim)) if not test.reads_memory]
    tests += [test for level in context.levels for test in level.limits if not test.reads_memory]
    point = iteration_where(context, tests)
    return point if point is None or is_affine(context, tests) else _bisect(conjoin(tests), context)


def _holds_at_extremes(claim: Expr, context: Context) -> bool:
    """For products with sizes, which isl cannot take: `i * m + j` is at most `(n - 1) * m + m - 1`."""
    levels = {level.var: level for level in context.levels}

    def extreme(expr: Expr, upper: bool) -> Size:
        if (size := size_of(expr)) is not None:
            return size
        if isinstance(expr, Var):
            return extreme(levels[expr].stop - 1 if upper else levels[expr].start, upper)
        if isinstance(expr, Call) and expr.op in ("add", "sub", "min", "max"):
            return OPERATORS[expr.op](extreme(expr.args[0], upper), extreme(expr.args[1], upper != (expr.op == "sub")))
        if isinstance(expr, Call) and expr.op in ("mul", "floordiv", "floormod"):
            for part, other in (expr.args, expr.args[::-1])[: 1 + (expr.op == "mul")]:
                if (factor := size_of(other)) is not None and least(factor) >= 0:
                    if expr.op == "floormod":
                        return maximum(factor - 1, 0) if upper else 0
                    return OPERATORS[expr.op](extreme(part, upper), factor)
        return bounds(expr, context.ranges)[upper]

    if not (claim.has_sizes and isinstance(claim, Call) and slack(claim)):
        return False
    return least(extreme(claim.args[1], False) - extreme(claim.args[0], True)) >= (claim.op == "lt")


def _bisect(condition: Expr, context: Context) -> dict[Var, int] | Literal["undecided"] | None:
    """For conditions that are not affine: halves the ranges until intervals rule a box out, or it is one point."""
    sizes = [node for node in subexpressions(condition) if isinstance(node, Parameter)]
    pending: list[dict[Var, Interval]] = [{**{size: bounds(size, {}) for size in sizes}, **context.ranges}]
    condition = simplify(condition, context.ranges)
    for _ in range(_MOST_BOXES):
        if not pending:
            return None
        ranges = pending.pop()
        rest = simplify(condition, ranges)
        if rest is FALSE:
            continue
        open_ended = [var for var in ranges if var in rest.variables or var in subexpressions(rest)]
        if not open_ended:
            if evaluate(rest, {}, {}):
                return {var: low for var, (low, _) in ranges.items()}
            continue
        widest = max(open_ended, key=lambda var: ranges[var][1] - ranges[var][0])
        low, high = ranges[widest]
        middle = (low + high) // 2
        pending += [{**ranges, widest: (middle + 1, high)}, {**ranges, widest: (low, middle)}]
    return "undecided"
