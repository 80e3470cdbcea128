"""Costs a long trace of blocks while simulating little of it.

A block costs much the same whenever the same blocks precede it. So each block is simulated a few times in each
context, from the pipeline's state when that context last arose, and from then on costs the mean of those times.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from edgec.core_model import CoreModel
from edgec.devices.estimate.costs import Operation, operation_of
from edgec.devices.estimate.pipeline import Pipeline, empty_pipeline

_SAMPLES = 3
_LOOP_INSTRUCTIONS = 400  # sampled of a block that follows itself, whose cost may alternate
# Branches on data make contexts without end. After this many samples in all, a block costs their mean in any new
# context, and what came before it is forgotten.
_BLOCK_SAMPLES = 500


@dataclass(eq=False)
class _Block:
    operations: Sequence[Operation]
    samples: int = 0
    cycles: float = 0


@dataclass(eq=False)
class _Context:
    blocks: tuple[_Block, ...]
    pipeline: Pipeline
    steps: dict[int, _Step] = field(default_factory=dict)


@dataclass(eq=False)
class _Step:
    block: _Block
    to: _Context
    wanted: int
    samples: int = 0
    mean: float = 0


class Walker:
    def __init__(self, core: CoreModel, words_of: Callable[[int], Sequence[int]]) -> None:
        self._core = core
        self._words_of = words_of
        self._blocks: dict[int, _Block] = {}
        self._contexts: dict[tuple[_Block, ...], _Context] = {}
        self._context = _Context((), empty_pipeline(core))

    def walk(self, key: int, repeats: int) -> float:
        """The cycles of running a block `repeats` times next."""
        context, cycles = self._context, 0.0
        while repeats:
            step = context.steps.get(key) or context.steps.setdefault(key, self._new_step(context, key))
            if step.samples < step.wanted:
                cycles += self._sample(context, step)
            elif step.to is context:
                cycles += repeats * step.mean
                break
            else:
                cycles += step.mean
            context, repeats = step.to, repeats - 1
        self._context = context
        return cycles

    def _new_step(self, context: _Context, key: int) -> _Step:
        if key not in self._blocks:
            self._blocks[key] = _Block([operation_of(self._core, word) for word in self._words_of(key)])
        block = self._blocks[key]
        if block.samples >= (_BLOCK_SAMPLES if context.blocks else _BLOCK_SAMPLES // 10):
            unknown = self._contexts.setdefault((), _Context((), context.pipeline))
            return _Step(block, unknown, 0, mean=block.cycles / block.samples)
        recent, length = [block], len(block.operations)
        for earlier in reversed(context.blocks):
            if length >= context.pipeline.memory:
                break
            recent.append(earlier)
            length += len(earlier.operations)
        blocks = tuple(reversed(recent))
        to = self._contexts.setdefault(blocks, _Context(blocks, context.pipeline))
        return _Step(block, to, _SAMPLES + (to is context) * _LOOP_INSTRUCTIONS // len(block.operations))

    def _sample(self, context: _Context, step: _Step) -> float:
        step.to.pipeline = context.pipeline.copy()
        cycles = step.to.pipeline.run(step.block.operations)
        step.samples += 1
        # The first time may hold the cost of what came long before, such as filling the pipeline.
        step.mean = cycles if step.samples <= 2 else step.mean + (cycles - step.mean) / (step.samples - 1)
        step.block.samples += 1
        step.block.cycles += cycles
        return cycles
