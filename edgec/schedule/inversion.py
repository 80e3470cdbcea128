"""The image of a box under an index map, and the way back from it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from edgec.analysis.conflicts import show_iteration
from edgec.analysis.dependences import is_one_to_one
from edgec.analysis.exact import repeated_value
from edgec.analysis.facts import constant_divisor
from edgec.analysis.sites import Context, Level
from edgec.analysis.witness import counterexample
from edgec.errors import ScheduleError
from edgec.ir.expr import Const, Expr, Var, call, conjoin
from edgec.ir.linear import Interval, Linear, bounds, linearize
from edgec.ir.simplify import simplify
from edgec.ir.visit import substitute
from edgec.schedule.index_map import IndexMap


def box_context(variables: Sequence[Var], spans: Sequence[Interval]) -> Context:
    ranges = dict(zip(variables, spans, strict=True))
    return Context(tuple(Level(var, Const(low), Const(high + 1)) for var, (low, high) in ranges.items()), ranges=ranges)


def image_shape(index_map: IndexMap, spans: Sequence[Interval], action: str) -> tuple[int, ...]:
    """The least shape that holds the image, with each `x % n` given all n places. The map must be one to one."""
    if len(index_map.inputs) != len(spans):
        raise ScheduleError(f"cannot {action}: the index map must take {len(spans)} indices.")
    context = box_context(index_map.inputs, spans)
    if not is_one_to_one(context, index_map.outputs):
        first, second = repeated_value(context, index_map.outputs) or ({}, {})
        raise ScheduleError(
            f"cannot {action}: the index map may send {show_iteration(first)} and {show_iteration(second)} "
            "to the same place. It must be affine and one to one."
        )
    shape = []
    for output in index_map.outputs:
        low, high = bounds(simplify(output, context.ranges), context.ranges)
        if low < 0:
            raise ScheduleError(f"cannot {action}: the index map may give an index of {low}. Add {-low} to it.")
        shape.append(constant_divisor(output, "floormod") or high + 1)
    if math.prod(shape) >= 1 << 31:
        raise ScheduleError(f"cannot {action}: the new shape {tuple(shape)} is too large for 32-bit indices.")
    return tuple(shape)


@dataclass(frozen=True)
class Inverse:
    variables: tuple[Var, ...]  # one for each new axis
    sources: tuple[Expr, ...]  # the old indices
    is_image: Expr  # false in the padding


def invert(index_map: IndexMap, spans: Sequence[Interval], shape: Sequence[int]) -> Inverse | None:
    """Handles permutations, splits, fusions, shifts and skews."""
    old = box_context(index_map.inputs, spans)
    variables = tuple(Var(f"vax{axis}") for axis in range(len(shape)))
    new = box_context(variables, [(0, size - 1) for size in shape])
    solved: dict[Expr, Expr] = {}
    forms = [(linearize(output), var) for output, var in zip(index_map.outputs, variables, strict=True)]
    while forms:
        forms.sort(key=lambda pair: sum(atom not in solved for atom in pair[0].terms))
        _read_digits(*forms.pop(0), solved)
    sources = []
    for var, (low, _) in zip(index_map.inputs, spans, strict=True):
        digits = [value * weight for atom, value in solved.items() if (weight := _weight(atom, var))]
        sources.append(simplify(solved.get(var) or (sum(digits[1:], digits[0]) if digits else Const(low)), new.ranges))
    forward = dict(zip(variables, index_map.outputs, strict=True))
    returns = conjoin(
        call("eq", substitute(source, forward), var) for source, var in zip(sources, index_map.inputs, strict=True)
    )
    if counterexample(old, returns) is not None:
        return None
    tests = [
        test
        for source, (low, high) in zip(sources, spans, strict=True)
        for test in (call("le", low, source), call("lt", source, high + 1))
    ]
    same = [call("eq", output, var) for output, var in zip(index_map(sources), variables, strict=True)]
    tests += [test for test in same if counterexample(new, test, tests) is not None]
    return Inverse(variables, tuple(sources), simplify(conjoin(tests), new.ranges))


def _read_digits(form: Linear, value: Expr, solved: dict[Expr, Expr]) -> None:
    rest = value - form.constant
    for atom, coefficient in form.terms.items():
        if atom in solved:
            rest = rest - solved[atom] * coefficient
    unknown = sorted((term for term in form.terms.items() if term[0] not in solved), key=lambda term: -abs(term[1]))
    for atom, coefficient in unknown:
        solved[atom] = (rest if coefficient > 0 else 0 - rest) // abs(coefficient)
        rest = rest % abs(coefficient)


def _weight(atom: Expr, var: Var) -> int:
    """The place value in `var` of a digit such as `var // 4 % 2`, or 0 for anything else."""
    if constant_divisor(atom, "floormod"):
        return _weight(atom.args[0], var)
    if divisor := constant_divisor(atom, "floordiv"):
        return divisor * _weight(atom.args[0], var)
    return int(atom is var)
