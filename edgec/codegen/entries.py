"""Writes `NAME_run` and its companions: calls of kernels, and nothing else."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from edgec.codegen.constant_pool import ConstantPool
from edgec.codegen.kernel import Kernel
from edgec.ir.binary import Entry
from edgec.ir.calls import Address, KernelCall
from edgec.ir.dtypes import INT32, INT64, UINT8
from edgec.vector_ir.function import Function, Module
from edgec.vector_ir.nodes import Pointer, Value


@dataclass(frozen=True)
class EntryWriter:
    entry: Entry
    kernels: Sequence[Kernel]
    calls: Sequence[KernelCall]
    constants: Sequence[Sequence[int]]  # for each call, offsets from the pool's symbol
    pool_symbol: str

    def public_functions(self, initial_state: bytes, pool: ConstantPool) -> Module:
        module, everything = Module(), range(len(self.calls))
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
                writer._run(module, f"layer{index}", [index], parallel=False)
        return module

    def _run(self, module: Module, suffix: str, layers: Sequence[int], parallel: bool) -> None:
        names = [*(f"port{index}" for index in range(len(self.entry.ports))), "workspace"]
        names += ["state"] * bool(self.entry.state_bytes) + ["parallel_for", "pool"] * parallel
        given = {name: Pointer("argument") for name in names}
        function = Function(module, f"{self.entry.name}_{suffix}", list(given.values()), "public")

        def pointer(address: Address) -> Value:
            base = f"port{address.port}" if address.base == "port" else address.base
            return function.advance(given[base], address.offset)

        status, pool = function.constant(INT32, 0), function.address_of(self.pool_symbol)
        for index in layers:
            call = self.calls[index]
            kernel = self.kernels[call.kernel]
            arguments = [*map(pointer, call.arguments), *(function.advance(pool, at) for at in self.constants[index])]
            arguments.append(pointer(Address("workspace", call.parallel_scratch if parallel else call.scratch)))
            if kernel.is_parallel:
                arguments += [given.get(name, Pointer("constant")) for name in ("parallel_for", "pool")]
            result = function.call(function.address_of(kernel.symbol), *arguments, result=INT32)
            status = function.scalar("or", status, result) if kernel.may_fail else status
        function.finish(status)

    def _reset(self, module: Module, initial: int) -> None:
        function = Function(module, f"{self.entry.name}_reset", [state := Pointer("argument")], "public")
        source, size = function.advance(function.address_of(self.pool_symbol), initial), self.entry.state_bytes
        with function.repeat(function.constant(INT64, 0), function.constant(INT64, size), size) as loop:
            byte = function.load(UINT8, function.advance(source, loop.counter))
            function.store(function.advance(state, loop.counter), byte)
