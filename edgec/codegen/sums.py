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
from edgec.ir.expr import Const, Load
from edgec.target import Target


def fold_lanes(
    evaluator: Evaluator, element: Load, update: Update, offsets: Sequence[int | None], frame: Frame, target: Target
) -> tuple[Frame, Vector]:
    """A frame with a lane for each element, and their new values."""
    arithmetic, dtype = evaluator.arithmetic, element.dtype
    firsts = {offset: lane for lane, offset in reversed(list(enumerate(offsets))) if offset is not None}
    results = frame.pick(np.array(sorted(firsts.values())))
    order = [offsets[lane] for lane in sorted(firsts.values())]
    total, rest = evaluator.value(element, results), dict[tuple[int | None, ...], Vector]()

    def terms(value: Vector, filler: Const) -> Vector:
        return Vector(value.dtype, [lane or filler for lane in value.lanes])

    is_sum = update.combiner == "add" and dtype.is_integer
    for part in addends(narrowed(update.term)) if is_sum else [narrowed(update.term)]:
        places = list(offsets)
        if is_sum and (factors := dot_factors(part, dtype, target)) and _share(places, 4):
            places, (a, b) = places[::4], (terms(evaluator.value(f, frame), Const(0, f.dtype)) for f in factors)
            start = total if places == order else rest.get(tuple(places)) or constant(0, dtype, len(places))
            value = arithmetic.dot(start, a, b)
        else:
            value = evaluator.value(part, frame)
            while is_sum and value.dtype.bits < dtype.bits and _share(places, 2):
                places, value = places[::2], arithmetic.pairwise_long(value, resized(value.dtype, 2 * value.dtype.bits))
            value = arithmetic.cast(value, dtype)
            if earlier := total if places == order else rest.get(tuple(places)):
                value = arithmetic.apply(update.combiner, earlier, value)
        if places == order:
            total = value
        else:
            rest[tuple(places)] = value
    for shared, value in rest.items():
        folded = _folded(arithmetic, update, list(shared), value)
        total = arithmetic.apply(update.combiner, total, folded) if not (is_sum and total.is_zero()) else folded
    return results, total


def _share(places: Sequence[int | None], group: int) -> bool:
    """Whether each so many neighbouring lanes belong to one element."""
    return len(places) % group == 0 and all(places[start::group] == places[::group] for start in range(1, group))


def _folded(arithmetic: Arithmetic, update: Update, places: list[int | None], value: Vector) -> Vector:
    """One lane for each element, in the order in which they first appear."""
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
    return value
