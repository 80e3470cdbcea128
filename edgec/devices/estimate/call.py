"""Estimates one warm call of an entry, layer by layer."""

from __future__ import annotations

import struct
from dataclasses import replace

from edgec.core_model import PARALLEL_FOR_CYCLES
from edgec.devices.estimate.tracer import Runs, Tracer
from edgec.devices.estimate.walker import Walker
from edgec.devices.invocation import Invocation, Outcome
from edgec.devices.machine import Event, Machine
from edgec.devices.measurement import Estimate
from edgec.target import Target


def estimate_call(
    machine: Machine, target: Target, invocation: Invocation, layers: int, cores: int
) -> tuple[Outcome, Estimate, tuple[Estimate, ...]]:
    code = invocation.image.code
    tracer = Tracer(machine.cpu, range(code.address, code.address + len(code.content)), target)
    machine.run()  # warms the caches
    tracer.drain()
    ledger = _Ledger(tracer, target, invocation, max(1, layers), cores)
    outcome = machine.run(ledger.on_event)
    each = ledger.finish()
    return outcome, sum(each, Estimate()), each[:layers]


class _Ledger:
    """Books each block to a layer. A layer starts whenever the entry calls out."""

    def __init__(self, tracer: Tracer, target: Target, invocation: Invocation, layers: int, cores: int) -> None:
        image = invocation.image
        entry = image.function_at(image.address_of(invocation.symbol))
        self._entry = entry[0] if entry else range(0)
        self._code = image.code
        self._tracer = tracer
        self._miss_cycles = target.model.l2.miss_cycles  # fitted with L1 misses free, so it stands for them too
        self._walker = Walker(target.model, self._words_of)
        self._cores = cores
        self._layers = [Estimate()] * layers
        self._calls = 0
        self._in_entry = True
        self._tasks: list[Estimate] = []
        self._cycles, self._instructions, self._misses = 0.0, 0, tracer.misses  # since the last `_take`
        tracer.consume = self._consume

    def on_event(self, event: Event) -> None:
        self._tracer.drain()
        spent = self._take(*self._tracer.misses)
        if event == "task":
            self._tasks.append(spent)
            return
        if event == "join":
            cores = [Estimate()] * self._cores
            for task in self._tasks:
                cores.sort(key=lambda core: core.value)
                cores[0] += task
            last = max(cores, key=lambda core: core.value)
            cycles = last.cycles + PARALLEL_FOR_CYCLES
            spent = replace(sum(cores, Estimate()), cycles=cycles, cache_cycles=last.cache_cycles)
            self._tasks = []
        self._book(spent)

    def finish(self) -> tuple[Estimate, ...]:
        self._tracer.drain()
        self._book(self._take(*self._tracer.misses))
        return tuple(self._layers)

    def _consume(self, runs: Runs) -> None:
        walk, entry = self._walker.walk, self._entry
        for block, repeats, l1_misses, l2_misses in runs:
            in_entry = block >> 16 in entry
            if self._in_entry and not in_entry:
                self._book(self._take(l1_misses, l2_misses))
                self._calls += 1
            self._in_entry = in_entry
            self._cycles += walk(block, repeats)
            self._instructions += repeats * (block >> 2 & 0x3FFF)

    def _take(self, *misses: int) -> Estimate:
        l1, l2 = (now - before for now, before in zip(misses, self._misses, strict=True))
        spent = Estimate(round(self._cycles), round(l2 * self._miss_cycles), self._instructions, l1, l2)
        self._cycles, self._instructions, self._misses = 0.0, 0, (misses[0], misses[1])
        return spent

    def _book(self, spent: Estimate) -> None:
        self._layers[min(max(self._calls, 1), len(self._layers)) - 1] += spent

    def _words_of(self, block: int) -> tuple[int, ...]:
        return struct.unpack_from(f"<{block >> 2 & 0x3FFF}I", self._code.content, (block >> 16) - self._code.address)
