"""Joins kernels for a GPU into a library: their PTX, their constants, and host code that calls the CUDA driver."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from edgec.codegen.constant_pool import ConstantPool
from edgec.codegen.gpu.kernel import GpuKernel
from edgec.codegen.kernel import Kernel
from edgec.codegen.link import pack_constants
from edgec.codegen.workers import compile_for_host
from edgec.errors import UsageError
from edgec.ir.binary import ALIGNMENT, Binary, Entry, ObjectFile
from edgec.ir.calls import Address, EntryPlan
from edgec.ir.dtypes import INT32, INT64
from edgec.ir.gpu import GpuCode, GpuEntry, GpuLayer
from edgec.target import Target
from edgec.vector_ir.function import Function, Module
from edgec.vector_ir.nodes import Access, Pointer, Value

_SLOT = 8
_CAPTURE_THIS_THREAD = 1  # CU_STREAM_CAPTURE_MODE_THREAD_LOCAL


def link_for_gpu(
    name: str, target: Target, host: str, kernels: Sequence[Kernel], plans: Sequence[EntryPlan], ptx: Sequence[bytes]
) -> Binary:
    constants, texts = ConstantPool(f"{name}_constants"), ConstantPool(f"{name}_ptx")
    entries, launched, done = [], [], dict[tuple[int, ...], list[int]]()
    for plan in plans:
        is_straight = plan.flow is None or list(plan.flow) == list(range(len(plan.calls)))
        if plan.entry.takes_values or plan.counters or not is_straight:
            raise UsageError(
                f"{name} has sizes, branches or loops that are decided at run time, and code for a GPU cannot yet. "
                "Fix the shapes, or compile it for the CPU."
            )
        status = plan.entry.workspace_bytes + -plan.entry.workspace_bytes % ALIGNMENT
        layers, may_fail = [], any(kernels[call.kernel].may_fail for call in plan.calls)
        for call, places in zip(plan.calls, pack_constants(constants, kernels, plan.calls, done), strict=True):
            kernel = kernels[call.kernel]
            assert isinstance(kernel, GpuKernel)
            rest = Address("workspace", call.scratch), Address("workspace", status)
            layers.append(GpuLayer(call.kernel, kernel.launches, (*call.arguments, *places, *rest)))
        initial = constants.add(plan.initial_state.ljust(plan.entry.state_bytes, b"\0"))
        launched.append(GpuEntry(tuple(layers), status if may_fail else None, initial))
        entries.append(replace(plan.entry, workspace_bytes=status + ALIGNMENT * may_fail))
    code = GpuCode(host, tuple(text.decode() for text in ptx), constants.content(), tuple(launched))
    launcher = _Launcher(code, constants.symbol)
    launcher.load(name, texts)
    for entry, own in zip(entries, launched, strict=True):
        launcher.entry(entry, own)
    files = [ObjectFile(f"{name}_run.o", compile_for_host(launcher.module, host))]
    files += [ObjectFile(f"{pool.symbol}.o", pool.object_file(host)) for pool in (texts, constants)]
    return Binary(name, target.name, frozenset(), tuple(entries), tuple(files), gpu=code)


class _Calls:
    """A public function that calls the driver until a call fails, and returns that call's status."""

    def __init__(self, module: Module, symbol: str, count: int) -> None:
        self.given = [Pointer("argument") for _ in range(count)]
        self.function = Function(module, symbol, self.given, "public")
        self.status = self.function.constant(INT32, 0)

    def driver(self, symbol: str, *arguments: Value | int) -> Value:
        function = self.function
        function.imported.add(symbol)
        values = (function.constant(INT32, each) if isinstance(each, int) else each for each in arguments)
        return function.call(function.address_of(symbol), *values, result=INT32)

    def when(self, flag: Value, call: Callable[[], Value]) -> Value:
        return self.function.branch(flag, lambda: [call()], lambda: [self.status])[0]

    def then(self, symbol: str, *arguments: Value | int) -> None:
        self.status = self.when(self.function.scalar("eq", self.status, 0), partial(self.driver, symbol, *arguments))

    def keep_first(self, status: Value) -> None:
        self.status = self.function.scalar("select", self.function.scalar("eq", self.status, 0), status, self.status)

    def slot(self, array: Value, index: int) -> Value:
        return self.function.advance(array, _SLOT * index)

    def read(self, array: Value, index: int = 0) -> Value:
        return self.function.add(Pointer("load", (self.slot(array, index),), Access()))

    def size(self, count: int) -> Value:
        return self.function.constant(INT64, count)

    def finish(self) -> None:
        self.function.finish(self.status)


class _Launcher:
    def __init__(self, code: GpuCode, constants: str) -> None:
        self.code, self.constants, self.module = code, constants, Module()
        self.slots = {key: index for index, key in enumerate(code.functions, 1 + len(code.modules))}

    def load(self, name: str, texts: ConstantPool) -> None:
        calls, code = _Calls(self.module, f"{name}_load", 3), self.code
        function, (context, constants, stream) = calls.function, calls.given

        def text(content: str) -> Value:
            return function.advance(function.address_of(texts.symbol), texts.add(content.encode() + b"\0"))

        for index in range(1 + len(code.modules)):
            function.store(calls.slot(context, index), Pointer("constant") if index else constants)
        for index, ptx in enumerate(code.modules, 1):
            calls.then("cuModuleLoadData", calls.slot(context, index), text(ptx))
        for (module, symbol), index in self.slots.items():
            calls.then("cuModuleGetFunction", calls.slot(context, index), calls.read(context, 1 + module), text(symbol))
        if code.constants:
            source = function.address_of(self.constants)
            calls.then("cuMemcpyHtoDAsync_v2", constants, source, calls.size(len(code.constants)), stream)
        calls.finish()

        calls = _Calls(self.module, f"{name}_unload", 1)
        for index in range(1, 1 + len(code.modules)):
            loaded = calls.read(calls.given[0], index)
            is_loaded = calls.function.scalar("ne", loaded, Pointer("constant"))
            calls.keep_first(calls.when(is_loaded, partial(calls.driver, "cuModuleUnload", loaded)))
            calls.function.store(calls.slot(calls.given[0], index), Pointer("constant"))
        calls.finish()

    def entry(self, entry: Entry, own: GpuEntry) -> None:
        count = len(entry.ports) + 3 + bool(entry.state_bytes)
        self._run(_Calls(self.module, f"{entry.name}_run", count), entry, own)
        self._graph(_Calls(self.module, f"{entry.name}_graph", count + 1), entry)
        if entry.state_bytes:
            calls = _Calls(self.module, f"{entry.name}_reset", 2)
            source = calls.function.advance(calls.function.address_of(self.constants), own.initial_state)
            calls.then("cuMemcpyHtoDAsync_v2", calls.given[0], source, calls.size(entry.state_bytes), calls.given[1])
            calls.finish()

    def _run(self, calls: _Calls, entry: Entry, own: GpuEntry) -> None:
        function, (*memory, context, stream) = calls.function, calls.given
        bases, constants = {"workspace": memory[len(entry.ports)], "state": memory[-1]}, calls.read(context)
        most = max((len(layer.arguments) for layer in own.layers), default=1)
        values, pointers = function.stack_slot(_SLOT * most), function.stack_slot(_SLOT * most)
        for index in range(most):
            function.store(calls.slot(pointers, index), calls.slot(values, index))
        if own.status is not None:
            calls.then("cuMemsetD32Async", function.advance(bases["workspace"], own.status), 0, calls.size(1), stream)
        for layer in own.layers:
            for index, at in enumerate(layer.arguments):
                base = constants if isinstance(at, int) else memory[at.port] if at.base == "port" else bases[at.base]
                offset = at if isinstance(at, int) else int(at.offset)
                function.store(calls.slot(values, index), function.advance(base, offset))
            for symbol, grid, block in layer.launches:
                kernel = calls.read(context, self.slots[layer.module, symbol])
                calls.then("cuLaunchKernel", kernel, *grid, *block, 0, stream, pointers, Pointer("constant"))
        calls.finish()

    def _graph(self, calls: _Calls, entry: Entry) -> None:
        function, (*arguments, result) = calls.function, calls.given
        stream, graph = arguments[-1], function.stack_slot(_SLOT)
        function.store(graph, Pointer("constant"))
        calls.then("cuStreamBeginCapture_v2", stream, _CAPTURE_THIS_THREAD)

        def capture() -> Value:
            """A capture must end, even after a launch has failed."""
            status = function.call(function.address_of(f"{entry.name}_run"), *arguments, result=INT32)
            ended = calls.driver("cuStreamEndCapture", stream, graph)
            return function.scalar("select", function.scalar("eq", status, 0), ended, status)

        calls.status = calls.when(function.scalar("eq", calls.status, 0), capture)
        captured = calls.read(graph)
        calls.then("cuGraphInstantiateWithFlags", result, captured, calls.size(0))
        exists = function.scalar("ne", captured, Pointer("constant"))
        calls.keep_first(calls.when(exists, partial(calls.driver, "cuGraphDestroy", captured)))
        calls.finish()
