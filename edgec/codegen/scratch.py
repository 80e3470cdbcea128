"""Places a kernel's own buffers: the smallest on the stack, the rest in its part of the workspace."""

from __future__ import annotations

from edgec.errors import ProgramError
from edgec.ir.binary import ALIGNMENT
from edgec.ir.expr import Buffer
from edgec.ir.sizes import UNBOUNDED
from edgec.ir.stmt import Allocate, Loop, Seq, Stmt
from edgec.ir.visit import buffers_read, buffers_written, children

MOST_STACK_BYTES = 128


class Scratch:
    """Shared buffers come first; each task of a parallel loop then has `task_bytes` of its own."""

    def __init__(self, body: Stmt) -> None:
        self.offsets: dict[Buffer, int] = {}
        self.in_task: set[Buffer] = set()
        self.shared_bytes = self.task_bytes = 0
        self._place(body, 0, in_task=False)

    def total_bytes(self, tasks: int) -> int:
        return self.shared_bytes + tasks * self.task_bytes

    def overlap(self, a: Buffer, b: Buffer) -> bool:
        """Whether they may share bytes."""
        if a not in self.offsets or b not in self.offsets or (a in self.in_task) != (b in self.in_task):
            return a is b
        return self.offsets[a] < self.offsets[b] + b.nbytes and self.offsets[b] < self.offsets[a] + a.nbytes

    def _place(self, stmt: Stmt, base: int, in_task: bool) -> None:
        if isinstance(stmt, Loop) and stmt.kind == "parallel" and not in_task:
            base, in_task = 0, True
        if not isinstance(stmt, Allocate):
            for child in children(stmt):
                self._place(child, base, in_task)
            return
        steps = stmt.body.stmts if isinstance(stmt.body, Seq) else (stmt.body,)
        own = {buffer for buffer in stmt.buffers if buffer.scope != "register" and buffer.nbytes > MOST_STACK_BYTES}
        for buffer in (buffer for buffer in own if buffer.nbytes >= UNBOUNDED and not buffer.is_fixed):
            raise ProgramError(
                f"{buffer.name} needs room for its largest shape, and {buffer.shape} is too open. Give its sizes a max."
            )
        used = [[b for b in (*buffers_written(step), *buffers_read(step)) if b in own] if own else [] for step in steps]
        last_use = {buffer: index for index, buffers in enumerate(used) for buffer in buffers}
        live: dict[Buffer, tuple[int, int]] = {}
        for index, step in enumerate(steps):
            for buffer in used[index]:
                if buffer not in live:
                    live[buffer] = _first_gap(sorted(live.values()), base, -(-buffer.nbytes // ALIGNMENT) * ALIGNMENT)
                    self.offsets[buffer] = live[buffer][0]
                    self.in_task |= {buffer} if in_task else set()
            top = max((end for _, end in live.values()), default=base)
            if in_task:
                self.task_bytes = max(self.task_bytes, top)
            else:
                self.shared_bytes = max(self.shared_bytes, top)
            self._place(step, top, in_task)
            live = {buffer: place for buffer, place in live.items() if last_use[buffer] > index}


def _first_gap(taken: list[tuple[int, int]], start: int, size: int) -> tuple[int, int]:
    for begin, end in taken:
        if start + size <= begin:
            break
        start = end
    return start, start + size
