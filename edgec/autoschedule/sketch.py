"""Schedules a program by applying rules to each of its blocks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeAlias

from edgec.autoschedule.bands import band_rows
from edgec.autoschedule.block_sums import schedule_block_sums
from edgec.autoschedule.cases import schedule_cases
from edgec.autoschedule.contraction import schedule_contraction
from edgec.autoschedule.decisions import Decider
from edgec.autoschedule.inlining import constant_blocks, inline_stages, is_reduction
from edgec.autoschedule.rolling import roll_rows
from edgec.autoschedule.separation import separate_reductions
from edgec.autoschedule.vectors import schedule_elementwise, schedule_reduction
from edgec.errors import ScheduleError
from edgec.ir.stmt import Block, Loop, PrimFunc
from edgec.schedule.handles import BlockHandle
from edgec.schedule.matching import matches, usable_intrinsics
from edgec.schedule.schedule import Choose, Schedule
from edgec.schedule.tensorize import nest_of
from edgec.schedule.tree import find
from edgec.target import Target

Rule: TypeAlias = Callable[[Schedule, BlockHandle, Target, Choose], bool]
_BuiltInRule: TypeAlias = Callable[[Schedule, BlockHandle, Decider], bool]


def auto_schedule(
    program: PrimFunc, target: Target, threads: int = 1, choose: Choose | None = None, rules: Sequence[Rule] = ()
) -> Schedule:
    """`choose` takes each decision; without it they come from the core's description.

    A rule returns whether it has dealt with the block. `rules` are tried before the built-in ones.
    """
    sch, decider = separate_reductions(Schedule(program)), Decider(target, threads, choose)
    inline_stages(sch, decider)
    sch, banded = band_rows(sch, decider)
    sch, rolled = roll_rows(sch, decider)
    rolled |= banded
    done: set[str] = set()
    while block := _next_block(sch, done):
        own = replace(decider, prefix=f"{len(done)}." if done else "")
        own = own if rolled.keys().isdisjoint(sch.get_loops(block)) else replace(own, threads=1)
        sch = _apply_first((*map(_adapted, rules), *_BUILT_IN), sch, block, own)
        done.add(block.name)
    for band in filter(None, rolled.values()):
        with suppress(ScheduleError):
            sch.parallel(band)
    return sch


def _apply_first(rules: Sequence[_BuiltInRule], sch: Schedule, block: BlockHandle, decider: Decider) -> Schedule:
    """A rule that is refused halfway leaves nothing behind. If none applies, the block stays as scalar loops."""
    for rule in rules:
        trial = sch.copy()
        with suppress(ScheduleError):
            if rule(trial, block, decider):
                return trial
    return sch


def _adapted(rule: Rule) -> _BuiltInRule:
    def apply(sch: Schedule, block: BlockHandle, decider: Decider) -> bool:
        def choose(name: str, candidates: Sequence[object], default: int) -> int:
            return decider.choose(decider.prefix + name, candidates, default) if decider.choose else default

        return rule(sch, block, decider.target, choose)

    return apply


def _use_registered(sch: Schedule, block: BlockHandle, decider: Decider) -> bool:
    """An intrinsic that the user has described is taken wherever a whole tile of it fits."""
    routines = [intrinsic for intrinsic in usable_intrinsics(decider.target) if intrinsic.routine]
    nest = nest_of(sch, block) if routines else None
    for intrinsic in routines:
        if nest and any(match.fills_a_tile(nest) for match in matches(nest, intrinsic)):
            if not decider.pick(f"use_{intrinsic.name}", True, [False, True]):
                continue
            sch.auto_tensorize(block, intrinsic.name)
            return True
    return False


_BUILT_IN = (
    _use_registered,
    schedule_block_sums,
    schedule_contraction,
    schedule_reduction,
    schedule_cases,
    schedule_elementwise,
)


def _is_untouched(sch: Schedule, block: BlockHandle) -> bool:
    """Whether neither the author nor a rule has vectorized, unrolled or tensorized the block."""
    path = find(sch.program.body, lambda stmt: isinstance(stmt, Block) and stmt.name == block.name) or ()
    return not any(
        (isinstance(stmt, Loop) and stmt.kind in ("vectorized", "unrolled"))
        or (isinstance(stmt, Block) and "intrinsic" in stmt.annotations)
        for stmt in path
    )


def _next_block(sch: Schedule, done: set[str]) -> BlockHandle | None:
    """Reductions come first, as they take their epilogues with them."""
    settled = done | constant_blocks(sch)
    waiting = [block for block in sch.get_blocks() if block.name not in settled and _is_untouched(sch, block)]
    return min(waiting, key=lambda block: not is_reduction(sch.get(block)), default=None)
