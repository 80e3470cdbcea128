"""Whether loops may be reordered or run at once. Each question tries a quick sufficient test before the exact one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from edgec.analysis.conflicts import Conflict
from edgec.analysis.exact import carried_dependence, exposed_read, repeated_value, reversed_by_order
from edgec.analysis.facts import Facts
from edgec.analysis.sites import Context, Site, Use, sites, uses_by_buffer
from edgec.ir.expr import ZERO, Buffer, Expr, Var
from edgec.ir.linear import Linear, linearize
from edgec.ir.simplify import simplify
from edgec.ir.stmt import Loop, Stmt
from edgec.ir.visit import substitute


def _shared_and_written(found: Sequence[Site], depth: int) -> dict[Buffer, list[Use]]:
    """Leaves out buffers that are allocated inside more than `depth` loops."""
    written = {s.store.buffer for s in found if s.context.allocations.get(s.store.buffer, 0) <= depth}
    return {buffer: uses for buffer, uses in uses_by_buffer(found).items() if buffer in written}


def fixed_by_element(uses: Sequence[Use], depth: int) -> set[Var]:
    """Loops that have one value in all the accesses to any one element, once the first `depth` loops are given."""
    (site, access), context = uses[0], uses[0][0].context
    if any(other.context.levels != context.levels for other, _ in uses):
        return set()
    indices = [index for axis, index in enumerate(access.indices) if all(a.indices[axis] is index for _, a in uses)]
    conditions = [test for test in site.context.conditions if all(test in s.context.conditions for s, _ in uses)]
    return Facts(context.ranges, conditions).determined([*context.variables[:depth], *indices])


def init_runs_first(init: Site, free: Sequence[Var]) -> bool:
    """Whether the init runs exactly once, before all else, as the `free` loops go by in this order.

    It must do so for any values of the other loops at which the conditions that do not involve `free` hold.
    """
    context, ranges = init.context, init.context.ranges
    starts = context.starts or ()
    levels = {level.var: level for level in context.levels if level.var in free}
    if any(level.reads_memory or not level.variables.isdisjoint(free) for level in levels.values()):
        return False
    conditions = [test for test in context.conditions if test not in starts]
    offsets = [simplify(test.args[0] - test.args[1], ranges) for test in starts]
    others = [var for var in context.variables if var not in levels]
    if not Facts(ranges, conditions).determined([*others, *offsets]).issuperset(free):
        return False
    corner = {var: level.start for var, level in levels.items()}
    first = dict(corner)
    for offset in offsets:
        gap = simplify(substitute(offset, corner), ranges)
        if gap is not ZERO:
            unit = _unit_digit(offset, free, Facts(ranges))
            if unit is None or any(o is not offset and o.variables & offset.variables & set(free) for o in offsets):
                return False
            first[unit] = corner[unit] - gap
    outside = Facts(ranges, [test for test in conditions if test.variables.isdisjoint(free)])
    needed = [test for test in conditions if not test.variables.isdisjoint(free)]
    needed += [test for level in levels.values() for test in level.limits]
    return all(outside.proves(substitute(test, first)) for test in needed)


def _unit_digit(offset: Expr, free: Sequence[Var], facts: Facts) -> Var | None:
    """The loop that steps an expression by 1, provided that the expression only grows as the loops go by."""
    form = linearize(offset)
    digits = [var for var in free if var in offset.variables]
    if not digits or any(not isinstance(atom, Var) and not atom.variables.isdisjoint(free) for atom in form.terms):
        return None
    for position, var in enumerate(digits):
        low, high = facts.form_bounds(Linear({inner: form.terms[inner] for inner in digits[position + 1 :]}))
        if form.terms[var] <= high - low:
            return None
    return digits[-1] if form.terms[digits[-1]] == 1 else None


def _survives_reorder(uses: Sequence[Use], depth: int, old: Sequence[Var], new: Sequence[Var]) -> bool:
    fixed = fixed_by_element(uses, depth)
    if [var for var in old if var not in fixed] == [var for var in new if var not in fixed]:
        return True
    inits = list(dict.fromkeys(site for site, _ in uses if site.context.starts is not None))
    combiners = {access.combiner for site, access in uses if site not in inits}
    if None in combiners or len(combiners) != 1:
        return False
    if not inits:
        return True
    init, context = inits[0], inits[0].context
    if len(inits) > 1 or any(s.block is not init.block or a.indices != init.write.indices for s, a in uses):
        return False
    # The init's conditions must be the update's, or an update could come where the init is not first.
    shared = [test for test in context.conditions if test not in (context.starts or ())]
    if any(s.context.levels != context.levels or not set(shared) <= set(s.context.conditions) for s, _ in uses):
        return False
    inner = context.variables[depth + len(old) :]
    return all(init_runs_first(init, [var for var in (*order, *inner) if var not in fixed]) for order in (old, new))


def unproved_by_reorder(found: Sequence[Site], depth: int, order: Sequence[Var]) -> list[Buffer]:
    """The buffers for which the quick test cannot show that the loops after the first `depth` may take this order."""
    old = found[0].context.variables[depth : depth + len(order)]
    shared = _shared_and_written(found, depth)
    return [buffer for buffer, uses in shared.items() if not _survives_reorder(uses, depth, old, order)]


def reorder_conflict(
    nest: Stmt, context: Context, order: Sequence[Var], skews: Mapping[Var, Expr] | None = None
) -> Conflict | None:
    """What forbids giving the loops of a perfect nest this order, if they counted the values in `skews`."""
    found, depth = sites(nest, context), len(context.levels)
    doubtful = (
        list(_shared_and_written(found, depth)) if skews or not found else unproved_by_reorder(found, depth, order)
    )
    if not doubtful:
        return None
    return reversed_by_order(found, depth, [(skews or {}).get(var, var) for var in order], doubtful)


def unproved_independent(found: Sequence[Site], depth: int, var: Var) -> list[Buffer]:
    """The buffers for which the quick test cannot show that iterations of a loop keep apart."""
    return [b for b, uses in _shared_and_written(found, depth).items() if var not in fixed_by_element(uses, depth)]


def carried_conflict(loop: Loop, context: Context) -> Conflict | None:
    """What forbids running the iterations of a loop at once."""
    found, depth = sites(loop, context), len(context.levels)
    doubtful = unproved_independent(found, depth, loop.var) if loop.extent != 1 else []
    if not doubtful:
        return None
    return carried_dependence(found, depth, doubtful)


def is_self_contained(stmt: Stmt, context: Context, buffer: Buffer) -> bool:
    """Whether each execution of a statement surely writes every element of a buffer before it reads it."""
    return exposed_read(sites(stmt, context), buffer, len(context.levels), certain=False) is None


def is_one_to_one(context: Context, key: Sequence[Expr]) -> bool:
    """Whether no two iterations give the expressions the same values."""
    if Facts(context.ranges, context.conditions).determined(key).issuperset(context.variables):
        return True
    return repeated_value(context, key) is None
