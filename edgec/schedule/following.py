"""Finds the loops in which a consumer can follow its producer, and checks that it may."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from edgec.analysis.dependences import is_one_to_one
from edgec.analysis.exact import Move, reversed_dependence, same_values
from edgec.analysis.facts import Facts
from edgec.analysis.regions import Extremes, box, windows
from edgec.analysis.sites import Context, Path, Site, sites
from edgec.errors import ScheduleError
from edgec.ir.expr import Buffer, Const, Expr, Var, call, size_of
from edgec.ir.simplify import simplify
from edgec.ir.sizes import largest
from edgec.ir.stmt import Block, Stmt, Store
from edgec.ir.visit import buffers_read, buffers_written
from edgec.schedule import hazards
from edgec.schedule.inlining import always_reads, axes_of, elementwise_read, unit_values
from edgec.schedule.instances import Instances, cover, instance_context, instances, mirror
from edgec.schedule.tree import (
    NOTHING,
    block_at,
    body_context,
    insert_in_loop,
    loop_at,
    path_to_block,
    rebuild,
    shared_prefix,
)


def follow(root: Stmt, path: Path, target: Path, inputs: Sequence[Buffer], action: str) -> tuple[Stmt, bool]:
    """The consumer in new loops, to go last in the target loop; and whether the quick proof was enough."""
    node, context = block_at(path), body_context(target)
    producers = [site for site in sites(loop_at(target).body, context) if site.store.buffer in inputs]
    refusal = None
    if (moved := _follow_producer(node, producers[-1], context)) is not None:
        if len(inputs) == 1 and follows_safely(root, path, target, producers, moved):
            return moved, True
        if (refusal := refusal_to_move(path, target, moved)) is None:
            return moved, False
    try:
        run = instances(path, Context.around(shared_prefix(path, target)), action)
    except ScheduleError:
        if refusal is None:
            raise
    else:
        moved = _follow_regions(node, run, producers, context)
        if (refusal := refusal_to_move(path, target, moved)) is None:
            return moved, False
    raise ScheduleError(f"cannot {action}: {refusal}. Choose a loop further out.")


def follows_safely(root: Stmt, path: Path, target: Path, producers: Sequence[Site], moved: Stmt) -> bool:
    """The quick proof, for a pointwise consumer of a whole buffer whose one writer finishes each element in one go."""
    node, (common, between), last = block_at(path), hazards.stretch(target, path), producers[-1]
    store, buffer, outer = node.body, last.store.buffer, Context.around(common)
    if not isinstance(store, Store) or node.init is not None or not hazards.is_local(root, buffer, common):
        return False
    written = axes_of(node, store.indices, store.buffer)
    if written is None or len({*unit_values(node), *written}) < len(node.iterators):
        return False
    if not _runs_whole_buffer(path, outer, buffer) or not always_reads(store, buffer):
        return False
    # The loops were copied from the last store, so no other may run where that one does not.
    own = [access for site in producers for access in site.accesses if access.buffer is buffer]
    if (
        any(last.block not in writer for writer in hazards.users(root, buffer, writes=True))
        or any(access.indices != last.write.indices for access in own)
        or any(not set(last.context.conditions) <= set(site.context.conditions) for site in producers)
    ):
        return False
    others = set(buffers_read(node)) - {buffer}
    for stmt in between:
        if any(node not in use for writes in (False, True) for use in hazards.users(stmt, store.buffer, writes)):
            return False
        if not others.isdisjoint(buffers_written(stmt)):
            return False
    new = sites(moved, body_context(target))[0].context
    new_levels = new.levels[len(outer.levels) :]
    if any(test.reads_memory for test in new.conditions) or any(level.reads_memory for level in new_levels):
        return False
    fixed = Facts(new.ranges, new.conditions).determined([*outer.variables, *new.values.values()])
    return fixed.issuperset(new.variables)


def refusal_to_move(path: Path, target: Path, moved: Stmt) -> str | None:
    """The exact check: the same instances run, each once, and no dependence turns round."""
    node, common = block_at(path), shared_prefix(path, target)
    outer, old_root = Context.around(common), common[-1]
    new_root = insert_in_loop(rebuild(path[len(common) - 1 :], NOTHING), loop_at(target).var, moved)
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
        if level is None or (level.start, size_of(level.stop), it.start, it.stop) != (Const(0), extent, 0, extent):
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
            if largest((it.stop - 1) * stride + window.last - size) >= 0:
                # Windows that hang over the end, as with padding, fall to the iteration that reaches the end.
                reach = call("max", high - (size - 2), 0) * (it.stop - it.start)
                last = last + reach
            wanted.setdefault(it.var, (simplify(first, context.ranges), simplify(last, context.ranges)))
    return cover([(it, wanted.get(it.var)) for it in run.free], context).around(block, context, run.conditions)
