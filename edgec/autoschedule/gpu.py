"""The rules for a GPU: sums of products go to the tensor cores, long sums to a block each, and the rest to threads."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from edgec.analysis.dependences import carried_conflict
from edgec.analysis.sites import Context
from edgec.autoschedule.accumulation import epilogue_of
from edgec.autoschedule.contraction import split_groups
from edgec.autoschedule.decisions import Decider
from edgec.autoschedule.inlining import constant_blocks, free_blocks, inline_stages, is_reduction
from edgec.autoschedule.separation import separate_reductions
from edgec.codegen.gpu.chunks import is_chunked
from edgec.errors import ScheduleError
from edgec.intrinsics.ptx import COLUMNS, DEPTH_BYTES, ROWS
from edgec.ir.expr import Call, Const, Load
from edgec.ir.flatten import perfect_nest
from edgec.ir.gpu import CHUNK_BYTES, THREAD_AXES, WARP, axis_of
from edgec.ir.stmt import Allocate, Loop, Seq, Stmt
from edgec.ir.visit import blocks, children, loops
from edgec.schedule.handles import BlockHandle, LoopHandle, loop_path
from edgec.schedule.matching import usable_intrinsics
from edgec.schedule.matrices import matrix_groups, matrix_match
from edgec.schedule.schedule import Schedule
from edgec.schedule.tensorize import nest_of
from edgec.schedule.tree import parts_of

_THREADS = 128
_LONG_SUM, _FEW_SUMS, _PARTS = 256, 2048, 64  # so many sums of that length are each shared among `_PARTS` threads
_ENOUGH_BLOCKS = 32  # for each multiprocessor of the largest Orin to have two


def schedule_for_gpu(given: Schedule, decider: Decider) -> Schedule:
    """A nest that has a bound loop already is left as it is."""
    sch = given.copy()
    if not _is_bound(sch.program.body):
        inline_stages(sch := separate_reductions(sch), decider)
    for number, block in enumerate(block for block in free_blocks(sch) if is_reduction(sch.get(block))):
        if not any(axis_of(sch.get(loop)) for loop in sch.get_loops(block)):
            rules = partial(_tensor_cores, fuse=True), partial(_tensor_cores, fuse=False), _long_sum, _short_sum
            sch = _first(sch, [partial(rule, block=block, decider=decider.within(str(number))) for rule in rules])
    constants = constant_blocks(sch)
    for nest in parts_of(sch.program.body)[1]:
        if not _is_bound(nest) and any(block.name not in constants for block in blocks(nest)):
            sch = _spread(sch, nest, is_top=True)
    return sch


def _is_bound(stmt: Stmt) -> bool:
    return any(map(axis_of, loops(stmt)))


def _first(sch: Schedule, rules: Sequence[Callable[[Schedule], bool]]) -> Schedule:
    for rule in rules:
        with suppress(ScheduleError):
            if rule(trial := sch.copy()):
                return trial
    return sch


def _tiles(extent: int, unit: int, most: int) -> int:
    """A power of two of units, which pads the extent by at most a third, or to one unit."""
    count, needed = most, -(-extent // unit)
    while count > 1 and -needed % count * 3 > needed:
        count //= 2
    return count


def _tensor_cores(sch: Schedule, block: BlockHandle, decider: Decider, fuse: bool) -> bool:
    """for block, warp:  sums = init;  for k:  fill shared tiles;  sums += left * right;  epilogue"""
    if (nest := nest_of(sch, block)) is None:
        return False
    intrinsic = next((each.name for each in usable_intrinsics(decider.target) if matrix_match(nest, each.name)), None)
    if intrinsic is None or not decider.pick("tensor_cores", True, [False, True]):
        return False
    nest = split_groups(sch, block, nest)
    if (match := matrix_match(nest, intrinsic)) is None:
        return False
    batches, m, n, k = (math.prod(nest.extents[loop] for loop in group) for group in matrix_groups(nest, match))
    depth = DEPTH_BYTES // match.inputs[0].dtype.nbytes()
    is_large = batches * (m // 128) * (n // 128) >= _ENOUGH_BLOCKS
    rows = decider.pick("rows", _tiles(m, ROWS, 8 if is_large else 4), [1, 2, 4, 8])
    columns = decider.pick("columns", _tiles(n, COLUMNS, 16 if is_large else 8), [1, 2, 4, 8, 16])
    steps = decider.pick("steps", _tiles(k, depth, 2), [1, 2])
    warps = [min(rows, 2), max(columns // 4, 1)]
    left, right, epilogue = sch.as_matrices(block, intrinsic, [rows * ROWS, columns * COLUMNS, steps * depth], fuse)

    b, i, j, terms = sch.get_loops(block)
    i0, i1, i2, i3 = sch.split(i, [None, warps[0], rows // warps[0], ROWS])
    j0, j1, j2, j3 = sch.split(j, [None, warps[1], columns // warps[1], COLUMNS])
    k0, k1, k2 = sch.split(terms, [None, steps, depth])
    sch.reorder(i0, j0, i1, j1, k0, k1, i2, j2, i3, j3, k2)
    sch.reverse_compute_at(epilogue, j1)
    if len(own := sch.get_loops(epilogue)[5:]) == 3:  # where padding keeps it from copying the loops of the sum
        sch.tile(own[1:], [ROWS, COLUMNS])
    sch.set_scope(block, 0, "fragment")
    init = sch.decompose_reduction(block, k0)
    sch.bind(i1, "threadIdx.z")
    sch.bind(j1, "threadIdx.y")
    constants, copies = constant_blocks(sch), []
    for copy in (left, right):
        if copy.name in constants:  # the compiler packs it
            copy = sch.cache_read(block, copy.name, "shared")
        else:
            sch.set_scope(copy, 0, "shared")
        sch.compute_at(copy, k0)
        copies.append(copy)
    for copy in copies:
        _fill_together(sch, copy, warps, CHUNK_BYTES // match.inputs[0].dtype.nbytes())
    for loop in (*sch.get_loops(init)[5:-2], *sch.get_loops(epilogue)[5:-2], k1, i2, j2):
        sch.unroll(loop)
    sch.tensorize(i3, intrinsic)
    sch.pipeline(k0, decider.pick("stages", min(3, sch.get(k0).typical), [1, 2, 3]))
    outer = {loop: sch.get(loop).typical for loop in (b, i0, j0)}
    for loop, axis in zip(sorted(outer, key=outer.__getitem__), "zyx", strict=True):  # only x goes beyond 65535
        sch.bind(loop, f"blockIdx.{axis}")
    return True


def _fill_together(sch: Schedule, copy: BlockHandle, warps: Sequence[int], chunk: int) -> None:
    """Neighbouring threads take neighbouring chunks, or else neighbouring elements."""
    fused = sch.fuse(*sch.get_loops(copy)[-2:])
    trial = sch.copy()
    lanes, nest = trial.split(fused, [None, chunk])[1], nest_of(trial, copy)
    assert nest is not None
    value = nest.store.value
    while isinstance(value, Call) and value.op == "select" and isinstance(value.args[2], Const):
        value = value.args[1]
    in_chunks = isinstance(value, Load) and is_chunked(value, lanes.var, nest.ranges)
    passes, *threads, lanes = sch.split(fused, [None, *warps, WARP, chunk if in_chunks else 1])
    for loop, axis in zip(threads, reversed(THREAD_AXES), strict=True):
        sch.bind(loop, axis)
    if in_chunks:
        sch.vectorize(lanes)
        sch.unroll(passes)
    sch.swizzle(copy)


def _is_on_top(sch: Schedule, block: BlockHandle) -> bool:
    nest = nest_of(sch, block)
    return nest is not None and len(nest.extents) == len(sch.get_loops(block)) and bool(nest.reducing)


def _spatial_first(sch: Schedule, block: BlockHandle) -> tuple[LoopHandle, list[LoopHandle]]:
    """The innermost spatial loop, at which the epilogue now stands if it can; and the reducing loops."""
    nest = nest_of(sch, block)
    assert nest is not None
    reducing = nest.reducing
    spatial = [loop for loop in nest.extents if loop not in reducing] or [sch.add_unit_loop(reducing[0])]
    sch.reorder(*spatial, *reducing)
    return spatial[-1], reducing


def _take_epilogue(sch: Schedule, block: BlockHandle, at: LoopHandle) -> None:
    if epilogue := epilogue_of(sch, block):
        with suppress(ScheduleError):
            sch.reverse_compute_at(epilogue, at)


def _long_sum(sch: Schedule, block: BlockHandle, decider: Decider) -> bool:
    """for block:  for thread:  shared[thread] = a part of the sum;  sum them;  epilogue"""
    if not _is_on_top(sch, block) or (nest := nest_of(sch, block)) is None:
        return False
    terms, sums = (math.prod(nest.extents[loop] for loop in group) for group in (nest.reducing, nest.spatial))
    if not decider.pick("share_sum", terms >= _LONG_SUM and sums <= _FEW_SUMS, [False, True]):
        return False
    _, reducing = _spatial_first(sch, block)
    partials = sch.rfactor(sch.split(sch.fuse(*reducing), [None, _PARTS])[1])
    *spatial, last = sch.get_loops(block)
    spatial = spatial or [sch.add_unit_loop(last)]
    sch.set_scope(partials, 0, "shared")
    sch.compute_at(partials, spatial[-1])
    _take_epilogue(sch, block, spatial[-1])
    own = nest_of(sch, partials)
    assert own is not None
    threads = next(loop for loop in own.spatial if own.extents[loop] == _PARTS)
    sch.reorder(threads, *(loop for loop in own.extents if loop != threads))
    sch.bind(threads, "threadIdx.x")
    sch.bind(sch.fuse(*spatial), "blockIdx.x")
    return True


def _short_sum(sch: Schedule, block: BlockHandle, decider: Decider) -> bool:
    """Shapes the nest for `_spread`: each thread will take one sum, and its epilogue."""
    if _is_on_top(sch, block):
        _take_epilogue(sch, block, _spatial_first(sch, block)[0])
    return True


def _spread(sch: Schedule, stmt: Stmt, is_top: bool) -> Schedule:
    """A thread for each iteration of the outer independent loops. Under a loop that must run in order, one block."""
    chain = perfect_nest(stmt)[0]
    free: list[LoopHandle] = []
    for loop in chain:
        handle = LoopHandle(loop.var)
        if loop.kind != "serial" or not loop.extent:
            break
        if carried_conflict(loop, Context.around(loop_path(sch.program, handle))):
            break
        free.append(handle)
    count = math.prod(sch.get(loop).typical for loop in free)

    def bind(trial: Schedule) -> bool:
        outer, inner = trial.split(trial.fuse(*free), [None, min(_THREADS, count)])
        trial.bind(inner, "threadIdx.x")
        if is_top:
            trial.bind(outer, "blockIdx.x")
        return True

    if count >= (2 if is_top else WARP):
        return _first(sch, [bind])
    if isinstance(stmt, Seq | Allocate) or (isinstance(stmt, Loop) and stmt.extent and not stmt.condition):
        for child in children(stmt):
            sch = _spread(sch, child, is_top=False)
    return sch
