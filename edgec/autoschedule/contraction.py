"""The sketch for a sum of products: a register tile of an intrinsic, on operands that are staged for it.

A matrix product or a convolution becomes        A depthwise convolution becomes

    for column block, row tile, column tile:         for row tile, column tile, channel tile:
        accumulators = init                              stage the input's window in registers
        for taps, depth step:                            for column (unrolled):
            stage each row in registers                      accumulators = init
            intrinsic, unrolled over the tile                intrinsic, unrolled over the taps
        epilogue                                             epilogue
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from edgec.autoschedule.accumulation import accumulate_in_registers, spread_copy
from edgec.autoschedule.decisions import Decider
from edgec.autoschedule.mapping import (
    CHANNELS,
    CODE_CYCLES,
    COLUMNS,
    DEPTH,
    ROWS,
    VECTOR_BYTES,
    Mapping,
    conditions_of,
    depth_loops,
    is_constant,
    mappings,
    row_loops,
    tiles_for,
    window_step,
)
from edgec.errors import ScheduleError
from edgec.ir.dtypes import is_integer, size_of
from edgec.ir.expr import Call, Const, Var
from edgec.ir.visit import loads, own_expressions, subexpressions
from edgec.schedule.handles import BlockHandle, LoopHandle
from edgec.schedule.matching import Match, Nest, Signature, stride
from edgec.schedule.schedule import Schedule
from edgec.schedule.tensorize import current_inputs, intrinsic_loops, nest_of, stage

_MOST_UNROLLED_TAPS = 64
_WEIGHT_REGISTERS = 12
_MOST_UNROLLED = 256  # multiplies in the body of a loop


def schedule_contraction(sch: Schedule, block: BlockHandle, decider: Decider) -> bool:
    nest = nest_of(sch, block)
    if nest is None or not nest.reducing:
        return False
    nest = _split_groups(sch, block, nest)
    found = mappings(decider.target, nest)
    if not found:
        return False
    places = list(nest.extents)
    names = {_name(m, places): m for m in reversed(found) if m.cycles <= 2.5 * found[0].cycles}
    mapping = names[decider.pick("intrinsic", _name(found[0], places), sorted(names))]
    sketch = _SharedInput if mapping.shape.shares_input else _LaneWise
    sketch(sch, block, nest, mapping, decider).build()
    return True


def _name(mapping: Mapping, loops: Sequence[LoopHandle]) -> str:
    return f"{mapping.match.intrinsic.name}:{loops.index(mapping.lane)}"


def _split_groups(sch: Schedule, block: BlockHandle, nest: Nest) -> Nest:
    """Splits a loop that an index divides, as a grouped convolution does its channels, into group and member."""
    for node in subexpressions(nest.store.value):
        if isinstance(node, Call) and node.op == "floordiv":
            var, divisor = node.args
            if isinstance(var, Var) and isinstance(divisor, Const) and LoopHandle(var) in nest.spatial:
                extent = nest.extents[LoopHandle(var)]
                if divisor.value >= 4 and extent % divisor.value == 0:
                    sch.split(LoopHandle(var), [None, divisor.value])
                    break
    body = sch.get(block).body
    if any(isinstance(node, Call) and node.op == "floordiv" for node in subexpressions(*own_expressions(body))):
        sch.bind_to_loops(block)
    return nest_of(sch, block) or nest


class _Sketch:
    def __init__(self, sch: Schedule, block: BlockHandle, nest: Nest, mapping: Mapping, decider: Decider) -> None:
        self.sch, self.block, self.nest, self.decider = sch, block, nest, decider
        self.mapping, self.match, self.shape, self.target = mapping, mapping.match, mapping.shape, decider.target
        self.shared_loops = [loop for loop in sch.get_loops(block) if loop not in nest.extents]

    def size(self, loops: Sequence[LoopHandle]) -> int:
        return math.prod(self.sch.get(loop).extent or 1 for loop in loops)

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
        return parallel

    def pad(self, inner: Sequence[LoopHandle]) -> None:
        """Only within the intrinsic's own loops, so that an instruction with nothing to add is left out."""
        if self.shape.depth > 1 and is_integer(self.nest.store.buffer.dtype):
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
            try:
                stage(self.sch, self.block, operand)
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


class _SharedInput(_Sketch):
    def build(self) -> None:
        sch, nest, shape, pick = self.sch, self.nest, self.shape, self.decider.pick
        rows, depth, lane = row_loops(nest, self.match), depth_loops(nest, self.match), self.mapping.lane
        found = [[t.rows, t.lanes, t.depth] for t in tiles_for(self.target, nest, self.match, lane)]
        height, width, step = pick("tile", found[0], found[:40])
        others = [loop for loop in nest.spatial if loop not in (*rows, lane)]
        repeats = self.size([loop for loop in nest.spatial if self.match.groups.get(ROWS, []).count(loop)]) / height
        taps = [loop for loop in nest.reducing if loop not in depth]

        row_tile, row, row_in = [], [], []
        if rows:
            parts = sch.split(self.fuse(rows), [None, height // shape.rows, *[shape.rows] * (shape.rows > 1)])
            row_tile, row, row_in = parts[:1], parts[1:2], parts[2:]
        blocked = self._column_tiles_per_block(width, repeats)
        column_block, column_tile, column, column_in = sch.split(
            lane, [None, blocked, width // shape.lanes, shape.lanes]
        )
        shared = [loop for loop in others if loop in self.match.groups.get(ROWS, [])]
        row_block = []
        if row_tile and self.size([column_block]) > 1:
            count = self.size(row_tile)
            row_bytes = height * self.size(nest.reducing) * size_of(self.match.inputs[0].dtype)
            # Rows that every block of columns reads again should at least stay in L2.
            divisors = [n for n in range(1, count + 1) if count % n == 0]
            fitting = max(n for n in divisors if n == 1 or n * row_bytes <= self.target.l2_bytes // 2)
            kept = pick("row_block", count if 16 * fitting < count or fitting < 8 else fitting, divisors)
            row_block, row_tile = (
                ([], row_tile) if kept == count else ([part] for part in sch.split(row_tile[0], [None, kept]))
            )
        outer = [loop for loop in others if loop not in shared]
        outer += [*row_block, column_block, *shared, *row_tile, column_tile]
        if row_in:
            parallel = self.open_tile(outer, [], [*row, column, *row_in, column_in], 2, 3)
        else:
            parallel = self.open_tile(outer, [], [*row, column, column_in], 1, 2)

        summed = self.fuse(depth)
        steps = -(-self.size([summed]) // step)
        per_step = (
            height // shape.rows * (width // shape.lanes) * -(-step // shape.depth) * len(self.match.intrinsic.issues)
        )
        # Along a window that slides by one, each row of the tile reads next what its neighbour has just read.
        slides = (
            bool(rows and taps)
            and shape.is_by_lane
            and window_step(loads(self.match.inputs[0])[-1], rows[-1], taps[-1]) == 1
        )
        slides = slides and per_step * nest.extents[taps[-1]] <= 2 * _MOST_UNROLLED
        sliding = [taps.pop()] if slides and pick("slide", True, [False, True]) else []
        per_step *= self.size(sliding)
        together = pick(
            "unroll_depth",
            self._steps_together(steps, per_step),
            sorted({n for n in (1, 2, 4, steps) if n <= steps and (n < 4 or n * per_step <= 2 * _MOST_UNROLLED)}),
        )
        stride_, unrolled_step, term, *term_in = sch.split(
            summed, [None, together, step // shape.depth, *[shape.depth] * (shape.depth > 1)]
        )
        tiles: dict[Signature, LoopHandle] = {COLUMNS: column_in}
        tiles.update({ROWS: row_in[0]} if row_in else {})
        tiles.update({DEPTH: term_in[0]} if term_in else {})
        inner = intrinsic_loops(sch, self.match, tiles)
        # An instruction without a by-lane form copies its row to a register, which the whole row of tiles then uses.
        body = [term, column, *row] if shape.is_by_lane else [term, *row, column]
        body = [*sliding, *body]
        sch.reorder(*taps, stride_, unrolled_step, *body, *inner)
        self.pad(inner)

        unrolled_taps = self._taps_to_unroll(taps, per_step * steps) if steps <= together else []
        # Taps that are unrolled share the input between them, as the windows of neighbouring rows overlap.
        order = sch.get_loops(self.block)
        staged_at = order[order.index(unrolled_taps[0]) - 1] if unrolled_taps else unrolled_step
        packed = self.match.inputs[1]
        ready = shape.depth == 1 and stride(packed, lane) == 1 and not conditions_of(packed)
        is_packed = is_constant(packed) or pick("pack", repeats > (8 if ready else 1.5), [False, True])
        self.stage_inputs([staged_at, None if is_packed else term if ready else unrolled_step])
        if distance := pick("prefetch", 0, [0, 4, 16] if is_packed and steps > 4 * together else []):
            weights = loads(current_inputs(sch, self.block, self.match)[1])[-1].buffer
            sch.prefetch(self.block, weights.name, stride_, distance)
        self.peel_borders(row_tile)
        self.finish([*unrolled_taps, *([stride_] if unrolled_taps else []), unrolled_step, *body], inner, parallel)

    def _column_tiles_per_block(self, width: int, repeats: float) -> int:
        """As many as keep their weights in half of L1 while the rows stream past."""
        count = -(-self.nest.extents[self.mapping.lane] // width)
        tile_bytes = width * self.size(self.nest.reducing) * size_of(self.match.inputs[1].dtype)
        most = max(1, self.target.l1d_bytes // 2 // tile_bytes) if repeats > 1 else count
        divisors = [n for n in range(1, count + 1) if count % n == 0]
        best = max(n for n in divisors if n <= most)
        if 2 * best <= most < count:
            best = -(-count // -(-count // most))
        return self.decider.pick("column_block", best, divisors)

    def _steps_together(self, steps: int, per_step: int) -> int:
        """Enough that the loop's own instructions hardly count; all of them if they are few."""
        tiles = self.mapping.cycles * self.nest.runs / (steps * per_step)
        if steps * per_step <= min(_MOST_UNROLLED, max(64, 4 * tiles / CODE_CYCLES)):
            return steps
        return 2 if per_step < 48 and steps % 2 == 0 else 1

    def _taps_to_unroll(self, taps: list[LoopHandle], per_tap: int) -> list[LoopHandle]:
        count = max(n for n in range(len(taps) + 1) if n == 0 or self.size(taps[-n:]) * per_tap <= _MOST_UNROLLED)
        return taps[len(taps) - self.decider.pick("unroll_taps", count, range(min(count + 1, len(taps)) + 1)) :]


class _LaneWise(_Sketch):
    def build(self) -> None:
        if self.size(self.nest.reducing) <= _MOST_UNROLLED_TAPS:
            self._sliding()
        else:
            self._streaming()

    def _split_channels(self, default: int) -> list[LoopHandle]:
        lanes, channels = self.shape.lanes, self.nest.extents[self.mapping.lane]
        widths = [lanes * n for n in (1, 2, 4) if n // 2 * lanes < channels]
        width = self.decider.pick("channels", max(w for w in widths if w <= max(default, lanes)), widths)
        return self.sch.split(self.mapping.lane, [None, width // lanes, lanes])

    def _streaming(self) -> None:
        """A long sum, with an accumulator for each of a few vectors of lanes."""
        sch, nest, depth = self.sch, self.nest, self.shape.depth
        *taps, summed = sorted(nest.reducing, key=lambda loop: stride(self.match.inputs[0], loop) == 1)
        channel_tile, channel, channel_in = self._split_channels(4 * self.shape.lanes)
        outer = [*(loop for loop in nest.spatial if loop != self.mapping.lane), channel_tile]
        parallel = self.open_tile(outer, [], [channel, channel_in], 1, 2)
        step = max(depth, 16 // size_of(self.match.inputs[0].dtype) if stride(self.match.inputs[0], summed) == 1 else 1)
        stride_, term, *term_in = sch.split(summed, [None, step // depth, *[depth] * (depth > 1)])
        inner = intrinsic_loops(sch, self.match, {CHANNELS: channel_in, **({DEPTH: term_in[0]} if term_in else {})})
        sch.reorder(*taps, stride_, channel, term, *inner)
        self.pad(inner)
        self.stage_inputs([None if is_constant(operand) else channel for operand in self.match.inputs])
        self.finish([channel, term], inner, parallel)

    def _sliding(self) -> None:
        """A small window. Neighbouring columns share the input's registers, and rows share its transposition."""
        sch, nest, shape, pick = self.sch, self.nest, self.shape, self.decider.pick
        free = self.match.groups.get(ROWS, [])
        tap = self.match.groups[DEPTH][0]
        slide = _sliding_loop(self.match, tap) if shape.depth > 2 else None
        columns = [loop for loop in free if slide is None or loop != slide[0]][-1:]
        others = [loop for loop in nest.spatial if loop not in (*columns, self.mapping.lane, slide and slide[0])]

        row_tile, row = [], []
        if slide:
            # Rows whose windows fit one instruction's depth together use the same inputs, against shifted weights.
            room = -nest.extents[tap] % shape.depth
            fitting = range(1, min(room // slide[1] + 1, 2, nest.extents[slide[0]]) + 1)
            parts = sch.split(slide[0], [None, pick("rows", fitting[-1], fitting)])
            row_tile, row = parts[:1], parts[1:]
        channel_tile, channel, channel_in = self._split_channels(self._default_channels(self.size(row)))
        column_tile, sweep, column = [], [], []
        if columns:
            extent = nest.extents[columns[0]]
            per_column = self.size([*row, channel, *nest.reducing]) * len(self.match.intrinsic.issues) / shape.depth
            accumulators = self.size([*row, channel]) * shape.lanes * size_of(nest.store.buffer.dtype) // 16
            sweeps = self.size([*others, *row_tile, channel_tile]) * nest.runs
            width = pick("columns", _columns_per_tile(extent, per_column, sweeps), range(1, min(extent, 14) + 1))
            abreast = pick("abreast", self._abreast(accumulators, width), range(1, min(width, 5) + 1))
            tile, within = sch.split(columns[0], [None, width])
            parts = sch.split(within, [None, abreast])
            column_tile, sweep, column = [tile], parts[:1], parts[1:]
        outer = [*others, *row_tile, *column_tile]
        outer.insert(len(outer) - pick("channels_outside", 0, range(len(outer) + 1)), channel_tile)
        parallel = self.open_tile(outer, sweep, [*row, *column, channel, channel_in], 1, 2)

        taps = [loop for loop in nest.reducing if loop != tap]
        if shape.depth == 2:
            tap, taps = (
                self.fuse([loop for loop in nest.reducing if loop in self.match.groups[DEPTH]]),
                [loop for loop in taps if loop not in self.match.groups[DEPTH]],
            )
        elif slide and self.size(row) > 1:
            _, tap = sch.skew(row[0], tap, slide[1], rectangular=True)
        term, *term_in = sch.split(tap, [None, shape.depth]) if shape.depth > 1 else [tap]
        inner = intrinsic_loops(sch, self.match, {CHANNELS: channel_in, **({DEPTH: term_in[0]} if term_in else {})})
        body = [*taps, term, *row, channel, *column]
        sch.reorder(*body, *inner)
        self.pad(inner)
        order = sch.get_loops(self.block)
        innermost = order[order.index(sweep[0] if sweep else body[0]) - 1]
        self.stage_inputs([None if is_constant(operand) else innermost for operand in self.match.inputs])
        if (
            sweep
            and is_constant(self.match.inputs[1])
            and pick(
                "keep_weights",
                self._weight_registers(self.size(row), self.size([channel]) * shape.lanes) <= _WEIGHT_REGISTERS,
                [False, True],
            )
        ):
            weights = current_inputs(sch, self.block, self.match)[1]
            spread_copy(
                sch, stage(sch, self.block, weights, innermost, "register"), innermost, self.match.intrinsic.load_bytes
            )
        self.peel_borders(column_tile)
        self.finish([*sweep, *body], inner, parallel)

    def _weight_registers(self, rows: int, channels: int) -> float:
        first, *rest = (self.nest.extents[loop] for loop in self.nest.reducing)
        taps = -(-first // self.shape.depth) * self.shape.depth * math.prod(rest)
        taps = first * math.prod(rest) if self.shape.depth == 2 else taps
        element = max(size_of(self.match.inputs[1].dtype), 2 * self.match.intrinsic.widens)
        # A pair of taps is loaded as two half registers.
        return rows * taps * channels * element / (8 if self.shape.depth == 2 else VECTOR_BYTES)

    def _default_channels(self, rows: int) -> int:
        """As many as leave the weights in registers; if none do, one load's worth."""
        whole = VECTOR_BYTES // size_of(self.match.inputs[0].dtype)
        fitting = [n for n in (whole, whole // 2) if self._weight_registers(rows, n) <= _WEIGHT_REGISTERS]
        return fitting[0] if fitting and not self.target.in_order else max(whole // 2, self.shape.lanes)

    def _abreast(self, accumulators: int, width: int) -> int:
        """Enough independent sums to cover the latency of one; an in-order core needs them side by side."""
        most = max(1, min(4, width, (16 if self.target.in_order else 4) // accumulators))
        return -(-width // -(-width // most))


def _columns_per_tile(extent: int, per_column: float, sweeps: float) -> int:
    """Each tile starts its window afresh, and each column that is unrolled, in a tail too, adds code."""

    def cost(width: int) -> float:
        return sweeps * -(-extent // width) * per_column + CODE_CYCLES * 3.5 * per_column * (width + extent % width)

    return min(range(1, min(extent, max(2, int(_MOST_UNROLLED / per_column))) + 1), key=cost)


def _sliding_loop(match: Match, tap: LoopHandle) -> tuple[LoopHandle, int] | None:
    """The spatial loop that moves the window along this tap's axis, and by how many taps it does."""
    window = loads(match.inputs[0])[-1]
    return next(((loop, step) for loop in match.groups.get(ROWS, []) if (step := window_step(window, loop, tap))), None)
