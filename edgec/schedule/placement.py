"""Primitives that move a block under a loop of its consumer or of its producer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from edgec.analysis.dependences import is_self_contained
from edgec.analysis.regions import Extremes, box, hull, windows
from edgec.analysis.sites import Context, Path, sites, uses_by_buffer
from edgec.errors import ScheduleError
from edgec.ir.expr import Buffer, Var
from edgec.ir.gpu import THREAD_AXES, axis_of
from edgec.ir.simplify import simplify
from edgec.ir.stmt import Block, Loop, PrimFunc, Stmt, allocate
from edgec.ir.visit import blocks, buffers_read, buffers_written, substitute_in
from edgec.schedule import hazards
from edgec.schedule.following import follow
from edgec.schedule.handles import BlockLike, LoopHandle, block_path, loop_path
from edgec.schedule.hazards import checked
from edgec.schedule.inlining import compute_inline
from edgec.schedule.instances import cover, instances
from edgec.schedule.tree import (
    NOTHING,
    allocation_of,
    block_at,
    body_context,
    insert_in_loop,
    loop_at,
    operands,
    path_to_loop,
    rebind,
    rebuild,
    scope_start,
    shared_prefix,
    without_allocation,
)


def sink_allocation(root: Stmt, buffer: Buffer, var: Var, is_proved: bool) -> Stmt:
    """Allocates a buffer in a loop's body, if all its uses are there and each iteration writes what it reads."""
    path, allocation = path_to_loop(root, var), allocation_of(root, buffer)
    if allocation is None or path[-1] in allocation:
        return root
    uses = [*hazards.users(root, buffer, writes=False), *hazards.users(root, buffer, writes=True)]
    if not all(path[-1] in use[:-1] for use in uses):
        return root
    if not is_proved and not is_self_contained(loop_at(path).body, body_context(path), buffer):
        return root
    root = without_allocation(root, buffer)
    path = path_to_loop(root, var)
    loop = loop_at(path)
    return rebuild(path, replace(loop, body=allocate([buffer], loop.body)))


def _needed(block: Block, outputs: Sequence[Buffer], target: Path, action: str) -> dict[Var, Extremes]:
    """The interval of each spatial iterator whose instances write what one iteration of the target loop reads."""
    context = body_context(target)
    found = [site for site in sites(loop_at(target).body, context) if not site.is_in(block.name)]
    uses = uses_by_buffer(found)
    wanted: dict[Var, list[Extremes]] = {}
    leaders = []
    for buffer in outputs:
        axes = [(axis, w) for axis, w in enumerate(windows(block, buffer)) if w and w.last - w.first < w.stride]
        leaders.append({window.iterator.var for _, window in axes})
        threads = [
            s.var for s in target if isinstance(s, Loop) and axis_of(s) in THREAD_AXES and buffer.scope == "shared"
        ]
        region = box(uses[buffer], context, threads) if buffer in uses else None
        for axis, window in axes if region else ():
            assert region is not None
            low, high = ((end - window.first) // window.stride for end in region[axis])
            wanted.setdefault(window.iterator.var, []).append(
                (simplify(low, context.ranges), simplify(high, context.ranges))
            )
    # An iterator that does not keep the instances of every output apart runs through its whole domain.
    return {var: hull(wanted[var], context.ranges) for var in wanted if all(var in led for led in leaders)}


def compute_at(
    program: PrimFunc, block: BlockLike, loop: LoopHandle | str, preserve_unit_loops: bool = True
) -> PrimFunc:
    """Move a producer under a loop of its consumers, where each iteration computes just what they read.

    for i in range(10):         ->  for i_0 in range(2):
        B[i] = A[i] * 2                 for i in range(6):
    for i_0 in range(2):                    B[i_0 * 4 + i] = A[i_0 * 4 + i] * 2
        for i_1 in range(4):            for i_1 in range(4):
            C[i] = B[i] + B[i + 2]          C[i] = B[i] + B[i + 2]

    The buffer is then allocated in the loop, and takes only the room that one iteration needs. `loop` may
    also be "root", which leaves the block alone, or "inline": `sample_compute_location` returns these too. A buffer
    in "shared" scope gets what all the threads of a GPU's block read, if their loops are bound already.
    """
    if isinstance(loop, str) and loop in ("root", "inline"):
        block_path(program, block)
        return compute_inline(program, block) if loop == "inline" else program
    loop = cast(LoopHandle, loop)
    path, target, root = block_path(program, block), loop_path(program, loop), program.body
    node = block_at(path)
    action = f"compute block {node.name} at loop {loop.name}"
    hazards.require_same_scope(path, target, action)
    outputs = operands(node, "write")
    readers = []
    for buffer in outputs:
        hazards.require_intermediate(program, buffer, action)
        hazards.require_sole_writer(program, node, buffer, action)
        readers += [reader for reader in hazards.users(root, buffer, writes=False) if node not in reader]
    for reader in readers:
        if target[-1] not in reader[:-1]:
            raise ScheduleError(
                f"cannot {action}: {hazards.describe(reader)} reads its result outside that loop. "
                "Choose a loop around all of its consumers."
            )
    if not readers or not all(hazards.precedes(path, reader) for reader in readers):
        raise ScheduleError(
            f"cannot {action}: the loop must hold blocks that follow it and read its result. "
            "To move a consumer under its producer, use reverse_compute_at."
        )
    common, between = hazards.stretch(path, *readers) if target[-1] in path else hazards.stretch(path, target)
    outer = shared_prefix(path, (*target, loop_at(target).body))
    if target[-1] in path:
        between = [loop_at(target).body] if len(common) > len(outer) + 1 else between
    hazards.require_unchanged(set(buffers_read(node)) - set(outputs), between, action)
    run = instances(path, Context.around(outer), action)
    for buffer in outputs:
        hazards.require_no_carry(root, buffer, outer, action)
    needed = _needed(node, outputs, target, action)
    loops = cover([(it, needed.get(it.var)) for it in run.free], body_context(target))
    moved = loops.around(node, body_context(target), run.conditions)
    body = insert_in_loop(
        rebuild(path, NOTHING), loop.var, moved if preserve_unit_loops else _drop_units(moved, target), outputs
    )
    for buffer in outputs:
        body = sink_allocation(body, buffer, loop.var, is_proved=True)
    return checked(program, hazards.require_allocated(replace(program, body=body), action))


def reverse_compute_at(
    program: PrimFunc, block: BlockLike, loop: LoopHandle, preserve_unit_loops: bool = True
) -> PrimFunc:
    """Move a consumer under a loop of its producer, where it takes up what each iteration has produced.

    for i_0 in range(2):        ->  for i_0 in range(2):
        for i_1 in range(4):            for i_1 in range(4):
            B[i] = A[i] * 2                 B[i] = A[i] * 2
    for i in range(8):                  for i_1 in range(4):
        C[i] = B[i] + 1                     C[i] = B[i] + 1

    An elementwise consumer gets copies of the producer's spatial loops, in their order; any other gets a loop for
    each iterator. The buffer between them is allocated in the loop if no iteration reads what another wrote.
    """
    path, target = block_path(program, block), loop_path(program, loop)
    node = block_at(path)
    action = f"compute block {node.name} at loop {loop.name}"
    hazards.require_same_scope(path, target, action)
    inputs = [buffer for buffer in operands(node, "read") if buffer in buffers_written(target[-1])]
    if not inputs or not hazards.precedes(target, path):
        raise ScheduleError(
            f"cannot {action}: the loop must come before the block and write something that it reads. "
            "To move a producer under its consumer, use compute_at."
        )
    moved, is_quick = follow(program.body, path, target, inputs, action)
    body = insert_in_loop(
        rebuild(path, NOTHING), loop.var, moved if preserve_unit_loops else _drop_units(moved, target)
    )
    for buffer in inputs:
        writers = {writer[scope_start(writer) - 1] for writer in hazards.users(body, buffer, writes=True)}
        readers = hazards.users(body, buffer, writes=False)
        is_pair = all(any(stmt in writers or stmt in blocks(moved) for stmt in reader) for reader in readers)
        body = sink_allocation(body, buffer, loop.var, is_proved=is_quick and is_pair)
    return checked(program, hazards.require_allocated(replace(program, body=body), action))


def _drop_units(stmt: Stmt, target: Path) -> Stmt:
    def drop(inner: Stmt) -> Stmt:
        if not isinstance(inner, Loop):
            return inner
        body = drop(inner.body)
        return substitute_in(body, {inner.var: inner.start}) if inner.extent == 1 else replace(inner, body=body)

    return rebind(drop(stmt), {}, body_context(target))
