"""Estimates one warm call of an entry, layer by layer."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import replace

from edgec.core_model import PARALLEL_FOR_CYCLES
from edgec.devices.estimate.tracer import Runs, Tracer
from edgec.devices.estimate.walker import Walker
from edgec.devices.invocation import Invocation, Outcome, next_layer
from edgec.devices.machine import Event, Machine
from edgec.devices.measurement import Estimate
from edgec.ir.binary import Layer
from edgec.target import Target


def estimate_call(
    machine: Machine, target: Target, invocation: Invocation, layers: Sequence[Layer], cores: int
) -> tuple[Outcome, Estimate, tuple[Estimate, ...]]:
    code = invocation.image.code
    tracer = Tracer(machine.cpu, range(code.address, code.address + len(code.content)), target)
    machine.run()  # warms the caches
    tracer.drain()
    ledger = _Ledger(tracer, target, invocation, layers, cores)
    outcome = machine.run(ledger.on_event)
    each = ledger.finish()
    return outcome, sum(each, Estimate()), each[: len(layers)]


class _Ledger:
    """Books each block to a layer. One starts when its kernel does: the next of those that share the kernel."""

    def __init__(
        self, tracer: Tracer, target: Target, invocation: Invocation, layers: Sequence[Layer], cores: int
    ) -> None:
        image = invocation.image
        self._starts = [image.address_of(layer.symbol) for layer in layers]
        self._code = image.code
        self._tracer = tracer
        self._miss_cycles = target.model.l2.miss_cycles  # fitted with L1 misses free, so it stands for them too
        self._walker = Walker(target.model, self._words_of)
        self._cores = cores
        self._layers = [Estimate()] * max(1, len(layers))
        self._layer = -1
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
        walk, starts = self._walker.walk, set(self._starts)
        for block, repeats, l1_misses, l2_misses in runs:
            if block >> 16 in starts:
                self._book(self._take(l1_misses, l2_misses))
                self._layer = next_layer(self._starts, self._layer, block >> 16)
            self._cycles += walk(block, repeats)
            self._instructions += repeats * (block >> 2 & 0x3FFF)

    def _take(self, *misses: int) -> Estimate:
        l1, l2 = (now - before for now, before in zip(misses, self._misses, strict=True))
        spent = Estimate(round(self._cycles), round(l2 * self._miss_cycles), self._instructions, l1, l2)
        self._cycles, self._instructions, self._misses = 0.0, 0, (misses[0], misses[1])
        return spent

    def _book(self, spent: Estimate) -> None:
        self._layers[max(self._layer, 0)] += spent

    def _words_of(self, block: int) -> tuple[int, ...]:
        return struct.unpack_from(f"<{block >> 2 & 0x3FFF}I", self._code.content, (block >> 16) - self._code.address)
