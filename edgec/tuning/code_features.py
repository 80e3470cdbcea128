"""Features of a lowered kernel: the mix of instructions in its loops, and the pressure on registers."""

from __future__ import annotations

import math

from edgec.codegen.costs import LoopCost, loop_costs
from edgec.target import Target
from edgec.vector_ir.function import Module

# How the kinds of instruction in each group begin.
_GROUPS = {
    "multiply": ("dot", "long_multiply", "vector_multiply", "float_multiply"),
    "vector": ("vector", "widen", "narrow", "shift", "float", "convert", "pairwise"),
    "shuffle": ("zip", "table", "insert", "duplicate", "to_general"),
    "load": ("load",),
    "store": ("store",),
    "scalar": ("alu", "multiply", "divide"),
    "branch": ("branch",),
}


def _mix(loop: LoopCost) -> dict[str, float]:
    return {
        name: sum(n for kind, n in loop.counts.items() if kind.startswith(starts)) for name, starts in _GROUPS.items()
    }


def code_features(module: Module, target: Target) -> tuple[float, dict[str, float]]:
    """An estimate of the cycles, and features in proportion to it."""
    loops = sorted(loop_costs(module, target), key=lambda loop: -loop.cycles * loop.runs)
    cycles = sum(loop.cycles * loop.runs for loop in loops)
    features = {f"all_{name}": sum(_mix(loop)[name] * loop.runs for loop in loops) / cycles for name in _GROUPS}
    features["all_spill"] = sum(max(0, loop.registers - target.isa.registers) * loop.runs for loop in loops) / cycles
    features["log_lines"] = math.log2(sum(loop.counts.total() for loop in loops))
    features["loops"] = len(loops)
    for rank, loop in enumerate([*loops, *loops][:2]):
        own = {name: count / loop.cycles for name, count in _mix(loop).items()}
        own |= {"share": loop.cycles * loop.runs / cycles, "cycles": loop.cycles, "trips": loop.trips}
        own |= {"registers": loop.registers, "carried": loop.carried}
        features |= {f"hot{rank}_{name}": value for name, value in own.items()}
    return cycles, features
