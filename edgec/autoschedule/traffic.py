"""What a program's memory costs once its stages are placed. The plan asks this of layers that it might join."""

from __future__ import annotations

import math
from itertools import takewhile

from edgec.autoschedule.accumulation import epilogue_of
from edgec.autoschedule.decisions import Decider
from edgec.autoschedule.inlining import constant_blocks, inline_stages, is_reduction
from edgec.autoschedule.placing import bytes_read, tile_pipelines
from edgec.ir.sizes import largest
from edgec.ir.stmt import PrimFunc
from edgec.ir.visit import blocks, buffers_read, buffers_written
from edgec.schedule.handles import BlockHandle
from edgec.schedule.schedule import Schedule
from edgec.schedule.tree import parts_of
from edgec.target import Target

_ROOMY_BYTES = 8 << 20  # beyond this, a byte of workspace is worth a cycle


def placed_traffic(program: PrimFunc, target: Target) -> float:
    """In cycles. A tensor is taken to come from, or go to, a neighbour that touches twice its size."""
    sch, decider, traffic = Schedule(program), Decider(target, 1, None), target.model.traffic_cycles
    inline_stages(sch, decider)
    sch, total = tile_pipelines(sch, decider), 0.0
    sums = [block for block in sch.get_blocks() if is_reduction(sch.get(block)) and epilogue_of(sch, block)]
    in_registers = {buffer for block in sums for buffer in buffers_written(sch.get(block))}
    (whole, nests), constants = parts_of(sch.program.body), constant_blocks(sch)
    for nest in (nest for nest in nests if any(block.name not in constants for block in blocks(nest))):
        buffers = {*buffers_read(nest), *buffers_written(nest)} - in_registers
        lasting = buffers & {*whole, *program.params}
        total += sum(traffic(buffer.nbytes, 2 * buffer.nbytes) for buffer in lasting)
        total += sum(max(buffer.nbytes - _ROOMY_BYTES, 0) / 2 for buffer in lasting if buffer.scope != "constant")
        stages = [BlockHandle(block.name) for block in blocks(nest)]
        if len(stages) == 1:
            continue
        # A tile is an iteration of the innermost loop that the last two stages share.
        levels = zip(*map(sch.get_loops, stages[-2:]), strict=False)
        tiles = [loop for loop, _ in takewhile(lambda pair: pair[0] == pair[1], levels)]
        trips = math.prod(largest(sch.get(loop).length or 1) for loop in tiles)
        parts = {buffer: bytes_read(sch, buffer, tiles[-1]) for buffer in buffers}
        again = sum(max(trips * part - b.nbytes, 0) if b in lasting else 2 * trips * part for b, part in parts.items())
        total += traffic(again, sum(parts.values()))
    return total
