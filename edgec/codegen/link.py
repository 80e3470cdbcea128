"""Joins kernels, constants and the entry points that call them into a library."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from edgec.analysis.dependences import is_self_contained
from edgec.analysis.sites import Context
from edgec.codegen.constant_pool import ConstantPool
from edgec.codegen.entries import EntryWriter
from edgec.codegen.kernel import Kernel
from edgec.codegen.workers import compile_object
from edgec.ir.binary import Binary, Entry, Layer, ObjectFile, Port, size_port
from edgec.ir.calls import Address, EntryPlan, KernelCall
from edgec.ir.dtypes import INT8, INT32, DType
from edgec.ir.expr import Buffer, Call
from edgec.ir.packed import pack
from edgec.ir.sizes import Size, largest, least, product, reach, row_gaps
from edgec.ir.specializing import sizes_of
from edgec.ir.stmt import If, PrimFunc, Store
from edgec.ir.visit import blocks, buffers_read, buffers_written, subexpressions
from edgec.target import Target

_compile_callers = lru_cache(maxsize=16)(compile_object)  # entries and probes, which a workload's trials share


def link(
    name: str,
    target: Target,
    kernels: Sequence[Kernel],
    plans: Sequence[EntryPlan],
    objects: Sequence[bytes] | None = None,
) -> Binary:
    """`objects` are the kernels' own, where the caller has compiled them already."""
    if objects is None:
        with ThreadPoolExecutor() as threads:
            objects = list(threads.map(lambda kernel: compile_object(kernel.llvm_ir, target), kernels))
    files = [ObjectFile(f"{kernel.symbol}.o", content) for kernel, content in zip(kernels, objects, strict=True)]
    depths = [
        sum(map(target.isa.frame_bytes, (content, *kernel.user_objects)))
        for kernel, content in zip(kernels, objects, strict=True)
    ]
    # A model's entries share their constants. Kernels keep theirs apart, for a linker to drop those that are unused.
    is_model = plans[0].entry.name == name
    pools = [ConstantPool(f"{plan.entry.name}_constants") for plan in plans]
    entries, probes, done = [], [], dict[tuple[int, ...], list[int]]()
    for plan, pool in zip(plans, pools[:1] * len(plans) if is_model else pools, strict=True):
        writer = EntryWriter(
            plan, kernels, pack_constants(pool, kernels, plan.calls, done if is_model else {}), pool.symbol
        )
        code = _compile_callers(target.isa.print(writer.public_functions(pool)), target)
        files.append(ObjectFile(f"{plan.entry.name}_run.o", code))
        is_whole = pool and (plan is plans[-1] or not is_model)
        files += [ObjectFile(f"{pool.symbol}.o", pool.object_file())] if is_whole else []
        own = max(
            target.isa.frame_bytes(code, f".text.{plan.entry.name}_{suffix}")
            for suffix in ("run", "run_parallel", "reset")
        )
        entries.append(
            replace(plan.entry, stack_bytes=own + max((depths[call.kernel] for call in plan.calls), default=0))
        )
        probes.append(writer)
    users = dict.fromkeys(content for kernel in kernels for content in kernel.user_objects)
    files += [ObjectFile(f"{name}_user{index}.o", content, from_user=True) for index, content in enumerate(users)]
    features = target.isa.needed_features(file.content for file in files)
    probe_object = ObjectFile(
        f"{name}_probes.o", _compile_callers(target.isa.print(EntryWriter.probes(probes)), target)
    )
    return Binary(name, target.name, features, tuple(entries), tuple(files), probe_object)


def pack_constants(
    pool: ConstantPool, kernels: Sequence[Kernel], calls: Sequence[KernelCall], done: dict[tuple[int, ...], list[int]]
) -> list[list[int]]:
    """For each call, where in the pool its packed constants are."""
    places = []
    for call in calls:
        key = (call.kernel, *map(id, call.constants.values()))  # the steps of a recurrent layer share their arrays
        if key not in done:
            packer = kernels[call.kernel].packer
            arrays = zip(packer.pack(call.constants), packer.results, strict=True)
            done[key] = [pool.add(_stored(np.asarray(array, buffer.dtype), buffer.bits)) for array, buffer in arrays]
        places.append(done[key])
    return places


def _stored(array: NDArray[Any], bits: int) -> memoryview:
    """A view: one layer's weights may be most of the compiler's memory."""
    return np.ravel(pack(array, bits) if bits else array).view(np.uint8).data


def plan_program(program: PrimFunc, kernel: Kernel, name: str, threads: int = 1, index: int = 0) -> EntryPlan:
    """An entry that is one call of `kernels[index]`, with the program's parameters as its ports."""
    ports, declared = ports_of(program), [buffer for buffer in program.params if buffer.scope != "constant"]
    macs, operand_dtype = _multiplies(program)
    layer = Layer(program.name, ("kernel",), kernel.symbol, macs, operand_dtype, kernel.instruction)
    parallel_bytes = kernel.parallel_scratch_bytes if threads > 1 else 0
    entry = Entry(
        name, tuple(ports), kernel.scratch_bytes, 0, 0, threads, parallel_bytes, (layer,), _requirements(declared)
    )
    arguments = tuple(Address("port", port=position) for position in range(len(declared)))
    return EntryPlan(entry, [KernelCall(index, arguments, dict(program.constants))])


def ports_of(program: PrimFunc) -> list[Port]:
    """The sizes that are not declared parameters follow those that are."""
    sizes = {size.name: size for size in sizes_of(program)}
    declared = [
        Port(b.name, b.shape, b.dtype, _access(program, b), strides=b.layout, by_value=b.by_value)
        for b in program.params
        if b.scope != "constant"
    ]
    declared = [replace(port, size=sizes.pop(port.name, None)) for port in declared]
    return [*declared, *map(size_port, sizes.values())]


def _requirements(parameters: Sequence[Buffer]) -> tuple[Size, ...]:
    """No extent is negative, no rows overlap, and every element has a 32-bit index."""
    found: list[Size] = []
    for buffer in parameters:
        found += [*buffer.shape, *(row_gaps(buffer.shape, buffer.layout) if buffer.layout else ())]
        found += [INT32.limits[1] - size for size in (*buffer.strides, reach(buffer.shape, buffer.layout))]
    return tuple(dict.fromkeys(size for size in found if least(size) < 0))


def _access(program: PrimFunc, buffer: Buffer) -> Literal["read", "write", "update"]:
    if buffer not in buffers_written(program.body):
        return "read"
    is_overwritten = buffer not in buffers_read(program.body) or is_self_contained(program.body, Context(), buffer)
    return "write" if is_overwritten else "update"


def _multiplies(program: PrimFunc) -> tuple[Size, DType]:
    """The multiply-accumulates in the program's sums, and the type whose peak they count against."""
    counts: dict[DType, Size] = {}
    for block in blocks(program.body.then if isinstance(program.body, If) else program.body):
        if isinstance(store := block.body, Store) and any(it.kind == "reduce" for it in block.iterators):
            nodes = subexpressions(store.value)
            if any(isinstance(n, Call) and n.op == "mul" and all(a.reads_memory for a in n.args) for n in nodes):
                dtype = store.buffer.dtype if store.buffer.dtype.is_float else INT8
                counts[dtype] = counts.get(dtype, 0) + product(it.stop - it.start for it in block.iterators)
    return sum(counts.values()), max(counts, key=lambda dtype: largest(counts[dtype]), default=INT8)
