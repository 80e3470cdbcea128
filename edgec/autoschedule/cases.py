"""The rule for a stage that picks its formula by an index, as a small fixed transform does.

for i, x, c in grid(4, 8, 64):                  ->  for x, c_0 in grid(8, 8):
    B[i, x, c] = f(x, c) if i == 0 else ...             for i in unrolled(4):
                                                            for c_1 in vectorized(8): ...

The choice is then made at compile time, and the formulas share their loads and whatever else they have in common.
"""

from __future__ import annotations

import math
from collections import Counter

from edgec.autoschedule.decisions import Decider
from edgec.autoschedule.mapping import conditions_of
from edgec.ir.expr import Call, Const, Expr, Load, Var
from edgec.ir.visit import loads, subexpressions
from edgec.schedule.handles import BlockHandle, LoopHandle
from edgec.schedule.matching import Nest, stride
from edgec.schedule.schedule import Schedule
from edgec.schedule.tensorize import nest_of
from edgec.target import Target

_MOST_CASES = 16


def case_loop(nest: Nest) -> tuple[LoopHandle, int] | None:
    """The loop that picks the formula, and after how many iterations the formulas repeat."""
    for test in conditions_of(nest.store.value) if not nest.reducing else ():
        if isinstance(test, Call) and test.op == "eq":
            index, period = min(test.args, key=lambda arg: isinstance(arg, Const)), None
            if isinstance(index, Call) and index.op == "floormod" and isinstance(divisor := index.args[1], Const):
                index, period = index.args[0], int(divisor.value)
            if isinstance(index, Var) and (loop := LoopHandle(index)) in nest.spatial[:-1]:
                period = period or nest.extents[loop]
                return (loop, period) if period <= _MOST_CASES else None
    return None


def _registers(target: Target, value: Expr, lanes: int) -> int:
    return -(-value.dtype.nbytes(lanes) // target.isa.vector_bytes)


def _lanes(target: Target, nest: Nest) -> int:
    """Two vectors of each input hide the latency of one, where the registers hold them."""
    inputs = [load for load in dict.fromkeys(loads(nest.store.value)) if load.buffer.scope != "constant"]
    sizes = [load.dtype.nbytes() for load in (nest.output, *inputs)]
    vectors = 2 if 3 * len(inputs) + 4 <= target.isa.registers else 1
    return max(vectors * target.isa.vector_bytes // max(sizes), target.isa.vector_bytes // 2 // min(sizes))


def case_cycles(target: Target, nest: Nest, period: int) -> float:
    lanes, counts = _lanes(target, nest), Counter[str]()
    for node in dict.fromkeys(subexpressions(nest.store.value)):
        if isinstance(node, Load):
            counts["load_vector"] += _registers(target, node, lanes)
        elif isinstance(node, Call) and node.reads_memory and node.op != "select":
            kind = "float" if node.dtype.is_float else "vector"
            counts[kind] += math.ceil(_registers(target, node, lanes) * (1.5 if node.op in ("fma", "mul") else 1))
    counts["store_vector"] = period * _registers(target, nest.output, lanes)
    counts["alu"] = 4 + 2 * len(conditions_of(nest.store.value))
    *others, channels = nest.extents.values()
    return math.prod(others) / period * -(-channels // lanes) * target.model.issue_cycles(counts)


def schedule_cases(sch: Schedule, block: BlockHandle, decider: Decider) -> bool:
    nest = nest_of(sch, block)
    found = nest and case_loop(nest)
    if nest is None or not found or stride(nest.output, nest.spatial[-1]) != 1:
        return False
    (loop, period), (*outer, last) = found, nest.spatial
    lanes = _lanes(decider.target, nest)
    lanes = decider.pick("lanes", lanes, [max(lanes // 2, 4), 2 * lanes])
    outer[outer.index(loop)], case = sch.split(loop, [None, min(period, nest.extents[loop])])
    vector, lane = sch.split(last, [None, min(lanes, nest.extents[last])])
    parallel = decider.parallel_loop(sch, [*outer, vector], case_cycles(decider.target, nest, period))
    sch.reorder(*nest.units, *sorted([*outer, vector], key=lambda each: each != parallel), case, lane)
    sch.vectorize(lane)
    sch.unroll(case)
    if parallel:
        sch.parallel(parallel)
    return True
