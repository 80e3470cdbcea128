"""Writes `NAME_run` and its companions: checks of sizes, and calls of kernels under branches and loops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

from edgec.codegen.constant_pool import ConstantPool
from edgec.codegen.kernel import Kernel
from edgec.ir.binary import STATUS_OK, STATUS_SIZE_OUT_OF_RANGE, Entry
from edgec.ir.calls import Address, Check, Choice, EntryPlan, Flow, Remember, Repetition, walk_flow
from edgec.ir.dtypes import BOOL, INT32, INT64, UINT8
from edgec.ir.sizes import Size, SizeVariable, fold, least
from edgec.vector_ir.function import Function, Module
from edgec.vector_ir.nodes import Pointer, Value


@dataclass(frozen=True)
class EntryWriter:
    plan: EntryPlan
    kernels: Sequence[Kernel]
    constants: Sequence[Sequence[int]]  # for each call, offsets from the pool's symbol
    pool_symbol: str

    @property
    def entry(self) -> Entry:
        return self.plan.entry

    def public_functions(self, pool: ConstantPool) -> Module:
        module, everything = Module(), range(len(self.plan.calls)) if self.plan.flow is None else self.plan.flow
        self._run(module, "run", everything, parallel=False)
        if self.entry.threads > 1:
            self._run(module, "run_parallel", everything, parallel=True)
        if self.entry.state_bytes:
            self._reset(module, pool)
        return module

    @staticmethod
    def probes(writers: Sequence[EntryWriter]) -> Module:
        module = Module()
        for writer in writers:
            for index in range(len(writer.plan.calls)):
                writer._run(module, f"layer{index}", [index], parallel=False, indirect=True)
            for parallel in (False, True)[: writer.entry.threads] if writer.entry.takes_values else ():
                writer._indirect(module, "run" + "_parallel" * parallel, parallel)
        return module

    def _begin(self, module: Module, suffix: str, parallel: bool, indirect: bool) -> tuple[Function, dict[str, Value]]:
        """A function, and its arguments as `NAME_run` takes them."""
        ports = {f"port{index}": port for index, port in enumerate(self.entry.ports)}
        names = [*ports, "workspace", *["state"] * bool(self.entry.state_bytes), *["parallel_for", "pool"] * parallel]
        numbers = {name: UINT8 if port.dtype == BOOL else port.dtype for name, port in ports.items() if port.by_value}
        given = {
            n: Value("argument", numbers[n]) if n in numbers and not indirect else Pointer("argument") for n in names
        }
        function = Function(module, f"{self.entry.name}_{suffix}", list(given.values()), "public")
        return function, given | {
            name: function.load(dtype, given[name]) for name, dtype in numbers.items() if indirect
        }

    def _indirect(self, module: Module, suffix: str, parallel: bool) -> None:
        function, given = self._begin(module, f"{suffix}_indirect", parallel, indirect=True)
        function.finish(
            function.call(function.address_of(f"{self.entry.name}_{suffix}"), *given.values(), result=INT32)
        )

    def _run(self, module: Module, suffix: str, flow: Flow, parallel: bool, indirect: bool = False) -> None:
        function, given = self._begin(module, suffix, parallel, indirect)
        sizes: dict[SizeVariable, Value] = {}
        for index, port in enumerate(self.entry.ports):
            if port.by_value:  # kernels take every parameter by pointer
                number, given[f"port{index}"] = given[f"port{index}"], function.stack_slot(8)
                function.store(given[f"port{index}"], number)
                sizes |= {port.size: function.convert(number, INT64)} if port.size else {}
        ranges = [end for size in sizes for end in (size.largest - size, size - size.least)]
        for place, counter in enumerate(self.plan.counters):
            sizes[counter] = function.convert(function.load(INT32, function.advance(given["state"], 4 * place)), INT64)
            ranges += [counter, counter.largest - counter]  # a state that was never reset may hold anything
        checks = [Check((*ranges, *self.entry.requirements), STATUS_SIZE_OUT_OF_RANGE), *flow]
        function.finish(_Body(self, function, given, sizes, parallel).run(checks, function.constant(INT32, STATUS_OK)))

    def _reset(self, module: Module, pool: ConstantPool) -> None:
        function = Function(module, f"{self.entry.name}_reset", [state := Pointer("argument")], "public")
        given, zeros = len(self.plan.initial_state) // 8, self.plan.zero_bytes // 8
        for start, stop in ((0, given), (given, given + zeros)):
            if start < stop:
                with function.repeat(
                    function.constant(INT64, start), function.constant(INT64, stop), stop - start
                ) as loop:
                    word, at = function.constant(INT64, 0), function.scalar("mul", loop.counter, 8)
                    if stop == given:
                        source = function.advance(function.address_of(pool.symbol), pool.add(self.plan.initial_state))
                        word = function.load(INT64, function.advance(source, at))
                    function.store(function.advance(state, at), word)


class _Body:
    def __init__(
        self,
        writer: EntryWriter,
        function: Function,
        given: dict[str, Value],
        sizes: dict[SizeVariable, Value],
        parallel: bool,
    ) -> None:
        self.writer, self.function, self.given, self.sizes, self.parallel = writer, function, given, sizes, parallel

    def size(self, size: Size) -> Value:
        """In 64 bits, and with nothing assumed of the ranges, which may be yet to be checked."""
        function = self.function

        def apply(op: str, left: Value, right: Value) -> Value:
            if op != "floordiv":
                return function.scalar(op, left, right)
            divisor = function.scalar("max", right, 1)
            below = function.scalar("select", function.scalar("lt", left, 0), function.scalar("sub", divisor, 1), 0)
            return function.scalar("quotient", function.scalar("sub", left, below), divisor)

        def leaf(size: SizeVariable | int) -> Value:
            # A layer that is timed by itself has no branch or loop around it.
            known = None if isinstance(size, int) else self.sizes.get(size)
            return known or function.constant(INT64, least(size))

        return fold(size, leaf, apply)

    def pointer(self, address: Address) -> Value:
        base, offset = self.given[f"port{address.port}" if address.base == "port" else address.base], address.offset
        return self.function.advance(
            base, offset if isinstance(offset, int) else self.size(offset), hoist=isinstance(offset, int)
        )

    def run(self, flow: Flow, status: Value) -> Value:
        function = self.function
        for place, step in enumerate(flow, 1):
            is_refused = None
            match step:
                case Check(sizes=[_, *_]):
                    is_refused = reduce(
                        partial(function.scalar, "or"), (function.scalar("lt", self.size(x), 0) for x in step.sizes)
                    )
                    refusal = function.constant(INT32, step.status)
                case Choice() | Repetition():
                    refusal = status = (
                        self._choose(step, status) if isinstance(step, Choice) else self._repeat(step, status)
                    )
                    if any(isinstance(inner, Check) for inner in walk_flow([step])):
                        is_refused = function.scalar("le", STATUS_SIZE_OUT_OF_RANGE, status)
                case Remember():
                    counter = function.advance(self.given["state"], 4 * self.writer.plan.counters.index(step.counter))
                    function.store(counter, function.convert(self.size(step.size), INT32))
                case int():
                    status = self._call(step, status)
            if is_refused:
                return function.branch(
                    is_refused, partial(self._side, (), refusal), partial(self._side, flow[place:], status)
                )[0]
        return status

    def _side(self, flow: Flow, status: Value, sizes: Sequence[Size] = ()) -> list[Value]:
        return [self.run(flow, status), *map(self.size, sizes)]

    def _choose(self, choice: Choice, status: Value) -> Value:
        ways = enumerate((choice.then, choice.otherwise))
        sides = (partial(self._side, flow, status, [pair[way] for pair in choice.sizes.values()]) for way, flow in ways)
        status, *sizes = self.function.branch(self._flag(choice.condition), *sides)
        self.sizes.update(zip(choice.sizes, sizes, strict=True))
        return status

    def _repeat(self, repetition: Repetition, status: Value) -> Value:
        function, count = self.function, self.size(repetition.count)
        with function.repeat(function.constant(INT64, 0), function.scalar("max", count, 1), 1, [status]) as loop:
            self.sizes[repetition.trip], (status,) = loop.counter, loop.carried
            flags = [function.scalar("lt", 0, count), function.scalar("lt", status, STATUS_SIZE_OUT_OF_RANGE)]
            flags += [] if repetition.condition is None else [self._flag(repetition.condition)]
            loop.going = reduce(partial(function.scalar, "and"), flags)
            loop.final = function.branch(loop.going, *(partial(self._side, x, status) for x in (repetition.body, ())))
        return loop.final[0]

    def _flag(self, condition: Address | Size) -> Value:
        if isinstance(condition, Address):
            return self.function.scalar("ne", self.function.load(UINT8, self.pointer(condition)), 0)
        return self.function.scalar("lt", 0, self.size(condition))

    def _call(self, index: int, status: Value) -> Value:
        function, writer = self.function, self.writer
        call, pool = writer.plan.calls[index], function.address_of(writer.pool_symbol)
        kernel = writer.kernels[call.kernel]
        arguments = [
            *map(self.pointer, call.arguments),
            *(function.advance(pool, at) for at in writer.constants[index]),
        ]
        arguments.append(self.pointer(Address("workspace", call.parallel_scratch if self.parallel else call.scratch)))
        arguments += [self.size(call.sizes.get(size, size)) for size in kernel.sizes]
        if kernel.is_parallel:
            arguments += [self.given.get(name, Pointer("constant")) for name in ("parallel_for", "pool")]
        result = function.call(function.address_of(kernel.symbol), *arguments, result=INT32)
        return function.scalar("or", status, result) if kernel.may_fail else status
