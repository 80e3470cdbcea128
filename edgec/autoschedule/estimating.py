"""What a schedule, or one nest of it, would cost. The rules compare their options by this."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from edgec.analysis.lanes import LANES
from edgec.autoschedule.nests import elements, step
from edgec.codegen.costs import loop_costs
from edgec.codegen.kernel import vector_code
from edgec.core_model import LINE_BYTES, SIZE_CYCLES
from edgec.ir.expr import Buffer
from edgec.ir.flatten import loop_ranges
from edgec.ir.stmt import Loop, PrimFunc, Stmt, Store, allocate
from edgec.ir.visit import buffers_read, buffers_written, children, redirect, statements
from edgec.schedule.tree import path_to_loop
from edgec.target import Target


def program_cycles(program: PrimFunc, target: Target) -> float:
    costs = loop_costs(vector_code(program, target, "trial").module, target)
    return sum(cost.cycles * cost.runs + 4 * SIZE_CYCLES * cost.counts.total() for cost in costs)


def isolated(whole: Stmt, loop: Loop, changed: Stmt, params: Sequence[Buffer]) -> PrimFunc:
    """A loop of a program without blocks, changed, inside the loops around it. What others use too is a parameter."""
    path = path_to_loop(whole, loop.var)
    for outer in reversed(path[:-1]):
        changed = Loop(outer.var, outer.start, outer.stop, changed) if isinstance(outer, Loop) else changed
    inside = set(statements(loop))
    others = [stmt for stmt in statements(whole) if isinstance(stmt, Store) and stmt not in inside]
    shared = {*params, *(buffer for store in others for buffer in (store.buffer, *buffers_read(store)))}
    allocated = {buffer for stmt in inside for buffer in getattr(stmt, "buffers", ())}
    written = buffers_written(changed)
    used = [b for b in dict.fromkeys([*written, *buffers_read(changed)]) if b not in allocated]
    own, given = [b for b in used if b in written and b not in shared and b in buffers_read(changed)], []
    for buffer in (b for b in used if b not in own or b.scope == "register"):
        given.append(replace(buffer, scope="global"))
        changed = redirect(changed, buffer, given[-1], lambda indices: indices)
    return PrimFunc("nest", tuple(given), allocate([b for b in own if b.scope != "register"], changed))


def column_cycles(body: Stmt, target: Target) -> float:
    """What it adds to walk down columns that are narrower than a line of the cache, and too long to stay in it."""
    ranges = loop_ranges(body)

    def visit(stmt: Stmt, around: tuple[Loop, ...]) -> float:
        if not isinstance(stmt, Store):
            return sum(visit(child, (*around, stmt) if isinstance(stmt, Loop) else around) for child in children(stmt))
        lanes = {loop.var: int(loop.annotations.get(LANES, 1)) for loop in around}
        trips = {
            var: -(-min(high - low + 1, 1 << 16) // lanes[var]) for var, (low, high) in ranges.items() if var in lanes
        }
        total = 0.0
        for element in elements(stmt):
            steps = {var: abs(step(element, var) or 0) * element.dtype.nbytes() for var in lanes}
            near = [var for var in lanes if 0 < steps[var] < LINE_BYTES and trips[var] > 1]
            if near:  # the lines that are touched before the innermost of those loops comes back to one
                after = list(lanes)[list(lanes).index(near[-1]) + 1 :]
                lines = math.prod(trips[var] * lanes[var] for var in after if steps[var] >= LINE_BYTES)
                wasted = max(0, 1 - steps[near[-1]] * lanes[near[-1]] / LINE_BYTES)
                runs = math.prod(n for var, n in trips.items() if var not in after)
                total += wasted * runs * target.model.traffic_cycles(lines * LINE_BYTES, 2 * lines * LINE_BYTES)
        return total

    return visit(body, ())
