"""Which instances of a block its loops run, and new loops that run the same ones."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from edgec.analysis.dependences import is_one_to_one
from edgec.analysis.exact import same_values
from edgec.analysis.facts import Facts
from edgec.analysis.regions import Extremes
from edgec.analysis.sites import Context, Level, Path, Site, sites, uses_by_buffer
from edgec.errors import ScheduleError
from edgec.ir.expr import TRUE, ZERO, Const, Expr, Var, as_expr, call, conjuncts
from edgec.ir.linear import Linear, linearize
from edgec.ir.simplify import simplify
from edgec.ir.stmt import Block, Iterator, Loop, Stmt
from edgec.ir.visit import substitute
from edgec.schedule.tree import NOTHING, block_at, nest, rebind, tidy_condition

LoopSpec = tuple[Var, Expr, Expr]


def within_domain(iterator: Iterator, value: Expr) -> list[Expr]:
    return [call("le", iterator.start, value), call("lt", value, iterator.stop)]


def instance_context(path: Path) -> Context:
    """The loops and conditions under which a block's body runs."""
    block = block_at(path)
    return Context.around(path).enter(block, block.body)


def own_nest(path: Path) -> Path:
    """The path to the outermost of the loops that hold nothing but the last statement."""
    length = len(path)
    while length > 1 and isinstance(path[length - 2], Loop):
        length -= 1
    return path[:length]


@dataclass(frozen=True)
class Instances:
    """The instances that run, each once, in one iteration of the outer loops."""

    free: tuple[Iterator, ...]  # in the order of their loops; the other iterators follow the outer loops
    conditions: tuple[Expr, ...]  # on the free iterators and the outer loops, beyond the iterators' domains


def instances(path: Path, outer: Context, action: str) -> Instances:
    block, context, depth = block_at(path), instance_context(path), len(outer.levels)
    own = context.levels[depth:]
    conditions = context.conditions[len(outer.conditions) :]
    if len(context.control) > len(outer.control):
        raise ScheduleError(
            f"cannot {action}: which instances of block {block.name} run depends on data. "
            "Move that condition or loop inside the block."
        )
    inner = {level.var for level in own}
    free = [it for it in block.iterators if not it.binding.variables.isdisjoint(inner)]
    if (inverse := _invert(free, own, context)) is not None:
        tests = [test for level in own for test in level.limits]
        ranges = {**outer.ranges, **{it.var: it.range for it in free}}
        domains = Facts(ranges, [test for it in free for test in within_domain(it, it.var) if test.has_sizes])
        tests = [substitute(test, inverse) for test in (*tests, *conditions)]
        condition = tidy_condition((test for test in tests if not (test.has_sizes and domains.proves(test))), ranges)
        order = [level.var for level in own]
        free.sort(key=lambda it: min(order.index(var) for var in it.binding.variables & inner))
        return Instances(tuple(free), tuple(conjuncts(condition)))
    whole = outer
    for it in free:
        whole = whole.enter(nest([(it.var, it.start, it.stop)], block), block)
    key = [*outer.variables, *(it.binding for it in free)]
    if is_one_to_one(context, key) and same_values(context, key, whole, whole.variables) and commutes(block):
        return Instances(tuple(free), ())
    raise ScheduleError(
        f"cannot {action}: the loops of block {block.name} do not simply run through its iterators. "
        "Do this before splitting, fusing or moving them."
    )


def _invert(free: Sequence[Iterator], own: Sequence[Level], context: Context) -> dict[Var, Expr] | None:
    """The loops in terms of the iterators, where each iterator is one loop plus an offset."""
    inverse: dict[Var, Expr] = {}
    inner = {level.var for level in own}
    for it in free:
        form = linearize(it.binding)
        loops = [atom for atom in form.terms if not atom.variables.isdisjoint(inner)]
        if len(loops) != 1 or not isinstance(loops[0], Var) or form.terms[loops[0]] != 1 or loops[0] in inverse:
            return None
        inverse[loops[0]] = Linear({it.var: 1, loops[0]: 1}).plus(form, -1).expr()
    for level in own:
        if level.var not in inverse:
            if simplify(level.stop - level.start, context.ranges) is not Const(1):
                return None
            inverse[level.var] = substitute(level.start, inverse)
    return inverse


def commutes(block: Block) -> bool:
    """Whether the instances may run in any order that puts the init first."""
    context = Context.around((block, block.body))
    updates = sites(block.body, context)
    everything = [*(sites(block.init, context) if block.init else ()), *updates]
    spatial = {it.var for it in block.iterators if it.kind == "spatial"}
    for uses in uses_by_buffer(everything).values():
        if any(access.writes for _, access in uses):
            indices = {access.indices for _, access in uses}
            if len(indices) > 1 or not Facts(context.ranges).determined(indices.pop()) >= spatial:
                return False
            combiners = {access.combiner for site, access in uses if site in updates}
            if len(spatial) < len(block.iterators) and (None in combiners or len(combiners) > 1):
                return False
    return True


@dataclass(frozen=True)
class Cover:
    """Loops, with the value that they give each of some variables, and the conditions under which it counts."""

    loops: list[LoopSpec]
    values: dict[Var, Expr]
    conditions: list[Expr]

    def around(self, block: Block, context: Context, conditions: Iterable[Expr] = ()) -> Stmt:
        """Binds a block's iterators to the values, and puts it in the loops."""
        iterators = tuple(replace(it, binding=self.values.get(it.var, it.binding)) for it in block.iterators)
        tests = [*self.conditions, *(substitute(test, self.values) for test in conditions)]
        bound = replace(block, iterators=iterators, predicate=tidy_condition(tests, {}) if tests else TRUE)
        return rebind(nest(self.loops, bound), {}, context)


def cover(wanted: Iterable[tuple[Iterator, Extremes | None]], context: Context) -> Cover:
    """Loops that take each iterator through an interval (None for all), as far as it lies in the iterator's domain.

    A loop gets a constant extent where the interval has one, with conditions for the borders.
    """
    result = Cover([], {}, [])
    for iterator, interval in wanted:
        var = Var(iterator.var.name.removeprefix("v") or "ax")
        first, last = as_expr(iterator.start), as_expr(iterator.stop - 1)
        low, high = interval or (first, last)
        extent = simplify(high - low + 1, context.ranges)
        clipped = [simplify(call(*end), context.ranges) for end in (("max", low, first), ("min", high, last))]
        if not clipped[0].variables and not clipped[1].variables:
            low, extent = clipped[0], simplify(clipped[1] - clipped[0] + 1)
        if isinstance(extent, Const):
            result.loops.append((var, ZERO, Const(max(0, extent.value))))
            result.values[iterator.var] = low + var
            facts = Facts({**context.ranges, var: (0, max(0, extent.value - 1))}, context.known)
            tests = within_domain(iterator, low + var)
            result.conditions.extend(test for test in tests if not (test.has_sizes and facts.proves(test)))
        else:
            result.loops.append((var, clipped[0], clipped[1] + 1))
            result.values[iterator.var] = var
    return result


@dataclass(frozen=True)
class Mirror:
    """Copies of some of the loops around a store, and the conditions that speak of no others."""

    loops: list[LoopSpec]
    renaming: dict[Var, Expr]
    conditions: list[Expr]
    dropped: list[Var]
    is_loose: bool  # whether it may reach points that the original loops do not

    def cover(self, values: dict[Var, Expr], iterators: Iterable[Iterator], context: Context) -> Cover:
        renamed = {var: substitute(value, self.renaming) for var, value in values.items()}
        conditions = list(self.conditions)
        if self.is_loose:
            for var, start, stop in self.loops:
                context = context.enter(nest([(var, start, stop)], NOTHING), NOTHING)
            facts = Facts(context.ranges, [*context.known, *conditions])
            tests = [test for it in iterators for test in within_domain(it, renamed[it.var])]
            conditions += [test for test in tests if not facts.proves(test)]
        return Cover(self.loops, renamed, conditions)


def mirror(site: Site, outer: Context, exprs: Iterable[Expr], ignored: Iterable[Expr] = ()) -> Mirror | None:
    """Copies the loops inside `outer` that the expressions use. None if data decide where the store runs."""
    context = site.context
    used = frozenset[Var]().union(*(expr.variables for expr in exprs))
    own = context.levels[len(outer.levels) :]
    tests = [test for test in context.conditions[len(outer.conditions) :] if test not in set(ignored)]
    if any(test.reads_memory for test in tests) or any(level.reads_memory for level in own):
        return None
    dropped = [level.var for level in own if level.var not in used]
    loops, renaming, is_loose = [], dict[Var, Expr](), False
    for level in own:
        if level.var in used:
            start, stop = level.start, level.stop
            if not level.variables.isdisjoint(dropped):
                low, high = context.ranges[level.var]
                start, stop, is_loose = Const(low), Const(high + 1), True
            var = Var(level.var.name)
            loops.append((var, substitute(start, renaming), substitute(stop, renaming)))
            renaming[level.var] = var
        elif not level.variables <= set(dropped):
            is_loose = True
    kept = [substitute(test, renaming) for test in tests if test.variables.isdisjoint(dropped)]
    is_loose |= any(not test.variables.isdisjoint(dropped) and not test.variables <= set(dropped) for test in tests)
    return Mirror(loops, renaming, kept, dropped, is_loose)
