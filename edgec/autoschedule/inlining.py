"""Decides which stages are computed where they are read, and which get a buffer."""

from __future__ import annotations

import math
from contextlib import suppress

from edgec.autoschedule.accumulation import reads_elementwise
from edgec.autoschedule.decisions import Decider
from edgec.errors import ScheduleError
from edgec.ir.expr import Buffer, Call, Const, Expr, Load, Var
from edgec.ir.linear import linearize
from edgec.ir.sizes import largest
from edgec.ir.stmt import Block, Store
from edgec.ir.visit import buffers_read, buffers_written, loads, own_expressions, statements
from edgec.schedule.handles import BlockHandle, find_block
from edgec.schedule.schedule import Schedule
from edgec.schedule.tree import is_scheduled

_MOST_INLINED_LOADS = 64  # for each element. Along a chain of stages, inlining multiplies them.


def is_reduction(block: Block) -> bool:
    return any(it.kind == "reduce" for it in block.iterators)


def _is_affine(index: Expr) -> bool:
    return all(
        isinstance(atom, Var)
        or (isinstance(atom, Call) and atom.op in ("min", "max") and all(map(_is_affine, atom.args)))
        for atom in linearize(index).terms
    )


def _is_free(value: Expr) -> bool:
    """A load at affine indices, perhaps widened, clamped or padded: reading it in place costs nothing more."""
    if isinstance(value, Load):
        return all(map(_is_affine, value.indices))
    if isinstance(value, Call) and value.op == "cast":
        return value.dtype.bits >= value.args[0].dtype.bits and _is_free(value.args[0])
    if isinstance(value, Call) and value.op == "select":
        test, then, otherwise = value.args
        return not test.reads_memory and isinstance(then, Load) and _is_free(then) and isinstance(otherwise, Const)
    return isinstance(value, Const)


def _keeps_last_axis(store: Store) -> bool:
    last = [index for index, extent in zip(store.indices, store.buffer.shape, strict=True) if extent != 1][-1:]
    for load in loads(store.value):
        own = [index for index, extent in zip(load.indices, load.buffer.shape, strict=True) if extent != 1][-1:]
        if last and own and linearize(own[0]).terms != {last[0]: 1}:
            return False
    return True


def _reads_per_element(buffer: Buffer, readers: list[Block]) -> float:
    total = 0
    for reader in readers:
        found = loads(*(expr for stmt in statements(reader) for expr in own_expressions(stmt)))
        total += sum(load.buffer is buffer for load in found) * math.prod(
            largest(it.stop - it.start) for it in reader.iterators
        )
    return total / max(buffer.size, 1)


def constant_blocks(sch: Schedule) -> set[str]:
    """Those that the compiler runs, as they read only constants."""
    known, found = {buffer for buffer in sch.program.params if buffer.scope == "constant"}, set()
    for handle in sch.get_blocks():
        read, written = set(buffers_read(sch.get(handle))), set(buffers_written(sch.get(handle)))
        is_local = all(buffer not in sch.program.params and buffer.scope != "register" for buffer in written)
        if read - written and read - written <= known and is_local:
            known |= written
            found.add(handle.name)
    return found


def is_untouched(sch: Schedule, block: BlockHandle) -> bool:
    """Whether neither the author nor a rule has vectorized, unrolled or tensorized the block."""
    return not any(map(is_scheduled, find_block(sch.program, block)))


def free_blocks(sch: Schedule) -> list[BlockHandle]:
    constants = constant_blocks(sch)
    return [block for block in sch.get_blocks() if block.name not in constants and is_untouched(sch, block)]


def inline_stages(sch: Schedule, decider: Decider) -> None:
    constants = constant_blocks(sch)
    for number, handle in enumerate(sch.get_blocks()):
        block = sch.get(handle)
        store = block.body
        if is_reduction(block) or not isinstance(store, Store) or store.buffer in sch.program.params:
            continue
        consumers = sch.get_consumers(handle)
        if not all(is_untouched(sch, each) for each in (handle, *consumers)):
            continue
        readers = [sch.get(consumer) for consumer in consumers]
        is_wanted = _is_free(store.value)
        if handle.name in constants and not is_wanted:
            continue
        reuse = _reads_per_element(store.buffer, readers)
        feeds_sum = any(map(is_reduction, readers))
        if feeds_sum and reuse > 1:
            if is_wanted and handle.name not in constants:
                # With under a word to a pixel, a border cuts through vectors, and a copy that is read often pays.
                is_narrow = (
                    tuple(map(largest, store.buffer.shape[-1:])) < (4 // store.buffer.dtype.nbytes(),) and reuse > 100
                )
                is_wanted = decider.pick(f"inline{number}", _keeps_last_axis(store) and not is_narrow, [False, True])
        elif _is_epilogue(sch, handle):
            is_wanted = len(consumers) == 1 and reads_elementwise(sch, consumers[0], handle) and not feeds_sum
        else:
            is_wanted = is_wanted or reuse <= 1
            is_small = reuse * len(loads(store.value)) <= _MOST_INLINED_LOADS
            if reuse > 1 and handle.name not in constants and (is_wanted or is_small):
                is_wanted = decider.pick(f"inline{number}", is_wanted, [False, True])
        if is_wanted:
            with suppress(ScheduleError):
                sch.compute_inline(handle)


def _is_epilogue(sch: Schedule, block: BlockHandle) -> bool:
    return any(
        is_reduction(sch.get(producer))
        and reads_elementwise(sch, block, producer)
        and sch.get_consumers(producer) == [block]
        for producer in sch.get_producers(block)
    )
