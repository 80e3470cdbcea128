"""Primitives that attach notes to loops and blocks."""

from __future__ import annotations

from dataclasses import replace

from edgec.errors import ScheduleError
from edgec.ir.stmt import Block, Loop
from edgec.ir.visit import buffers_read
from edgec.schedule.base import ScheduleBase, integer, primitive
from edgec.schedule.handles import BlockLike, BufferLike, LoopHandle
from edgec.schedule.tree import loop_at, splice

Note = int | float | str | bool


class AnnotationPrimitives(ScheduleBase):
    @primitive
    def annotate(self, block_or_loop: BlockLike | LoopHandle, ann_key: str, ann_val: Note) -> None:
        """Attach a note to a loop or a block, for code generation or for a pass of your own.

        for i in range(8): ...      ->      for i in T.serial(8, annotations={"hot": 1}): ...
        """
        if not isinstance(ann_val, int | float | str):
            raise ScheduleError(f"an annotation's value is a number, a bool or text, not {ann_val!r}.")
        if str(ann_key).startswith("prefetch."):
            raise ScheduleError(f"the annotation {ann_key!r} is set by prefetch.")
        plain = next(kind for kind in (bool, int, float, str) if isinstance(ann_val, kind))
        self._set_note(block_or_loop, ann_key, plain(ann_val))

    @primitive
    def unannotate(self, block_or_loop: BlockLike | LoopHandle, ann_key: str) -> None:
        """Take a note off again.

        for i in T.serial(8, annotations={"hot": 1}): ...       ->      for i in range(8): ...
        """
        self._set_note(block_or_loop, ann_key, None)

    @primitive
    def prefetch(self, block: BlockLike, buffer: BufferLike, loop: LoopHandle, distance: int = 1) -> None:
        """At the top of each iteration of a loop, ask the cache for what it reads `distance` iterations later.

        for i in range(64):         ->      for i in T.serial(64, annotations={"prefetch.0": 2}):
            B[i] = A[i, 0]                      B[i] = A[i, 0]

        The note names the buffer by its place among those that the loop reads, so add it after moving blocks.
        """
        source, node = self.find_buffer(block, buffer, "read"), loop_at(self.loop_path(loop))
        if node not in self.block_path(block) or source not in buffers_read(node.body):
            raise ScheduleError(f"cannot prefetch {source.name} at loop {loop.name}, which is not around a read of it.")
        key = f"prefetch.{buffers_read(node.body).index(source)}"
        self._set_note(loop, key, integer(distance, "the distance of prefetch", 1, 1 << 16))

    def _set_note(self, target: BlockLike | LoopHandle, key: str, value: Note | None) -> None:
        if not isinstance(key, str):
            raise ScheduleError(f"an annotation's key is text, not {key!r}.")
        if key.split(".")[0] == "intrinsic":
            raise ScheduleError(f"the annotation {key!r} is set by tensorize, which checks that the block matches.")
        path = self.loop_path(target) if isinstance(target, LoopHandle) else self.block_path(target)
        node = path[-1]
        assert isinstance(node, Loop | Block)
        notes = dict(node.annotations)
        if value is not None:
            notes[key] = value
        elif notes.pop(key, None) is None:
            raise ScheduleError(f"there is no annotation {key!r} to remove. There are: {', '.join(notes) or 'none'}.")
        self.update(splice(self.program, path, replace(node, annotations=notes)), same_order=True)
