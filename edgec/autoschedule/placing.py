"""Decides where each stage is computed: whole, for a tile of its readers, in a sliding window, or one by one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

from edgec.analysis.sites import sites
from edgec.autoschedule.accumulation import epilogue_of
from edgec.autoschedule.block_sums import plans_for
from edgec.autoschedule.decisions import Decider
from edgec.autoschedule.inlining import constant_blocks, is_reduction, is_untouched
from edgec.autoschedule.mapping import mappings
from edgec.errors import ScheduleError
from edgec.ir.expr import Buffer, Var
from edgec.ir.linear import Linear, linearize
from edgec.ir.simplify import simplify
from edgec.ir.sizes import largest
from edgec.ir.stmt import Store
from edgec.ir.visit import buffers_read
from edgec.schedule.handles import BlockHandle, LoopHandle, loop_path
from edgec.schedule.schedule import Schedule
from edgec.schedule.tensorize import nest_of
from edgec.schedule.tree import body_context

_ROW_TILE = 1024  # iterations, where the only loop to tile is the one that vectors run along
_PRODUCT_ROWS = 16  # the fewest that keep a register tile's weights in use


class _Use(NamedTuple):
    """What one iteration of a loop reads of a buffer."""

    nbytes: int
    step: int  # along the axis that the loop moves; 0 if it moves none, or not steadily
    extent: int

    @property
    def slides(self) -> bool:
        return 0 < self.step < self.extent


def _use(sch: Schedule, buffer: Buffer, loop: LoopHandle) -> _Use:
    context = body_context(loop_path(sch.program, loop))
    found = [(s, a) for s in sites(sch.get(loop).body, context) for a in s.reads if a.buffer is buffer]
    outer, extents, moves = set(context.variables), [], []
    for axis, size in enumerate(map(largest, buffer.shape)):
        forms = [linearize(simplify(access.indices[axis], site.context.ranges)) for site, access in found]
        fixed = Linear({atom: c for atom, c in forms[0].terms.items() if isinstance(atom, Var) and atom in outer})
        spans = [form.plus(fixed, -1).bounds(s.context.ranges) for form, (s, _) in zip(forms, found, strict=True)]
        extents.append(min(size, max(high for _, high in spans) - min(low for low, _ in spans) + 1))
        moves += [(fixed.terms[loop.var], extents[-1])] if fixed.terms.get(loop.var, 0) > 0 else []
    return _Use(buffer.dtype.nbytes(math.prod(extents)), *(moves[0] if len(moves) == 1 else (0, 0)))


def bytes_read(sch: Schedule, buffer: Buffer, loop: LoopHandle) -> int:
    """In one iteration."""
    return _use(sch, buffer, loop).nbytes if buffer in buffers_read(sch.get(loop)) else 0


def _result(sch: Schedule, block: BlockHandle) -> Buffer | None:
    """Of a stage that can move: one store to a buffer of the kernel's own, that no rule has taken."""
    body = sch.get(block).body
    is_local = isinstance(body, Store) and body.buffer not in sch.program.params and body.buffer.scope == "global"
    return body.buffer if isinstance(body, Store) and is_local and is_untouched(sch, block) else None


def _deepest(
    sch: Schedule, block: BlockHandle, buffer: Buffer, last: LoopHandle | None = None
) -> tuple[LoopHandle, _Use] | None:
    """The innermost loop around all readers, down to `last`, in which a stage would compute nothing twice.

    If its windows slide there, that takes a ring.
    """
    readers, nest = sch.get_consumers(block), nest_of(sch, block)
    if not readers or nest is None or not all(is_untouched(sch, reader) for reader in readers):
        return None
    around = [loop for loop in sch.get_loops(block) if loop not in nest.extents]
    levels = takewhile(lambda level: len(set(level)) == 1, zip(*(sch.get_loops(r) for r in readers), strict=False))
    common, found = [level[0] for level in levels], None
    if common[: len(around)] != around or (last and last not in common):
        return None
    for loop in common[len(around) : common.index(last) + 1 if last else None]:
        use = _use(sch, buffer, loop)
        if not use.step and sch.get(loop).extent != 1:
            break
        found = (loop, use) if use.step or loop == last else found
        if use.slides:
            break
    return found


def _stages(sch: Schedule) -> list[tuple[BlockHandle, Buffer]]:
    """Readers come before what they read."""
    constants = constant_blocks(sch)
    found = ((block, _result(sch, block)) for block in reversed(sch.get_blocks()) if block.name not in constants)
    return [(block, buffer) for block, buffer in found if buffer]


def _feeding(sch: Schedule, last: BlockHandle) -> list[tuple[BlockHandle, Buffer]]:
    """The stages that nothing but this one needs."""
    group, found = {last}, []
    for block, buffer in _stages(sch):
        if (readers := sch.get_consumers(block)) and group.issuperset(readers):
            group.add(block)
            found.append((block, buffer))
    return found


def _is_product(sch: Schedule, block: BlockHandle, decider: Decider) -> bool:
    nest = nest_of(sch, block)
    return bool(nest and nest.reducing and mappings(decider.target, nest))


def tile_pipelines(sch: Schedule, decider: Decider) -> Schedule:
    """Where what lies between stages would not stay in L1, runs all of them for a few rows of the last at a time."""
    for number, last in enumerate(reversed(sch.get_blocks())):
        nest = nest_of(sch, last)
        if nest is None or len(nest.extents) < len(sch.get_loops(last)) or not is_untouched(sch, last):
            continue
        stages = _feeding(sch, last)
        stored = [buffer for stage, buffer in stages if not _stays_in_registers(sch, stage, decider)]
        if sum(buffer.nbytes for buffer in stored) > decider.target.model.l1.nbytes and nest.spatial:
            with suppress(ScheduleError):
                sch = _tiled(sch, last, nest.spatial, stages, stored, decider.within(f"tile{number}"))
    return sch


def _stays_in_registers(sch: Schedule, stage: BlockHandle, decider: Decider) -> bool:
    return is_reduction(sch.get(stage)) and bool(epilogue_of(sch, stage) or any(plans_for(sch, stage, decider.target)))


def _tiled(
    sch: Schedule,
    last: BlockHandle,
    loops: Sequence[LoopHandle],
    stages: Sequence[tuple[BlockHandle, Buffer]],
    stored: Sequence[Buffer],
    decider: Decider,
) -> Schedule:
    has_products = any(_is_product(sch, block, decider) for block in (last, *(stage for stage, _ in stages)))
    room, choice = decider.target.model.l1.room, None
    for loop in loops[:-1] or loops:
        uses = _gather(probe := sch.copy(), stages, loop, roll=False)
        if not any(buffer in uses for buffer in stored):
            break
        slides = [use.step for use in uses.values() if use.slides]
        row_bytes = sum(uses[buffer].nbytes for buffer in stored if buffer in uses)
        choice = loop, slides, row_bytes, probe
        if slides or row_bytes <= room:
            break
    if choice is None or not (choice[1] or has_products):
        return sch  # each stage can follow its readers as closely as it likes
    row, slides, row_bytes, probe = choice
    # What every tile reads again, if that comes from beyond L2, must be a small part of its traffic.
    again = sum(use.nbytes for b in buffers_read(probe.get(row)) if not (use := _use(probe, b, row)).step)
    room = again if again > decider.target.model.l2.room else room
    extent, is_long = largest(sch.get(row).length or 1), len(loops) == 1
    inside = math.prod(largest(sch.get(loop).length or 1) for loop in loops[loops.index(row) + 1 : -1])
    height = _ROW_TILE if is_long else (2 if slides[0] == 1 else 1) if slides else -(-_PRODUCT_ROWS // inside)
    while not slides and 2 * height * row_bytes <= room and height < extent:
        height *= 2
    if not (height := decider.pick("rows", height, [0, *(max(1, height * n // 2) for n in (1, 2, 4))])):
        return sch
    trial, rolls = sch.copy(), bool(slides) and not is_long and decider.pick("roll", True, [False, True])
    if rolls and decider.threads > 1:
        _, row = trial.split(row, [None, -(-extent // (decider.threads * height)) * height])
    _gather(trial, stages, trial.split(row, [None, min(height, extent)])[0], roll=rolls)
    return trial


def _gather(
    sch: Schedule, stages: Sequence[tuple[BlockHandle, Buffer]], tile: LoopHandle, roll: bool
) -> dict[Buffer, _Use]:
    """Brings each stage as near to the tile as it can come. Gives the uses of those that reach it."""
    uses = {}
    for block, buffer in stages:
        readers = sch.get_consumers(block)
        if not all(tile in sch.get_loops(reader) for reader in readers):
            continue
        use = _use(sch, buffer, tile)
        outer = sch.get_loops(readers[0])
        # Bands of rows, which threads share, may overlap.
        is_moved = all(_use(sch, buffer, o).step or sch.get(o).extent == 1 for o in outer[: outer.index(tile) + 1])
        with suppress(ScheduleError):
            if is_moved:
                sch.compute_at(block, tile)
                uses[buffer] = use
                if roll and use.slides:
                    sch.rolling_buffer(block)
            elif found := _deepest(sch, block, buffer, tile):
                sch.compute_at(block, found[0])
    return uses


def follow_readers(sch: Schedule, decider: Decider) -> None:
    """Computes each stage just before it is read, where that repeats nothing, so that its results stay in registers."""
    for number, (block, buffer) in enumerate(_stages(sch)):
        found = _deepest(sch, block, buffer)
        if found and found[1].slides:
            loops = sch.get_loops(sch.get_consumers(block)[0])
            outside = loops[: loops.index(found[0])]
            found = _deepest(sch, block, buffer, outside[-1]) if outside else None
        if found and decider.pick(f"follow{number}", True, [False, True]):
            with suppress(ScheduleError):
                sch.compute_at(block, found[0], preserve_unit_loops=False)
