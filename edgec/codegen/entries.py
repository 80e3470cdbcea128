"""Writes `NAME_run` and its companions: calls of kernels, and nothing else."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from edgec.codegen.constant_pool import ConstantPool
from edgec.codegen.function import Function, Module
from edgec.codegen.kernel import Kernel
from edgec.ir.binary import Entry
from edgec.ir.calls import Address, KernelCall


@dataclass(frozen=True)
class EntryWriter:
    entry: Entry
    kernels: Sequence[Kernel]
    calls: Sequence[KernelCall]
    constants: Sequence[Sequence[int]]  # for each call, offsets from the pool's symbol
    pool_symbol: str

    def public_functions(self, initial_state: bytes, pool: ConstantPool) -> str:
        module, everything = Module(), range(len(self.calls))
        self._run(module, "run", everything, parallel=False)
        if self.entry.threads > 1:
            self._run(module, "run_parallel", everything, parallel=True)
        if self.entry.state_bytes:
            self._reset(module, pool.add(initial_state.ljust(self.entry.state_bytes, b"\0")))
        return module.text()

    @staticmethod
    def probes(writers: Sequence[EntryWriter]) -> str:
        module = Module()
        for writer in writers:
            for index in range(len(writer.calls)):
                writer._run(module, f"layer{index}", [index], parallel=False)
        return module.text()

    def _constant(self, function: Function, offset: int) -> str:
        symbol = self.pool_symbol
        function.module.declarations[symbol] = f"@{symbol} = external hidden constant [0 x i8], align 64"
        return function.value(f"getelementptr i8, ptr @{symbol}, i64 {offset}")

    def _run(self, module: Module, suffix: str, layers: Sequence[int], parallel: bool) -> None:
        names = [*(f"port{index}" for index in range(len(self.entry.ports))), "workspace"]
        names += ["state"] * bool(self.entry.state_bytes) + ["parallel_for", "pool"] * parallel
        function = Function(module, f"i32 @{self.entry.name}_{suffix}({', '.join(f'ptr %{name}' for name in names)})")

        def pointer(address: Address) -> str:
            base = f"port{address.port}" if address.base == "port" else address.base
            return function.value(f"getelementptr i8, ptr %{base}, i64 {address.offset}")

        status = "0"
        for index in layers:
            call = self.calls[index]
            kernel = self.kernels[call.kernel]
            arguments = [*map(pointer, call.arguments), *(self._constant(function, at) for at in self.constants[index])]
            arguments.append(pointer(Address("workspace", call.parallel_scratch if parallel else call.scratch)))
            if kernel.is_parallel:
                arguments += ["%parallel_for", "%pool"] if parallel else ["null", "null"]
            kinds = ", ".join(["ptr"] * len(arguments))
            module.declarations[kernel.symbol] = f"declare hidden i32 @{kernel.symbol}({kinds})"
            result = function.value(f"notail call i32 @{kernel.symbol}({', '.join(f'ptr {a}' for a in arguments)})")
            status = function.value(f"or i32 {status}, {result}") if kernel.may_fail else status
        function.do(f"ret i32 {status}")

    def _reset(self, module: Module, initial: int) -> None:
        function = Function(module, f"void @{self.entry.name}_reset(ptr %state)")
        source = self._constant(function, initial)
        function.do("br label %copy")
        function.start_block("copy")
        function.do("%at = phi i64 [0, %entry], [%next, %copy]")
        byte = function.value(f"load i8, ptr {function.value(f'getelementptr i8, ptr {source}, i64 %at')}")
        function.do(f"store i8 {byte}, ptr {function.value('getelementptr i8, ptr %state, i64 %at')}")
        function.do("%next = add i64 %at, 1")
        function.do(f"br i1 {function.value(f'icmp ne i64 %next, {self.entry.state_bytes}')}, label %copy, label %done")
        function.start_block("done")
        function.do("ret void")
