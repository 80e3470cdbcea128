"""Primitives that change the order of iterations, or let them run at once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from edgec.analysis.conflicts import Conflict
from edgec.analysis.dependences import reorder_conflict
from edgec.analysis.lanes import COPIES, LANES, REDUCES, lane_conflict
from edgec.analysis.sites import Context
from edgec.errors import ScheduleError
from edgec.ir.stmt import Annotations, Loop, LoopKind, PrimFunc
from edgec.schedule.handles import LoopHandle, integer, loop_path
from edgec.schedule.hazards import checked, require_threads_outside
from edgec.schedule.loops import require_steady_bounds, split
from edgec.schedule.perfect import perfect_nest, permute
from edgec.schedule.tree import loop_at, splice

_SKEWS_TRIED = (1, 2, 3, 4)


def tile(program: PrimFunc, loops: Sequence[LoopHandle], sizes: Sequence[int]) -> tuple[PrimFunc, list[LoopHandle]]:
    """Split each loop by a size, and move the inner halves inside. Returns the outer loops, then the inner ones.

    for i in range(8):          ->  for i_0, j_0 in T.grid(2, 4):   # tile([i, j], [4, 2])
        for j in range(8):              for i_1, j_1 in T.grid(4, 2):
            B[i, j] = 0                     B[i_0 * 4 + i_1, j_0 * 2 + j_1] = 0
    """
    if not (isinstance(loops, list | tuple) and isinstance(sizes, list | tuple) and 0 < len(loops) == len(sizes)):
        raise ScheduleError("tile takes a list of loops and a list with one size for each.")
    halves = []
    for loop, size in zip(loops, sizes, strict=True):
        program, pair = split(program, loop, [None, size])
        halves.append(pair)
    order = [pair[side] for side in (0, 1) for pair in halves]
    return reorder(program, *order), order


def reorder(program: PrimFunc, *loops: LoopHandle) -> PrimFunc:
    """Put loops of one nest in the given order. Loops between them stay where they are.

    for i in range(8):          ->  for j in range(8):              # reorder(j, i)
        for j in range(i + 1):          for i in range(j, 8):
            B[i, j] = A[j, i]               B[i, j] = A[j, i]
    """
    paths = [loop_path(program, loop) for loop in loops]
    chain, body = perfect_nest(paths, "reorder")
    given = [loop_at(path) for path in paths]
    pending = iter(given)
    order = [next(pending) if loop in given else loop for loop in chain]
    if order == chain:
        return program
    path = min(paths, key=len)
    context = Context.around(path)
    for loop in chain:
        require_steady_bounds(loop, "reorder", chain[0])
    new = permute(chain, order, body, context)
    if conflict := reorder_conflict(chain[0], context, [loop.var for loop in order]):
        raise ScheduleError(_reorder_refusal(chain, order, context, conflict))
    return checked(program, splice(program, path, new))


def parallel(program: PrimFunc, loop: LoopHandle, lanes: int = 1) -> PrimFunc:
    """Share the iterations of a loop among threads. None may touch an element that another writes.

    for i in range(64): ...     ->      for i in T.parallel(64): ...

    Each thread runs `lanes` of its iterations at once, as after `vectorize`.
    """
    return _run_at_once(program, loop, "parallel", {} if lanes == 1 else _width(LANES, lanes))


def vectorize(program: PrimFunc, loop: LoopHandle, lanes: int | None = None) -> PrimFunc:
    """Run the iterations of a loop in the lanes of vectors. None may touch an element that another writes.

    for i in range(16): ...     ->      for i in T.vectorized(16): ...

    With `lanes`, a loop of any bounds runs in strips of so many iterations, and then in narrower ones.
    """
    return _run_at_once(program, loop, "vectorized", _width(LANES, lanes))


def vectorize_reduction(program: PrimFunc, loop: LoopHandle, lanes: int | None = None) -> PrimFunc:
    """Like `vectorize`, for a loop that carries sums, minima or maxima, running ones, or the search for an extreme.

    for k in range(64):         ->      for k in T.vectorized(64, annotations={"reduces": True}):
        B[i] += A[i, k]                     B[i] += A[i, k]

    Each lane keeps a part of the result for as long as nothing reads it.
    """
    return _run_at_once(program, loop, "vectorized", {REDUCES: True, **_width(LANES, lanes)})


def _width(key: str, count: int | None) -> Annotations:
    return {} if count is None else {key: integer(count, f"the number of {key}", 1, 256)}


def unroll(program: PrimFunc, loop: LoopHandle, copies: int | None = None) -> PrimFunc:
    """Have the body of a loop repeated in the code, once for each iteration.

    for i in range(4): ...      ->      for i in T.unroll(4): ...

    With `copies`, a loop of any bounds stays, and takes so many iterations at a time.
    """
    path = loop_path(program, loop)
    node = loop_at(path)
    if copies is not None:
        notes = {**node.annotations, **_width(COPIES, copies)}
        return splice(program, path, replace(node, kind="serial", annotations=notes))
    if node.start.reads_memory or node.stop.reads_memory:
        raise ScheduleError(
            f"cannot unroll loop {loop.name}, whose bounds depend on data. Split it, and unroll the inner loop."
        )
    return splice(program, path, replace(node, kind="unrolled"))


def _run_at_once(program: PrimFunc, loop: LoopHandle, kind: LoopKind, notes: Annotations) -> PrimFunc:
    path = loop_path(program, loop)
    kept = {key: note for key, note in loop_at(path).annotations.items() if key != REDUCES}
    node = replace(loop_at(path), kind=kind, annotations={**kept, **notes})
    action = f"run loop {loop.name} in parallel" if kind == "parallel" else f"vectorize loop {loop.name}"
    if conflict := lane_conflict(node, Context.around(path)):
        if conflict.first.site.block is conflict.second.site.block and conflict.second.access.combiner:
            cure = "The loop is a reduction: rfactor makes its iterations independent. Or use vectorize_reduction."
        else:
            cure = "Choose a loop whose iterations are independent; skew and reorder can make one."
        raise ScheduleError(f"cannot {action}: {conflict}. {cure}")
    return require_threads_outside(splice(program, path, node))


def _reorder_refusal(chain: Sequence[Loop], order: Sequence[Loop], context: Context, conflict: Conflict) -> str:
    moved = [old for old, new in zip(chain, order, strict=True) if old is not new]
    if len(moved) != 2:
        names = ", ".join(loop.var.name for loop in order)
        return f"cannot put the loops in the order {names}: {conflict.reversal}."
    outer, inner = (loop.var for loop in moved)
    message = f"cannot swap loops {outer.name} and {inner.name}: {conflict.reversal}."
    for factor in _SKEWS_TRIED:
        if not reorder_conflict(chain[0], context, [loop.var for loop in order], {inner: inner + outer * factor}):
            amount = outer.name if factor == 1 else f"{factor} * {outer.name}"
            return f"{message} Skewing {inner.name} by {amount} makes the swap legal."
    return message
