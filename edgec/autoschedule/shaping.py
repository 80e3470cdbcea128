"""Gives the loop nests that no rule has taken the form in which their lanes are best chosen."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise, permutations

from edgec.analysis.facts import constant_divisor
from edgec.autoschedule.decisions import Decider
from edgec.autoschedule.inlining import free_blocks, is_reduction
from edgec.autoschedule.nests import elements, free_loops, step
from edgec.errors import ScheduleError
from edgec.ir.dtypes import FLOAT16
from edgec.ir.expr import COMPARISONS, Call, Expr, Load, Var
from edgec.ir.flatten import flatten, perfect_nest
from edgec.ir.linear import is_index, linearize
from edgec.ir.simplify import flat_index
from edgec.ir.stmt import Block, Loop, Seq, Stmt, Store
from edgec.ir.visit import (
    buffers_read,
    buffers_written,
    loops,
    own_expressions,
    rewrite,
    statements,
    subexpressions,
    substitute,
)
from edgec.schedule.handles import LoopHandle
from edgec.schedule.schedule import Schedule
from edgec.schedule.tensorize import nest_of


def _plain(loop: Loop) -> Loop:
    found = flatten(loop)
    assert isinstance(found, Loop)
    return found


def _nodes(stmt: Stmt) -> list[Expr]:
    return subexpressions(*(expr for inner in statements(stmt) for expr in own_expressions(inner)))


def _nests(sch: Schedule) -> list[list[Loop]]:
    """Each run of free loops that directly enclose one another."""
    every = [loop for root in free_loops(sch) for loop in loops(root)]
    inner = {loop.body for loop in every}
    return [perfect_nest(loop)[0] for loop in every if loop not in inner]


def merge_neighbours(sch: Schedule, decider: Decider) -> None:
    """Nests of one shape that touch the same data become one, and share their loads and what they compute alike."""
    refused: set[Var] = set()
    while pair := next((found for found in _neighbours(sch) if found[1].var not in refused), None):
        refused.add(pair[1].var)
        if decider.pick(f"merge{len(refused)}", True, [False, True]):
            with suppress(ScheduleError):
                sch.merge(*(LoopHandle(loop.var) for loop in pair))


def _neighbours(sch: Schedule) -> Iterator[tuple[Loop, Loop]]:
    free = {loop for root in free_loops(sch) for loop in loops(root)}
    for parent in (stmt for stmt in statements(sch.program.body) if isinstance(stmt, Seq)):
        for first, second in pairwise(parent.stmts):
            if first in free and second in free:
                (ours, a), (theirs, b) = perfect_nest(first), perfect_nest(second)
                has_sums = any(isinstance(s, Block) and is_reduction(s) for s in statements(Seq((a, b))))
                if [(n.start, n.stop) for n in ours] == [(n.start, n.stop) for n in theirs] and ours[-1].length:
                    renaming: dict[Var, Expr] = {y.var: x.var for x, y in zip(ours, theirs, strict=True)}
                    mine, other = set(elements(flatten(a))), {substitute(e, renaming) for e in elements(flatten(b))}
                    written = {*buffers_written(a), *buffers_written(b)} & {e.buffer for e in mine}
                    written &= {*buffers_read(b), *buffers_written(b)}
                    is_aligned = all(isinstance(e, Load) and e.buffer not in written for e in mine ^ other)
                    if is_aligned and mine & other and not (has_sums and not written and loops(a) != loops(b)):
                        yield ours[-1], theirs[-1]


def order_loops(sch: Schedule, decider: Decider) -> None:
    """Puts the loop that moves least far through memory innermost, and fuses those that run on into one another."""
    for number, nest in enumerate(_nests(sch)):
        plain = _plain(nest[0])
        found = elements(plain)
        long = [loop.var for loop in nest if loop.extent != 1]
        summed = {
            it.binding for s in statements(nest[0]) if isinstance(s, Block) for it in s.iterators if it.kind == "reduce"
        }
        spatial = [var for var in long if var not in summed]

        def reach(var: Var) -> float:
            steps = [(step(element, var), element.dtype.nbytes()) for element in found]  # noqa: B023
            return sum(8 if n is None else min(abs(n) * size, 64) for n, size in steps)

        order = spatial
        if len(spatial) > 1 and len(spatial) == len(long):
            best = min(reversed(spatial), key=reach)
            is_better = 2 * reach(best) < reach(spatial[-1]) and any(step(e, best) == 1 for e in found)
            order = [*(var for var in spatial if var is not best), best] if is_better else spatial
        if 1 < len(spatial) <= 4:
            places = [[spatial.index(var) for var in each] for each in (order, *permutations(spatial))]
            order = [spatial[place] for place in decider.pick(f"order{number}", places[0], places[1:])]
        if order != spatial:
            with suppress(ScheduleError):
                sch.reorder(*map(LoopHandle, order))
                continue
        for chain in _runs(nest, plain, summed):
            with suppress(ScheduleError):
                sch.fuse(*(LoopHandle(loop.var) for loop in chain))


def _runs(nest: Sequence[Loop], plain: Loop, summed: set[Expr]) -> Iterator[list[Loop]]:
    """The neighbouring loops through which every access runs straight on."""
    uneven = (*COMPARISONS, "floordiv", "floormod")
    tests = [n for n in _nodes(plain) if isinstance(n, Call) and n.op in uneven and not n.reads_memory]
    bounding = [end for loop in loops(plain) for end in (loop.start, loop.stop)]
    tested, found = frozenset[Var]().union(*(expr.variables for expr in (*tests, *bounding))), elements(plain)
    chain: list[Loop] = []
    for loop in reversed(nest):
        moving = [each for each in chain if each.extent != 1]
        if moving and loop.extent != 1:
            length, last = math.prod(each.extent or 0 for each in chain), moving[-1].var
            steps = [(step(element, last), step(element, loop.var)) for element in found]
            if (
                not (length and loop.length)
                or {loop.var, last} & tested
                or (loop.var in summed) != (last in summed)
                or any(inner is None or outer != inner * length for inner, outer in steps)
            ):
                yield from [chain] * (len(moving) > 1)
                chain = []
        chain.insert(0, loop)
    yield from [chain] * (sum(each.extent != 1 for each in chain) > 1)


def _divisions(stmt: Stmt) -> list[Expr]:
    """Those that are left once each access is a single offset."""

    def flat(node: Expr) -> Expr:
        return Load(node.buffer, (flat_index(node).expr(),)) if isinstance(node, Load) else node

    written = [Load(s.buffer, s.indices) for s in statements(stmt) if isinstance(s, Store)]
    values = [e for s in statements(stmt) for e in ([s.value] if isinstance(s, Store) else own_expressions(s))]
    return subexpressions(*(rewrite(expr, flat) for expr in (*written, *values)))


def split_parities(sch: Schedule) -> None:
    """Splits a loop where indices divide it, as in `x // 2`, so that no division is left inside."""
    for loop in (loop for root in free_loops(sch) for loop in loops(root)):
        divisors = set()
        for node in _divisions(flatten(loop.body)) if loop.extent and not linearize(loop.start).constant else ():
            divisor = constant_divisor(node, "floordiv") or constant_divisor(node, "floormod")
            if (
                divisor
                and is_index(node)
                and (terms := linearize(node.args[0]).terms).get(loop.var) == 1
                and (len(terms) == 1 or divisor == 2)
            ):
                divisors.add(divisor)
        extent = loop.extent or 0
        steps = [1, *sorted(n for n in divisors if 1 < n < extent and (extent % n == 0 or extent >= 4 * n))]
        if len(steps) > 1 and all(b % a == 0 for a, b in pairwise(steps)):
            with suppress(ScheduleError):
                sch.split(LoopHandle(loop.var), [None, *reversed([b // a for a, b in pairwise(steps)])])


def open_reductions(sch: Schedule) -> None:
    """Starts each sum just before its loops."""
    for block in free_blocks(sch):
        if sch.get(block).init is not None:
            reducing = frozenset[Var]().union(
                *(it.binding.variables for it in sch.get(block).iterators if it.kind == "reduce")
            )
            nest = nest_of(sch, block)
            first = next((loop for loop in sch.get_loops(block) if loop.var in reducing), None)
            if first and (nest is None or nest.reducing or first not in nest.extents):
                with suppress(ScheduleError):
                    sch.decompose_reduction(block, first)


def fuse_products(sch: Schedule, decider: Decider) -> None:
    """A program with an integer result keeps the rounding of all but its sums, since a last bit could move a step."""
    results = [buffer for buffer in buffers_written(sch.program.body) if buffer in sch.program.params]
    for block in free_blocks(sch):
        node = sch.get(block)
        types = {n.dtype for n in _nodes(node) if isinstance(n, Call) and n.op in ("add", "sub") and n.dtype.is_float}
        is_native = FLOAT16 not in types or "fullfp16" in decider.target.features
        if types and is_native and (is_reduction(node) or all(buffer.dtype.is_float for buffer in results)):
            sch.fuse_multiply_add(block)
