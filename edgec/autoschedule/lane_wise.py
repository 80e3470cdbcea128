"""The sketch for depthwise convolutions and other sums in which each lane has both inputs to itself.

for row tile, column tile, channel tile:
    stage the input's window in registers
    for column (unrolled):
        accumulators = init
        intrinsic, unrolled over the taps
        epilogue
"""

from __future__ import annotations

import math

from edgec.autoschedule.accumulation import spread_copy
from edgec.autoschedule.mapping import CHANNELS, DEPTH, ROWS, is_constant, window_step
from edgec.autoschedule.tile_sketch import MOST_UNROLLED, TileSketch
from edgec.core_model import CODE_CYCLES
from edgec.ir.visit import loads
from edgec.schedule.handles import LoopHandle
from edgec.schedule.matching import Match, stride
from edgec.schedule.tensorize import current_inputs, intrinsic_loops, stage

_MOST_UNROLLED_TAPS = 64
_MOST_OPEN_COLUMNS = 5  # in a row whose length the run chooses, each remainder has code of its own
_WEIGHT_REGISTERS = 12


class LaneWiseSketch(TileSketch):
    def build(self) -> None:
        if self.size(self.nest.reducing) <= _MOST_UNROLLED_TAPS and not self.is_open(self.nest.reducing):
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
        shared = self.match.inputs[0]
        step = max(depth, self.target.isa.vector_bytes // shared.dtype.nbytes() if stride(shared, summed) == 1 else 1)
        (stretch, term), own = self.split_depth(summed, step // depth)
        inner = intrinsic_loops(sch, self.match, {CHANNELS: channel_in, **own})
        sch.reorder(*taps, stretch, channel, term, *inner)
        self.pad(inner)
        self.stage_inputs([None if is_constant(operand) else channel for operand in self.match.inputs])
        self.finish([channel, term], inner, parallel)

    def _sliding(self) -> None:
        """A small window. Neighbouring columns share the input's registers, and rows share its transposition."""
        sch, nest, shape, pick = self.sch, self.nest, self.shape, self.decider.pick
        free = self.match.groups.get(ROWS, [])
        tap = self.match.groups[DEPTH][0]
        slide = _sliding_loop(self.match, tap) if shape.is_interleaved else None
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
        runs = self.size([*others, *row_tile, channel_tile]) * nest.runs
        parts = self._split_columns(columns[0], self.size([*row, channel]), runs) if columns else []
        column_tile, sweep, column = parts[:1], parts[1:2], parts[2:]
        outer = [*others, *row_tile, *column_tile]
        outer.insert(len(outer) - pick("channels_outside", 0, range(len(outer) + 1)), channel_tile)
        parallel = self.open_tile(outer, sweep, [*row, *column, channel, channel_in], 1, 2)

        # Pairs run on through the whole window. A dot product takes one axis of it.
        summed = self.match.groups[DEPTH] if shape.depth > 1 and not shape.is_interleaved else [tap]
        taps, tap = [loop for loop in nest.reducing if loop not in summed], self.fuse(summed)
        if slide and self.size(row) > 1:
            _, tap = sch.skew(row[0], tap, slide[1], rectangular=True)
        (term,), own = self.split_depth(tap)
        inner = intrinsic_loops(sch, self.match, {CHANNELS: channel_in, **own})
        body = [*taps, term, *row, channel, *column]
        sch.reorder(*body, *inner)
        self.pad(inner)
        place = self.around([*sweep, *body][0])
        self.stage_inputs([None if is_constant(operand) else place for operand in self.match.inputs])
        fit = self._weight_registers(self.size(row), self.size([channel]) * shape.lanes) <= _WEIGHT_REGISTERS
        # Half registers pair up as they are loaded, and split loads that are under way need the room.
        fit &= not self.target.model.splits_loads or self.match.intrinsic.load_bytes > 8
        if sweep and is_constant(self.match.inputs[1]) and pick("keep_weights", fit, [False, True]):
            copy = stage(sch, self.block, current_inputs(sch, self.block, self.match)[1], place, "register")
            spread_copy(sch, copy, place, self.match.intrinsic.load_bytes)
        self.peel_borders(column_tile)
        self.finish([*sweep, *body], inner, parallel)

    def _split_columns(self, loop: LoopHandle, vectors: int, runs: int) -> list[LoopHandle]:
        """Into tiles, steps through a tile, and the columns of a step. A column has `vectors` of the intrinsic's."""
        nest, shape, extent = self.nest, self.shape, self.nest.extents[loop]
        per_column = vectors * self.size(nest.reducing) * len(self.match.intrinsic.issues) / shape.depth
        width = min(_columns_per_tile(extent, per_column, runs), _MOST_OPEN_COLUMNS if self.is_open([loop]) else extent)
        width = self.decider.pick("columns", width, range(1, min(extent, 14) + 1))
        accumulators = vectors * shape.lanes * nest.store.buffer.dtype.nbytes() // self.target.isa.vector_bytes
        abreast = self.decider.pick("abreast", self._abreast(accumulators, width), range(1, min(width, 5) + 1))
        tile, within = self.sch.split(loop, [None, width])
        return [tile, *self.sch.split(within, [None, abreast])]

    def _weight_registers(self, rows: int, channels: int) -> float:
        first, *rest = (self.nest.extents[loop] for loop in self.nest.reducing)
        taps = math.prod(rest) * (first + -first % self.shape.depth * self.shape.is_interleaved)
        element = max(self.match.inputs[1].dtype.nbytes(), 2 * self.match.intrinsic.widens)
        return rows * taps * channels * element / self.match.intrinsic.load_bytes

    def _default_channels(self, rows: int) -> int:
        """As many as leave the weights in registers; if none do, one load's worth."""
        whole = self.target.isa.vector_bytes // self.match.inputs[0].dtype.nbytes()
        fitting = [n for n in (whole, whole // 2) if self._weight_registers(rows, n) <= _WEIGHT_REGISTERS]
        return fitting[0] if fitting and not self.target.in_order else max(whole // 2, self.shape.lanes)

    def _abreast(self, accumulators: int, width: int) -> int:
        """Enough independent sums to cover the latency of one; an in-order core needs them side by side."""
        most = max(1, min(width, min(5, 16 // accumulators) if self.target.in_order else 4 // accumulators))
        return -(-width // -(-width // most))


def _columns_per_tile(extent: int, per_column: float, sweeps: float) -> int:
    """Each tile starts its window afresh, and each column that is unrolled, in a tail too, adds code."""

    def cost(width: int) -> float:
        return sweeps * -(-extent // width) * per_column + CODE_CYCLES * 3.5 * per_column * (width + extent % width)

    return min(range(1, min(extent, max(2, int(MOST_UNROLLED / per_column))) + 1), key=cost)


def _sliding_loop(match: Match, tap: LoopHandle) -> tuple[LoopHandle, int] | None:
    """The spatial loop that moves the window along this tap's axis, and by how many taps it does."""
    window = loads(match.inputs[0])[-1]
    return next(((loop, step) for loop in match.groups.get(ROWS, []) if (step := window_step(window, loop, tap))), None)
