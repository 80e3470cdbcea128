"""Runs independent iterations at once, as the lanes of NumPy arrays, and all others in order.

Each loop that runs in lanes has its own broadcast axis, so a subexpression costs only as much as the loops that it
depends on. Conditions become masks. A stray read is clamped and marked as a fault, which a select discards on the
side that it does not choose; a fault that reaches a statement in an active lane is an error.
"""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec.ir.dtypes import DType
from edgec.ir.expr import Buffer, Call, Const, Expr, Load, Var
from edgec.ir.interpreter.array_operations import Lanes, apply_to_arrays, fold
from edgec.ir.interpreter.in_order import Machine
from edgec.ir.interpreter.independence import Accumulation, Independent, LoopPlans
from edgec.ir.stmt import Allocate, Block, If, Loop, Seq, Stmt, Store
from edgec.ir.visit import subexpressions

MAX_LANES = 1 << 16  # small enough for temporaries to stay in the cache
MAX_TERMS = 1 << 19  # lanes times the terms of a reduction that are evaluated together
EVERY_LANE = np.True_


class LaneMachine(Machine):
    def __init__(self, memory: dict[Buffer, NDArray[Any]], body: Stmt) -> None:
        super().__init__(memory)
        self._plans = LoopPlans(body).plans
        self._orders: dict[Expr, list[tuple[Expr, list[Expr]]]] = {}
        self._lanes, self._rank = 1, 0

    def run_loop(self, loop: Loop) -> None:
        if loop in self._plans:
            self._loop(loop, EVERY_LANE)
        else:
            super().run_loop(loop)

    def _run(self, stmt: Stmt, mask: Lanes) -> None:
        if not mask.any():
            return
        if not self._rank:
            return self.run(stmt)
        match stmt:
            case Store():
                self._store(stmt.buffer, stmt.indices, self._evaluate_lanes(stmt.value, mask), mask)
            case Block():
                self._run(stmt.body, self._enter(stmt, mask))
            case Loop():
                self._loop(stmt, mask)
            case Seq():
                for inner in stmt.stmts:
                    self._run(inner, mask)
            case If():
                holds = self._evaluate_lanes(stmt.condition, mask)
                self._run(stmt.then, mask & holds)
                if stmt.otherwise:
                    self._run(stmt.otherwise, mask & ~holds)
            case Allocate():
                self.allocate(stmt)
                self._run(stmt.body, mask)

    def _bind(self, block: Block, mask: Lanes) -> Lanes:
        """Returns the lanes in which the predicate holds."""
        mask = mask & self._evaluate_lanes(block.predicate, mask)
        self.values.update([(it.var, self._evaluate_lanes(it.binding, mask)) for it in block.iterators])
        return mask

    def _enter(self, block: Block, mask: Lanes) -> Lanes:
        if not self._rank:
            return np.bool_(self.enter(block))
        mask = self._bind(block, mask)
        if block.init:
            at_start = (self.values[it.var] == it.start for it in block.iterators if it.kind == "reduce")
            self._run(block.init, reduce(np.logical_and, at_start, mask))
        return mask

    def _loop(self, loop: Loop, mask: Lanes) -> None:
        plan = self._plans.get(loop)
        if isinstance(plan, Accumulation):
            return self._accumulate(plan, mask)
        start, stop = self._evaluate_lanes(loop.start, mask), self._evaluate_lanes(loop.stop, mask)
        uniform = start.size == stop.size == 1
        low = int(start.item() if uniform else np.where(mask, start, start.max()).min())
        high = int(stop.item() if uniform else np.where(mask, stop, stop.min()).max())
        lanes, rank = self._lanes, self._rank
        most = max(1, MAX_LANES // (lanes * plan.lanes_inside)) if isinstance(plan, Independent) else 1
        for first in range(low, high, most):
            if (condition := loop.condition) and not (
                mask & (first < stop) & self._evaluate_lanes(condition, mask & (first < stop))
            ).any():
                return
            count = min(most, high - first)
            value: Lanes = first
            if plan and count > 1:
                value = np.arange(first, first + count, dtype=np.int32).reshape(-1, *(1,) * plan.depth_inside)
                self._lanes, self._rank = lanes * count, max(rank, value.ndim)
            self.values[loop.var] = value
            self._run(loop.body, mask if uniform else mask & (start <= value) & (value < stop))
            self._lanes, self._rank = lanes, rank

    def _accumulate(self, plan: Accumulation, mask: Lanes) -> None:
        """The terms lie along a new first axis."""
        starts = [self.evaluate(loop.start) for loop in plan.loops]
        extents = [loop.extent or 0 for loop in plan.loops]
        variables = [loop.var for loop in plan.loops]
        self.values.update(zip(variables, starts, strict=True))
        self._enter(plan.block, mask)
        total, most = math.prod(extents), max(1, MAX_TERMS // self._lanes)
        ones = (1,) * self._rank
        for first in range(0, total, most):
            steps = np.unravel_index(np.arange(first, min(total, first + most)), extents)
            for var, start, step in zip(variables, starts, steps, strict=True):
                self.values[var] = (start + step).astype(np.int32).reshape(-1, *ones)
            active = self._bind(plan.block, mask)
            terms = self._evaluate_lanes(plan.term, active)
            if not active.all():
                terms = np.where(active, terms, _identity(plan.op, plan.term.dtype))
            terms = np.broadcast_to(terms, np.broadcast_shapes(terms.shape, (len(steps[0]), *ones)))
            updated = active.any(axis=0) if active.ndim > self._rank else active
            if updated.any():
                result = fold(plan.op, self._evaluate_lanes(plan.element, updated), terms)
                self._store(plan.element.buffer, plan.element.args, result, updated)

    def _store(self, buffer: Buffer, indices: tuple[Expr, ...], value: Lanes, mask: Lanes) -> None:
        offset, fault = _offsets(buffer, [self._evaluate_lanes(index, mask) for index in indices])
        if machine := self._faulty_lane(fault, mask):
            machine.offset(buffer, indices, {}, "written")
        if mask.all():
            offset, value = np.broadcast_arrays(offset, value)
        else:
            offset, value, mask = np.broadcast_arrays(offset, value, mask)
            offset, value = offset[mask], value[mask]
        self.memory[buffer][offset] = value

    def _evaluate_lanes(self, root: Expr, mask: Lanes) -> Lanes:
        values: dict[Expr, Lanes] = {}
        faults: dict[Expr, Lanes] = {}
        for node, finished in self._order(root):
            operands = [values[arg] for arg in node.args]
            strays = [faults[arg] for arg in node.args if arg in faults]
            if isinstance(node, Var):
                values[node] = np.asarray(self.values[node], np.int32)
            elif isinstance(node, Const):
                values[node] = np.array(node.value, node.dtype)
            elif isinstance(node, Load):
                offset, fault = _offsets(node.buffer, operands)
                array = self.memory[node.buffer]
                values[node] = array.take(offset) if array.size else np.zeros((), node.dtype)
                strays += [] if fault is None else [fault]
            else:
                assert isinstance(node, Call)
                values[node] = apply_to_arrays(node, operands)
                if strays and node.op == "select":
                    reached = (EVERY_LANE, operands[0], ~operands[0])
                    strays = [faults[a] & where for a, where in zip(node.args, reached, strict=True) if a in faults]
                    strays = [stray for stray in strays if stray.any()]
            if strays:
                faults[node] = reduce(np.logical_or, strays)
            for operand in finished:
                del values[operand]
        if machine := self._faulty_lane(faults.get(root), mask):
            machine.evaluate(root)
        return values[root]

    def _order(self, root: Expr) -> list[tuple[Expr, list[Expr]]]:
        """Each node after its operands, with those of them that nothing later needs."""
        if root not in self._orders:
            order: dict[Expr, list[Expr]] = {node: [] for node in subexpressions(root)}
            for operand, last_user in {arg: node for node in order for arg in node.args}.items():
                order[last_user].append(operand)
            self._orders[root] = list(order.items())
        return self._orders[root]

    def _faulty_lane(self, fault: Lanes | None, mask: Lanes) -> Machine | None:
        """A plain machine in the state of an active lane that has a fault, for it to word the error."""
        if fault is None or not (fault := fault & mask).any():
            return None
        lane = np.unravel_index(fault.argmax(), fault.shape)
        machine = Machine(self.memory)
        for var, value in self.values.items():
            array = np.asarray(value)
            position = (*(0,) * array.ndim, *lane)[len(lane) :]
            machine.values[var] = array[tuple(p % size for p, size in zip(position, array.shape, strict=True))].item()
        return machine


def _offsets(buffer: Buffer, indices: list[Lanes]) -> tuple[Lanes, Lanes | None]:
    """Offsets clamped into the buffer, and the lanes that needed it, if any did."""
    parts, fault = [], None
    for index, size, stride in zip(indices, map(int, buffer.shape), map(int, buffer.strides), strict=True):
        index = index.astype(np.intp)
        if index.min() < 0 or index.max() >= size:
            outside = (index < 0) | (index >= size)
            fault = outside if fault is None else fault | outside
            index = np.where(outside, 0, index)
        parts.append(index * stride if stride > 1 else index)
    return reduce(np.add, sorted(parts, key=np.size)) if parts else np.intp(0), fault


def _identity(op: str, dtype: DType) -> Lanes:
    low, high = (-np.inf, np.inf) if dtype.is_float else dtype.limits
    return np.array({"add": -0.0, "mul": 1, "min": high, "max": low}[op], dtype)
