"""Emits a sum, a minimum or a maximum whose lanes share elements of the result."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from edgec.analysis.updates import Update
from edgec.codegen.affine import Frame
from edgec.codegen.arithmetic import Arithmetic, constant, resized
from edgec.codegen.expressions import Evaluator
from edgec.codegen.lanes import Vector
from edgec.codegen.narrowing import addends, dot_factors, narrowed
from edgec.ir.expr import Call, Const, Expr, Load
from edgec.target import Target


def fold_lanes(
    evaluator: Evaluator, element: Load, update: Update, offsets: Sequence[int | None], frame: Frame, target: Target
) -> tuple[Frame, Vector]:
    """A frame with a lane for each element, and their new values."""
    arithmetic, dtype, join = evaluator.arithmetic, element.dtype, update.combiner
    firsts = sorted(
        {offset: lane for lane, offset in reversed(list(enumerate(offsets))) if offset is not None}.values()
    )
    results, step = frame.pick(np.array(firsts)), arithmetic.isa.lanes(dtype)
    totals = dict(zip((offsets[lane] for lane in firsts), evaluator.value(element, results).lanes, strict=True))
    shared: dict[tuple[int | None, ...], Vector] = {}  # registers in which several lanes belong to one element

    for part in addends(narrowed(update.term)) if join == "add" and dtype.is_integer else [narrowed(update.term)]:
        places, op, operands = _operands(evaluator, part, update, list(offsets), frame, target)
        group = len(operands[0]) // len(places)
        for start in range(0, len(places), step):
            own, terms = places[start : start + step], [v[start * group : (start + step) * group] for v in operands]
            is_apart = None not in own and len(set(own)) == len(own)
            earlier = Vector(dtype, [totals[place] for place in own]) if is_apart else shared.get(tuple(own))
            if op == "dot":
                value = arithmetic.dot(earlier or constant(0, dtype, len(own)), *terms)
            elif earlier:
                value = arithmetic.apply(op, *terms, earlier) if op == "fma" else arithmetic.apply(op, earlier, *terms)
            else:
                value = arithmetic.apply("mul", *terms) if op == "fma" else terms[0]
            if is_apart:
                totals.update(zip(own, value.lanes, strict=True))
            else:
                shared[tuple(own)] = value
    if shared:
        rest = Vector(dtype, [lane for value in shared.values() for lane in value.lanes])
        places, rest = _folded(arithmetic, update, [place for own in shared for place in own], rest)
        before = Vector(dtype, [totals[place] for place in places])
        is_first = join == "add" and before.is_zero()
        totals.update(zip(places, (rest if is_first else arithmetic.apply(join, before, rest)).lanes, strict=True))
    return results, Vector(dtype, list(totals.values()))


def _operands(
    evaluator: Evaluator, term: Expr, update: Update, places: list[int | None], frame: Frame, target: Target
) -> tuple[list[int | None], str, list[Vector]]:
    """The element of each lane after the instruction that joins the term, that instruction, and its operands."""
    arithmetic, dtype, is_sum = evaluator.arithmetic, update.term.dtype, update.combiner == "add"
    if is_sum and dtype.is_integer and (factors := dot_factors(term, dtype, target)) and _share(places, 4):
        values = (evaluator.value(factor, frame) for factor in factors)
        return places[::4], "dot", [Vector(v.dtype, [lane or Const(0, v.dtype) for lane in v.lanes]) for v in values]
    if is_sum and dtype.is_float and dtype.bits >= 32 and isinstance(term, Call) and term.op == "mul":
        return places, "fma", [evaluator.value(factor, frame) for factor in term.args]
    value = evaluator.value(term, frame)
    while is_sum and dtype.is_integer and value.dtype.bits < dtype.bits and _share(places, 2):
        places, value = places[::2], arithmetic.pairwise_long(value, resized(value.dtype, 2 * value.dtype.bits))
    return places, update.combiner, [arithmetic.cast(value, dtype)]


def _share(places: Sequence[int | None], group: int) -> bool:
    """Whether each so many neighbouring lanes belong to one element."""
    return len(places) % group == 0 and all(places[start::group] == places[::group] for start in range(1, group))


def _folded(
    arithmetic: Arithmetic, update: Update, places: list[int | None], value: Vector
) -> tuple[list[int | None], Vector]:
    """The elements, and one lane for each."""
    while len(set(places) - {None}) < len(places):
        if None not in places and _share(places, 2) and arithmetic.isa.has_pairwise(update.combiner, value.dtype):
            places, value = places[::2], arithmetic.pairwise(update.combiner, value)
            continue
        groups: dict[int | None, list[int]] = {}
        for lane, place in enumerate(places):
            groups.setdefault(place, []).append(lane)
        ranks, kept, left, right = Counter[int | None](), [], Vector(value.dtype, []), Vector(value.dtype, [])
        for lane, place in enumerate(places):
            group, half = groups[place], -(-len(groups[place]) // 2)
            if place is not None and (rank := ranks[place]) < half:
                kept.append(place)
                left.lanes.append(value.lanes[lane])
                right.lanes.append(value.lanes[group[rank + half]] if rank + half < len(group) else update.identity)
            ranks[place] += 1
        places, value = list(kept), arithmetic.apply(update.combiner, left, right)
    return places, value
