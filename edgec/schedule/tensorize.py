"""Primitives that put an intrinsic in the place of a loop nest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from edgec.errors import ScheduleError
from edgec.intrinsics.fitting import check_strides, fit, routine_tiles
from edgec.intrinsics.registry import all_intrinsics, find_intrinsic
from edgec.ir.expr import Expr, Load, Var
from edgec.ir.flatten import flatten
from edgec.ir.stmt import PrimFunc
from edgec.ir.visit import loads
from edgec.schedule.blockizing import blockize
from edgec.schedule.handles import BlockHandle, BlockLike, LoopHandle, block_path
from edgec.schedule.matching import Match, Nest, Signature, matches, obstacle, stride, usable_intrinsics
from edgec.schedule.staging import operands_of
from edgec.schedule.tree import block_at, splice
from edgec.target import load_target

if TYPE_CHECKING:
    from edgec.schedule.schedule import Schedule


def tensorize(
    program: PrimFunc, block_or_loop: BlockLike | LoopHandle, tensor_intrin: str
) -> tuple[PrimFunc, BlockHandle]:
    """Run a loop nest, or the inside of a block, on an intrinsic. Returns the block that names it.

    for i in range(4):          ->  with T.block("C_o"):                    # tensorize(i, "sdot_lane")
        for k in range(4):              T.block_attr({"intrinsic": "sdot_lane"})
            C[i] += A[k] * B[i, k]      for i, k in T.grid(4, 4): ...

    The loops must have the intrinsic's extents and order, and operands in memory must be contiguous along the
    intrinsic's last axis. Guards may stay: they mask an instruction's lanes, and a tile that they cut runs the
    scalar body in place of a user's function. An opaque intrinsic is trusted to compute what the nest does.
    """
    intrinsic = find_intrinsic(tensor_intrin)
    if isinstance(block_or_loop, LoopHandle):
        program, block_or_loop = blockize(program, block_or_loop)
    path = block_path(program, block_or_loop)
    block = block_at(path)
    body = flatten(block.body, {it.var: it.range for it in block.iterators})
    if intrinsic.routine:
        routine_tiles(intrinsic, body)
    else:
        check_strides(intrinsic, fit(intrinsic, body))
    marked = replace(block, annotations={**block.annotations, "intrinsic": intrinsic.name})
    return splice(program, path, marked), BlockHandle(block.name)


def why_not_tensorized(sch: Schedule, block: BlockLike, target: str) -> str | None:
    """Why no intrinsic of a core fits the block; None if one does."""
    nest = nest_of(sch, block)
    reason = obstacle(nest, usable_intrinsics(load_target(target)))
    if reason is None:
        return None
    described = [intrinsic for intrinsic in all_intrinsics() if intrinsic.semantics is not None]
    if fitting := next((each for each in described if obstacle(nest, [each]) is None), None):
        lacking = ", ".join(sorted(fitting.features - load_target(target).features))
        reason = f"{fitting.name} fits, but needs {lacking}, which {target} lacks"
    return f"block {sch.get(block).name} cannot be tensorized: {reason}."


def auto_tensorize(sch: Schedule, block: BlockLike, tensor_intrin: str) -> BlockHandle:
    """Tile a block to an intrinsic's shape, stage the operands that are not laid out for it, and tensorize.

    for i, j, k in T.grid(8, 6, 7):     ->  B_reindex[j_0, k_0, j_1, k_1] = ...      # "sdot_lane"
        C[i, j] += A[i, k] * B[k, j]        C[i, j] = 0
                                            for i, j_0, k_0 in T.grid(8, 2, 2):
                                                sdot_lane(j_1, k_1)

    It applies ordinary primitives, and returns the tensorized block.
    """
    intrinsic, nest = find_intrinsic(tensor_intrin), nest_of(sch, block)
    if intrinsic.semantics is None:
        raise ScheduleError(f"intrinsic {intrinsic.name} is opaque, so it cannot be matched. Tile, then tensorize.")
    if (reason := obstacle(nest, [intrinsic])) or nest is None:
        raise ScheduleError(f"block {sch.get(block).name} cannot be tensorized: {reason}.")
    match = max(matches(nest, intrinsic), key=lambda each: (each.is_complete, each.fills_a_tile(nest)))
    trial = sch.copy()
    result = _tile_and_tensorize(trial, block, nest, match)
    vars(sch).update(vars(trial))
    return result


def nest_of(sch: Schedule, block: BlockLike) -> Nest | None:
    return Nest.at(block_path(sch.program, block))


def _tile_and_tensorize(sch: Schedule, block: BlockLike, nest: Nest, match: Match) -> BlockHandle:
    outer, chosen = list(nest.extents), dict[Signature, LoopHandle]()
    if nest.block.init is not None:
        sch.decompose_reduction(block, outer[0])
    for group in match.wanted():
        operands = [each for each, has in zip((nest.output, *match.inputs), group, strict=True) if has]
        size = match.size(group)
        # A user's function runs only on whole tiles.
        long = [loop for loop in match.groups[group] if nest.extents[loop] >= size]
        loop = max(reversed(long or match.groups[group]), key=partial(_contiguous_in, operands))
        outer[outer.index(loop)], chosen[group] = sch.split(loop, [None, size])
    inner = intrinsic_loops(sch, match, chosen)
    sch.reorder(*outer, *inner)
    pattern = match.intrinsic.pattern
    for position, wanted in enumerate((*pattern.inputs, pattern.output)):
        with suppress(ScheduleError):
            return sch.tensorize(inner[0], match.intrinsic.name)
        along = [loop for loop, var in zip(inner, pattern.variables, strict=True) if var in _last_axis(wanted)]
        operand = None if wanted is pattern.output else current_inputs(sch, block, match)[position]
        if operand is None or not _is_laid_out(operand, inner, along):
            # A copy takes the order of the loops, which need not be that of the operand's axes.
            sch.reorder(*(loop for loop in inner if loop not in along), *along)
            if operand is None:
                sch.reindex(block, ("write", 0))
            else:
                stage(sch, block, operand)
            sch.reorder(*inner)
    return sch.tensorize(inner[0], match.intrinsic.name)


def _last_axis(operand: Load) -> frozenset[Var]:
    return operand.indices[-1].variables if operand.indices else frozenset()


def _is_laid_out(operand: Expr, inner: Sequence[LoopHandle], along: Sequence[LoopHandle]) -> bool:
    steps = {loop: stride(operand, loop) for loop in inner}
    return isinstance(operand, Load) and None not in steps.values() and all(steps[loop] == 1 for loop in along)


def intrinsic_loops(sch: Schedule, match: Match, tiles: Mapping[Signature, LoopHandle]) -> list[LoopHandle]:
    """Splits one tile loop for each group into the intrinsic's own loops, and lists those in its order."""
    extents, loops = match.intrinsic.pattern.extents, dict[int, LoopHandle]()
    for group, positions in match.wanted().items():
        parts = [tiles[group]] if len(positions) == 1 else sch.split(tiles[group], [extents[p] for p in positions])
        loops.update(zip(positions, parts, strict=True))
    return [loops[position] for position in sorted(loops)]


def current_inputs(sch: Schedule, block: BlockLike, match: Match) -> tuple[Expr, ...]:
    """The inputs of an earlier match, in terms of the loops as they are now."""
    nest = nest_of(sch, block)
    assert nest is not None
    for now in matches(nest, match.intrinsic):
        if now.variant == match.variant:
            return now.inputs
    raise ScheduleError(f"block {nest.block.name} no longer matches intrinsic {match.intrinsic.name}.")


def stage(
    sch: Schedule, block: BlockLike, operand: Expr, loop: LoopHandle | None = None, scope: str = "global"
) -> BlockHandle:
    """`reindex`, for an operand given as an expression of the loops."""
    nest, source = nest_of(sch, block), loads(operand)[-1]
    assert nest is not None
    parts = operands_of(nest.store.value, source.buffer)
    occurrence = next(index for index, part in enumerate(parts) if source in loads(part))
    return sch.reindex(block, source.buffer.name, loop, scope, occurrence)


def _contiguous_in(operands: Sequence[Expr], loop: LoopHandle) -> list[bool]:
    return [stride(operand, loop) == 1 for operand in operands]
