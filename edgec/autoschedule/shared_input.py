"""The sketch for matrix products and convolutions, where all of a vector's lanes share one input.

for column block, row tile, column tile:
    accumulators = init
    for taps, step of depth:
        stage each row of the input in registers
        intrinsic, unrolled over the tile, on weights packed in this order
    epilogue
"""

from __future__ import annotations

from edgec.autoschedule.mapping import (
    COLUMNS,
    ROWS,
    conditions_of,
    depth_loops,
    is_constant,
    row_loops,
    tiles_for,
    window_step,
)
from edgec.autoschedule.tile_sketch import MOST_UNROLLED, TileSketch
from edgec.core_model import CODE_CYCLES
from edgec.ir.sizes import is_bounded
from edgec.ir.visit import loads
from edgec.schedule.handles import LoopHandle
from edgec.schedule.matching import stride
from edgec.schedule.tensorize import current_inputs, intrinsic_loops

_MOST_SKIPPING_ROWS = 28


def _divisors(count: int) -> list[int]:
    return [n for n in range(1, count + 1) if count % n == 0]


class SharedInputSketch(TileSketch):
    def build(self) -> None:
        sch, nest, shape, lane = self.sch, self.nest, self.shape, self.mapping.lane
        found = [[tile.rows, tile.lanes, tile.depth] for tile in tiles_for(self.target, nest, self.match, lane)]
        height, width, step = self.decider.pick("tile", found[0], found[:40])
        rows, sharing = row_loops(nest, self.match), self.match.groups.get(ROWS, [])
        row_tiles = self.size(sharing) / height  # how often each weight is used

        parts = (
            sch.split(self.fuse(rows), [None, height // shape.rows, *[shape.rows] * (shape.rows > 1)]) if rows else []
        )
        row_tile, row, row_in = parts[:1], parts[1:2], parts[2:]
        factors = [None, self._column_tiles_per_block(width, row_tiles), width // shape.lanes, shape.lanes]
        column_block, column_tile, column, column_in = sch.split(lane, factors)
        row_block = self._block_rows(row_tile[0], height) if row_tile and self.size([column_block]) > 1 else row_tile
        batch = [loop for loop in nest.spatial if loop not in (*sharing, lane)]
        outer = [
            *batch,
            *row_block[:-1],
            column_block,
            *(loop for loop in sharing if loop not in rows),
            *row_block[-1:],
        ]
        tile = [*row, column, *row_in, column_in]
        parallel = self.open_tile([*outer, column_tile], [], tile, 1 + len(row_in), 2 + len(row_in))

        depth = depth_loops(self.target, nest, self.match)
        taps, summed = [loop for loop in nest.reducing if loop not in depth], self.fuse(depth)
        steps = -(-self.size([summed]) // step)
        per_step = self.size([*row, column]) * -(-step // shape.depth) * len(self.match.intrinsic.issues)
        sliding = [taps.pop()] if rows and taps and self._slides(rows[-1], taps[-1], per_step) else []
        per_step *= self.size(sliding)
        is_open = self.is_open([summed])
        together = (1 if per_step >= 48 else 2) if is_open else self._steps_together(steps, per_step)
        (stretch, unrolled_step, term), own = self.split_depth(summed, together, step // shape.depth)
        inner = intrinsic_loops(sch, self.match, {COLUMNS: column_in, **own, **dict(zip([ROWS], row_in, strict=False))})
        # An instruction without a by-lane form copies its row to a register, which a whole row of the tile then uses.
        body = [unrolled_step, *sliding, term, *([column, *row] if shape.is_by_lane else [*row, column])]
        sch.reorder(*taps, stretch, *body, *inner)
        self.pad(inner)

        unrolled_taps = self._taps_to_unroll(taps, per_step * steps) if steps <= together and not is_open else []
        if taps and taps[0] not in unrolled_taps and self._skips_border(taps[0]):
            sch.skip_zeros(self.block, taps[0])
        input_place = self.around(unrolled_taps[0]) if unrolled_taps else unrolled_step
        weights_place = self._weights_place(row_tiles, term, unrolled_step)
        self.stage_inputs([input_place, weights_place])
        if (
            weights_place is None
            and steps > 4 * together
            and (distance := self.decider.pick("prefetch", 0, [0, 4, 16]))
        ):
            weights = loads(current_inputs(sch, self.block, self.match)[1])[-1].buffer
            sch.prefetch(self.block, weights.name, stretch, distance)
        self.peel_borders(row_block[-1:])
        self.finish([*unrolled_taps, *([stretch] if unrolled_taps else []), *body], inner, parallel)

    def _column_tiles_per_block(self, width: int, row_tiles: float) -> int:
        """As many as keep their weights in half of L1 while the rows stream past."""
        if self.mapping.lane in self.nest.open:  # a last block would need a guard on each of its tiles
            return 1
        count = -(-self.nest.extents[self.mapping.lane] // width)
        tile_bytes = width * self.size(self.nest.reducing) * self.match.inputs[1].dtype.nbytes()
        most = max(1, self.target.model.l1.room // tile_bytes) if row_tiles > 1 else count
        best = max(n for n in _divisors(count) if n <= most)
        if 2 * best <= most < count:
            best = -(-count // -(-count // most))
        return self.decider.pick("column_block", best, _divisors(count))

    def _block_rows(self, row_tile: LoopHandle, height: int) -> list[LoopHandle]:
        """Every block of columns reads the rows again, so they should at least stay in L2."""
        count = self.size([row_tile])
        tile_bytes = height * self.size(self.nest.reducing) * self.match.inputs[0].dtype.nbytes()
        fitting = max(n for n in _divisors(count) if n == 1 or n * tile_bytes <= self.target.model.l2.room)
        kept = self.decider.pick("row_block", count if fitting < max(8, count / 16) else fitting, _divisors(count))
        return [row_tile] if kept == count else self.sch.split(row_tile, [None, kept])

    def _slides(self, row: LoopHandle, tap: LoopHandle, per_step: int) -> bool:
        """Whether to unroll a tap innermost, so that each row reads next what its neighbour has just read."""
        return (
            self.shape.is_by_lane
            and window_step(loads(self.match.inputs[0])[-1], row, tap) == 1
            and not self.is_open([tap])
            and per_step * self.nest.extents[tap] <= 2 * MOST_UNROLLED
            and self.decider.pick("slide", True, [False, True])
        )

    def _skips_border(self, tap: LoopHandle) -> bool:
        """Whether the window's rows are so often outside the image that a branch around them pays."""
        image, tests = loads(self.match.inputs[0])[-1], conditions_of(self.match.inputs[0])
        rows = [self.nest.extents[loop] for loop in self.nest.spatial if window_step(image, loop, tap)]
        is_bordered = bool(rows) and any(tap.var in test.variables for test in tests)
        return is_bordered and self.decider.pick("skip_border", rows[0] <= _MOST_SKIPPING_ROWS, [False, True])

    def _steps_together(self, steps: int, per_step: int) -> int:
        """Enough that the loop's own instructions hardly count; all, if they are few and run often."""
        tiles = self.mapping.cycles * self.nest.runs / (steps * per_step)
        few = steps * per_step <= min(MOST_UNROLLED, max(64, 4 * tiles / CODE_CYCLES))
        is_short = per_step < (64 if self.target.in_order else 48)  # in order, each step waits for its first loads
        default = steps if few else 2 if is_short and steps % 2 == 0 else 1
        others = {n for n in (1, 2, 4, steps) if n <= steps and (n < 4 or n * per_step <= 2 * MOST_UNROLLED)}
        return self.decider.pick("unroll_depth", default, sorted(others))

    def _taps_to_unroll(self, taps: list[LoopHandle], per_tap: int) -> list[LoopHandle]:
        count = max(
            n
            for n in range(len(taps) + 1)
            if n == 0 or (self.size(taps[-n:]) * per_tap <= MOST_UNROLLED and not self.is_open(taps[-n:]))
        )
        return taps[len(taps) - self.decider.pick("unroll_taps", count, range(min(count + 1, len(taps)) + 1)) :]

    def _weights_place(self, row_tiles: float, term: LoopHandle, step: LoopHandle) -> LoopHandle | None:
        """None packs them once. Weights that arrive at run time and are little used go straight to registers."""
        weights = self.match.inputs[1]
        is_laid_out = self.shape.depth == 1 and stride(weights, self.mapping.lane) == 1 and not conditions_of(weights)
        source = loads(weights)[-1].buffer  # a cache with strides has been laid out for this product
        if not is_constant(weights) and ((source.layout and is_laid_out) or not all(map(is_bounded, source.shape))):
            return term if is_laid_out else step
        # Where the run chooses the rows, there may be too few to pay for a copy, as in one step over a cache.
        is_open = not self.nest.open.isdisjoint(self.match.groups.get(ROWS, []))
        pays = row_tiles > 8 and not is_open if is_laid_out else row_tiles > 1.5
        if is_constant(weights) or self.decider.pick("pack", pays, [False, True]):
            return None
        return term if is_laid_out else step
