"""Writes `NAME_run` and its companions: checks of sizes, and calls of kernels under branches and loops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

from edgec.codegen.constant_pool import ConstantPool
from edgec.codegen.kernel import Kernel
from edgec.ir.binary import STATUS_OK, STATUS_SIZE_OUT_OF_RANGE, Entry
from edgec.ir.calls import Address, Choice, Flow, KernelCall, Repetition
from edgec.ir.dtypes import BOOL, INT32, INT64, UINT8
from edgec.ir.sizes import Size, SizeVariable, fold
from edgec.vector_ir.function import Function, Module
from edgec.vector_ir.nodes import Pointer, Value


@dataclass(frozen=True)
class EntryWriter:
    entry: Entry
    kernels: Sequence[Kernel]
    calls: Sequence[KernelCall]
    constants: Sequence[Sequence[int]]  # for each call, offsets from the pool's symbol
    pool_symbol: str
    flow: Flow | None = None  # by default, each call in turn

    def public_functions(self, initial_state: bytes, pool: ConstantPool) -> Module:
        module, everything = Module(), range(len(self.calls)) if self.flow is None else self.flow
        self._run(module, "run", everything, parallel=False)
        if self.entry.threads > 1:
            self._run(module, "run_parallel", everything, parallel=True)
        if self.entry.state_bytes:
            self._reset(module, pool.add(initial_state.ljust(self.entry.state_bytes, b"\0")))
        return module

    @staticmethod
    def probes(writers: Sequence[EntryWriter]) -> Module:
        module = Module()
        for writer in writers:
            for index in range(len(writer.calls)):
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
        body = _Body(self, function, given, sizes, parallel)
        failures = [function.scalar("lt", size.largest, value) for size, value in sizes.items()]
        failures += [function.scalar("lt", value, size.least) for size, value in sizes.items()]
        failures += [function.scalar("lt", body.size(each), 0) for each in self.entry.requirements]
        ok = function.constant(INT32, STATUS_OK)
        if not failures:
            return function.finish(body.run(flow, ok))
        refusal = function.constant(INT32, STATUS_SIZE_OUT_OF_RANGE)
        is_bad = reduce(partial(function.scalar, "or"), failures)
        function.finish(*function.branch(is_bad, lambda: [refusal], lambda: [body.run(flow, ok)]))

    def _reset(self, module: Module, initial: int) -> None:
        function = Function(module, f"{self.entry.name}_reset", [state := Pointer("argument")], "public")
        source, size = function.advance(function.address_of(self.pool_symbol), initial), self.entry.state_bytes
        with function.repeat(function.constant(INT64, 0), function.constant(INT64, size), size) as loop:
            byte = function.load(UINT8, function.advance(source, loop.counter))
            function.store(function.advance(state, loop.counter), byte)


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

        return fold(size, lambda x: function.constant(INT64, x) if isinstance(x, int) else self.sizes[x], apply)

    def pointer(self, address: Address) -> Value:
        base, offset = self.given[f"port{address.port}" if address.base == "port" else address.base], address.offset
        return self.function.advance(
            base, offset if isinstance(offset, int) else self.size(offset), hoist=isinstance(offset, int)
        )

    def run(self, flow: Flow, status: Value) -> Value:
        function = self.function
        for step in flow:
            if isinstance(step, Choice):
                sides = (partial(self._side, side, status) for side in (step.then, step.otherwise))
                (status,) = function.branch(self._flag(step.condition), *sides)
            elif isinstance(step, Repetition):
                endless = function.constant(INT64, 0), function.constant(INT64, INT64.limits[1])
                with function.repeat(*endless, 1, [status]) as loop:
                    loop.going, sides = (
                        self._flag(step.condition),
                        (partial(self._side, each, loop.carried[0]) for each in (step.body, ())),
                    )
                    loop.final = function.branch(loop.going, *sides)
                (status,) = loop.final
            else:
                status = self._call(step, status)
        return status

    def _side(self, flow: Flow, status: Value) -> list[Value]:
        return [self.run(flow, status)]

    def _flag(self, condition: Address | Size) -> Value:
        if isinstance(condition, Address):
            return self.function.scalar("ne", self.function.load(UINT8, self.pointer(condition)), 0)
        return self.function.scalar("lt", 0, self.size(condition))

    def _call(self, index: int, status: Value) -> Value:
        function, writer = self.function, self.writer
        call, pool = writer.calls[index], function.address_of(writer.pool_symbol)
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
