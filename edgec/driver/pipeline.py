"""Schedules, lowers, compiles and links. A model's distinct workloads do all but the last at once, in workers."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from numpy.typing import ArrayLike

from edgec.analysis.validate import validate
from edgec.autoschedule.sketch import auto_schedule
from edgec.codegen.gpu.kernel import lower_for_gpu
from edgec.codegen.gpu.launcher import link_for_gpu
from edgec.codegen.kernel import Kernel, lower
from edgec.codegen.link import link, plan_program
from edgec.codegen.workers import compile_object
from edgec.driver.kernels import Kernels, bind_constants, check_constant_names, unscheduled
from edgec.driver.options import Options
from edgec.errors import CompileError, UsageError
from edgec.graph.control import map_graphs
from edgec.graph.model import Graph
from edgec.graph.optimize import optimize
from edgec.intrinsics.record import Intrinsic
from edgec.intrinsics.registry import registered_intrinsics, set_registered_intrinsics
from edgec.ir.binary import Binary
from edgec.ir.calls import Address, EntryPlan
from edgec.ir.dtypes import INT32
from edgec.ir.gpu import CHUNK_BYTES
from edgec.ir.stmt import PrimFunc
from edgec.ir.visit import loops
from edgec.ops.operator import Value
from edgec.package.names import default_library_name
from edgec.plan.definitions import choose_definitions
from edgec.plan.entry import Allocation, MemoryPlan, plan_entry
from edgec.plan.partition import partition_entries
from edgec.records import Records
from edgec.schedule.schedule import Schedule
from edgec.target import Target
from edgec.workers import SHARED


@dataclass(frozen=True)
class Unit:
    """One distinct kernel at each of its stages."""

    program: PrimFunc  # before scheduling
    schedule: Schedule
    scheduled: PrimFunc
    kernel: Kernel
    code: bytes = field(repr=False)
    tuned: bool


@dataclass(frozen=True)
class Compilation:
    binary: Binary
    units: Sequence[Unit]
    records: Records | None
    allocations: Sequence[Allocation] = field(default=())  # a model's memory plan
    graph: Graph | None = None  # a model's, after the passes
    written: Sequence[Sequence[Mapping[Value, Address]]] = ()  # where each layer of each entry puts its results
    notes: Sequence[str] = ()  # warnings for the user


def compile_graph(graph: Graph, options: Options) -> Compilation:
    options.progress("Optimising the graph", 0, 0)
    records = _records(options)
    graph = optimize(graph, options.fp16, options.target.isa.lanes(INT32), options.quantize_activations)
    if options.optimize == "speed" and not options.target.is_gpu:
        graph = map_graphs(graph, lambda each: choose_definitions(each, options.target, options.threads, records))
    parts = partition_entries(graph, options.target)
    part, names = parts[0], [options.name, *_entry_names(options.name, list(graph.entries))]
    programs = [replace(workload.program, constants={}) for workload in part.workloads]
    recorded = [_recorded(program, records, options) for program in programs]

    places = ((step.workload, place) for each in parts for step in each.steps for place in step.arguments)
    misaligned = {workload for workload, place in places if place.offset % CHUNK_BYTES != 0}

    def build(index: int) -> Unit:
        workload = part.workloads[index]
        symbol = f"{options.name}_k{index}_{_operator_words(workload.operators)}"
        request = symbol, programs[index], recorded[index], options.target, options.threads, index not in misaligned
        try:
            return SHARED.run(_layer, registered_intrinsics(), *request)
        except CompileError as error:
            raise CompileError(f"layer {workload.name!r} ({' + '.join(workload.operators)}): {error}") from error

    units: list[Unit] = []
    threads = ThreadPoolExecutor(SHARED.width)
    try:
        for future in [threads.submit(build, index) for index in range(len(programs))]:
            options.progress("Scheduling", len(units), len(programs))
            units.append(future.result())
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
    kernels, tuned = [unit.kernel for unit in units], [unit.tuned for unit in units]
    plans = [plan_entry(each, name, kernels, tuned, options.threads) for each, name in zip(parts, names, strict=True)]
    memories = [MemoryPlan(each, kernels) for each in parts]
    written = [memory.results() for memory in memories]
    return Compilation(_link(units, plans, options), units, records, memories[0].allocations, graph, written)


def _layer(
    intrinsics: Sequence[Intrinsic],
    symbol: str,
    program: PrimFunc,
    recorded: Schedule | None,
    target: Target,
    threads: int,
    is_aligned: bool,
) -> Unit:
    set_registered_intrinsics(intrinsics)
    schedule = recorded or auto_schedule(program, target, threads)
    kernel = _lower(schedule.program, target, symbol, threads, is_aligned)
    return Unit(program, schedule, schedule.program, kernel, compile_object(kernel.llvm_ir, target), bool(recorded))


def _lower(program: PrimFunc, target: Target, symbol: str, threads: int, is_aligned: bool = True) -> Kernel:
    return (
        lower_for_gpu(program, target, symbol, is_aligned) if target.is_gpu else lower(program, target, symbol, threads)
    )


def compile_kernels(kernels: Kernels, constants: Mapping[str, ArrayLike], options: Options) -> Compilation:
    """A user's own schedule stands, unless the records hold a faster one for its program."""
    check_constant_names(kernels, constants)
    target, threads, records, units, plans = options.target, options.threads, _records(options), [], []
    notes: list[str] = []
    names = [options.name] if len(kernels) == 1 else _entry_names(options.name, list(kernels))
    for index, (name, given) in enumerate(zip(names, kernels.values(), strict=True)):
        options.progress("Scheduling", index, len(kernels))
        validate(unscheduled(given))
        program = bind_constants(unscheduled(given), constants)
        recorded = _recorded(program, records, options)
        schedule = recorded or (given if isinstance(given, Schedule) else auto_schedule(program, target, threads))
        scheduled = bind_constants(schedule.program, constants) if schedule is given else schedule.program
        kernel = _lower(scheduled, target, f"{name}_kernel", threads)
        units.append(Unit(program, schedule, scheduled, kernel, compile_object(kernel.llvm_ir, target), bool(recorded)))
        if any(loop.kind == "vectorized" for loop in loops(program.body)):
            notes += [f"T.vectorized was not kept to in {program.name}, since {part}." for part in kernel.scalar_parts]
        # The interface is the author's, whatever the schedule reads. A pass may have changed the constants.
        plan = plan_program(replace(program, constants=scheduled.constants), kernel, name, threads, index)
        layers = tuple(replace(layer, tuned=bool(recorded)) for layer in plan.entry.layers)
        plans.append(replace(plan, entry=replace(plan.entry, layers=layers)))
    return Compilation(_link(units, plans, options), units, records, notes=notes)


def _records(options: Options) -> Records | None:
    return None if options.records is None else Records.load(options.records)


def _recorded(program: PrimFunc, records: Records | None, options: Options) -> Schedule | None:
    return None if records is None else records.schedule_for(program, options.target, options.threads)


def _link(units: Sequence[Unit], plans: Sequence[EntryPlan], options: Options) -> Binary:
    options.progress("Packing constants", 0, 0)
    kernels, codes = [unit.kernel for unit in units], [unit.code for unit in units]
    if options.target.is_gpu:
        return link_for_gpu(options.name, options.target, options.host, kernels, plans, codes)
    return link(options.name, options.target, kernels, plans, codes)


def _operator_words(operators: Sequence[str]) -> str:
    words = re.findall(r"[a-z0-9]+", " ".join(dict.fromkeys(operators)).lower())
    return "_".join(words)[:40].rstrip("_") or "layer"


def _entry_names(library: str, kernels: list[str]) -> list[str]:
    names = [
        f"{library}_{name if re.fullmatch(r'[A-Za-z0-9_]+', name) else default_library_name(name)}" for name in kernels
    ]
    if len({name.upper() for name in names}) < len(names):
        raise UsageError(f"the kernels {', '.join(kernels)} do not all give distinct macros in C. Rename one.")
    return names
