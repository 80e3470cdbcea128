"""Chooses how many iterations of each loop of a nest run at once, by what the lowered code would cost.

Lanes along an innermost loop are ordinary vectors. Along an outer loop they vectorise a recurrence or a short sum; and
beside an inner loop's lanes they jam rows together, which shares loads and hides latency.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Literal, TypeAlias

from edgec.analysis.dependences import carried_conflict
from edgec.analysis.lanes import COPIES, LANES, REDUCES, lane_conflict, scans, searches
from edgec.analysis.sites import Context
from edgec.autoschedule.decisions import Decider
from edgec.autoschedule.estimating import column_cycles, isolated, program_cycles
from edgec.autoschedule.inlining import is_reduction
from edgec.autoschedule.nests import elements, free_loops, step
from edgec.ir.expr import Var
from edgec.ir.flatten import flatten, loop_ranges
from edgec.ir.linear import bounds
from edgec.ir.printer import to_script
from edgec.ir.simplify import simplify
from edgec.ir.specializing import sizes_of, with_sizes
from edgec.ir.stmt import Allocate, Loop, Stmt
from edgec.ir.visit import blocks, children, loops, map_children, statements
from edgec.schedule.handles import LoopHandle, loop_path
from edgec.schedule.schedule import Schedule
from edgec.schedule.tree import loop_at, path_to_loop

Widths: TypeAlias = dict[Var, int]  # so many lanes; or, if negative, so many unrolled copies
_MOST_LANES = 256  # of all loops together
_SHORT = 16  # a loop that may be taken whole
_LONG = 960  # what an open size counts as, at most
_GAIN = 0.97  # what another choice must bring the cost down to
_MOST_PLANS = 1024
_PLANS: dict[tuple[str, str], tuple[list[int], float]] = {}  # the tuner asks for the same nests again and again


def _inner_loops(stmt: Stmt) -> list[Loop]:
    return [loop for child in children(stmt) for loop in ([child] if isinstance(child, Loop) else _inner_loops(child))]


class LanePlanner:
    """For one nest of a schedule."""

    def __init__(self, sch: Schedule, plain: Stmt, root: Var, decider: Decider) -> None:
        self.sch, self.plain, self.decider, self.isa = sch, plain, decider, decider.target.isa
        self.ranges, self.root = loop_ranges(plain), path_to_loop(plain, root)[-1]
        self.freedom, self._elements = cache(self._freedom), cache(elements)
        self._costs: dict[tuple[Loop, frozenset[tuple[Var, int]]], float] = {}

    def _freedom(self, var: Var) -> Literal["independent", "reduces"] | None:
        path = loop_path(self.sch.program, LoopHandle(var))
        loop, context = path[-1], Context.around(path)
        assert isinstance(loop, Loop)
        if lane_conflict(replace(loop, annotations={REDUCES: True}), context):
            return None
        return "reduces" if carried_conflict(loop, context) else "independent"

    def length(self, loop: Loop) -> int:
        return loop.typical or min(1 << 20, bounds(simplify(loop.stop - loop.start, self.ranges), self.ranges)[1])

    def cost(self, loop: Loop, widths: Widths) -> float:
        if (key := (loop, frozenset(widths.items()))) not in self._costs:
            self._costs[key] = math.inf
            if _size(loop, widths) <= _MOST_LANES:
                program = isolated(self.plain, loop, self._marked(loop, widths), self.sch.program.params)
                # Last tiles have code of their own, and hardly count. Lanes along an open stride do.
                is_strided = any(width > 1 and self._has_open_stride(loop, var) for var, width in widths.items())
                if not is_strided and (sizes := sizes_of(program)):
                    program = with_sizes(program, {n: max(n.least, min(n.largest, _LONG)) for n in sizes})
                target = self.decider.target
                self._costs[key] = program_cycles(program, target) + column_cycles(program.body, target)
        return self._costs[key]

    def _has_open_stride(self, loop: Loop, var: Var) -> bool:
        return any(not element.buffer.is_fixed and step(element, var) is None for element in self._elements(loop))

    def _marked(self, stmt: Stmt, widths: Widths) -> Stmt:
        stmt = map_children(stmt, lambda child: self._marked(child, widths))
        if not isinstance(stmt, Loop) or not (width := widths.get(stmt.var, 0)):
            return stmt
        if width < 0 and self.has_copied_sums(stmt.var):
            return replace(stmt, kind="vectorized", annotations={COPIES: -width, LANES: -width, REDUCES: True})
        if width < 0:
            return replace(stmt, annotations={COPIES: -width})
        notes = {LANES: width, REDUCES: self.freedom(stmt.var) == "reduces"}
        return replace(stmt, kind="vectorized", annotations=notes)

    def has_copied_sums(self, var: Var) -> bool:
        """Whether each copy of a loop that gathers the terms of a float sum should add to a part of its own.

        An in-order core waits for each lane that it loads into a vector.
        """
        loop = loop_at(path_to_loop(self.root, var))
        gathers = any(step(element, var) is None and element.dtype.is_float for element in self._elements(loop))
        is_sum = gathers and self.decider.target.in_order and self.freedom(var) == "reduces"
        return is_sum and not (_inner_loops(loop) or scans(loop) or searches(loop))

    def _vector(self, loop: Loop) -> int:
        """The lanes of the narrowest type that the loop moves through."""
        moving = [element.dtype for element in self._elements(loop) if loop.var in element.variables]
        return max((self.isa.lanes(dtype) for dtype in moving), default=4)

    def _is_adjacent(self, loop: Loop) -> bool:
        """Whether the loop moves at least half of the busiest accesses that it moves by only a few elements."""
        deepest = {each.var for each in loops(loop) if not _inner_loops(each)}
        moving = [element for element in self._elements(loop) if loop.var in element.variables]
        busiest = [element for element in moving if element.variables & deepest] or moving
        near = [n is None or abs(n) <= self.isa.most_interleaved for n in (step(e, loop.var) for e in busiest)]
        return 2 * sum(near) >= len(near)

    def _climb(
        self, loop: Loop, choices: Callable[[int], Widths], first: int, least: int = 2, most: int = _MOST_LANES
    ) -> Widths:
        """Doubles a width, or else halves it, for as long as that pays."""
        length = min(self.length(loop), most)
        best = min(first, length)
        while best > 2 and _size(loop, choices(best)) > _MOST_LANES:
            best //= 2
        for factor in (2, 0.5):
            start = best
            while least <= (width := min(int((1 << (best - 1).bit_length()) * factor), length)) != best:
                if self.cost(loop, choices(width)) >= _GAIN * self.cost(loop, choices(best)):
                    break
                best = width
            if best != start:
                break
        return choices(best)

    def _cheapest(self, loop: Loop, options: Iterable[Widths]) -> Widths:
        """Each must be clearly better than those before it."""
        best, *others = options
        for other in others:
            best = other if other != best and self.cost(loop, other) < _GAIN * self.cost(loop, best) else best
        return best

    def best(self, loop: Loop, has_outer_lanes: bool = False) -> Widths:
        """`has_outer_lanes` says that a loop around this one runs through adjacent elements."""
        inner, length = _inner_loops(loop), self.length(loop)
        is_adjacent = length > 1 and self._is_adjacent(loop)
        if not inner and loop.is_while:
            return {}
        if not inner:
            return self._innermost(loop, is_adjacent or not has_outer_lanes) if length > 1 else {}
        is_rich = is_adjacent and length >= 4
        own = {var: n for child in inner for var, n in self.best(child, has_outer_lanes or is_rich).items()}
        if length <= 1 or len(loops(loop)) > 6:
            return own
        return self._cheapest(loop, [own, *self._outer(loop, own, is_adjacent)])

    def _innermost(self, loop: Loop, tries_lanes: bool) -> Widths:
        var, length, vector = loop.var, self.length(loop), self._vector(loop)
        scalar = {var: -(length if length <= _SHORT // 2 and loop.extent else 8 if self.has_copied_sums(var) else 4)}
        if not (tries_lanes and self.freedom(var)):
            return self._cheapest(loop, [{}, scalar]) if tries_lanes else scalar
        if loop.extent and length <= vector:
            lanes = {var: length}
        elif any(scan.previous.indices != scan.store.indices for scan in scans(loop)):
            lanes = {var: min(length, 4 * vector)}  # each strip waits for the last one's store, which costs do not see
        else:
            most = vector * (8 if self.freedom(var) == "reduces" else 4)
            is_ragged = loop.start.reads_memory  # as the rows of a sparse matrix are, which tend to be short
            lanes = {var: vector} if is_ragged else self._climb(loop, lambda n: {var: n}, 2 * vector, vector // 2, most)
        is_dense = all(step(element, var) in (0, 1) for element in self._elements(loop))
        return lanes if is_dense and length >= 4 and loop.extent else self._cheapest(loop, [lanes, scalar])

    def _outer(self, loop: Loop, own: Widths, is_adjacent: bool) -> Iterator[Widths]:
        var, length, inside = loop.var, self.length(loop), loops(loop.body)
        short = {each.var: n for each in inside if each.extent and 1 < (n := self.length(each)) <= _SHORT}
        is_thin = all(own.get(e.var, 0) < 2 * self._vector(e) or self.freedom(e.var) == "reduces" for e in inside)
        is_whole = all(abs(own.get(each.var, 1)) >= self.length(each) for each in inside)
        if loop.extent and length <= _SHORT // 2 and is_whole:
            yield own | {var: -length}
        may_jam = is_adjacent or is_whole or self._shares(loop)
        is_ragged = any(var in (each.start + each.stop).variables or each.is_while for each in inside)
        if not may_jam or is_ragged or self._holds_memory(loop) or not self.freedom(var):
            return
        if (is_adjacent and is_thin) or _lanes(loop, own) == 1:
            copies: Widths = {}
            for each, n in reversed(short.items()):
                copies |= {each: -n} if _size(loop, copies) * n <= _SHORT else {}
            first = self._vector(loop) * (2 if is_adjacent and length >= 4 * self._vector(loop) else 1)
            yield (found := self._climb(loop, lambda n: copies | {var: n}, first, first // 2, 4 * first))
            if together := {each: n for each, n in short.items() if n < 4 and self.freedom(each)}:
                wide = max(2, first // (1 << math.prod(together.values()).bit_length() - 1))
                yield self._climb(loop, lambda n: copies | together | {var: n}, wide)
            if serial := [each.var for each in inside if each.var not in copies and not _inner_loops(each)]:
                yield found | dict.fromkeys(serial, -4)
        if (lanes := _lanes(loop, own)) == 1:
            return
        # Rows that are jammed need fewer lanes each.
        narrow = own | {e.var: v for e in inside if own.get(e.var, 0) > (v := self._vector(e)) and own[e.var] % v == 0}
        # At an open stride, wide rows would have code for each tail of each, which takes a minute to price.
        own = narrow if self._has_open_stride(loop, var) else own
        yield self._climb(loop, lambda n: own | {var: n}, max(2, 2 * self._vector(loop) // lanes) if is_whole else 2)
        if narrow != own:
            yield self._climb(loop, lambda n: narrow | {var: n}, 4)
        if between := [each for each in inside if each.var not in own and self.length(each) > 1 and _inner_loops(each)]:
            yield own | {var: min(4, length), between[-1].var: -4}

    def _shares(self, loop: Loop) -> bool:
        """Whether neighbouring iterations read the same data, or each carries something through an inner loop."""
        found, inside = self._elements(loop), {each.var for each in loops(loop.body)}
        is_reused = any(loop.var not in element.variables and element.variables & inside for element in found)
        rows = [
            (element.buffer, index) for element in found for index in element.indices if loop.var in index.variables
        ]
        is_stencil = len(set(rows)) > len({buffer for buffer, _ in rows})
        return is_reused or is_stencil or any(self.freedom(each.var) != "independent" for each in _inner_loops(loop))

    def _holds_memory(self, loop: Loop) -> bool:
        """Each lane would need a copy."""
        own = [buffer for stmt in statements(loop) if isinstance(stmt, Allocate) for buffer in stmt.buffers]
        inside = {each.var: self.length(each) for each in loops(loop.body)}
        counts = (math.prod(inside.get(var, 1) for var in e.variables) for e in self._elements(loop) if e.buffer in own)
        return any(count > 4 * _SHORT for count in counts)

    def plan(self) -> tuple[Widths, float]:
        """The default, and its cycles in all."""
        root, every = self.root, loops(self.root)
        assert isinstance(root, Loop)
        known = Context.around(loop_path(self.sch.program, LoopHandle(root.var))).conditions
        declared = [is_reduction(block) for block in blocks(self.sch.get(LoopHandle(root.var)))]
        key = (
            to_script(isolated(self.plain, root, root, self.sch.program.params)) + repr((declared, known)),
            self.decider.target.name,
        )
        if key not in _PLANS:
            found = self.best(root)
            if len(_PLANS) > _MOST_PLANS:
                _PLANS.clear()
            _PLANS[key] = [found.get(loop.var, 0) for loop in every], self.cost(root, found)
        widths, cycles = _PLANS[key]
        return {loop.var: width for loop, width in zip(every, widths, strict=True) if width}, cycles

    def varied(self, widths: Widths) -> Widths:
        """As a search wants them."""
        chosen = {}
        for number, loop in enumerate(loops(self.root)):
            length = self.length(loop)
            options = {0, *(-n for n in (2, 4, 8) if n <= length and len(loops(loop)) <= 2)}
            options |= {min(length, 1 << n) for n in range(1, 8)} if length > 1 and self.freedom(loop.var) else set()
            chosen[loop.var] = self.decider.pick(f"lanes{number}", widths.get(loop.var, 0), sorted(options))
        return {var: n for var, n in chosen.items() if n} if _size(self.root, chosen) <= 2 * _MOST_LANES else widths


def _lanes(stmt: Stmt, widths: Mapping[Var, int]) -> int:
    own = max(1, widths.get(stmt.var, 1)) if isinstance(stmt, Loop) else 1
    return own * max((_lanes(child, widths) for child in children(stmt)), default=1)


def _size(stmt: Stmt, widths: Mapping[Var, int]) -> int:
    return _lanes(stmt, {var: abs(width) for var, width in widths.items()})


def planners(sch: Schedule, decider: Decider) -> list[LanePlanner]:
    roots = free_loops(sch)
    plain = (
        flatten(sch.program.body, keep=lambda block: "intrinsic" in block.annotations) if roots else sch.program.body
    )
    alive = {loop.var for loop in loops(plain)}
    return [LanePlanner(sch, plain, r.var, decider.within(f"nest{n}")) for n, r in enumerate(roots) if r.var in alive]


def apply_widths(sch: Schedule, planner: LanePlanner, widths: Widths, threaded: Sequence[LoopHandle]) -> None:
    for var, width in widths.items():
        if (loop := LoopHandle(var)) in threaded:
            sch.parallel(loop, max(width, 1))
        elif width < 0 and planner.has_copied_sums(var):
            sch.vectorize_reduction(loop, -width)
            sch.annotate(loop, COPIES, -width)
        elif width < 0:
            sch.unroll(loop, -width)
        elif planner.freedom(var) == "reduces":
            sch.vectorize_reduction(loop, width)
        else:
            sch.vectorize(loop, width)
