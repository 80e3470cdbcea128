"""Keeps a tile of a reduction's results in registers, from their init to the end of their epilogue."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress

from edgec.autoschedule.decisions import Decider
from edgec.autoschedule.mapping import conditions_of
from edgec.errors import ScheduleError
from edgec.ir.expr import Load
from edgec.ir.stmt import Store
from edgec.ir.visit import loads
from edgec.schedule.handles import BlockHandle, LoopHandle
from edgec.schedule.matching import Nest, stride
from edgec.schedule.schedule import Schedule
from edgec.schedule.tensorize import nest_of


def epilogue_of(sch: Schedule, block: BlockHandle) -> BlockHandle | None:
    """The only reader of the block's result, if it takes each element once, to an element of its own."""
    node, consumers = sch.get(block), sch.get_consumers(block)
    if len(consumers) != 1 or not isinstance(node.body, Store) or node.body.buffer in sch.program.params:
        return None
    return consumers[0] if reads_elementwise(sch, consumers[0], block) else None


def reads_elementwise(sch: Schedule, consumer: BlockHandle, producer: BlockHandle) -> bool:
    reader, written = sch.get(consumer), sch.get(producer).body
    if not (isinstance(reader.body, Store) and isinstance(written, Store)) or reader.init is not None:
        return False
    if any(it.kind == "reduce" for it in reader.iterators):
        return False
    reads: list[Load] = [load for load in loads(reader.body.value) if load.buffer is written.buffer]
    if len(reads) != 1 or math.prod(it.stop - it.start for it in reader.iterators) != math.prod(written.buffer.shape):
        return False
    indices = [index for index, extent in zip(reads[0].indices, written.buffer.shape, strict=True) if extent != 1]
    return set(indices) == {it.var for it in reader.iterators if it.stop - it.start != 1} and len(set(indices)) == len(
        indices
    )


def accumulate_in_registers(
    sch: Schedule,
    block: BlockHandle,
    at: LoopHandle,
    tile: Sequence[LoopHandle],
    vector_loops: int,
    lane_loops: int,
    decider: Decider,
    fuse: bool = True,
) -> None:
    """The block's nest must be: ..., `at`, the spatial loops of `tile`, then reducing loops.

    The last `vector_loops` of the tile fill one accumulator, and the last `lane_loops` make one row of results.
    """
    if sch.get(block).init is None:
        epilogue = sch.reindex(block, ("write", 0), at, "register")
        init = BlockHandle(f"{epilogue.name}_load")
    else:
        epilogue = _fuse_epilogue(sch, block, at, decider, fuse) or _copy_out(sch, block, at)
        init = sch.decompose_reduction(block, tile[0])
    loops = _own_loops(sch, init, at)
    _spread(sch, loops[: len(loops) - vector_loops], loops[len(loops) - vector_loops :])
    loops, nest = _own_loops(sch, epilogue, at), nest_of(sch, epilogue)
    rows, lanes = loops[: max(len(loops) - lane_loops, 0)], loops[-lane_loops:]
    if nest and rows:
        width = _extent(sch, lanes)
        if stride(nest.output, lanes[-1]) not in (0, 1):  # the result is transposed
            with suppress(ScheduleError):
                sch.reorder(*lanes, *rows)
            rows, lanes = [], loops
        elif stride(nest.output, rows[-1]) == width < 16:
            rows, lanes = [], loops
    _spread(sch, rows, lanes)


def _fuse_epilogue(
    sch: Schedule, block: BlockHandle, at: LoopHandle, decider: Decider, fuse: bool
) -> BlockHandle | None:
    epilogue = epilogue_of(sch, block)
    if epilogue is None or not decider.pick("fuse_epilogue", fuse, [False, True]):
        return None
    try:
        sch.reverse_compute_at(epilogue, at)
    except ScheduleError:
        return None
    sch.set_scope(block, 0, "register")
    return epilogue


def _copy_out(sch: Schedule, block: BlockHandle, at: LoopHandle) -> BlockHandle:
    copy = sch.cache_write(block, 0, "register")
    sch.reverse_compute_at(copy, at)
    return copy


def _extent(sch: Schedule, loops: Sequence[LoopHandle]) -> int:
    return math.prod(sch.get(loop).typical or 1 for loop in loops)


def _own_loops(sch: Schedule, block: BlockHandle, below: LoopHandle) -> list[LoopHandle]:
    loops = sch.get_loops(block)
    return loops[loops.index(below) + 1 :]


def _spread(sch: Schedule, unrolled: Sequence[LoopHandle], vectorized: Sequence[LoopHandle]) -> None:
    for loop in unrolled:
        sch.unroll(loop)
    for loop in reversed(vectorized):
        sch.vectorize(loop)


def spread_copy(sch: Schedule, copy: BlockHandle, below: LoopHandle, lanes: int = 16) -> None:
    """Unrolls a copy into registers, with vectors along whichever loops read adjacent elements."""
    loops, nest = _own_loops(sch, copy, below), nest_of(sch, copy)
    assert nest is not None
    steps = {loop: stride(nest.store.value, loop) for loop in loops}
    # A loop whose stride along the last axis varies, as under a division, still reads near its neighbours.
    last = loads(nest.store.value)[-1].indices[-1].variables
    along, length = [loop for loop in loops if steps[loop] is None and loop.var in last], 1
    while length < lanes and (following := [loop for loop in loops if steps[loop] == length and loop not in along]):
        # Where windows overlap, the innermost of the loops runs along the window.
        if (
            along
            and any(following[-1].var in test.variables for test in conditions_of(nest.store.value))
            and not _fused(nest, along)
        ):
            break
        along.append(following[-1])
        length *= nest.extents[following[-1]]
    _spread(sch, [loop for loop in loops if loop not in along], along)


def _fused(nest: Nest, along: Sequence[LoopHandle]) -> bool:
    """Whether the border already cuts through these lanes."""
    return any(loop.var in test.variables for loop in along for test in conditions_of(nest.store.value))
