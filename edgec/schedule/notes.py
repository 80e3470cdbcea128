"""Primitives that attach notes to loops and blocks."""

from __future__ import annotations

from dataclasses import replace

from edgec.analysis.lanes import REDUCES
from edgec.errors import ScheduleError
from edgec.ir.stmt import Block, Loop, PrimFunc
from edgec.ir.visit import buffers_read
from edgec.schedule.handles import (
    BlockLike,
    BufferLike,
    LoopHandle,
    block_path,
    find_buffer,
    integer,
    loop_path,
    path_of,
)
from edgec.schedule.tree import loop_at, splice

Note = int | float | str | bool


def annotate(program: PrimFunc, block_or_loop: BlockLike | LoopHandle, ann_key: str, ann_val: Note) -> PrimFunc:
    """Attach a note to a loop or a block, for code generation or for a pass of your own.

    for i in range(8): ...      ->      for i in T.serial(8, annotations={"hot": 1}): ...
    """
    if not isinstance(ann_val, int | float | str):
        raise ScheduleError(f"an annotation's value is a number, a bool or text, not {ann_val!r}.")
    if str(ann_key).startswith("prefetch."):
        raise ScheduleError(f"the annotation {ann_key!r} is set by prefetch.")
    plain = next(kind for kind in (bool, int, float, str) if isinstance(ann_val, kind))
    return _set_note(program, block_or_loop, ann_key, plain(ann_val))


def unannotate(program: PrimFunc, block_or_loop: BlockLike | LoopHandle, ann_key: str) -> PrimFunc:
    """Take a note off again.

    for i in T.serial(8, annotations={"hot": 1}): ...       ->      for i in range(8): ...
    """
    return _set_note(program, block_or_loop, ann_key, None)


def prefetch(program: PrimFunc, block: BlockLike, buffer: BufferLike, loop: LoopHandle, distance: int = 1) -> PrimFunc:
    """At the top of each iteration of a loop, ask the cache for what it reads `distance` iterations later.

    for i in range(64):         ->      for i in T.serial(64, annotations={"prefetch.0": 2}):
        B[i] = A[i, 0]                      B[i] = A[i, 0]

    The note names the buffer by its place among those that the loop reads, so add it after moving blocks.
    """
    source, node = find_buffer(program, block, buffer, "read"), loop_at(loop_path(program, loop))
    if node not in block_path(program, block) or source not in buffers_read(node.body):
        raise ScheduleError(f"cannot prefetch {source.name} at loop {loop.name}, which is not around a read of it.")
    key = f"prefetch.{buffers_read(node.body).index(source)}"
    return _set_note(program, loop, key, integer(distance, "the distance of prefetch", 1, 1 << 16))


def _set_note(program: PrimFunc, target: BlockLike | LoopHandle, key: str, value: Note | None) -> PrimFunc:
    if not isinstance(key, str):
        raise ScheduleError(f"an annotation's key is text, not {key!r}.")
    if key == REDUCES:
        raise ScheduleError(f"the annotation {key!r} is set by vectorize_reduction, which checks the dependences.")
    if key.split(".")[0] == "intrinsic":
        raise ScheduleError(f"the annotation {key!r} is set by tensorize, which checks that the block matches.")
    path = path_of(program, target)
    node = path[-1]
    assert isinstance(node, Loop | Block)
    notes = dict(node.annotations)
    if value is not None:
        notes[key] = value
    elif notes.pop(key, None) is None:
        raise ScheduleError(f"there is no annotation {key!r} to remove. There are: {', '.join(notes) or 'none'}.")
    return splice(program, path, replace(node, annotations=notes))
