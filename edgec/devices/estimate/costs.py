"""Prices a decoded instruction from a core's `[pipeline]` and `[costs]`. docs/estimate.md describes the keys."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

from edgec.devices.estimate.decode import decode
from edgec.target import Target


class Operation(NamedTuple):
    reads: tuple[int, ...]
    accumulator: int | None
    late: int  # cycles after issue at which the accumulator is needed
    writes: tuple[int, ...]
    latency: int
    uses: tuple[tuple[int, ...], ...]  # for each micro-operation, the pipes that can take it
    hold: int  # cycles for which it keeps its pipe, or on an in-order core the whole issue stage
    writeback: int | None


class CoreModel:
    def __init__(self, target: Target) -> None:
        pipeline = target.tables["pipeline"]
        self.in_order = target.in_order
        self.width: int = pipeline["width"]
        self.dispatch: int = pipeline.get("dispatch", self.width)
        self.window: int = pipeline.get("window", 0)
        self.costs = target.tables["costs"]
        groups: dict[str, list[str]] = pipeline["pipes"]
        self.pipes = sorted({pipe for group in groups.values() for pipe in group})
        self._groups: dict[str, tuple[int, ...]] = {pipe: (index,) for index, pipe in enumerate(self.pipes)}
        self._groups |= {name: tuple(map(self.pipes.index, group)) for name, group in groups.items()}
        self._operations: dict[int, Operation] = {}

    def operation(self, word: int) -> Operation:
        if word not in self._operations:
            if len(self._operations) > 1 << 17:  # a long search meets ever new words
                self._operations.clear()
            self._operations[word] = self._price(word)
        return self._operations[word]

    def _price(self, word: int) -> Operation:
        instruction = decode(word)
        cost = self._row(instruction.kind, instruction.wide)
        uses, hold, further = cost["uses"].split(), cost.get("hold", 1), instruction.listed - 1
        if self.in_order:
            hold += further * hold * cost.get("each", 1)
        else:
            uses *= instruction.listed
            if instruction.writeback is not None and not cost.get("adds_address"):
                uses.append("I")
        pipes = tuple(self._groups[name] for name in uses)
        latency = cost["latency"] + further * cost.get("step", 0)
        reads, accumulator, late = instruction.reads, instruction.accumulator, cost.get("late", 0)
        return Operation(reads, accumulator, late, instruction.writes, latency, pipes, hold, instruction.writeback)

    def _row(self, kind: str, wide: bool) -> dict[str, Any]:
        """A kind with no row of its own costs as its name less the last word does."""
        while kind not in self.costs:
            kind = kind[: kind.rindex("_")]
        row: dict[str, Any] = self.costs[kind]
        return {**row, **row.get("wide", {})} if wide else row


@cache
def core_model(target: Target) -> CoreModel:
    return CoreModel(target)
