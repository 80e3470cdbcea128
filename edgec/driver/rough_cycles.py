"""Counts a model's cycles from its loops, without running it. The emulator would take minutes over a float model."""

from __future__ import annotations

from collections import defaultdict

from edgec.autoschedule.sketch import auto_schedule
from edgec.codegen.costs import loop_costs
from edgec.codegen.kernel import vector_code
from edgec.driver.options import Progress
from edgec.graph.model import Graph
from edgec.graph.optimize import optimize
from edgec.ir.dtypes import INT32
from edgec.plan.definitions import choose_definitions
from edgec.plan.partition import partition
from edgec.target import Target


class RoughCycles:
    """Every load is taken to hit L1. It remembers each workload, since variants of a model share most."""

    def __init__(self, target: Target, progress: Progress) -> None:
        self.target, self._progress = target, progress
        self._known: dict[str, float] = {}

    def by_layer(self, graph: Graph) -> dict[str, float]:
        target = self.target
        part = partition(choose_definitions(optimize(graph, lanes=target.isa.lanes(INT32)), target, 1, None), target)
        for done, workload in enumerate(part.workloads):
            self._progress("Estimating cycles", done, len(part.workloads))
            if workload.key not in self._known:
                code = vector_code(auto_schedule(workload.program, target).program, target, "layer")
                self._known[workload.key] = sum(loop.cycles * loop.runs for loop in loop_costs(code.module, target))
        cycles = defaultdict[str, float](float)
        for step in part.steps:
            cycles[step.name] += self._known[part.workloads[step.workload].key]
        return cycles
