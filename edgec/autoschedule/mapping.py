"""Chooses the intrinsic for a contraction, the loops that it covers, and the register tile around it."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import pairwise

from edgec.core_model import CODE_CYCLES
from edgec.intrinsics.record import Intrinsic
from edgec.ir.expr import Call, Expr, Load
from edgec.ir.linear import linearize
from edgec.ir.visit import loads, subexpressions
from edgec.schedule.handles import LoopHandle
from edgec.schedule.matching import Match, Nest, Signature, matches, stride, usable_intrinsics
from edgec.schedule.staging import operands_of
from edgec.target import Target

# An intrinsic's first input is shared by its lanes, or has lanes of its own. The second is laid out for it.
ROWS: Signature = (True, True, False)
COLUMNS: Signature = (True, False, True)
CHANNELS: Signature = (True, True, True)
DEPTH: Signature = (False, True, True)


def is_constant(operand: Expr) -> bool:
    return all(load.buffer.scope == "constant" for load in loads(operand))


@dataclass(frozen=True)
class Shape:
    """An intrinsic's extent in each group of loops."""

    rows: int
    lanes: int
    depth: int
    shares_input: bool
    is_by_lane: bool  # whether it reads its shared input straight from a lane of any register
    is_interleaved: bool  # whether the terms of a lane lie side by side, and not each in a register of its own

    @staticmethod
    def of(match: Match) -> Shape:
        pattern = match.intrinsic.pattern
        size = {group: math.prod(pattern.extents[p] for p in positions) for group, positions in match.wanted().items()}
        rows, depth = size.get(ROWS, 1), size.get(DEPTH, 1)
        is_by_lane = rows == 1 and len(set(match.intrinsic.issues)) == 1
        is_interleaved = not pattern.inputs[1].indices[-1].variables <= pattern.output.variables
        return Shape(rows, size.get(COLUMNS) or size[CHANNELS], depth, COLUMNS in size, is_by_lane, is_interleaved)


@dataclass(frozen=True)
class Tile:
    rows: int
    lanes: int
    depth: int  # covered by one load of each row
    cycles: float  # for all of the block


@dataclass(frozen=True)
class Mapping:
    match: Match
    lane: LoopHandle
    cycles: float

    @property
    def shape(self) -> Shape:
        return Shape.of(self.match)


def depth_loops(target: Target, nest: Nest, match: Match) -> list[LoopHandle]:
    """The reducing loops that the instruction sums over: one, or several that the first input has side by side."""
    group, shared = match.groups[DEPTH], match.inputs[0]
    chain = [max(group, key=lambda loop: (stride(shared, loop) == 1, nest.extents[loop], group.index(loop)))]
    bordered = {var for condition in conditions_of(shared) for var in condition.variables}
    for loop in reversed(group[: group.index(chain[0])]):
        length = math.prod(nest.extents[each] for each in chain)
        is_whole, run_bytes = length % Shape.of(match).depth == 0, length * shared.dtype.nbytes()
        if (is_whole and run_bytes % 8 == 0) or chain[0] in nest.open:
            break
        # A border that cuts through vectors costs more than the few lanes that a longer run leaves empty.
        if loop.var in bordered and run_bytes > target.isa.vector_bytes // (2 if is_whole else 1):
            break
        if stride(shared, chain[-1]) != 1 or stride(shared, loop) != length:
            break
        chain.insert(0, loop)
    return chain


def row_loops(nest: Nest, match: Match) -> list[LoopHandle]:
    """The loops that the tile's rows come from: the innermost that shares weights, and those that run on from it."""
    group, chain = match.groups.get(ROWS, []), list[LoopHandle]()
    conditional = nest.block.predicate.variables.union(*(c.variables for c in conditions_of(match.inputs[0])))
    for loop in reversed(group):
        if chain:
            length = math.prod(nest.extents[each] for each in chain)
            steps = [(stride(each, chain[-1]), stride(each, loop)) for each in (nest.output, match.inputs[0])]
            if (
                chain[0] in nest.open
                or {loop.var, chain[0].var} & conditional
                or any(not inner or outer != inner * length for inner, outer in steps)
            ):
                break
        chain.insert(0, loop)
    return chain


def conditions_of(operand: Expr) -> list[Expr]:
    return [node.args[0] for node in subexpressions(operand) if isinstance(node, Call) and node.op == "select"]


def window_step(load: Load, loop: LoopHandle, tap: LoopHandle) -> int:
    """By how many taps an iteration of the loop moves a window along; 0 if the two do not share an axis."""
    for index in load.indices:
        in_ring = isinstance(index, Call) and index.op == "floormod"
        terms = linearize(index.args[0] if in_ring else index).terms
        if terms.get(tap.var, 0) > 0 and terms.get(loop.var, 0) > 0 and terms[loop.var] % terms[tap.var] == 0:
            return terms[loop.var] // terms[tap.var]
    return 0


def _parts(total: int, size: int) -> list[tuple[int, int]]:
    """The sizes of the whole tiles and of the last one, with how many there are of each."""
    return [(part, count) for part, count in ((size, total // size), (total % size, 1)) if part and count]


@cache
def _step_cycles(target: Target, intrinsic: Intrinsic, shape: Shape, rows: int, vectors: int, depth: int) -> float:
    """For `depth` terms of a tile of `rows` by `vectors` accumulators."""
    steps, (shared, packed) = -(-depth // shape.depth), (load.dtype.nbytes() for load in intrinsic.pattern.inputs)
    counts = Counter[str]({"alu": 3})
    for kind in intrinsic.issues:
        counts[kind] += steps * rows * vectors
    packed_bytes = steps * vectors * shape.lanes * shape.depth * packed
    load_bytes = min(intrinsic.load_bytes, shape.lanes * shape.depth * packed)
    counts["load_vector" if load_bytes > 8 else "load_vector/2"] += packed_bytes // load_bytes
    counts["load_vector" if depth * shared > 8 else "load_vector/2"] += rows * shape.rows
    if intrinsic.widens:
        counts["widen"] += (-(-packed_bytes // 8) if packed == 1 else 0) + (rows * -(-depth // 8) if shared == 1 else 0)
    elif not shape.is_by_lane:
        counts["duplicate"] += rows * steps * intrinsic.pattern.extents[0] // shape.rows
    if target.model.splits_loads:
        counts["load_vector/2"] = counts.pop("load_vector", 0) + -(-counts["load_vector/2"] // 2)
    # Among tiles that keep the pipes equally busy, the one with fewer loads is kinder to the caches.
    spare = 0.03 * (counts["load_vector"] + counts["load_vector/2"]) + 0.5
    return max(target.model.issue_cycles(counts), steps * target.model.chain_cycles(intrinsic.issues[-1])) + spare


@lru_cache(maxsize=256)
def _tiles(
    target: Target, intrinsic: Intrinsic, shape: Shape, rows: int, lanes: int, depth: int, repeats: int, runs: int
) -> Sequence[Tile]:
    """The register tiles that fit, best first, for `runs` products that each sum `repeats` times `depth` terms."""
    found = []
    element, whole = intrinsic.pattern.inputs[0].dtype.nbytes(), -(-depth // shape.depth) * shape.depth
    takes_halves = intrinsic.widens or (target.model.splits_loads and not shape.is_by_lane)
    most_depth = target.isa.vector_bytes // max(element, 2 if takes_halves else 1)
    depths = {min(most_depth, whole), min(max(most_depth // 2, shape.depth), whole)}
    per_vector = shape.rows * shape.lanes * intrinsic.pattern.output.dtype.nbytes() // target.isa.vector_bytes
    widest = 12 if lanes <= 12 * shape.lanes else 16  # several tiles of twelve would pad the weights more
    for fewer, vectors in pairwise((0, 1, 2, 3, 4, 6, 8, widest)):
        if fewer * shape.lanes >= lanes:  # a wider tile would only pad the weights
            break
        for height in range(1, min(-(-rows // shape.rows), 12) + 1):
            # Without a by-lane form, a row's weights all stay in registers beside its copies and its products.
            # One row uses each weight once, so split loads need registers for several products to be under way.
            temporaries = (
                2 + target.in_order + intrinsic.widens + 2 * target.model.splits_loads
                if shape.is_by_lane
                else 5 + (2 * vectors if height > 1 else 12 * target.model.splits_loads)
            )
            if height * (vectors * per_vector + shape.rows) + temporaries > target.isa.registers:
                continue
            for step in sorted(depths):
                cycles = 0.0
                for tile_rows, down in _parts(rows, height * shape.rows):
                    for tile_lanes, across in _parts(lanes, vectors * shape.lanes):
                        size = -(-tile_rows // shape.rows), -(-tile_lanes // shape.lanes)
                        inner = sum(
                            n * _step_cycles(target, intrinsic, shape, *size, d) for d, n in _parts(depth, step)
                        )
                        # Results are narrowed and stored sixteen lanes at a time.
                        finish = 8 + tile_rows * (-(-tile_lanes // 8) * 3 + -(-tile_lanes // 16))
                        # Out of order, a small tile's epilogue overlaps the next tile's sums.
                        finish += 0 if target.in_order else max(0, size[0] * size[1] * per_vector - 16)
                        code = size[0] * size[1] * (len(intrinsic.issues) * step / shape.depth + 3 * per_vector)
                        code *= 1 if rows > 1 or target.in_order else 0.1  # small beside weights that are used once
                        cycles += runs * down * across * (repeats * inner + finish) + CODE_CYCLES * code
                found.append(Tile(height * shape.rows, vectors * shape.lanes, step, cycles))
    return sorted(found, key=lambda tile: tile.cycles)


def tiles_for(target: Target, nest: Nest, match: Match, lane: LoopHandle, parts: int = 1) -> list[Tile]:
    """With the rows taken in so many parts."""
    rows = -(-math.prod(nest.extents[loop] for loop in row_loops(nest, match)) // parts)
    depth = math.prod(nest.extents[loop] for loop in depth_loops(target, nest, match))
    terms = math.prod(nest.extents[loop] for loop in nest.reducing)
    runs = math.prod(nest.extents[loop] for loop in nest.spatial) // (rows * nest.extents[lane]) * nest.runs
    return [*_tiles(target, match.intrinsic, Shape.of(match), rows, nest.extents[lane], depth, terms // depth, runs)]


def _gather_cycles(operand: Expr, along: LoopHandle, elements: float) -> float:
    """What it costs to line up so many elements of an operand that is not contiguous along a loop."""
    return 0 if is_constant(operand) or stride(operand, along) == 1 else elements * operand.dtype.nbytes() / 8


def _cycles(target: Target, nest: Nest, match: Match, lane: LoopHandle) -> float:
    shape, (shared, packed) = Shape.of(match), match.inputs
    outputs = math.prod(nest.extents[loop] for loop in nest.spatial)
    terms = math.prod(nest.extents[loop] for loop in nest.reducing)
    scatter = 0 if stride(nest.output, lane) == 1 else outputs / 2
    if shape.shares_input:
        tile = tiles_for(target, nest, match, lane)[0]
        packing = math.prod(extent for loop, extent in nest.extents.items() if loop.var in packed.variables)
        ready = is_constant(packed) or (shape.depth == 1 and stride(packed, lane) == 1 and not conditions_of(packed))
        gathers = _gather_cycles(shared, depth_loops(target, nest, match)[-1], outputs * terms / tile.lanes) * (
            shape.depth > 1
        )
        own = tile.cycles / nest.runs
        # Overlapping windows whose lanes lie apart are copied an element at a time.
        is_gathered = packing > loads(packed)[-1].buffer.size and stride(packed, lane) != 1
        return own + scatter + gathers + (0 if ready else packing * (2 if is_gathered else packed.dtype.nbytes() / 4))
    first = nest.extents[match.groups[DEPTH][0]]
    padded = terms // first * -(-first // shape.depth) * shape.depth if shape.is_interleaved else terms
    calls = outputs / nest.extents[lane] * -(-nest.extents[lane] // shape.lanes) * padded / shape.depth
    counts = Counter[str](match.intrinsic.issues) + Counter({"widen": 0.3 * match.intrinsic.widens})
    gathers = sum(_gather_cycles(operand, lane, outputs * terms) for operand in match.inputs)
    reloads = 0 if is_constant(packed) or not is_constant(shared) else outputs
    return calls * 1.4 * target.model.issue_cycles(counts) + scatter + gathers + reloads + outputs / 2


def _can_stage(nest: Nest, match: Match) -> bool:
    """Each input must be something that `reindex` can take whole, or a conversion of that, and apart from the other."""
    parts = [
        operands_of(nest.store.value, loads(each)[-1].buffer) if each.reads_memory else [] for each in match.inputs
    ]
    stored = (
        x.args[0] if isinstance(x, Call) and x.op == "cast" and x.args[0].dtype.is_float else x for x in match.inputs
    )
    return len(set(match.inputs)) > 1 and all(
        each in own or narrow in own for each, narrow, own in zip(match.inputs, stored, parts, strict=True)
    )


def mappings(target: Target, nest: Nest) -> list[Mapping]:
    """Every way to put the block on a built-in intrinsic, best first."""

    def candidates() -> Iterator[Mapping]:
        for intrinsic in usable_intrinsics(target):
            for match in matches(nest, intrinsic) if intrinsic.emit else ():
                if match.is_complete and DEPTH in match.groups and _can_stage(nest, match):
                    for lane in match.groups[COLUMNS if Shape.of(match).shares_input else CHANNELS]:
                        yield Mapping(match, lane, _cycles(target, nest, match, lane))

    return sorted(candidates(), key=lambda mapping: mapping.cycles)
