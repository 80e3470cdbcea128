"""Boxes that hold all that some accesses touch while the outer loops stand still."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from edgec.analysis.facts import Facts, constant_divisor
from edgec.analysis.sites import Context, Level, Use, from_data, sites, uses_by_buffer
from edgec.analysis.witness import counterexample
from edgec.ir.expr import Buffer, Call, Const, Expr, Var, as_expr, call
from edgec.ir.linear import Linear, Ranges, bounds, linearize
from edgec.ir.simplify import simplify
from edgec.ir.stmt import Block, Iterator
from edgec.ir.visit import children

Extremes = tuple[Expr, Expr]  # the least and the greatest value


def _extremes(expr: Expr, inner: dict[Var, Level], facts: Facts) -> Extremes:
    """In terms of the variables that are not in `inner`."""
    form = linearize(expr)
    low = high = Linear({}, form.constant)
    free = Linear()
    for atom, coefficient in form.terms.items():
        is_free = not atom.has_sizes and all(
            var in inner and not (inner[var].variables or inner[var].has_sizes) for var in atom.variables
        )
        if is_free or atom.reads_memory:
            free.terms[atom] = coefficient
            continue
        least, most = _atom_extremes(atom, inner, facts)[:: 1 if coefficient > 0 else -1]
        low, high = low.plus(linearize(least), coefficient), high.plus(linearize(most), coefficient)
    below, above = facts.form_bounds(free)
    return low.plus(Linear({}, below)).expr(), high.plus(Linear({}, above)).expr()


def _atom_extremes(atom: Expr, inner: dict[Var, Level], facts: Facts) -> Extremes:
    if atom.variables.isdisjoint(inner):
        return atom, atom
    if isinstance(atom, Var) and not inner[atom].reads_memory:
        return _extremes(inner[atom].start, inner, facts)[0], _extremes(inner[atom].stop - 1, inner, facts)[1]
    if divisor := constant_divisor(atom, "floordiv"):
        low, high = _extremes(atom.args[0], inner, facts)
        return low // divisor, high // divisor
    if isinstance(atom, Call) and atom.op in ("min", "max"):
        (a, b), (c, d) = (_extremes(arg, inner, facts) for arg in atom.args)
        return call(atom.op, a, c), call(atom.op, b, d)
    least, most = bounds(atom, facts.ranges)
    return Const(least), Const(most)


def hull(intervals: Iterable[Extremes], ranges: Ranges) -> Extremes:
    (low, high), *others = dict.fromkeys(intervals)
    for least, most in others:
        low, high = simplify(call("min", low, least), ranges), simplify(call("max", high, most), ranges)
    return low, high


def box(uses: Sequence[Use], outer: Context, moving: Sequence[Var] = ()) -> list[Extremes]:
    """For each axis of one buffer, in terms of the loops of `outer` but `moving`. It may pass the buffer's ends."""
    shape = uses[0][1].buffer.shape
    axes: list[list[Extremes]] = [[] for _ in shape]
    for site, access in uses:
        context = site.context
        inner = {level.var: level for level in context.levels[len(outer.levels) :]}
        inner |= {level.var: level for level in outer.levels if level.var in moving}
        facts = Facts(context.ranges, (*context.conditions, *access.conditions))
        varying = from_data(inner.values())
        for axis, size, index in zip(axes, shape, access.indices, strict=True):
            low, high = _extremes(simplify(index, context.ranges), inner, facts)
            if index.reads_memory or not varying.isdisjoint(index.variables):
                low, high = Const(0), as_expr(size - 1)
            elif high.has_sizes and not high.variables and counterexample(outer, call("le", size - 1, high)) is None:
                high = as_expr(size - 1)
            axis.append((simplify(low, outer.ranges), simplify(high, outer.ranges)))
    return [hull(axis, outer.ranges) for axis in axes]


def instance_uses(block: Block) -> tuple[dict[Buffer, list[Use]], Context]:
    """What one instance of a block touches, in terms of its iterators."""
    context = Context.around((block, block.body))
    return uses_by_buffer(site for part in children(block) for site in sites(part, context)), context


@dataclass(frozen=True, slots=True)
class Window:
    """Along one axis, an instance touches `stride * iterator + first` to `stride * iterator + last`."""

    iterator: Iterator
    stride: int
    first: int
    last: int


def windows(block: Block, buffer: Buffer) -> list[Window | None]:
    """For each axis of a buffer, how the block's accesses slide along it; None where no one spatial iterator leads."""
    uses, context = instance_uses(block)
    spatial: dict[Expr, Iterator] = {it.var: it for it in block.iterators if it.kind == "spatial"}
    found: list[Window | None] = []
    for low, high in box(uses[buffer], context):
        first, last = linearize(low), linearize(high)
        leaders = [atom for atom in first.terms if not atom.variables.isdisjoint(spatial)]
        window = None
        if len(leaders) == 1 and leaders[0] in spatial and (stride := first.terms[leaders[0]]) > 0:
            lead = Linear({leaders[0]: stride})
            below, above = first.plus(lead, -1), last.plus(lead, -1)
            if all(atom.variables.isdisjoint(spatial) for atom in above.terms):
                extremes = below.bounds(context.ranges)[0], above.bounds(context.ranges)[1]
                window = Window(spatial[leaders[0]], stride, *extremes)
        found.append(window)
    return found
