"""Joins kernels, constants and the entry points that call them into a library."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from edgec.analysis.dependences import is_self_contained
from edgec.analysis.sites import Context
from edgec.codegen.constant_pool import ConstantPool
from edgec.codegen.entries import EntryWriter
from edgec.codegen.kernel import Kernel, lower
from edgec.codegen.workers import compile_object
from edgec.ir.binary import Binary, Entry, Layer, ObjectFile, Port
from edgec.ir.calls import Address, KernelCall
from edgec.ir.dtypes import INT8, DType
from edgec.ir.expr import Buffer, Call
from edgec.ir.packed import pack
from edgec.ir.stmt import PrimFunc, Store
from edgec.ir.visit import blocks, buffers_read, buffers_written, subexpressions
from edgec.target import Target


@dataclass(frozen=True)
class EntryPlan:
    entry: Entry
    calls: Sequence[KernelCall]
    initial_state: bytes = b""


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
    entries, probes = [], []
    for plan in plans:
        pool = ConstantPool(f"{plan.entry.name}_constants")
        writer = EntryWriter(plan.entry, kernels, plan.calls, _pack(pool, kernels, plan.calls), pool.symbol)
        code = compile_object(target.isa.print(writer.public_functions(plan.initial_state, pool)), target)
        files.append(ObjectFile(f"{plan.entry.name}_run.o", code))
        files += [ObjectFile(f"{pool.symbol}.o", pool.object_file())] if pool else []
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
    probe_object = ObjectFile(f"{name}_probes.o", compile_object(target.isa.print(EntryWriter.probes(probes)), target))
    return Binary(name, target.name, features, tuple(entries), tuple(files), probe_object)


def _pack(pool: ConstantPool, kernels: Sequence[Kernel], calls: Sequence[KernelCall]) -> list[list[int]]:
    """For each call, where in the pool its packed constants are."""
    done: dict[tuple[int, ...], list[int]] = {}
    places = []
    for call in calls:
        key = (call.kernel, *map(id, call.constants.values()))  # the steps of a recurrent layer share their arrays
        if key not in done:
            packer = kernels[call.kernel].packer
            arrays = zip(packer.pack(call.constants), packer.results, strict=True)
            done[key] = [pool.add(_stored(np.asarray(array, buffer.dtype), buffer.bits)) for array, buffer in arrays]
        places.append(done[key])
    return places


def _stored(array: NDArray[Any], bits: int) -> bytes:
    return (pack(array, bits) if bits else array).tobytes()


def plan_program(program: PrimFunc, kernel: Kernel, name: str, threads: int = 1, index: int = 0) -> EntryPlan:
    """An entry that is one call of `kernels[index]`, with the program's parameters as its ports."""
    ports = ports_of(program)
    macs, operand_dtype = _multiplies(program)
    layer = Layer(program.name, ("kernel",), kernel.symbol, macs, operand_dtype, kernel.instruction)
    parallel_bytes = kernel.parallel_scratch_bytes if threads > 1 else 0
    entry = Entry(name, tuple(ports), kernel.scratch_bytes, 0, 0, threads, parallel_bytes, (layer,))
    arguments = tuple(Address("port", port=position) for position in range(len(ports)))
    return EntryPlan(entry, [KernelCall(index, arguments, dict(program.constants))])


def ports_of(program: PrimFunc) -> list[Port]:
    return [Port(b.name, b.shape, b.dtype, _access(program, b)) for b in program.params if b.scope != "constant"]


def _access(program: PrimFunc, buffer: Buffer) -> Literal["read", "write", "update"]:
    if buffer not in buffers_written(program.body):
        return "read"
    is_overwritten = buffer not in buffers_read(program.body) or is_self_contained(program.body, Context(), buffer)
    return "write" if is_overwritten else "update"


def _multiplies(program: PrimFunc) -> tuple[int, DType]:
    """The multiply-accumulates in the program's sums, and the type whose peak they count against."""
    counts: Counter[DType] = Counter()
    for block in blocks(program.body):
        if isinstance(store := block.body, Store) and any(it.kind == "reduce" for it in block.iterators):
            nodes = subexpressions(store.value)
            if any(isinstance(n, Call) and n.op == "mul" and all(a.reads_memory for a in n.args) for n in nodes):
                dtype = store.buffer.dtype if store.buffer.dtype.is_float else INT8
                counts[dtype] += math.prod(it.stop - it.start for it in block.iterators)
    return counts.total(), max(counts, key=counts.__getitem__, default=INT8)


def link_program(program: PrimFunc, target: Target, name: str, threads: int = 1) -> Binary:
    kernel = lower(program, target, f"{name}_kernel", threads)
    return link(name, target, [kernel], [plan_program(program, kernel, name, threads)])
