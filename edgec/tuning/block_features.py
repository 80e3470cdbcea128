"""Features of a scheduled program's blocks: accesses, reuse, footprints, tiles and annotations."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from edgec.codegen.folding import fold_constants
from edgec.core_model import LINE_BYTES
from edgec.ir.expr import TRUE, Buffer, Call, Expr, Load, Var
from edgec.ir.flatten import loop_range
from edgec.ir.linear import Interval, bounds, linearize
from edgec.ir.sizes import typical
from edgec.ir.stmt import Block, If, Loop, LoopKind, PrimFunc, Stmt, Store
from edgec.ir.visit import children, loads, subexpressions, substitute
from edgec.target import Target


@dataclass(frozen=True)
class _Level:
    loop: Loop
    kind: LoopKind  # an intrinsic's loops count as vectorized
    low: int
    trips: int


@dataclass(frozen=True)
class _Site:
    """A store with the loops around it, outermost first. Its accesses are in terms of their variables."""

    levels: tuple[_Level, ...]
    accesses: tuple[Load, ...]  # the store's own comes first
    operations: int
    is_tensorized: bool
    is_guarded: bool

    def trips(self, *kinds: str) -> int:
        return math.prod(level.trips for level in self.levels if not kinds or level.kind in kinds)


def block_features(program: PrimFunc, target: Target, threads: int) -> dict[str, float]:
    sites = list(_sites(fold_constants(program)[0], (), {}, False, False))
    work = max(1, sum(site.trips() for site in sites))
    shares: defaultdict[str, float] = defaultdict(float)
    for site in sites:
        in_memory = [access for access in site.accesses if access.buffer.scope != "register"]
        share = site.trips() / work
        shares["operations"] += share * site.operations
        shares["tensorized"] += share * site.is_tensorized
        shares["guarded"] += share * site.is_guarded
        shares["scalar"] += share * (site.trips("vectorized") == 1)
        shares["copies"] += share * (site.operations == 0)
        shares["memory_accesses"] += share * len(in_memory)
        shares["prefetched"] += share * any(level.loop.annotations for level in site.levels)
        shares["parallel_use"] += share * _parallel_use(site, threads)
    main = max(sites, key=lambda site: site.trips() * (1 + site.operations), default=_Site((), (), 0, False, False))
    serial = [level for level in main.levels if level.kind == "serial" and level.trips > 1]
    values = {
        "log_work": math.log2(work),
        "stores": len(sites),
        **{name: shares[name] for name in _SHARES},
        "unrolled": main.trips("unrolled"),
        "lanes": main.trips("vectorized"),
        "depth": len(serial),
        "innermost_trips": serial[-1].trips if serial else 0,
        "outermost_trips": serial[0].trips if serial else 0,
        **_memory_features(sites, main, work, target),
    }
    return values


_SHARES = ("operations", "tensorized", "guarded", "scalar", "copies", "memory_accesses", "prefetched", "parallel_use")


def _sites(
    stmt: Stmt, levels: tuple[_Level, ...], values: Mapping[Var, Expr], is_tensorized: bool, is_guarded: bool
) -> Iterator[_Site]:
    if isinstance(stmt, Store):
        value = substitute(stmt.value, values)
        written = Load(stmt.buffer, tuple(substitute(index, values) for index in stmt.indices))
        operations = sum(isinstance(node, Call) and node.reads_memory for node in subexpressions(value))
        yield _Site(levels, tuple(dict.fromkeys([written, *loads(value)])), operations, is_tensorized, is_guarded)
        return
    if isinstance(stmt, Loop):
        outer = {level.loop.var: (level.low, level.low + level.trips - 1) for level in levels}
        bound = Loop(stmt.var, substitute(stmt.start, values), substitute(stmt.stop, values), stmt.body)
        low, high = (0, 7) if bound.start.reads_memory or bound.stop.reads_memory else loop_range(bound, outer)
        length = linearize(bound.stop - bound.start).bounds(outer)[1]
        kind = "vectorized" if is_tensorized else stmt.kind
        levels = (*levels, _Level(stmt, kind, low, max(1, bound.typical or min(high - low + 1, length))))
    elif isinstance(stmt, Block):
        values = {iterator.var: substitute(iterator.binding, values) for iterator in stmt.iterators}
        is_tensorized |= "intrinsic" in stmt.annotations
        is_guarded |= stmt.predicate is not TRUE
    # An init runs once for a whole sum, so it is left out.
    for child in (stmt.body,) if isinstance(stmt, Block) else children(stmt):
        yield from _sites(child, levels, values, is_tensorized, is_guarded or isinstance(stmt, If))


def _parallel_use(site: _Site, threads: int) -> float:
    """The share of the threads' time in which they are busy."""
    tasks = site.trips("parallel")
    return tasks / (math.ceil(tasks / threads) * threads)


def _footprints(site: _Site, access: Load) -> list[tuple[int, int]]:
    """The bytes and the cache lines that one run of each loop touches, outermost first; then of one iteration."""
    buffer = access.buffer
    ranges: dict[Var, Interval] = {level.loop.var: (level.low, level.low) for level in site.levels}
    spans, points = [1] * len(buffer.shape), 1

    def measure() -> tuple[int, int]:
        run = buffer.dtype.nbytes()
        for span, extent in zip(reversed(spans), map(typical, reversed(buffer.shape)), strict=True):
            run *= span
            if span < extent:
                break
        touched = min(points, math.prod(spans)) * buffer.dtype.nbytes()
        return touched, math.ceil(touched / run) * math.ceil(min(run, touched) / LINE_BYTES)

    found = [measure()]
    for level in reversed(site.levels):
        ranges[level.loop.var] = (level.low, level.low + level.trips - 1)
        if level.trips == 1 or level.loop.var not in access.variables:
            found.append(found[-1])
            continue
        points *= level.trips
        for axis, index in enumerate(access.indices):
            if level.loop.var in index.variables:
                low, high = bounds(index, ranges)
                spans[axis] = max(1, min(typical(buffer.shape[axis]), high - low + 1))
        found.append(measure())
    return found[::-1]


def _memory_features(sites: list[_Site], main: _Site, work: int, target: Target) -> dict[str, float]:
    # For each loop, and for None as the whole program: the bytes and lines of each buffer that one run touches.
    touched: dict[Loop | None, dict[Buffer, tuple[int, int]]] = {}
    for site in sites:
        for access in site.accesses:
            prints = _footprints(site, access)
            for loop, footprint in zip(
                [None, *(level.loop for level in site.levels)], [prints[0], *prints], strict=False
            ):
                table = touched.setdefault(loop, {})
                table[access.buffer] = max(table.get(access.buffer, (0, 0)), footprint)

    def lines(loop: Loop | None) -> int:
        return sum(count for buffer, (_, count) in touched.get(loop, {}).items() if buffer.scope != "register")

    def misses(capacity: int) -> int:
        """Each run of an outermost loop that fits the cache is taken to load its lines once."""
        runs: dict[Loop, int] = {}
        for site in sites:
            outside = 1
            for level in site.levels:
                if lines(level.loop) * LINE_BYTES <= capacity or level is site.levels[-1]:
                    runs[level.loop] = outside
                    break
                outside *= level.trips
        return 0 if lines(None) * LINE_BYTES <= capacity else sum(lines(loop) * n for loop, n in runs.items())

    rolled = [level for level in main.levels if level.kind in ("serial", "parallel") and level.trips > 1]
    inner_lines = [lines(level.loop) for level in rolled[::-1]] + [lines(None)] * 3
    tile = main.levels[main.levels.index(rolled[-1]) + 1 :] if rolled else main.levels
    in_tile = touched[tile[0].loop] if tile else {}
    sizes = [in_tile.get(access.buffer, (0, 0))[0] for access in main.accesses] + [0] * 3
    registers = sum(size for buffer, (size, _) in in_tile.items() if buffer.scope == "register")
    return {
        "l1_misses": misses(target.l1d_bytes) / work,
        "l2_misses": misses(target.l2_bytes) / work,
        "reuse": work / max(1, lines(None)),
        "footprint": lines(None) * LINE_BYTES / target.l1d_bytes,
        **{f"footprint{depth}": inner_lines[depth] * LINE_BYTES / target.l1d_bytes for depth in range(3)},
        **{f"tile_bytes{operand}": sizes[operand] for operand in range(3)},
        "tile_reuse": math.prod(level.trips for level in tile) / max(1, sizes[1] + sizes[2]),
        "tile_registers": registers / 16 / target.isa.registers,
    }
