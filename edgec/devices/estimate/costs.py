"""Prices a machine instruction for the models of a pipeline."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from edgec.core_model import CoreModel
from edgec.devices.estimate.decode import decode


class Operation(NamedTuple):
    reads: tuple[int, ...]
    accumulator: int | None
    late: int  # cycles after issue at which the accumulator is needed
    writes: tuple[int, ...]
    latency: int
    uses: tuple[tuple[int, ...], ...]  # for each micro-operation, the pipes that can take it
    hold: int  # cycles for which it keeps its pipe, or on an in-order core the whole issue stage
    writeback: int | None


@lru_cache(maxsize=1 << 17)
def operation_of(core: CoreModel, word: int) -> Operation:
    kind, writes, reads, accumulator, wide, listed, writeback = decode(word)
    price = core.price(kind, wide)
    uses, hold = price.uses, price.hold
    if core.in_order:
        hold += (listed - 1) * hold * price.each
    else:
        uses = uses * listed + ("I",) * (writeback is not None and not price.adds_address)
    pipes, latency = tuple(core.groups[name] for name in uses), price.latency + (listed - 1) * price.step
    return Operation(reads, accumulator, price.late, writes, latency, pipes, hold, writeback)
