"""Two models of a pipeline. Branches are always predicted, and every access hits L1."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Self

from edgec.core_model import CoreModel
from edgec.devices.estimate.costs import Operation
from edgec.devices.estimate.decode import REGISTERS

_DECODE_LEAD = 4  # cycles by which the decoder can run ahead of a stalled dispatch


class InOrder:
    """Issues in program order, up to `width` instructions in a cycle while their pipes are free."""

    memory = 24  # the instructions before a block that can affect its cost

    def __init__(self, core: CoreModel) -> None:
        self._width = core.width
        self._ready = [0] * REGISTERS
        self._now = 0
        self._issued = core.width  # in cycle `_now`
        self._taken = 0  # a bit for each pipe

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._ready = self._ready.copy()
        return twin

    def run(self, block: Sequence[Operation]) -> float:
        ready, now, issued, taken, width = self._ready, self._now, self._issued, self._taken, self._width
        began = now + issued / width
        for reads, accumulator, late, writes, latency, uses, hold, writeback in block:
            start = now
            for register in reads:
                start = max(start, ready[register] - (late if accumulator is None else 0))
            if accumulator is not None:
                start = max(start, ready[accumulator] - late)
            joined = _claim(taken, uses) if start == now and issued < width else None
            if joined is None:
                now, issued, taken = max(start, now + 1), 1, _claim(0, uses) or 0
            else:
                issued, taken = issued + 1, joined
            for register in writes:
                ready[register] = now + latency
            if writeback is not None:
                ready[writeback] = now + 1
            if hold > 1:
                now, issued = now + hold - 1, width
        self._now, self._issued, self._taken = now, issued, taken
        return now + issued / width - began


def _claim(taken: int, uses: tuple[tuple[int, ...], ...]) -> int | None:
    for pipes in uses:
        for pipe in pipes:
            if not taken >> pipe & 1:
                taken |= 1 << pipe
                break
        else:
            return None
    return taken


class OutOfOrder:
    """Dispatches in order into a window. Each micro-operation takes the first free cycle of one of its pipes."""

    def __init__(self, core: CoreModel) -> None:
        self.memory = core.window
        self._core = core
        self._ready = [0] * REGISTERS
        self._origin = 0
        self._busy = [0] * len(core.pipes)  # for each pipe, a bit for each cycle from `_origin`
        self._retire = [0] * core.window  # when each of the last micro-operations leaves the window
        self._decoded = self._front = 0.0  # when the last instruction was decoded, and dispatched

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._ready = self._ready.copy()
        twin._retire = self._retire.copy()
        return twin

    def run(self, block: Sequence[Operation]) -> float:
        core, ready, retire, decoded, front = self._core, self._ready, self._retire, self._decoded, self._front
        window, decode, dispatch = core.window, 1 / core.width, 1 / core.dispatch
        origin = int(front)
        busy = [cycles >> origin - self._origin for cycles in self._busy]
        began = retired = retire[-1]
        for reads, accumulator, late, writes, latency, uses, hold, writeback in block:
            size = len(uses) or 1
            # A call of `max` costs as much as five comparisons, and this loop is most of an estimate.
            if (decoded := decoded + decode) < front - _DECODE_LEAD:
                decoded = front - _DECODE_LEAD
            if (front := front + size * dispatch) < decoded:
                front = decoded
            if front < retire[size - 1 - window]:
                front = retire[size - 1 - window]
            start = dispatched = int(front) + 1
            for register in reads:
                if ready[register] > start:
                    start = ready[register]
            if accumulator is not None and ready[accumulator] - late > start:
                start = ready[accumulator] - late
            first = start
            earliest = start - origin
            for index, pipes in enumerate(uses):
                best = chosen = -1
                for pipe in pipes:
                    ahead = busy[pipe] >> earliest
                    wait = (ahead ^ ahead + 1).bit_length() - 1
                    if best < 0 or wait < best:
                        best, chosen = wait, pipe
                busy[chosen] |= (1 << hold) - 1 << earliest + best
                if index == 0:
                    first = start + best
                elif best > first - start + index:
                    first = start + best - index
            for register in writes:
                ready[register] = first + latency
            if writeback is not None:
                ready[writeback] = max(ready[writeback], dispatched) + 1
            if first + latency >= retired:
                retired = first + latency + 1
            retire += [retired] * size
        del retire[:-window]
        self._decoded, self._front, self._origin, self._busy = decoded, front, origin, busy
        return retired - began


Pipeline = InOrder | OutOfOrder


def empty_pipeline(core: CoreModel) -> Pipeline:
    return InOrder(core) if core.in_order else OutOfOrder(core)
