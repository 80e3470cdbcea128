"""Gives every argument of every call its address."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Protocol

from edgec.ir.binary import Entry, Layer, Port
from edgec.ir.calls import Address, KernelCall
from edgec.ops.operator import Value
from edgec.plan.storage import Place, Storage
from edgec.plan.workloads import Partition
from edgec.plan.workspace import Lifetime, extent, pack, pack_around


class LoweredKernel(Protocol):
    """What the plan needs to know of a workload's code."""

    @property
    def symbol(self) -> str: ...
    @property
    def scratch_bytes(self) -> int: ...
    @property
    def parallel_scratch_bytes(self) -> int: ...
    @property
    def instruction(self) -> str: ...


@dataclass(frozen=True)
class Allocation:
    """A part of the workspace, in use from layer `first` to layer `last`, both included."""

    name: str
    offset: int
    nbytes: int
    first: int
    last: int


class MemoryPlan:
    """The places in the workspace of the tensors between layers and of each layer's own scratch memory."""

    def __init__(self, part: Partition, kernels: Sequence[LoweredKernel]) -> None:
        lifetimes: dict[Storage, Lifetime] = {}
        for index, step in enumerate(part.steps):
            for storage in (place.storage for place in step.arguments if place.storage.home is None):
                first = lifetimes[storage].first if storage in lifetimes else index
                lifetimes[storage] = Lifetime(storage.nbytes, first, index)
        tensors, called = list(lifetimes.values()), [kernels[step.workload] for step in part.steps]
        serial = [Lifetime(kernel.scratch_bytes, index, index) for index, kernel in enumerate(called)]
        parallel = [Lifetime(kernel.parallel_scratch_bytes, index, index) for index, kernel in enumerate(called)]
        offsets = pack(tensors + serial)
        self._offsets = dict(zip(lifetimes, offsets, strict=False))
        self.scratch = offsets[len(tensors) :]
        self.parallel_scratch = pack_around(tensors, offsets[: len(tensors)], parallel)
        self.workspace_bytes = extent(tensors + serial, offsets)
        self.parallel_workspace_bytes = max(self.workspace_bytes, extent(parallel, self.parallel_scratch))
        names = [storage.name for storage in lifetimes] + [f"scratch of {step.name}" for step in part.steps]
        self.allocations = [
            Allocation(name, offset, buffer.nbytes, buffer.first, buffer.last)
            for name, offset, buffer in zip(names, offsets, tensors + serial, strict=True)
            if buffer.nbytes
        ]

    def address(self, place: Place) -> Address:
        start = place.storage.home or Address("workspace", self._offsets[place.storage])
        return replace(start, offset=start.offset + place.offset)


def plan_entry(
    part: Partition,
    name: str,
    kernels: Sequence[LoweredKernel],
    tuned: Sequence[bool],
    threads: int = 1,
    first_kernel: int = 0,
) -> tuple[Entry, list[KernelCall], bytes]:
    """The entry, its calls and its state after a reset, given the code of each workload.

    `first_kernel` is the index of `kernels[0]` among the library's kernels. The entry's stack is left for the linker.
    """
    memory = MemoryPlan(part, kernels)
    calls, layers = [], []
    for step, scratch, parallel_scratch in zip(part.steps, memory.scratch, memory.parallel_scratch, strict=True):
        index, workload, kernel = step.workload, part.workloads[step.workload], kernels[step.workload]
        arguments = tuple(map(memory.address, step.arguments))
        calls.append(KernelCall(first_kernel + index, arguments, step.constants, scratch, parallel_scratch))
        work = (workload.macs, workload.operand_dtype, kernel.instruction)
        layers.append(Layer(step.name, step.operators, kernel.symbol, *work, tuned=tuned[index]))
    inputs, outputs = part.graph.inputs, part.graph.outputs
    entry = Entry(
        name=name,
        ports=(*(_port(value, "read") for value in inputs), *(_port(value, "write") for value in outputs)),
        workspace_bytes=memory.workspace_bytes,
        stack_bytes=0,
        state_bytes=len(part.initial_state),
        threads=threads,
        parallel_workspace_bytes=memory.parallel_workspace_bytes if threads > 1 else 0,
        layers=tuple(layers),
    )
    return entry, calls, part.initial_state


def _port(value: Value, access: Literal["read", "write"]) -> Port:
    port = Port(value.name, value.shape, value.dtype, access)
    is_plain = value.quantization is None or value.per_axis
    return port if is_plain else replace(port, scale=float(value.scale), zero_point=value.zero_point)
