"""Schedules a program by applying rules to each of its blocks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeAlias

from edgec.autoschedule import shaping
from edgec.autoschedule.bands import band_rows
from edgec.autoschedule.block_sums import schedule_block_sums
from edgec.autoschedule.cases import schedule_cases
from edgec.autoschedule.contraction import is_doubtful, schedule_contraction
from edgec.autoschedule.decisions import Decider
from edgec.autoschedule.estimating import program_cycles
from edgec.autoschedule.gpu import schedule_for_gpu
from edgec.autoschedule.inlining import free_blocks, inline_stages, is_reduction
from edgec.autoschedule.nests import free_loops
from edgec.autoschedule.placing import follow_readers, tile_pipelines
from edgec.autoschedule.recurrences import untangle_recurrences
from edgec.autoschedule.separation import separate_reductions
from edgec.autoschedule.threads import share_sums, threaded_loops
from edgec.autoschedule.vectors import apply_widths, planners
from edgec.errors import ScheduleError
from edgec.ir.stmt import PrimFunc
from edgec.ir.visit import blocks, loops
from edgec.schedule.handles import BlockHandle
from edgec.schedule.matching import matches, usable_intrinsics
from edgec.schedule.schedule import Choose, Schedule
from edgec.schedule.tensorize import nest_of
from edgec.schedule.tree import parts_of
from edgec.target import Target

Rule: TypeAlias = Callable[[Schedule, BlockHandle, Target, Choose], bool]
_BuiltInRule: TypeAlias = Callable[[Schedule, BlockHandle, Decider], bool]


def auto_schedule(
    program: PrimFunc | Schedule,
    target: Target,
    threads: int = 1,
    choose: Choose | None = None,
    rules: Sequence[Rule] = (),
) -> Schedule:
    """`choose` takes each decision; without it they come from the core's description.

    A rule returns whether it has dealt with the block. `rules` are tried before the built-in ones.
    Of a schedule, only what is not yet vectorized, unrolled or tensorized is changed, in a copy.
    """
    given, decider = program if isinstance(program, Schedule) else Schedule(program), Decider(target, threads, choose)
    if target.is_gpu:
        return schedule_for_gpu(given, decider)
    first = [*map(_adapted, rules), _use_registered]
    separated = separate_reductions(given.copy())
    is_cut = any(step.primitive == "distribute" for step in list(separated.trace)[len(given.trace) :])
    inline_stages(separated, decider)
    doubtful = {block.name for block in free_blocks(separated) if is_doubtful(separated, block, decider, is_cut)}

    def build(use_loops: bool, decider: Decider) -> Schedule:
        """With `use_loops`, the doubtful sums of products get lanes as any other loop does."""
        sch, skipped = separated.copy(), doubtful if use_loops else set()
        if use_loops:
            inline_stages(sch := separate_reductions(given.copy(), skipped), decider)
        return _finished(band_rows(sch, decider) or tile_pipelines(sch, decider), decider, first, skipped)

    if not doubtful:
        return build(False, decider)
    options = [build(use_loops, replace(decider, choose=None)) for use_loops in (False, True)]
    cycles = [program_cycles(option.program, target) for option in options]
    use_loops = decider.pick("use_loops", cycles[1] < 0.95 * cycles[0], [False, True])
    return build(use_loops, decider.within("loops") if use_loops else decider) if choose else options[use_loops]


def _finished(sch: Schedule, decider: Decider, first: Sequence[_BuiltInRule], skipped: set[str]) -> Schedule:
    """Offers each block to the rules, and then gives lanes to whatever loops are left."""
    pipelines = [stmt for stmt in parts_of(sch.program.body)[1] if len(blocks(stmt)) > 1]
    shared = [
        loop
        for n, stmt in enumerate(pipelines)
        for loop in threaded_loops(sch, stmt, decider.within(f"threads{n}"), {})
    ]
    done: set[str] = set()
    # Reductions come first, as they take their epilogues with them.
    while waiting := [block for block in free_blocks(sch) if block.name not in done]:
        block = min(waiting, key=lambda each: not is_reduction(sch.get(each)))
        own = decider.within(str(len(done))) if done else decider
        own = own if set(shared).isdisjoint(sch.get_loops(block)) else replace(own, threads=1)
        sch = _apply_first([*first, *(() if block.name in skipped else _BUILT_IN)], sch, block, own)
        done.add(block.name)
    free = {each.var for root in free_loops(sch) for each in loops(root)}
    for loop in (loop for loop in shared if loop.var not in free):
        with suppress(ScheduleError):
            sch.parallel(loop)
    if free:
        sch = _with_lanes(sch, decider)
    return sch


def _with_lanes(sch: Schedule, decider: Decider) -> Schedule:
    shaping.merge_neighbours(sch, decider.within("results"))
    shaping.order_loops(sch, decider)
    follow_readers(sch, decider)
    share_sums(sch, decider)
    shaping.merge_neighbours(sch, decider)
    shaping.open_reductions(sch)
    shaping.split_parities(sch)
    shaping.fuse_products(sch, decider)
    sch = untangle_recurrences(sch, decider)
    for planner in planners(sch.copy(), decider):
        widths = planner.plan()[0]
        widths = planner.varied(widths) if decider.choose else widths
        threaded = threaded_loops(sch, planner.root, planner.decider, widths)
        apply_widths(sch, planner, {**{loop.var: 1 for loop in threaded}, **widths}, threaded)
    return sch


def _apply_first(rules: Sequence[_BuiltInRule], sch: Schedule, block: BlockHandle, decider: Decider) -> Schedule:
    """A rule that is refused halfway leaves nothing behind."""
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


_BUILT_IN = (schedule_block_sums, schedule_contraction, schedule_cases)
