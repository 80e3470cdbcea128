"""The sketches for everything that is not a contraction: elementwise stages, copies and plain reductions."""

from __future__ import annotations

import math
from dataclasses import replace

from edgec.autoschedule.accumulation import accumulate_in_registers
from edgec.autoschedule.decisions import Decider
from edgec.autoschedule.mapping import conditions_of
from edgec.ir.dtypes import BOOL
from edgec.ir.expr import Call, Expr, Load
from edgec.ir.visit import loads, subexpressions
from edgec.schedule.handles import BlockHandle, LoopHandle
from edgec.schedule.matching import Nest, stride
from edgec.schedule.schedule import Schedule
from edgec.schedule.tensorize import nest_of

VECTOR_BYTES, _MOST_TILE_BYTES = 16, 256


def _work(nest: Nest) -> int:
    """Operations for each element, leaving out those on indices."""
    return sum(isinstance(node, Call) and node.reads_memory for node in subexpressions(nest.store.value))


def _lane_count(nest: Nest, decider: Decider) -> int:
    """A vector of the narrowest type, or several where there is so little to do that the loop itself would count."""
    narrowest = min(load.dtype.nbytes() for load in (nest.output, *loads(nest.store.value)))
    lanes, work = VECTOR_BYTES // narrowest, _work(nest)
    is_gather = any(index.reads_memory for load in loads(nest.store.value) for index in load.indices)
    vectors = 1 if is_gather or (work > 4 and narrowest == 1) else 4 if work <= 8 and narrowest > 1 else 2
    return decider.pick("lanes", lanes * vectors, [lanes, 2 * lanes, 4 * lanes])


def _fuse_contiguous(sch: Schedule, block: BlockHandle, nest: Nest, loops: list[LoopHandle]) -> Nest:
    """Fuses the last of the loops for as long as every access runs straight on from one into the next."""
    accesses = [nest.output, *loads(nest.store.value)]
    indexed = {
        var for test in (*conditions_of(nest.store.value), nest.block.predicate) for var in _index_variables(test)
    }
    chain = loops[-1:]
    for loop in reversed(loops[:-1]):
        length = math.prod(nest.extents[each] for each in chain)
        steps = [(stride(access, chain[-1]), stride(access, loop)) for access in accesses]
        if (
            chain[0] in nest.open
            or {loop.var, chain[0].var} & indexed
            or any(inner is None or outer != inner * length for inner, outer in steps)
        ):
            break
        chain.insert(0, loop)
    if len(chain) < 2:
        return nest
    sch.reorder(*(loop for loop in nest.extents if loop not in chain), *chain)
    sch.fuse(*chain)
    return nest_of(sch, block) or nest


def _index_variables(test: Expr) -> set[Expr]:
    return {
        var for node in subexpressions(test) if node.dtype == BOOL and not node.reads_memory for var in node.variables
    }


def _run(nest: Nest, access: Expr, wanted: int) -> dict[LoopHandle, int]:
    """How many iterations of which loops make an access cover about `wanted` adjacent elements."""
    taken, length = dict[LoopHandle, int](), 1
    while length < wanted:
        following = [loop for loop in nest.spatial if stride(access, loop) == length and loop not in taken]
        if not following:
            break
        extent, whole_vectors = nest.extents[following[-1]], wanted // math.gcd(wanted, length)
        taken[following[-1]] = min(
            extent, whole_vectors if whole_vectors * length <= 3 * wanted else -(-wanted // length)
        )
        length *= extent
    return taken


def schedule_elementwise(sch: Schedule, block: BlockHandle, decider: Decider) -> bool:
    nest = nest_of(sch, block)
    if nest is None or nest.reducing:
        return False
    is_recurrent = any(load.buffer is nest.store.buffer and load is not nest.output for load in loads(nest.store.value))
    if is_recurrent or not nest.spatial:
        loops = sch.get_loops(block)
        if not loops or sch.get(loops[-1]).extent == 1 or len(sch.get_child_blocks(loops[-1])) > 1:
            return False
        sch.vectorize(loops[-1])
        return True
    nest = _fuse_contiguous(sch, block, nest, nest.spatial)
    lanes = _lane_count(nest, decider)
    tile = _run(nest, nest.output, lanes) or {nest.spatial[-1]: min(lanes, nest.extents[nest.spatial[-1]])}
    for load in loads(nest.store.value):
        # An input that runs along other loops is transposed in registers, a square at a time.
        side = min(VECTOR_BYTES // load.dtype.nbytes(), 8)
        along = _run(nest, load, side)
        if (
            along
            and all(loop.var in load.variables for loop in tile)
            and stride(load, next(iter(tile))) not in (1, None)
        ):
            square = _run(nest, nest.output, VECTOR_BYTES // nest.output.dtype.nbytes()) or tile
            both = {loop: max(square.get(loop, 1), along.get(loop, 1)) for loop in (*square, *along)}
            tile = both if math.prod(both.values()) * load.dtype.nbytes() <= _MOST_TILE_BYTES else tile
            break
    outer, inner = [], []
    for loop in nest.spatial:
        parts = (
            sch.split(loop, [None, tile[loop]])
            if tile.get(loop, 0) not in (0, nest.extents[loop] * (loop not in nest.open))
            else [loop]
        )
        outer += parts[:1] if len(parts) == 2 or loop not in tile else []
        inner += [(-(stride(nest.output, loop) or 0), parts[-1])] if loop in tile else []
    vectorized = [loop for _, loop in sorted(inner, key=lambda pair: pair[0])]
    cycles = nest.store.buffer.nbytes / VECTOR_BYTES * (2 + _work(nest))
    parallel = decider.parallel_loop(sch, outer, cycles)
    sch.reorder(*nest.units, *sorted(outer, key=lambda loop: loop != parallel), *vectorized)
    for loop in reversed(vectorized):
        sch.vectorize(loop)
    if parallel:
        sch.parallel(parallel)
    return True


def _largest_term(nest: Nest) -> Load:
    terms = [load for load in loads(nest.store.value) if load is not nest.output]
    return max(terms, key=lambda load: load.buffer.size, default=nest.output)


def _contiguous(nest: Nest, loops: list[LoopHandle]) -> list[LoopHandle]:
    return [loop for loop in loops if stride(_largest_term(nest), loop) == 1]


def _term_lanes(nest: Nest) -> int:
    return max(VECTOR_BYTES // _largest_term(nest).dtype.nbytes(), 16 if _work(nest) <= 4 else 8)


def schedule_reduction(sch: Schedule, block: BlockHandle, decider: Decider) -> bool:
    """Lanes lie across results where the input allows, as in pooling, and otherwise along the sum itself."""
    nest = nest_of(sch, block)
    if nest is None or not nest.reducing:
        return False
    across, along, lanes = _contiguous(nest, nest.spatial), _contiguous(nest, nest.reducing), _term_lanes(nest)
    width = max((nest.extents[loop] for loop in across), default=0)
    if along and nest.extents[along[-1]] >= 2 * max(width, 8):
        lanes = decider.pick("partial_lanes", min(lanes, 1 << nest.extents[along[-1]].bit_length() - 2), [4, 8, 16, 32])
        _, inner = sch.split(along[-1], [None, lanes])
        sch.rfactor(inner, factor_axis=len(nest.store.indices))  # the partial sums are a new block, with its own turn
        return _sum_across(sch, block, replace(decider, prefix=f"{decider.prefix}final."))
    return _sum_across(sch, block, decider)


def _sum_across(sch: Schedule, block: BlockHandle, decider: Decider) -> bool:
    nest = nest_of(sch, block)
    assert nest is not None
    across, lanes = _contiguous(nest, nest.spatial), _term_lanes(nest)
    if not nest.spatial:
        if nest.extents[nest.reducing[-1]] <= 32:
            sch.unroll(nest.reducing[-1])
        return True
    lane = (across or nest.spatial)[-1]
    lanes = decider.pick("lanes", lanes if across else VECTOR_BYTES // nest.output.dtype.nbytes(), [4, 8, 16, 32])
    tile, inner = sch.split(lane, [None, min(lanes, nest.extents[lane])])
    outer = [*(loop for loop in nest.spatial if loop != lane), tile]
    parallel = decider.parallel_loop(sch, outer, math.prod(nest.extents.values()) / lanes * (2 + _work(nest)))
    outer.sort(key=lambda loop: loop != parallel)
    sch.reorder(*nest.units, *outer, inner, *nest.reducing)
    accumulate_in_registers(sch, block, outer[-1], [inner], 1, 1, decider)
    sch.reorder(*nest.reducing, inner)
    sch.vectorize(inner)
    steps = _work(nest)
    for loop in reversed(nest.reducing):
        if (steps := steps * nest.extents[loop]) <= 40:
            sch.unroll(loop)
    if parallel:
        sch.parallel(parallel)
    return True
