"""Primitives that give loops to a GPU's threads, and arrange its shared memory. On a CPU they are harmless."""

from __future__ import annotations

from dataclasses import replace

from edgec.errors import ScheduleError
from edgec.ir.gpu import BLOCK_AXES, STAGES, SWIZZLE, THREAD, THREAD_AXES
from edgec.ir.stmt import PrimFunc
from edgec.ir.visit import buffers_written
from edgec.schedule.handles import BlockLike, LoopHandle, block_of, integer, loop_path
from edgec.schedule.notes import annotate
from edgec.schedule.ordering import parallel
from edgec.schedule.tree import loop_at, parts_of, splice


def bind(program: PrimFunc, loop: LoopHandle, thread_axis: str) -> PrimFunc:
    """Give each iteration of a loop to a block or a thread of a GPU. None may touch an element that another writes.

    for i in range(64): ...     ->      for i in T.parallel(64, annotations={"thread": "threadIdx.x"}): ...

    The axes are "blockIdx.x" to "threadIdx.z". The loops of a copy into "shared" scope may take the axes of the loops
    around it again, so that the threads fill it together. Barriers are placed for you.
    """
    if thread_axis not in (*BLOCK_AXES, *THREAD_AXES):
        raise ScheduleError(f"cannot bind to {thread_axis!r}. The axes are {', '.join(BLOCK_AXES + THREAD_AXES)}.")
    path = loop_path(program, loop)
    node = loop_at(path)
    if node.start.reads_memory or node.stop.reads_memory:
        raise ScheduleError(f"cannot bind loop {loop.name}, whose bounds depend on data. Bind a loop around it.")
    return parallel(splice(program, path, replace(node, annotations={**node.annotations, THREAD: thread_axis})), loop)


def swizzle(program: PrimFunc, block: BlockLike) -> PrimFunc:
    """Permute the 16-byte chunks in each row of a block's shared result, so that eight rows lie in eight banks.

    A_shared[i, k] = A[i, k]        ->      A_shared[i, (k // 8 ^ i % 8) * 8 + k % 8] = A[i, k]

    Lowering does it, once the buffer has shrunk to a tile. Rows that are not a power of two of chunks stay as they are.
    """
    node = block_of(program, block)
    if {buffer.scope for buffer in buffers_written(node)} != {"shared"}:
        raise ScheduleError(f'cannot swizzle the result of block {node.name}. Give it the scope "shared" first.')
    return annotate(program, block, SWIZZLE, True)


def pipeline(program: PrimFunc, loop: LoopHandle, stages: int = 2) -> PrimFunc:
    """Fill a loop's shared buffers `stages - 1` iterations ahead of their use, in `stages` copies of them.

    for k in range(8):          ->      fill(0)                     # pipeline(k, 2)
        fill(k)                         for k in range(8):
        use(k)                              fill(k + 1)
                                            use(k)

    Lowering does it, and refuses unless the loop starts with copies of what it does not write.
    """
    node = loop_at(loop_path(program, loop))
    if node.kind != "serial" or not any(buffer.scope == "shared" for buffer in parts_of(node.body)[0]):
        raise ScheduleError(
            f"cannot pipeline loop {loop.name}: it must be a plain loop, with a copy into shared scope computed at it."
        )
    return annotate(program, loop, STAGES, integer(stages, "the number of stages", 1, 8))
