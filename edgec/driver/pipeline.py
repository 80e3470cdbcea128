"""Schedules, lowers, compiles and links. LLVM works on one kernel, in its own process, while the next is scheduled."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from numpy.typing import ArrayLike

from edgec.analysis.validate import validate
from edgec.codegen.kernel import Kernel, lower
from edgec.codegen.link import EntryPlan, link, plan_program
from edgec.codegen.workers import compile_object
from edgec.driver.kernels import Kernels, bind_constants, check_constant_names, unscheduled
from edgec.driver.options import Options
from edgec.errors import CompileError, UsageError
from edgec.graph.model import Graph
from edgec.graph.optimize import optimize
from edgec.ir.binary import Binary
from edgec.ir.calls import Address
from edgec.ir.dtypes import INT32
from edgec.ir.stmt import PrimFunc
from edgec.ops.operator import Value
from edgec.package.names import default_library_name
from edgec.plan.entry import Allocation, MemoryPlan, plan_entry
from edgec.plan.workloads import partition
from edgec.records import Records
from edgec.schedule.schedule import Schedule


@dataclass(frozen=True)
class Unit:
    """One distinct kernel at each of its stages."""

    program: PrimFunc  # before scheduling
    schedule: Schedule
    scheduled: PrimFunc
    kernel: Kernel
    tuned: bool


@dataclass(frozen=True)
class Compilation:
    binary: Binary
    units: Sequence[Unit]
    records: Records | None
    allocations: Sequence[Allocation] = field(default=())  # a model's memory plan
    graph: Graph | None = None  # a model's, after the passes
    written: Sequence[Mapping[Value, Address]] = ()  # where each of its layers puts its results


def compile_graph(graph: Graph, options: Options) -> Compilation:
    with _Pipeline(options) as pipeline:
        options.progress("Optimising the graph", 0, 0)
        part = partition(optimize(graph, options.fp16, options.target.isa.lanes(INT32)), options.target)
        for index, workload in enumerate(part.workloads):
            options.progress("Scheduling", index, len(part.workloads))
            symbol = f"{options.name}_k{index}_{_operator_words(workload.operators)}"
            try:
                pipeline.add(symbol, workload.program)
            except CompileError as error:
                raise CompileError(f"layer {workload.name!r} ({' + '.join(workload.operators)}): {error}") from error
        kernels, tuned = [unit.kernel for unit in pipeline.units], [unit.tuned for unit in pipeline.units]
        binary = pipeline.link([EntryPlan(*plan_entry(part, options.name, kernels, tuned, options.threads))])
        memory = MemoryPlan(part, kernels)
        written = [
            dict(zip(step.results, map(memory.address, step.arguments[-step.written :]), strict=True))
            for step in part.steps
        ]
        return Compilation(binary, pipeline.units, pipeline.records, memory.allocations, part.graph, written)


def compile_kernels(kernels: Kernels, constants: Mapping[str, ArrayLike], options: Options) -> Compilation:
    check_constant_names(kernels, constants)
    names = _entry_names(options.name, list(kernels))
    plans = []
    with _Pipeline(options) as pipeline:
        for index, (name, kernel) in enumerate(zip(names, kernels.values(), strict=True)):
            options.progress("Scheduling", index, len(kernels))
            validate(unscheduled(kernel))
            program = bind_constants(unscheduled(kernel), constants)
            if isinstance(kernel, Schedule):
                unit = pipeline.add(f"{name}_kernel", program, kernel, bind_constants(kernel.program, constants))
            else:
                unit = pipeline.add(f"{name}_kernel", program)
            # The interface is the author's, whatever the schedule reads. A pass may have changed the constants.
            declared = replace(program, constants=unit.scheduled.constants)
            plan = plan_program(declared, unit.kernel, name, options.threads, index)
            layers = tuple(replace(layer, tuned=unit.tuned) for layer in plan.entry.layers)
            plans.append(replace(plan, entry=replace(plan.entry, layers=layers)))
        return Compilation(pipeline.link(plans), pipeline.units, pipeline.records)


def _operator_words(operators: Sequence[str]) -> str:
    words = re.findall(r"[a-z0-9]+", " ".join(dict.fromkeys(operators)).lower())
    return "_".join(words)[:40].rstrip("_") or "layer"


def _entry_names(library: str, kernels: list[str]) -> list[str]:
    if len(kernels) == 1:
        return [library]
    names = [
        f"{library}_{name if re.fullmatch(r'[A-Za-z0-9_]+', name) else default_library_name(name)}" for name in kernels
    ]
    if len({name.upper() for name in names}) < len(names):
        raise UsageError(f"the kernels {', '.join(kernels)} do not all give distinct macros in C. Rename one.")
    return names


class _Pipeline:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.records = Records.load(options.records) if options.records is not None else None
        self.units: list[Unit] = []
        self._objects: list[Future[bytes]] = []
        self._pool = ThreadPoolExecutor(min(4, os.cpu_count() or 1))

    def __enter__(self) -> _Pipeline:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def add(
        self, symbol: str, program: PrimFunc, schedule: Schedule | None = None, scheduled: PrimFunc | None = None
    ) -> Unit:
        """A user's own schedule stands, unless the records hold a faster one for its program."""
        target, threads, tuned = self.options.target, self.options.threads, False
        if schedule is None or scheduled is None:
            from edgec.plan.schedules import choose_schedule

            schedule, tuned = choose_schedule(program, target, threads, self.records)
            scheduled = schedule.program
        elif self.records is not None and (recorded := self.records.schedule_for(program, target, threads)):
            schedule, scheduled, tuned = recorded, recorded.program, True
        kernel = lower(scheduled, target, symbol, threads)
        self._objects.append(self._pool.submit(compile_object, kernel.llvm_ir, target))
        self.units.append(Unit(program, schedule, scheduled, kernel, tuned))
        return self.units[-1]

    def link(self, plans: Sequence[EntryPlan]) -> Binary:
        objects = []
        for index, future in enumerate(self._objects):
            self.options.progress("Generating code", index, len(self._objects))
            objects.append(future.result())
        self.options.progress("Packing constants", 0, 0)
        return link(self.options.name, self.options.target, [unit.kernel for unit in self.units], plans, objects)
