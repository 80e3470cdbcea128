"""Gives a sum that was written among other statements the form that a tensor expression has: an init, and a nest."""

from __future__ import annotations

from collections.abc import Container, Sequence
from contextlib import suppress

from edgec.autoschedule.inlining import free_blocks, is_reduction
from edgec.errors import ScheduleError
from edgec.ir.expr import Call
from edgec.ir.stmt import Block, Store
from edgec.ir.visit import blocks, buffers_read, buffers_written, own_expressions, subexpressions
from edgec.schedule.handles import BlockHandle, LoopHandle
from edgec.schedule.schedule import Schedule
from edgec.schedule.tensorize import nest_of
from edgec.schedule.tree import parts_of


def separate_reductions(sch: Schedule, skipped: Container[str] = ()) -> Schedule:
    """Gives each sum the loops that it shares with the statements around it, as far as dependences allow."""
    scalars = {buffer.name for buffer in buffers_written(sch.program.body) if buffer.size == 1}
    sums = [block for block in free_blocks(sch) if _is_product_sum(sch.get(block)) and block.name not in skipped]
    for block in sums:
        with suppress(ScheduleError):
            _take_reducing_loops(sch, block)
    _take_inits(sch, sums)
    for block in sums:
        with suppress(ScheduleError):
            while loop := _shared_loop(sch, block):
                trial = sch.copy()  # a buffer must not stay expanded over a loop that cannot be cut
                _expand_scalars(trial, loop, scalars)
                nest = nest_of(trial, block)
                if nest is None or loop.var not in nest.output.variables:
                    break
                trial.distribute(loop)
                sch = trial
                _take_inits(sch, sums)
    return sch


def _is_plain_sum(block: Block) -> bool:
    return is_reduction(block) and isinstance(block.body, Store)


def _is_product_sum(block: Block) -> bool:
    """Others have no intrinsic, and need no nest of their own."""
    nodes = subexpressions(*own_expressions(block.body))
    products = (node for node in nodes if isinstance(node, Call) and node.op in ("mul", "fma", "popcount"))
    return _is_plain_sum(block) and any(all(arg.reads_memory for arg in node.args) for node in products)


def _shared_loop(sch: Schedule, block: BlockHandle) -> LoopHandle | None:
    """The innermost of a block's loops that is not its alone."""
    nest = nest_of(sch, block)
    return next((loop for loop in reversed(sch.get_loops(block)) if nest and loop not in nest.extents), None)


def _take_reducing_loops(sch: Schedule, block: BlockHandle) -> None:
    """Several sums may run in one loop, as the two parts of a complex product do."""
    while loop := _shared_loop(sch, block):
        inside = blocks(sch.get(loop))
        reducing = [it.binding for it in sch.get(block).iterators if it.kind == "reduce"]
        if loop.var not in reducing or not all(map(_is_plain_sum, inside)):
            return
        sch.distribute(loop)


def _take_inits(sch: Schedule, sums: Sequence[BlockHandle]) -> None:
    for block in (block for block in sums if sch.get(block).init is None):
        (result,), order = buffers_written(sch.get(block)), sch.get_blocks()
        writers = [each for each in order[: order.index(block)] if result in buffers_written(sch.get(each))]
        if writers and result not in buffers_read(sch.get(writers[-1])) and writers[-1] not in sums:
            with suppress(ScheduleError):
                sch.compose_reduction(block, writers[-1])


def _expand_scalars(sch: Schedule, loop: LoopHandle, scalars: set[str]) -> None:
    """Those that live in the loop. None grows beyond the largest parameter, which bounds what the workspace gains."""
    node, most = sch.get(loop), max(buffer.size for buffer in sch.program.params)
    for buffer in parts_of(node.body)[0]:
        writers = [each.name for each in blocks(node) if buffer in buffers_written(each)]
        if buffer.name in scalars and writers and node.extent and buffer.size * node.extent <= most:
            sch.expand_buffer(writers[0], buffer.name, loop)
