"""Turns a parallel loop into a task function and a call of the caller's `parallel_for`."""

from __future__ import annotations

from dataclasses import dataclass

from edgec.codegen.affine import Affine, Flag, Frame, Symbol, of_symbol
from edgec.codegen.function import Function
from edgec.codegen.statements import Emitter
from edgec.ir.stmt import Loop, Seq

_SLOT = 8


@dataclass
class Forker:
    """A task's argument is an array of slots: the status, the task count, then the bounds and all that it reads."""

    symbol: str
    threads: int
    tasks: int = 0

    def __call__(self, emitter: Emitter, loop: Loop, frame: Frame) -> None:
        function = emitter.function
        start, stop = (emitter.evaluator.affine(bound, frame.but()) for bound in (loop.start, loop.stop))
        assert start is not None and stop is not None
        values = [start, stop, *frame.values.values()]
        pointers = ["%scratch", *(name for name, _ in emitter.memory.pointers.values())]
        most = max(1, min(self.threads, stop.minus(start).bounds()[1]))
        serial = Flag(0, function.pure("icmp eq ptr %parallel_for, null", 0))
        count = function.pure(f"select i1 {serial.name}, i64 1, i64 {most}", 0)
        slots = ["i64 0", f"i64 {count}", *(f"i64 {emitter.indices.scalar(value)}" for value in values)]
        slots += [f"ptr {pointer}" for pointer in pointers]
        closure = function.stack_slot(_SLOT * len(slots))
        for index, slot in enumerate(slots):
            function.do(f"store {slot}, ptr {function.pure(f'getelementptr i64, ptr {closure}, i64 {index}', 0)}")
        self.tasks += 1
        name = f"@{self.symbol}_task{self.tasks}"
        may_fail = self._task(emitter, name, loop, frame, values, most)
        emitter.branch(
            serial,
            Seq(()),
            lambda: function.do(f"call void {name}(ptr {closure}, i32 0)"),
            lambda: function.do(f"call void %parallel_for(ptr %pool, ptr {name}, ptr {closure}, i32 {most})"),
        )
        if may_fail:
            emitter.evaluator.report(function.value(f"load i32, ptr {closure}"))

    def _task(self, parent: Emitter, name: str, loop: Loop, frame: Frame, values: list[Affine], most: int) -> bool:
        function = Function(parent.function.module, f"internal void {name}(ptr %closure, i32 %index) noinline")
        emitter, position = Emitter(function, parent.unit, None), 0

        def next_slot(kind: str) -> str:
            nonlocal position
            position += 1
            return function.value(
                f"load {kind}, ptr {function.pure(f'getelementptr i64, ptr %closure, i64 {position}')}"
            )

        count = next_slot("i64")
        start, stop, *outer = (of_symbol(Symbol(0, next_slot("i64"), *v.bounds(), v.from_data)) for v in values)
        function.do(f"%scratch = getelementptr i8, ptr {next_slot('ptr')}, i64 0")
        emitter.memory.pointers = {buffer: (next_slot("ptr"), 0) for buffer in parent.memory.pointers}
        index = function.value("zext i32 %index to i64")
        scratch = parent.unit.scratch
        emitter.task_offset = Affine(((Symbol(0, index, 0, most - 1), scratch.task_bytes),), scratch.shared_bytes)
        length = emitter.indices.scalar(stop.minus(start))
        low, high = start.bounds()[0], stop.bounds()[1]

        def share(tasks: str) -> Affine:
            part = function.value(f"sdiv i64 {function.value(f'mul i64 {length}, {tasks}')}, {count}")
            edge = function.value(f"add i64 {part}, {emitter.indices.scalar(start)}")
            return of_symbol(Symbol(0, edge, low, high, start.from_data or stop.from_data))

        first, last = share(index), share(function.value(f"add i64 {index}, 1"))
        emitter.run(loop, first, last, Frame(dict(zip(frame.values, outer, strict=True))))
        status = emitter.finish()
        if status != "0":
            failed = Flag(0, function.value(f"icmp ne i32 {status}, 0"))
            # Tasks that fail all store the same value.
            emitter.branch(failed, Seq(()), lambda: function.do(f"store volatile i32 {status}, ptr %closure"), None)
        function.do("ret void")
        return status != "0"
