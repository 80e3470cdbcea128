"""Primitives that attach notes to loops and blocks."""

from __future__ import annotations

from dataclasses import replace

from edgec.errors import ScheduleError
from edgec.ir.stmt import Block, Loop
from edgec.schedule.base import Sampled, ScheduleBase, primitive
from edgec.schedule.handles import BlockLike, LoopHandle
from edgec.schedule.tree import splice

Note = int | float | str | bool


class AnnotationPrimitives(ScheduleBase):
    @primitive
    def annotate(self, block_or_loop: BlockLike | LoopHandle, ann_key: str, ann_val: Note) -> None:
        """Attach a note to a loop or a block, for code generation or for a pass of your own.

        for i in range(8): ...      ->      for i in T.serial(8, annotations={"hot": 1}): ...
        """
        if not isinstance(ann_val, int | float | str):
            raise ScheduleError(f"an annotation's value is a number, a bool or text, not {ann_val!r}.")
        self._set_note(block_or_loop, ann_key, int(ann_val) if type(ann_val) is Sampled else ann_val)

    @primitive
    def unannotate(self, block_or_loop: BlockLike | LoopHandle, ann_key: str) -> None:
        """Take a note off again.

        for i in T.serial(8, annotations={"hot": 1}): ...       ->      for i in range(8): ...
        """
        self._set_note(block_or_loop, ann_key, None)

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
