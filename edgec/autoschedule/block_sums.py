"""The rule for a sum whose terms are themselves short sums of products, as where each block of weights has a scale.

for column tile, row tile:
    totals = init
    for block:
        for group of rows:                 # with several groups, the block's weights are unpacked before this loop
            sums = init
            intrinsic, unrolled over the block's depth
            totals += what the outer sum makes of the sums
    epilogue
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from edgec.autoschedule.accumulation import accumulate_in_registers, epilogue_of, spread_copy
from edgec.autoschedule.decisions import Decider
from edgec.autoschedule.mapping import COLUMNS, DEPTH, ROWS, Shape, is_constant
from edgec.autoschedule.tile_sketch import MOST_UNROLLED
from edgec.ir.expr import Call, Expr, Load, Var
from edgec.ir.sizes import largest
from edgec.ir.visit import loads, subexpressions
from edgec.schedule.handles import BlockHandle, LoopHandle
from edgec.schedule.matching import Match, Nest, matches, usable_intrinsics
from edgec.schedule.schedule import Schedule
from edgec.schedule.tensorize import current_inputs, intrinsic_loops, nest_of, stage
from edgec.target import Target

_MOST_FUSED = 8  # operations of an epilogue
_SINGLE_ROWS = 4  # calls with one row for each with many, where the run chooses how many


class Plan(NamedTuple):
    """A tile is `groups` times `height` instructions down, and `vectors` across."""

    match: Match
    groups: int
    height: int
    vectors: int

    @property
    def name(self) -> str:
        return f"{self.match.intrinsic.name}:{self.groups}x{self.height}x{self.vectors}"


def schedule_block_sums(sch: Schedule, block: BlockHandle, decider: Decider) -> bool:
    costs = {plan.name: (cycles, plan) for cycles, plan in plans_for(sch, block, decider.target)}
    if not costs:
        return False
    names = sorted(costs, key=lambda name: costs[name][0])
    cycles, plan = costs[decider.pick("block_tile", names[0], names[:24])]
    _build(sch, block, plan, cycles, decider)
    return True


def plans_for(sch: Schedule, block: BlockHandle, target: Target) -> Iterator[tuple[float, Plan]]:
    """With their cycles. There are none unless the block is the inner of two such sums."""
    inner, consumers = nest_of(sch, block), sch.get_consumers(block)
    outer = nest_of(sch, consumers[0]) if len(consumers) == 1 else None
    if not (inner and outer and len(inner.reducing) == 1 and outer.reducing and inner.block.init and outer.block.init):
        return
    twins = _twins(inner, outer) if inner.open <= set(inner.spatial) else {}
    for intrinsic in usable_intrinsics(target):
        for match in matches(inner, intrinsic) if intrinsic.emit and twins else ():
            if match.is_complete and Shape.of(match).shares_input and is_constant(match.inputs[1]):
                tiled = {twins[loop] for loop in (*match.groups[COLUMNS], *match.groups.get(ROWS, []))}
                for plan in _plans(target, inner, match) if tiled <= set(outer.spatial) else ():
                    yield _cycles(target, inner, outer, plan), plan


def _twins(inner: Nest, outer: Nest) -> dict[LoopHandle, LoopHandle]:
    """The outer sum's loop for each spatial loop of the inner one, if it takes each inner sum once."""
    reads = [load for load in loads(outer.store.value) if load.buffer is inner.store.buffer]
    pairs = [
        pair for read in reads for pair in zip(inner.store.indices, read.indices, strict=True) if pair[0].variables
    ]
    twins = {LoopHandle(a): LoopHandle(b) for a, b in pairs if isinstance(a, Var) and isinstance(b, Var)}
    is_whole = len(pairs) == len(inner.spatial) == len({*outer.spatial, *outer.reducing})
    return twins if is_whole and set(twins.values()) == {*outer.spatial, *outer.reducing} else {}


def _stretch(target: Target, inner: Nest, match: Match) -> int:
    """The depth that one load of a row covers."""
    element = max(match.inputs[0].dtype.nbytes(), 2 * match.intrinsic.widens)
    return min(target.isa.vector_bytes // element, inner.extents[inner.reducing[0]])


def _weight_registers(target: Target, match: Match, depth: int) -> float:
    """For so many terms of one instruction's columns."""
    element = max(match.inputs[1].dtype.nbytes(), 2 * match.intrinsic.widens)
    return Shape.of(match).lanes * depth * element / target.isa.vector_bytes


def _plans(target: Target, inner: Nest, match: Match) -> Iterator[Plan]:
    shape, depth = Shape.of(match), inner.extents[inner.reducing[0]]
    if depth % _stretch(target, inner, match) or _stretch(target, inner, match) % shape.depth:
        return
    each = shape.rows * shape.lanes * inner.output.dtype.nbytes() // target.isa.vector_bytes
    rows, columns = (inner.extents[match.groups[g][-1]] if g in match.groups else 1 for g in (ROWS, COLUMNS))
    for vectors in (1, 2, 4):
        for groups, height in ((g, h) for g in (1, 2, 4, 6, 8, 12, 16) for h in (1, 2, 3, 4, 6, 8)):
            weights = vectors * _weight_registers(target, match, depth if groups > 1 else 2 * shape.depth)
            spare = 4 + target.in_order + (0 if shape.is_by_lane else 3)
            needed = (groups + 1) * height * vectors * each + weights + height * shape.rows + vectors + spare
            is_useful = (groups * height // 2) * shape.rows < rows and vectors // 2 * shape.lanes < columns
            if is_useful and groups * height * shape.rows <= 16 and needed <= target.isa.registers:
                yield Plan(match, groups, height, vectors)


def _operations(value: Expr) -> int:
    return sum(isinstance(node, Call) and node.reads_memory for node in subexpressions(value))


def _cycles(target: Target, inner: Nest, outer: Nest, plan: Plan) -> float:
    match, model, shape = plan.match, target.model, Shape.of(plan.match)
    depth, weights = inner.extents[inner.reducing[0]], match.inputs[1]
    steps, vectors = depth // shape.depth, plan.vectors
    rows, columns = (inner.extents[match.groups[g][-1]] if g in match.groups else 1 for g in (ROWS, COLUMNS))
    each = shape.rows * shape.lanes * inner.output.dtype.nbytes() // target.isa.vector_bytes

    def tile(height: int) -> float:
        """One block of a tile that is so many instructions down."""
        held = vectors * _weight_registers(target, match, depth)
        counts = Counter[str](dict.fromkeys(match.intrinsic.issues, 0))
        counts.update({"alu": 4, "vector": round(held * max(_operations(weights), match.intrinsic.widens))})
        counts.update(match.intrinsic.issues * (steps * height * vectors))
        counts["float"] += (3 * height * each + 2) * vectors
        row_loads = height * shape.rows * depth // _stretch(target, inner, match)
        counts["load_vector"] += round(held) + row_loads + height * (1 + vectors * each)
        counts["widen"] += row_loads * match.intrinsic.widens
        counts["duplicate"] += (
            0 if shape.is_by_lane else height * steps * match.intrinsic.pattern.extents[0] // shape.rows
        )
        passes = -(-height // plan.height)
        # Out of order, as many passes overlap as the window holds.
        overlap = max(1, model.window * passes / counts.total())
        return max(
            model.issue_cycles(counts), passes * steps * model.chain_cycles(match.intrinsic.issues[-1]) / overlap
        )

    full, last = divmod(-(-rows // shape.rows), plan.groups * plan.height)
    down = full * tile(plan.groups * plan.height) + (tile(last) if last else 0)
    down += _SINGLE_ROWS * tile(1) * (ROWS in match.groups and match.groups[ROWS][-1] in inner.open)
    repeats = math.prod(inner.extents[loop] for loop in inner.spatial) / (rows * columns)
    return down * -(-columns // (vectors * shape.lanes)) * repeats


def _is_tiled(load: Load, column: LoopHandle) -> bool:
    """Whether its author has laid a constant out by tiles of columns. It is then read as it lies."""
    return any(isinstance(at, Call) and at.op == "floordiv" and column.var in at.variables for at in load.indices)


def _build(sch: Schedule, block: BlockHandle, plan: Plan, cycles: float, decider: Decider) -> None:
    match, shape, target, (total,) = plan.match, Shape.of(plan.match), decider.target, sch.get_consumers(block)
    inner, outer = nest_of(sch, block), nest_of(sch, total)
    assert inner and outer
    twins = _twins(inner, outer)
    own_lane = match.groups[COLUMNS][-1]
    lane, rows = twins[own_lane], [twins[loop] for loop in match.groups.get(ROWS, [])[-1:]]
    weights = [load.buffer.name for load in loads(match.inputs[1]) if not _is_tiled(load, own_lane)]
    factors = [load for load in loads(outer.store.value) if is_constant(load) and lane.var in load.variables]

    others = [loop for loop in outer.spatial if loop not in (lane, *rows)]
    column_tile, *columns = sch.split(lane, [None, plan.vectors * shape.lanes])
    if not rows:
        rows = [sch.add_unit_loop(total)]
    row_tile, group, row = sch.split(rows[0], [None, plan.groups, plan.height * shape.rows])
    # Every column tile reads the rows again, so they should at least stay in L2.
    terms = inner.extents[inner.reducing[0]] * math.prod(outer.extents[loop] for loop in outer.reducing)
    kept = -(-target.model.l2.room // match.inputs[0].dtype.nbytes(terms * plan.groups * plan.height * shape.rows))
    *row_block, row_tile = (
        sch.split(row_tile, [None, kept]) if kept < largest(sch.get(row_tile).length or 1) else [row_tile]
    )
    tile = [group, row, *columns]
    sch.reorder(*outer.units, *row_block, column_tile, *others, row_tile, *tile, *outer.reducing)
    # A long epilogue on the one vector of a lone row would be all latency, and every last tile would repeat its code.
    epilogue = epilogue_of(sch, total)
    last = epilogue and nest_of(sch, epilogue)
    is_short = not last or _operations(last.store.value) <= _MOST_FUSED
    accumulate_in_registers(sch, total, row_tile, tile, 1, 1, decider, fuse=is_short)
    sch.reorder(*outer.reducing, *tile)
    for load in factors:
        name = load.buffer.name if _is_tiled(load, lane) else sch.reindex(total, load.buffer.name).name
        spread_copy(sch, sch.reindex(total, name, outer.reducing[-1], "register"), outer.reducing[-1])
    sch.compute_at(block, group)
    sch.set_scope(block, 0, "register")
    _tensorize(sch, block, plan, weights, (outer.reducing[-1], group), _stretch(target, inner, match))
    sch.fuse_multiply_add(total)
    sch.vectorize(columns[0])
    sch.unroll(row)
    sch.unroll(group)
    if decider.parallel_loop(sch, [column_tile], cycles):
        sch.parallel(column_tile)


def _extent(sch: Schedule, loop: LoopHandle) -> int:
    return sch.get(loop).extent or 1


def _tensorize(
    sch: Schedule, block: BlockHandle, plan: Plan, weights: list[str], around: tuple[LoopHandle, LoopHandle], load: int
) -> None:
    """The inner sum, in its place. `around` are the loops over blocks and over groups."""
    shape, nest = Shape.of(plan.match), nest_of(sch, block)
    assert nest
    match = next(each for each in matches(nest, plan.match.intrinsic) if each.variant == plan.match.variant)
    column, column_in = sch.split(match.groups[COLUMNS][-1], [None, shape.lanes])
    rows = match.groups.get(ROWS, [])
    rows, row_in = (sch.split(rows[0], [None, shape.rows]), True) if shape.rows > 1 else (rows, False)
    own = {COLUMNS: column_in, **({ROWS: rows.pop()} if row_in else {})}
    sch.reorder(*nest.units, *rows, column, *reversed(own.values()), *nest.reducing)
    init = sch.decompose_reduction(block, sch.get_loops(block)[-len(nest.units) - len(rows) - len(own) - 2])
    *unrolled, last = (loop for loop in sch.get_loops(init) if loop not in sch.get_loops(block))
    sch.vectorize(last)
    stretch, term, *depth = sch.split(nest.reducing[0], [None, load // shape.depth, *[shape.depth] * (shape.depth > 1)])
    inner = intrinsic_loops(sch, match, own | dict.fromkeys([DEPTH][: len(depth)], *depth))
    body = [term, *([column, *rows] if shape.is_by_lane else [*rows, column])]
    sch.reorder(stretch, *body, *inner)
    for name in weights:
        sch.reindex(block, name)
    for position, place in ((0, stretch), (1, around[0] if plan.groups > 1 else stretch)):
        for part in loads(current_inputs(sch, block, match)[position]):
            spread_copy(sch, stage(sch, block, part, place, "register"), place)
    is_short = math.prod(_extent(sch, loop) for loop in (stretch, *body)) <= MOST_UNROLLED // 2
    for loop in (*unrolled, *body, *[stretch] * (is_short or plan.groups > 1)):
        sch.unroll(loop)
    sch.tensorize(inner[0], match.intrinsic.name)
