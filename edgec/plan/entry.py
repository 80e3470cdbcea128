"""Gives every argument of every call its address."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol

from edgec.graph.model import Graph
from edgec.ir.binary import Entry, Layer, Port, size_port
from edgec.ir.calls import Address, Choice, EntryPlan, Flow, KernelCall, Repetition
from edgec.ir.sizes import largest, substitute, typical, variables
from edgec.ops.operator import Value
from edgec.plan.partition import Partition, places_in
from edgec.plan.storage import Place, Storage
from edgec.plan.workloads import Step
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
        self._part, lifetimes = part, _lifetimes(part.flow)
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

    def results(self) -> list[dict[Value, Address]]:
        """Where each layer puts the graph's values. Those under a branch or in a loop are left out."""
        plain = {step for step in self._part.flow if isinstance(step, Step)}
        return [
            dict(zip(step.results * (step in plain), map(self.address, step.arguments[-step.written :]), strict=False))
            for step in self._part.steps
        ]

    def address(self, place: Place) -> Address:
        place = place.resolved()
        start = place.storage.home or Address("workspace", self._offsets[place.storage])
        return replace(start, offset=start.offset + place.offset)


def _lifetimes(flow: Flow) -> dict[Storage, Lifetime]:
    """In layers. What a loop reads lasts until it ends, unless each trip makes it anew."""
    found: dict[Storage, Lifetime] = {}
    layers = 0

    def use(places: Iterable[Place], index: int) -> None:
        for storage in (place.storage for place in places if place.storage.home is None):
            first = found[storage].first if storage in found else index
            found[storage] = Lifetime(largest(storage.nbytes), first, max(first, index))

    def visit(steps: Flow) -> None:
        nonlocal layers
        for step in steps:
            if isinstance(step, Step):
                use(places_in(step), layers)
                layers += 1
            elif isinstance(step, Choice):
                use(places_in(replace(step, then=(), otherwise=())), layers)
                visit([*step.then, *step.otherwise])
            elif isinstance(step, Repetition):
                places = places_in(step)
                lasting = [x for x in places if x.storage in found or step.trip in variables(x.offset)]
                use(lasting, layers)
                visit(step.body)
                use(lasting, layers - 1)

    visit(flow)
    return found


def plan_entry(
    part: Partition,
    name: str,
    kernels: Sequence[LoweredKernel],
    tuned: Sequence[bool],
    threads: int = 1,
) -> EntryPlan:
    """Given the code of each workload. The entry's stack is left for the linker."""
    memory, graph, state = MemoryPlan(part, kernels), part.graph, part.state
    calls, layers, numbers = [], [], {step: number for number, step in enumerate(part.steps)}
    for step, scratch, parallel_scratch in zip(numbers, memory.scratch, memory.parallel_scratch, strict=True):
        index, workload, kernel = step.workload, part.workloads[step.workload], kernels[step.workload]
        arguments = tuple(map(memory.address, step.arguments))
        calls.append(KernelCall(index, arguments, step.constants, scratch, parallel_scratch, step.sizes))
        macs = substitute(step.macs, {size: typical(size) for size in variables(step.macs) if size not in graph.sizes})
        work = (macs, workload.operand_dtype, kernel.instruction)
        layers.append(Layer(step.name, step.operators, kernel.symbol, *work, tuned=tuned[index]))

    def finished(step: Any) -> Any:
        if isinstance(step, Choice | Repetition):
            parts = {k: list(map(finished, v)) for k, v in vars(step).items() if k in ("then", "otherwise", "body")}
            return replace(step, condition=finished(step.condition), **parts)  # type: ignore[arg-type]
        return memory.address(step) if isinstance(step, Place) else numbers[step] if isinstance(step, Step) else step

    requirements = (size for size in graph.requirements if set(variables(size)) <= set(graph.sizes))
    entry = Entry(
        name=name,
        ports=graph_ports(graph),
        workspace_bytes=memory.workspace_bytes,
        stack_bytes=0,
        state_bytes=state.nbytes,
        threads=threads,
        parallel_workspace_bytes=memory.parallel_workspace_bytes if threads > 1 else 0,
        layers=tuple(layers),
        requirements=tuple(dict.fromkeys(requirements)),
        grows=bool(state.counters),
    )
    return EntryPlan(entry, calls, state.initial, list(map(finished, part.flow)), state.counters, state.zero_bytes)


def graph_ports(graph: Graph) -> tuple[Port, ...]:
    tensors = (*(_port(graph, x, "read") for x in graph.inputs), *(_port(graph, y, "write") for y in graph.outputs))
    end = len(tensors) - len(graph.measured)
    return (*tensors[:end], *map(size_port, graph.sizes), *tensors[end:])


def _port(graph: Graph, value: Value, access: Literal["read", "write"]) -> Port:
    port = Port(value.name, value.shape, value.dtype, access)
    port = replace(port, length_of=graph.measured.get(value.name), holds=graph.narrow.get(value.name))
    is_plain = value.quantization is None or value.per_axis
    return port if is_plain else replace(port, scale=float(value.scale), zero_point=value.zero_point)
