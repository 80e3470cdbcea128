"""Turns a parallel loop into a task function and a call of the caller's `parallel_for`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import count

from edgec.codegen.affine import Affine, Frame, Symbol, of_symbol
from edgec.codegen.statements import Emitter
from edgec.ir.dtypes import INT32, INT64
from edgec.ir.stmt import Loop, Seq
from edgec.vector_ir.function import Function, Module
from edgec.vector_ir.nodes import Access, Pointer, Value

_SLOT = 8


@dataclass
class Forker:
    """A task's argument is an array of slots: the status, the task count, then the bounds and all that it reads."""

    module: Module
    threads: int
    parallel_for: Value
    pool: Value
    tasks: int = 0

    def __call__(self, emitter: Emitter, loop: Loop, frame: Frame) -> None:
        function = emitter.function
        start, stop = (emitter.evaluator.affine(bound, frame.but()) for bound in (loop.start, loop.stop))
        assert start is not None and stop is not None
        values = [start, stop, *frame.values.values()]
        most = max(1, min(self.threads, stop.minus(start).bounds()[1]))
        serial = function.scalar("eq", self.parallel_for, Pointer("constant"))
        slots = [function.constant(INT64, 0), function.scalar("select", serial, 1, most)]
        slots += [*map(emitter.indices.scalar, values), emitter.scratch, *emitter.memory.pointers.values()]
        closure = function.stack_slot(_SLOT * len(slots))
        for index, slot in enumerate(slots):
            function.store(function.advance(closure, _SLOT * index), slot)
        self.tasks += 1
        task = function.address_of(f"{function.symbol}_task{self.tasks}")
        may_fail = self._task(emitter, task.detail, loop, frame, values, most)
        emitter.branch(
            serial,
            Seq(()),
            lambda: function.call(task, closure, function.constant(INT32, 0)),
            lambda: function.call(self.parallel_for, self.pool, task, closure, function.constant(INT32, most)),
        )
        if may_fail:
            emitter.evaluator.report(function.load(INT32, closure))

    def _task(self, parent: Emitter, symbol: str, loop: Loop, frame: Frame, values: list[Affine], most: int) -> bool:
        closure, number = Pointer("argument"), Value("argument", INT32)
        function = Function(self.module, symbol, [closure, number], "internal")
        slots = (function.advance(closure, offset) for offset in count(_SLOT, _SLOT))

        def next_pointer() -> Value:
            return function.add(Pointer("load", (next(slots),), Access()))

        tasks, index = function.load(INT64, next(slots)), function.convert(number, INT64)
        start, stop, *outer = (
            of_symbol(Symbol(function.load(INT64, next(slots)), *v.bounds(), v.from_data)) for v in values
        )
        emitter, scratch = Emitter(function, parent.unit, next_pointer(), None), parent.unit.scratch
        emitter.memory.pointers = {buffer: next_pointer() for buffer in parent.memory.pointers}
        emitter.task_offset = Affine(((Symbol(index, 0, most - 1), scratch.task_bytes),), scratch.shared_bytes)
        emitter.evaluator.checked = dict(parent.evaluator.checked)
        emitter.shared_loop = loop, most
        length = emitter.indices.scalar(stop.minus(start))

        def share(before: Value) -> Affine:
            part = function.scalar("quotient", function.scalar("mul", length, before), tasks)
            edge = function.scalar("add", part, emitter.indices.scalar(start))
            return of_symbol(Symbol(edge, start.bounds()[0], stop.bounds()[1], start.from_data or stop.from_data))

        first, last = share(index), share(function.scalar("add", index, 1))
        emitter.run(loop, first, last, Frame(dict(zip(frame.values, outer, strict=True))))
        if status := emitter.status():
            # Tasks that fail all store the same value.
            fail = partial(function.store, closure, status, access=Access(pinned=True))
            emitter.branch(function.scalar("ne", status, 0), Seq(()), fail, None)
        function.finish(None)
        return bool(status)
