"""Exact answers about order and coverage, from isl."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from edgec.analysis.conflicts import Conflict, Touch
from edgec.analysis.polyhedra import Map, Nest, first_point, is_empty, isl
from edgec.analysis.sites import Context, Site, Use, uses_by_buffer
from edgec.ir.expr import Buffer, Expr, Var


@dataclass(frozen=True)
class Move:
    """A store before and after a rewrite. Instances with equal keys are the same instance."""

    old: Site
    new: Site
    old_key: Sequence[Expr]
    new_key: Sequence[Expr]


class _Program:
    """Sites of one tree, with their isl objects built on demand."""

    def __init__(self, found: Iterable[Site]) -> None:
        self.sites = list(found)
        self._depth = max((len(site.context.levels) for site in self.sites), default=0)
        self._nests: dict[Site, Nest] = {}
        self._times: dict[Site, Map] = {}

    def nest(self, site: Site) -> Nest:
        if site not in self._nests:
            self._nests[site] = Nest(site.context)
        return self._nests[site]

    def times(self, site: Site) -> Map:
        if site not in self._times:
            self._times[site] = self.nest(site).times(site.serial, self._depth)
        return self._times[site]

    def ordered_pairs(self, first: Use, second: Use, depth: int) -> Map:
        """Iterations of `first` to later ones of `second` that touch the same element under the same outer loops."""
        depth = max(depth, first[0].context.allocations.get(first[1].buffer, 0))
        source, sink = (self.nest(site).elements(access, depth) for site, access in (first, second))
        same = source.apply_range(sink.reverse())
        if is_empty(same):
            return same
        return same.intersect(self.times(first[0]).lex_lt_map(self.times(second[0])))

    def dependences(
        self, depth: int, buffers: Sequence[Buffer] | None, reassociate: bool
    ) -> Iterator[tuple[Use, Use, Map]]:
        for buffer, uses in uses_by_buffer(self.sites).items():
            if buffers is not None and buffer not in buffers:
                continue
            # Writes come first, so that the evidence is a flow of data where there is one.
            sources = sorted(uses, key=lambda use: not use[1].writes)
            for first, second in itertools.product(sources, uses):
                commute = reassociate and first[1].combiner and first[1].combiner == second[1].combiner
                if (first[1].writes or second[1].writes) and not commute:
                    pairs = self.ordered_pairs(first, second, depth)
                    if not is_empty(pairs):
                        yield first, second, pairs


def _conflict(first: Use, second: Use, pairs: Map) -> Conflict:
    before, after = first_point(pairs.wrap().flatten(), first[0].context.variables, second[0].context.variables)
    return Conflict(Touch(*first, before), Touch(*second, after))


def reversed_dependence(moves: Sequence[Move], depth: int, buffers: Sequence[Buffer] | None = None) -> Conflict | None:
    """Two accesses that must stay in order and do not, within one iteration of the first `depth` loops."""
    old, new = _Program(move.old for move in moves), _Program(move.new for move in moves)
    by_site = {move.old: move for move in moves}
    times: dict[Site, Map] = {}

    def new_times(site: Site) -> Map:
        if site not in times:
            move = by_site[site]
            same = old.nest(site).mapping(move.old_key).apply_range(new.nest(move.new).mapping(move.new_key).reverse())
            times[site] = same.apply_range(new.times(move.new))
        return times[site]

    for first, second, pairs in old.dependences(depth, buffers, reassociate=True):
        broken = pairs.intersect(new_times(first[0]).lex_gt_map(new_times(second[0])))
        if not is_empty(broken):
            return _conflict(first, second, broken)
    return None


def reversed_by_order(
    found: Sequence[Site], depth: int, order: Sequence[Expr], buffers: Sequence[Buffer] | None = None
) -> Conflict | None:
    """A dependence that breaks if the loops after the first `depth`, which all sites share, count `order` instead."""
    program = _Program(found)
    for first, second, pairs in program.dependences(depth, buffers, reassociate=True):
        source, sink = (program.nest(site).mapping(order) for site, _ in (first, second))
        broken = pairs.intersect(source.lex_gt_map(sink))
        if not is_empty(broken):
            return _conflict(first, second, broken)
    return None


def carried_dependence(
    found: Sequence[Site], depth: int, buffers: Sequence[Buffer] | None = None, reassociate: bool = False
) -> Conflict | None:
    """A dependence between two iterations of the loop that has `depth` loops around it."""
    for first, second, pairs in _Program(found).dependences(depth, buffers, reassociate):
        carried = pairs.order_lt(isl.dim_type.in_, depth, isl.dim_type.out, depth)
        if not is_empty(carried):
            return _conflict(first, second, carried)
    return None


def exposed_read(
    found: Sequence[Site], buffer: Buffer, depth: int, certain: bool, reads: Sequence[Use] | None = None
) -> Touch | None:
    """A read that no write precedes within one iteration of the first `depth` loops.

    Where data decide what is touched, `certain` reports only reads that are surely exposed; otherwise any that may be.
    """
    program = _Program(found)
    uses = uses_by_buffer(found).get(buffer, [])

    def is_exact(use: Use) -> bool:
        nest = program.nest(use[0])
        return nest.is_exact and nest.is_affine(use[1].indices) and nest.decides(use[1].conditions)

    writes = [use for use in uses if use[1].writes and (certain or is_exact(use))]
    for site, access in uses if reads is None else reads:
        if access.writes or (certain and not is_exact((site, access))):
            continue
        nest = program.nest(site)
        if nest.is_affine(access.indices):
            exposed = nest.where(access.conditions)
            for write in writes:
                exposed = exposed.subtract(program.ordered_pairs(write, (site, access), depth).range())
        else:
            shared = max(depth, site.context.allocations.get(buffer, 0))
            needed = nest.elements(access, shared)
            for writer, write_access in writes:
                earlier = program.times(site).lex_gt_map(program.times(writer))
                needed = needed.subtract(earlier.apply_range(program.nest(writer).elements(write_access, shared)))
            exposed = needed.domain()
        if not is_empty(exposed):
            return Touch(site, access, *first_point(exposed, site.context.variables))
    return None


def repeated_value(context: Context, key: Sequence[Expr]) -> tuple[dict[Var, int], dict[Var, int]] | None:
    """Two iterations that may give the expressions the same values."""
    nest = Nest(context)
    values, order = nest.mapping(key), nest.mapping(context.variables)
    pairs = values.apply_range(values.reverse()).intersect(order.lex_lt_map(order))
    if is_empty(pairs):
        return None
    first, second = first_point(pairs.wrap().flatten(), context.variables, context.variables)
    return first, second


def same_values(first: Context, first_key: Sequence[Expr], second: Context, second_key: Sequence[Expr]) -> bool:
    """Whether two tuples of expressions range over one set. Both contexts must be affine."""
    left, right = Nest(first), Nest(second)
    if not (left.is_exact and right.is_exact and left.is_affine(first_key) and right.is_affine(second_key)):
        return False
    one, other = left.mapping(first_key).range(), right.mapping(second_key).range()
    return is_empty(one.subtract(other)) and is_empty(other.subtract(one))


def iteration_where(context: Context, conditions: Iterable[Expr]) -> dict[Var, int] | None:
    """The first iteration at which the conditions may hold."""
    points = Nest(context).where(conditions)
    return None if is_empty(points) else first_point(points, context.variables)[0]


def is_affine(context: Context, conditions: Iterable[Expr]) -> bool:
    return Nest(context).decides(conditions)
