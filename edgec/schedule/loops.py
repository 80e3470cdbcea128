"""Primitives that renumber the iterations of loops and leave their order alone."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from edgec.analysis.sites import Context, Path, sites
from edgec.errors import ScheduleError
from edgec.ir.expr import FALSE, ZERO, Const, Expr, Var, call, conjoin
from edgec.ir.linear import Linear, counted_range
from edgec.ir.simplify import simplify
from edgec.ir.stmt import Block, Loop, PrimFunc, Stmt, seq
from edgec.ir.visit import buffers_written, loads, map_children, substitute
from edgec.schedule.handles import BlockLike, LoopHandle, integer, loop_path, path_of
from edgec.schedule.perfect import perfect_nest
from edgec.schedule.recomputation import require_repeatable
from edgec.schedule.tree import Names, duplicate, guard, loop_at, nest, rebind, splice

Tail = Literal["guard", "peel", "overlap"]
_MOST_ITERATIONS = 1 << 30


def require_serial(loop: Loop, action: str) -> None:
    if loop.kind != "serial":
        raise ScheduleError(f"cannot {action} loop {loop.var.name}, which is {loop.kind}. Choose its kind afterwards.")


def _bounded_by_data(loop: Loop, around: Path) -> Loop | None:
    """The loop, or one that its bounds follow, whose bounds read memory."""
    followed = {loop.var}
    for each in (loop, *reversed(around)):
        if isinstance(each, Loop) and each.var in followed:
            if each.start.reads_memory or each.stop.reads_memory:
                return each
            followed |= each.start.variables | each.stop.variables
    return None


def require_steady_bounds(loop: Loop, action: str, body: Stmt | None = None) -> None:
    """A bound is read once on entry, and a rewrite reads it again."""
    written = buffers_written(body or loop)
    for load in loads(loop.start, loop.stop):
        if load.buffer in written:
            raise ScheduleError(
                f"cannot {action} loop {loop.var.name}: its bounds read {load.buffer.name}, which is written in the "
                "same nest. Copy the bound into a buffer of its own before the nest."
            )


def constant_extent(loop: Loop, context: Context) -> int | None:
    """The trip count, which may be constant although the bounds are not."""
    extent = simplify(loop.stop - loop.start, context.ranges)
    return max(0, int(extent.value)) if isinstance(extent, Const) else None


def _checked_factors(factors: Sequence[int | None]) -> list[int | None]:
    if not isinstance(factors, list | tuple) or len(factors) < 2 or list(factors).count(None) > 1:
        raise ScheduleError(f"split takes two or more factors, of which one may be None, not {factors!r}.")
    return [None if factor is None else integer(factor, "a factor of split", 1) for factor in factors]


def factorings(extent: int, count: int, most_innermost: int) -> list[list[int]]:
    small = [factor for factor in range(1, math.isqrt(extent) + 1) if extent % factor == 0]
    divisors = sorted({*small, *(extent // factor for factor in small)})
    suffixes = [[factor] for factor in divisors if factor <= most_innermost]
    for _ in range(count - 2):
        suffixes = [[d, *rest] for rest in suffixes for d in divisors if extent % (d * math.prod(rest)) == 0]
    return [[extent // math.prod(rest), *rest] for rest in suffixes]


def _offset(variables: Sequence[Var], sizes: Sequence[int]) -> Expr:
    """The number whose digits the variables are. `sizes` leaves out the first."""
    return Linear({var: math.prod(sizes[place:]) for place, var in enumerate(variables)}).expr()


def _piece(loop: Stmt, context: Context) -> Stmt:
    """Tidies a part of a loop, and drops the inits that cannot run in it."""

    def visit(stmt: Stmt, around: Context) -> Stmt:
        if not isinstance(stmt, Block):
            return map_children(stmt, lambda child: visit(child, around.enter(stmt, child)))
        starts = around.enter(stmt, stmt.init).starts if stmt.init else None
        return replace(stmt, init=None) if starts and simplify(conjoin(starts), around.ranges) is FALSE else stmt

    return visit(rebind(loop, {}, context), context)


def split(
    program: PrimFunc, loop: LoopHandle, factors: Sequence[int | None], tail: Tail = "guard"
) -> tuple[PrimFunc, list[LoopHandle]]:
    """Split a loop into nested loops. One factor may be None, and is then as large as it needs to be.

    for i in range(10):     ->  for i_0 in range(3):                # split(i, [None, 4])
        B[i] = A[i]                 for i_1 in range(4):
                                        if i_0 * 4 + i_1 < 10: ...

    `tail` deals with a last tile that is not full. "guard" gives the blocks a predicate, as above. "peel" leaves
    whole tiles, and adds `for i in range(8, 10)` with blocks named NAME_tail. "overlap" moves the last tile back
    to 6..9, so it computes some elements twice.
    """
    path = loop_path(program, loop)
    node, context, given = loop_at(path), Context.around(path), _checked_factors(factors)
    name = node.var.name
    if tail not in ("guard", "peel", "overlap"):
        raise ScheduleError(f'the tail of a split is "guard", "peel" or "overlap", not {tail!r}.')
    require_serial(node, "split")
    require_steady_bounds(node, "split")
    extent = constant_extent(node, context)
    known = math.prod(factor for factor in given if factor is not None)
    if extent is None and given[0] is not None:
        raise ScheduleError(f"the extent of loop {name} varies, so the first factor of its split must be None.")
    if extent is not None and None not in given and known < extent:
        raise ScheduleError(
            f"the factors {given} cover {known} of the {extent} iterations of loop {name}. Make one None."
        )
    sizes = [max(1, -(-(extent or 0) // known)) if factor is None else factor for factor in given]
    if math.prod(sizes) > _MOST_ITERATIONS:
        raise ScheduleError(f"the factors {given} are too large for a loop's 32-bit variable.")
    variables = [Var(f"{name}_{place}") for place in range(len(sizes))]
    tile, offset = math.prod(sizes[1:]), _offset(variables, sizes[1:])
    length = node.stop - node.start if extent is None else Const(extent)
    count = (length + (tile - 1)) // tile if extent is None else Const(sizes[0])
    body, rest = node.body, []
    if tail == "guard":
        body = guard(body, call("lt", offset, length))
    elif tail == "peel":
        count = call("max", length, 0) // tile
        if extent is None or extent % tile:
            remainder = replace(node, start=node.start + count * tile, annotations={})
            rest = [_piece(duplicate(remainder, Names(program), "_tail"), context)]
    else:
        if extent is None or extent < tile:
            raise ScheduleError(
                f'tiles of {tile} cannot overlap in loop {name}, which may be shorter. Use tail="guard".'
            )
        count = Const(-(-extent // tile))
        if extent % tile:
            require_repeatable(node, context, sites(node, context))
            offset = call("min", variables[0] * tile, extent - tile) + _offset(variables[1:], sizes[2:])
    loops = [(var, 0, size) for var, size in zip(variables[1:], sizes[1:], strict=True)]
    tiled = Loop(variables[0], ZERO, count, nest(loops, body), annotations=node.annotations)
    new = seq([rebind(tiled, {node.var: node.start + offset}, context), *rest])
    return splice(program, path, new), [LoopHandle(var) for var in variables]


def fuse(program: PrimFunc, *loops: LoopHandle) -> tuple[PrimFunc, LoopHandle]:
    """Make one loop of directly nested ones, given outermost first. `merge` joins loops that follow one another.

    for i in range(3):          ->  for i_j in range(12):
        for j in range(4):              B[i_j // 4, i_j % 4] = 0
            B[i, j] = 0
    """
    paths = [loop_path(program, loop) for loop in loops]
    if len(loops) == 1:
        return program, loops[0]
    chain, body = perfect_nest(paths, "fuse")
    if [node.var for node in chain] != [loop.var for loop in loops]:
        order = ", ".join(node.var.name for node in chain)
        raise ScheduleError(
            f"fuse takes adjacent loops from the outside in, and these nest as {order}. Reorder them first."
        )
    path, sizes = paths[0], []
    context = inside = Context.around(path)
    for outer, node in itertools.pairwise(chain):
        inside = inside.enter(outer, node)
        extent = constant_extent(node, inside)
        if not extent:
            raise ScheduleError(
                f"cannot fuse loop {node.var.name} into an outer one, as its extent is 0 or varies. "
                "Only the outermost of the loops may have such an extent."
            )
        sizes.append(extent)
    for node in chain:
        require_serial(node, "fuse")
        require_steady_bounds(node, "fuse")
    low, high = counted_range(ZERO, simplify(chain[0].stop - chain[0].start, context.ranges), context.ranges)
    if (
        not (chain[0].stop.reads_memory or chain[0].stop.has_sizes)
        and (high - low + 1) * math.prod(sizes) > _MOST_ITERATIONS
    ):
        raise ScheduleError("the fused loop would have too many iterations for its 32-bit variable.")
    fused = Var("_".join(node.var.name for node in chain))
    values: dict[Var, Expr] = {}
    for place, node in enumerate(chain):
        digit = fused // math.prod(sizes[place:])
        values[node.var] = substitute(node.start, values) + (digit % sizes[place - 1] if place else digit)
    annotations = {key: value for node in chain for key, value in node.annotations.items()}
    new = Loop(fused, ZERO, (chain[0].stop - chain[0].start) * math.prod(sizes), body, annotations=annotations)
    return splice(program, path, rebind(new, values, context)), LoopHandle(fused)


def skew(
    program: PrimFunc, outer: LoopHandle, inner: LoopHandle, factor: int = 1, rectangular: bool = False
) -> tuple[PrimFunc, tuple[LoopHandle, LoopHandle]]:
    """Count `inner + factor * outer` in place of `inner`. Returns `outer` and the new loop.

    for i in range(4):          ->  for i in range(4):
        for j in range(8):              for j_skew in range(i, i + 8):
            A[i, j] = 0                     A[i, j_skew - i] = 0

    With `rectangular`, the new loop is `range(11)`, and the blocks get the predicate `0 <= j_skew - i < 8`.
    """
    above, path = loop_path(program, outer), loop_path(program, inner)
    if outer.var not in Context.around(path).variables:
        raise ScheduleError(
            f"cannot skew {inner.name} by {outer.name}, which is not a loop around it. Give the outer loop first."
        )
    offset = loop_at(above).var * integer(factor, "the factor of skew", -4096, 4096)
    program, skewed = _renumber(program, path, offset, Var(f"{inner.name}_skew"), bool(rectangular))
    return program, (outer, skewed)


def shift(program: PrimFunc, loop: LoopHandle, offset: int) -> tuple[PrimFunc, LoopHandle]:
    """Add a constant to a loop's variable. That delays its body against another loop that `merge` then joins.

    for i in range(8):          ->  for i in range(1, 9):           # shift(i, 1)
        B[i] = A[i + 1]                 B[i - 1] = A[i]
    """
    path = loop_path(program, loop)
    return _renumber(program, path, Const(integer(offset, "the offset of shift", most=1 << 24)), loop.var, False)


def _renumber(program: PrimFunc, path: Path, offset: Expr, var: Var, rectangular: bool) -> tuple[PrimFunc, LoopHandle]:
    node, context = loop_at(path), Context.around(path)
    new = replace(node, var=var, start=node.start + offset, stop=node.stop + offset)
    if rectangular:
        if ragged := _bounded_by_data(new, path[:-1]):
            raise ScheduleError(
                f"the bounds of loop {ragged.var.name} depend on data, so {node.var.name} cannot be made "
                "rectangular. Leave out `rectangular`."
            )
        low, high = counted_range(simplify(new.start), simplify(new.stop), context.ranges)
        inside = conjoin([call("le", node.start, node.var), call("lt", node.var, node.stop)])
        new = replace(new, start=Const(low), stop=Const(high + 1), body=guard(node.body, inside))
    return splice(program, path, rebind(new, {node.var: var - offset}, context)), LoopHandle(var)


def loop_partition(
    program: PrimFunc, loop: LoopHandle, factors: Sequence[int | None]
) -> tuple[PrimFunc, list[LoopHandle]]:
    """Cut a loop into consecutive loops of the given extents. One may be None; what is left over gets a last loop.

    for i in range(10): ...     ->  for i in range(1): ...          # loop_partition(i, [1, None, 1])
                                    for i in range(1, 9): ...
                                    for i in range(9, 10): ...

    The blocks of the first part keep their names, and the others are named NAME_part1, NAME_part2 and so on.
    """
    path = loop_path(program, loop)
    node, context = loop_at(path), Context.around(path)
    if not isinstance(factors, list | tuple) or not factors or list(factors).count(None) > 1:
        raise ScheduleError(f"loop_partition takes a list of extents, of which one may be None, not {factors!r}.")
    given = [None if factor is None else integer(factor, "an extent of loop_partition", 1) for factor in factors]
    require_steady_bounds(node, "partition")
    extent, total = constant_extent(node, context), sum(factor or 0 for factor in given)
    if extent is not None and total + (None in given) > extent:
        raise ScheduleError(f"the parts {given} need more than the {extent} iterations of loop {node.var.name}.")
    if None not in given and total != extent:
        given.append(None)
    names, start, parts = Names(program), node.start, []
    for place, size in enumerate(given):
        later = sum(factor or 0 for factor in given[place + 1 :])
        stop = call("max", start, node.stop - later) if size is None else call("min", start + size, node.stop)
        part = replace(node, start=start, stop=node.stop if place == len(given) - 1 else stop)
        parts.append(_piece(duplicate(part, names, f"_part{place}") if place else part, context))
        start = simplify(call("max", stop, node.start), context.ranges)
    return splice(program, path, seq(parts)), [LoopHandle(loop_at((part,)).var) for part in parts]


def add_unit_loop(program: PrimFunc, block_or_loop: BlockLike | LoopHandle) -> tuple[PrimFunc, LoopHandle]:
    """Put a loop of one iteration around a block or a loop, as a place for other primitives to work at.

    B[0] = A[0]     ->      for u in range(1):
                                B[0] = A[0]
    """
    path = path_of(program, block_or_loop)
    var = Var("u")
    return splice(program, path, nest([(var, 0, 1)], path[-1])), LoopHandle(var)
