"""The steps that the sketches of contractions share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress

from edgec.autoschedule.accumulation import accumulate_in_registers, spread_copy
from edgec.autoschedule.decisions import Decider
from edgec.autoschedule.mapping import DEPTH, Mapping, conditions_of, is_constant
from edgec.errors import ScheduleError
from edgec.ir.expr import conjuncts
from edgec.schedule.handles import BlockHandle, LoopHandle
from edgec.schedule.matching import Nest, Signature
from edgec.schedule.schedule import Schedule
from edgec.schedule.tensorize import current_inputs, stage

MOST_UNROLLED = 256  # multiplies in the body of a loop


class TileSketch:
    """One contraction on its way to a register tile. A list of loops is empty where the block has no such loop."""

    def __init__(self, sch: Schedule, block: BlockHandle, nest: Nest, mapping: Mapping, decider: Decider) -> None:
        self.sch, self.block, self.nest, self.decider = sch, block, nest, decider
        self.mapping, self.match, self.shape, self.target = mapping, mapping.match, mapping.shape, decider.target
        self.shared_loops = [loop for loop in sch.get_loops(block) if loop not in nest.extents]

    def size(self, loops: Sequence[LoopHandle]) -> int:
        return math.prod(self.sch.get(loop).typical or 1 for loop in loops)

    def is_open(self, loops: Sequence[LoopHandle]) -> bool:
        """Whether the run chooses how long they are."""
        return any(self.sch.get(loop).extent is None for loop in loops)

    def fuse(self, loops: Sequence[LoopHandle]) -> LoopHandle:
        """Fuses loops that other loops may lie between."""
        if len(loops) > 1:
            current = self.sch.get_loops(self.block)
            between = current[current.index(loops[0]) : current.index(loops[-1]) + 1]
            if len(between) > len(loops):
                self.sch.reorder(*(loop for loop in between if loop not in loops), *loops)
        return self.sch.fuse(*loops) if len(loops) > 1 else loops[0]

    def open_tile(
        self, outer: list[LoopHandle], sweep: list[LoopHandle], tile: list[LoopHandle], vector: int, lanes: int
    ) -> LoopHandle | None:
        """Orders the loops and gives the tile its registers. Returns the loop to run in parallel."""
        parallel = self.decider.parallel_loop(self.sch, outer, self.mapping.cycles)
        outer = sorted(outer, key=lambda loop: loop != parallel)
        self.sch.reorder(*self.nest.units, *outer, *sweep, *tile, *self.nest.reducing)
        accumulate_in_registers(self.sch, self.block, [*outer, *sweep][-1], tile, vector, lanes, self.decider)
        if any(
            test.has_sizes and tile[-1].var in test.variables for test in conjuncts(self.sch.get(self.block).predicate)
        ):
            with suppress(ScheduleError):  # otherwise each count of lanes gets code of its own
                self.sch.pad_result(self.block, tile[-1])
        return parallel

    def around(self, loop: LoopHandle) -> LoopHandle:
        """The loop just outside another."""
        order = self.sch.get_loops(self.block)
        return order[order.index(loop) - 1]

    def split_depth(self, loop: LoopHandle, *factors: int) -> tuple[list[LoopHandle], dict[Signature, LoopHandle]]:
        """Splits by the factors and then by the intrinsic's depth, whose loop is returned apart."""
        if self.shape.depth == 1:
            return self.sch.split(loop, [None, *factors]) if factors else [loop], {}
        *outer, inner = self.sch.split(loop, [None, *factors, self.shape.depth])
        return outer, {DEPTH: inner}

    def pad(self, inner: Sequence[LoopHandle]) -> None:
        """Only within the intrinsic's own loops, so that an instruction with nothing to add is left out.

        Where each term has a register of its own, the guard stays, and leaves out that term's multiply.
        """
        if self.shape.depth > 1 and self.shape.is_interleaved and self.nest.store.buffer.dtype.is_integer:
            pattern = self.match.intrinsic.pattern
            summed = [
                loop for loop, var in zip(inner, pattern.variables, strict=True) if var not in pattern.output.variables
            ]
            self.sch.pad_reduction(self.block, summed[-1])

    def stage_inputs(self, places: Sequence[LoopHandle | None]) -> None:
        """Each input goes to registers in the given loop or, given None, is packed before all loops."""
        for position, place in enumerate(places):
            operand = current_inputs(self.sch, self.block, self.match)[position]
            if place is not None:
                spread_copy(self.sch, stage(self.sch, self.block, operand, place, "register"), place)
                continue
            # What each step of an outer loop reads a part of is packed a part at a time.
            moving = [loop for loop in self.shared_loops if loop.var in operand.variables and not is_constant(operand)]
            try:
                stage(self.sch, self.block, operand, moving[-1] if moving else None)
            except ScheduleError:
                if not self.shared_loops:
                    raise
                stage(self.sch, self.block, operand, self.shared_loops[-1])  # it changes from step to step

    def peel_borders(self, loops: Sequence[LoopHandle]) -> None:
        """The first and last tiles can have code of their own, in place of choosing at run time where they read."""
        if loops and conditions_of(self.match.inputs[0]) and self.decider.pick("peel_borders", False, [False, True]):
            self.sch.annotate(loops[0], "peel", True)

    def finish(self, unrolled: Sequence[LoopHandle], inner: Sequence[LoopHandle], parallel: LoopHandle | None) -> None:
        for loop in unrolled:
            self.sch.unroll(loop)
        if parallel:
            self.sch.parallel(parallel)
        self.sch.tensorize(inner[0], self.match.intrinsic.name)
