"""Primitives that move a block under a loop of its consumer or of its producer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from edgec.analysis.dependences import is_one_to_one, is_self_contained
from edgec.analysis.facts import Facts
from edgec.analysis.regions import Extremes, box, hull, windows
from edgec.analysis.sites import Context, Path, Site, sites, uses_by_buffer
from edgec.errors import ScheduleError
from edgec.ir.expr import Buffer, Const, Expr, Var, call
from edgec.ir.simplify import simplify
from edgec.ir.stmt import Block, Loop, Stmt, Store, allocate
from edgec.ir.visit import buffers_read, buffers_written, substitute_in
from edgec.schedule import hazards
from edgec.schedule.base import operands, primitive
from edgec.schedule.handles import BlockLike, LoopHandle
from edgec.schedule.inlining import InlinePrimitives, always_reads, axes_of, elementwise_read, unit_values
from edgec.schedule.instances import Instances, cover, instance_context, instances, mirror
from edgec.schedule.tree import (
    NOTHING,
    allocation_of,
    block_at,
    loop_at,
    parts_of,
    path_to_block,
    path_to_loop,
    rebind,
    rebuild,
    sequence,
    shared_prefix,
    without_allocation,
)


def _inside(path: Path) -> Context:
    """The context of a loop's body."""
    return Context.around((*path, loop_at(path).body))


def _insert(root: Stmt, var: Var, new: Stmt, before: Sequence[Buffer] = ()) -> Stmt:
    """Puts a statement in a loop: ahead of the first that reads one of the buffers, or else last."""
    path = path_to_loop(root, var)
    loop = loop_at(path)
    buffers, parts = parts_of(loop.body)
    place = next((k for k, part in enumerate(parts) if not set(before).isdisjoint(buffers_read(part))), len(parts))
    return rebuild(path, replace(loop, body=allocate(buffers, sequence([*parts[:place], new, *parts[place:]]))))


def sink_allocation(root: Stmt, buffer: Buffer, var: Var, is_proved: bool) -> Stmt:
    """Allocates a buffer in a loop's body, if all its uses are there and each iteration writes what it reads."""
    path, allocation = path_to_loop(root, var), allocation_of(root, buffer)
    if allocation is None or path[-1] in allocation:
        return root
    uses = [*hazards.users(root, buffer, writes=False), *hazards.users(root, buffer, writes=True)]
    if not all(path[-1] in use[:-1] for use in uses):
        return root
    if not is_proved and not is_self_contained(loop_at(path).body, _inside(path), buffer):
        return root
    root = without_allocation(root, buffer)
    path = path_to_loop(root, var)
    loop = loop_at(path)
    return rebuild(path, replace(loop, body=allocate([buffer], loop.body)))


def _needed(block: Block, outputs: Sequence[Buffer], target: Path, action: str) -> dict[Var, Extremes]:
    """The interval of each spatial iterator whose instances write what one iteration of the target loop reads."""
    context = _inside(target)
    found = [site for site in sites(loop_at(target).body, context) if not site.is_in(block.name)]
    uses = uses_by_buffer(found)
    wanted: dict[Var, list[Extremes]] = {}
    leaders = []
    for buffer in outputs:
        axes = [(axis, w) for axis, w in enumerate(windows(block, buffer)) if w and w.last - w.first < w.stride]
        leaders.append({window.iterator.var for _, window in axes})
        region = box(uses[buffer], context) if buffer in uses else None
        for axis, window in axes if region else ():
            assert region is not None
            low, high = ((end - window.first) // window.stride for end in region[axis])
            wanted.setdefault(window.iterator.var, []).append(
                (simplify(low, context.ranges), simplify(high, context.ranges))
            )
    # An iterator that does not keep the instances of every output apart runs through its whole domain.
    return {var: hull(wanted[var], context.ranges) for var in wanted if all(var in led for led in leaders)}


class PlacementPrimitives(InlinePrimitives):
    @primitive
    def compute_at(self, block: BlockLike, loop: LoopHandle | str, preserve_unit_loops: bool = True) -> None:
        """Move a producer under a loop of its consumers, where each iteration computes just what they read.

        for i in range(10):         ->  for i_0 in range(2):
            B[i] = A[i] * 2                 for i in range(6):
        for i_0 in range(2):                    B[i_0 * 4 + i] = A[i_0 * 4 + i] * 2
            for i_1 in range(4):            for i_1 in range(4):
                C[i] = B[i] + B[i + 2]          C[i] = B[i] + B[i + 2]

        The buffer is then allocated in the loop, and takes only the room that one iteration needs. `loop` may
        also be "root", which leaves the block alone, or "inline": `sample_compute_location` returns these too.
        """
        if isinstance(loop, str) and loop in ("root", "inline"):
            self.block_path(block)
            return self.compute_inline(block) if loop == "inline" else None
        loop = cast(LoopHandle, loop)
        path, target, root = self.block_path(block), self.loop_path(loop), self.program.body
        node = block_at(path)
        action = f"compute block {node.name} at loop {loop.name}"
        hazards.require_same_scope(path, target, action)
        outputs = operands(node, "write")
        readers = []
        for buffer in outputs:
            hazards.require_intermediate(self.program, buffer, action)
            hazards.require_sole_writer(self.program, node, buffer, action)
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
        loops = cover([(it, needed.get(it.var)) for it in run.free], _inside(target))
        moved = loops.around(node, _inside(target), run.conditions)
        body = _insert(
            rebuild(path, NOTHING), loop.var, moved if preserve_unit_loops else _drop_units(moved, target), outputs
        )
        for buffer in outputs:
            body = sink_allocation(body, buffer, loop.var, is_proved=True)
        self.update(hazards.require_allocated(replace(self.program, body=body), action))

    @primitive
    def reverse_compute_at(self, block: BlockLike, loop: LoopHandle, preserve_unit_loops: bool = True) -> None:
        """Move a consumer under a loop of its producer, where it takes up what each iteration has produced.

        for i_0 in range(2):        ->  for i_0 in range(2):
            for i_1 in range(4):            for i_1 in range(4):
                B[i] = A[i] * 2                 B[i] = A[i] * 2
        for i in range(8):                  for i_1 in range(4):
            C[i] = B[i] + 1                     C[i] = B[i] + 1

        An elementwise consumer gets copies of the producer's spatial loops, in their order; any other gets a loop for
        each iterator. The buffer between them is allocated in the loop if no iteration reads what another wrote.
        """
        path, target = self.block_path(block), self.loop_path(loop)
        node = block_at(path)
        action = f"compute block {node.name} at loop {loop.name}"
        hazards.require_same_scope(path, target, action)
        inputs = [buffer for buffer in operands(node, "read") if buffer in buffers_written(target[-1])]
        if not inputs or not hazards.precedes(target, path):
            raise ScheduleError(
                f"cannot {action}: the loop must come before the block and write something that it reads. "
                "To move a producer under its consumer, use compute_at."
            )
        context = _inside(target)
        producers = [site for site in sites(loop_at(target).body, context) if site.store.buffer in inputs]
        moved = _follow_producer(node, producers[-1], context)
        is_proved = moved is not None and len(inputs) == 1 and self._follows_safely(path, target, producers, moved)
        refusal = None
        if not is_proved and (moved is None or (refusal := self._refusal_to_move(path, target, moved))):
            try:
                run = instances(path, Context.around(shared_prefix(path, target)), action)
                moved = _follow_regions(node, run, producers, context)
                refusal = self._refusal_to_move(path, target, moved)
            except ScheduleError:
                if refusal is None:
                    raise
            if refusal:
                raise ScheduleError(f"cannot {action}: {refusal}. Choose a loop further out.")
        assert moved is not None
        body = _insert(rebuild(path, NOTHING), loop.var, moved if preserve_unit_loops else _drop_units(moved, target))
        for buffer in inputs:
            is_private = is_proved and hazards.is_local(self.program.body, buffer, shared_prefix(path, target))
            has_one_reader = all(
                node in reader or producers[-1].block in reader
                for reader in hazards.users(self.program.body, buffer, False)
            )
            body = sink_allocation(body, buffer, loop.var, is_private and has_one_reader)
        self.update(hazards.require_allocated(replace(self.program, body=body), action))

    def _follows_safely(self, path: Path, target: Path, producers: Sequence[Site], moved: Stmt) -> bool:
        """The quick proof, for a pointwise consumer of a whole buffer that one block writes, each element in one go."""
        node, (common, between) = block_at(path), hazards.stretch(target, path)
        last, root = producers[-1], self.program.body
        buffer, outer = last.store.buffer, Context.around(common)
        if not hazards.is_local(root, buffer, common) or not isinstance(node.body, Store) or node.init is not None:
            return False
        if any(last.block not in writer for writer in hazards.users(root, buffer, writes=True)):
            return False
        own = [access for site in producers for access in site.accesses if access.buffer is buffer]
        if any(access.indices != last.write.indices for access in own):
            return False
        result, written = node.body.buffer, axes_of(node, node.body.indices, node.body.buffer)
        if (
            written is None
            or len({**unit_values(node), **written}) < len(node.iterators)
            or result in buffers_read(node)
        ):
            return False
        for stmt in between:
            if any(node not in use for writes in (False, True) for use in hazards.users(stmt, result, writes)):
                return False
            if not set(buffers_written(stmt)).isdisjoint(set(buffers_read(node)) - {buffer}):
                return False
        if not _runs_whole_buffer(path, outer, buffer) or not always_reads(node.body, buffer):
            return False
        new = sites(moved, _inside(target))[0].context
        shared = [test for test in last.context.conditions if all(test in s.context.conditions for s in producers)]
        given = [*outer.variables, *new.values.values()]
        if len(new.control) > 0 or any(level.reads_memory for level in new.levels[len(outer.levels) :]):
            return False
        if any(test.reads_memory for test in new.conditions) or not set(_inside(target).conditions) <= set(shared):
            return False
        return Facts(new.ranges, new.conditions).determined(given).issuperset(new.variables)

    def _refusal_to_move(self, path: Path, target: Path, moved: Stmt) -> str | None:
        """The exact check: the same instances run, each once, and no dependence turns round."""
        from edgec.analysis.exact import Move, reversed_dependence, same_values

        node, common = block_at(path), shared_prefix(path, target)
        outer, old_root = Context.around(common), common[-1]
        new_root = _insert(rebuild(path[len(common) - 1 :], NOTHING), loop_at(target).var, moved)
        old = instance_context(path)
        new = instance_context((*common[:-1], *path_to_block(new_root, node.name)))
        old_key, new_key = ([*outer.variables, *context.values.values()] for context in (old, new))
        shared = len(outer.levels), len(outer.conditions)
        old, new = (_forget_outer_data(context, *shared) for context in (old, new))
        if not is_one_to_one(old, old_key):
            return "its loops run some of its instances more than once"
        if not is_one_to_one(new, new_key):
            return "several iterations of the loop contribute to one element that it reads, so it would run too early"
        if not same_values(old, old_key, new, new_key):
            return "what each iteration produces does not tell which of its instances to run"

        def key(site: Site, context: Context, block_key: list[Expr]) -> list[Expr]:
            variables: list[Expr] = [*site.context.variables]
            return [*block_key, *variables[len(context.levels) :]] if site.is_in(node.name) else variables

        before, after = (sorted(sites(root, outer), key=lambda s: s.is_in(node.name)) for root in (old_root, new_root))
        moves = [Move(a, b, key(a, old, old_key), key(b, new, new_key)) for a, b in zip(before, after, strict=True)]
        conflict = reversed_dependence(moves, len(outer.levels), [*buffers_read(node), *buffers_written(node)])
        return conflict.reversal if conflict else None


def _forget_outer_data(context: Context, levels: int, conditions: int) -> Context:
    """What the old place and the new have in common need not be affine."""
    widened = [
        replace(level, start=Const(context.ranges[level.var][0]), stop=Const(context.ranges[level.var][1] + 1))
        if level.reads_memory
        else level
        for level in context.levels[:levels]
    ]
    kept = [test for test in context.conditions[:conditions] if not test.reads_memory]
    return replace(
        context, levels=(*widened, *context.levels[levels:]), conditions=(*kept, *context.conditions[conditions:])
    )


def _runs_whole_buffer(path: Path, outer: Context, buffer: Buffer) -> bool:
    """Whether plain loops take an elementwise block once through every element of the buffer that it reads."""
    block, context = block_at(path), instance_context(path)
    axes = elementwise_read(block, buffer) or {}
    own = {level.var: level for level in context.levels[len(outer.levels) :]}
    if len(context.conditions) > len(outer.conditions) or len(own) != len(block.iterators):
        return False
    for it in block.iterators:
        level = own.pop(it.binding, None) if isinstance(it.binding, Var) else None
        extent = buffer.shape[axes[it.var]] if it.var in axes else 1
        if level is None or (level.start, level.stop, it.start, it.stop) != (Const(0), Const(extent), 0, extent):
            return False
    return True


def _follow_producer(block: Block, producer: Site, context: Context) -> Stmt | None:
    """An elementwise consumer, in copies of the loops that choose which element the producer writes."""
    axes, indices = elementwise_read(block, producer.store.buffer), producer.write.indices
    if axes is None or any(index.reads_memory for index in indices):
        return None
    copies = mirror(producer, context, indices, producer.context.starts or ())
    if copies is None:
        return None
    values = unit_values(block) | {var: indices[axis] for var, axis in axes.items()}
    return copies.cover(values, block.iterators, context).around(block, context)


def _follow_regions(block: Block, run: Instances, producers: Sequence[Site], context: Context) -> Stmt:
    """Runs each instance in the iteration that produces the last element which it reads."""
    wanted: dict[Var, Extremes] = {}
    for buffer in dict.fromkeys(site.store.buffer for site in reversed(producers)):
        region = box([(site, site.write) for site in producers if site.store.buffer is buffer], context)
        for window, (low, high), size in zip(windows(block, buffer), region, buffer.shape, strict=True):
            if window is None or not (low.variables or high.variables):
                continue
            it, stride = window.iterator, window.stride
            first, last = (low - window.last + (stride - 1)) // stride, (high - window.last) // stride
            if (it.stop - 1) * stride + window.last >= size:
                # Windows that hang over the end, as with padding, fall to the iteration that reaches the end.
                reach = call("max", high - (size - 2), 0) * (it.stop - it.start)
                last = last + reach
            wanted.setdefault(it.var, (simplify(first, context.ranges), simplify(last, context.ranges)))
    return cover([(it, wanted.get(it.var)) for it in run.free], context).around(block, context, run.conditions)


def _drop_units(stmt: Stmt, target: Path) -> Stmt:
    def drop(inner: Stmt) -> Stmt:
        if not isinstance(inner, Loop):
            return inner
        body = drop(inner.body)
        return substitute_in(body, {inner.var: inner.start}) if inner.extent == 1 else replace(inner, body=body)

    return rebind(drop(stmt), {}, _inside(target))
