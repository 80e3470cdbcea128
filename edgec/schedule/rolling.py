"""The primitive that keeps the overlap of successive windows in a ring, in place of computing it again."""

from __future__ import annotations

from dataclasses import dataclass, replace

from edgec.analysis.dependences import is_self_contained
from edgec.analysis.exact import same_values
from edgec.analysis.facts import Facts
from edgec.analysis.regions import box, windows
from edgec.analysis.sites import Context, Path, sites, uses_by_buffer
from edgec.errors import ScheduleError
from edgec.ir.expr import ZERO, Buffer, Const, Expr, Var, call, conjoin
from edgec.ir.linear import Linear, Ranges, linearize
from edgec.ir.simplify import simplify
from edgec.ir.stmt import Block, Iterator, Loop, PrimFunc, Stmt, allocate, seq
from edgec.ir.visit import blocks, buffers_read, buffers_written, substitute, substitute_in
from edgec.schedule import hazards
from edgec.schedule.handles import BlockLike, BufferLike, block_path, find_buffer
from edgec.schedule.hazards import checked
from edgec.schedule.instances import instance_context, within_domain
from edgec.schedule.tree import (
    Indices,
    allocation_of,
    block_at,
    guard,
    loop_at,
    operands,
    parts_of,
    path_to_block,
    path_to_loop,
    rebind,
    rebuild,
    replace_buffer,
    scope_start,
    splice,
    without_allocation,
)


@dataclass(frozen=True)
class _Slide:
    """Along `axis`, an iteration of the loop touches `extent` elements from `low`, `step` further than the last."""

    axis: int
    iterator: Iterator
    low: Expr
    extent: int
    step: int


def rolling_buffer(program: PrimFunc, block: BlockLike, write_buffer_index: BufferLike = 0) -> PrimFunc:
    """After `compute_at`, keep what successive iterations share in a ring, and compute only what is new.

    for y in range(8):                  ->  B = T.alloc_buffer((3,), "int32")
        for r in range(3):                  for y in range(-2, 8):
            B[y + r] = A[y + r] * 2             B[(y + 2) % 3] = A[y + 2] * 2
        C[y] = B[y] + B[y + 2]                  if 0 <= y:
                                                    C[y] = B[y % 3] + B[(y + 2) % 3]

    The loop starts early to fill the ring. Where other blocks in the loop feed this one, or its loops are already
    tiled, the loop stays as it is and the block gets a predicate.
    """
    path, buffer = block_path(program, block), find_buffer(program, block, write_buffer_index, "write")
    node, root, action = block_at(path), program.body, f"roll {buffer.name}"
    allocation = allocation_of(root, buffer) or ()
    depths = [k for k in range(scope_start(path), len(allocation)) if isinstance(allocation[k], Loop)]
    if not depths or operands(node, "write") != [buffer]:
        raise ScheduleError(
            f"cannot {action}: it must be the one result of block {node.name}, and be allocated inside a loop. "
            "Use compute_at first."
        )
    target = allocation[: depths[-1] + 1]
    context = Context.around(target)
    loop = loop_at((without_allocation(target[-1], buffer),))
    hazards.require_sole_writer(program, node, buffer, action)
    hazards.require_not_tensorized(root, buffer, action)
    _require_steady(node, loop, context, action)
    slide = _find_slide(node, buffer, loop, context, action)
    for rewrite in (_start_early, _skip_overlap):
        rolled = rewrite(node, (*target[:-1], loop), slide)
        if rolled is not None and is_self_contained(rolled, context, buffer):
            break
    else:
        raise ScheduleError(
            f"cannot {action}: an iteration of loop {loop.var.name} would need elements that the last did not compute."
        )
    axis = slide.axis
    ring = replace(buffer, shape=(*buffer.shape[:axis], slide.extent, *buffer.shape[axis + 1 :]))

    def wrapped(indices: Indices, ranges: Ranges) -> Indices:
        return (*indices[:axis], simplify(indices[axis] % slide.extent, ranges), *indices[axis + 1 :])

    return checked(program, splice(program, target, allocate([ring], replace_buffer(rolled, buffer, ring, wrapped))))


def _require_steady(block: Block, loop: Loop, context: Context, action: str) -> None:
    """Every iteration of the loop that computes an element must give it the same value."""
    refusal = f"cannot {action}: what block {block.name} computes may differ between iterations of loop {loop.var.name}"
    path = path_to_block(loop, block.name)
    inside = context
    for parent, child in zip(path, (*path[1:], block.body), strict=True):
        inside = inside.enter(parent, child)
    outputs = operands(block, "write")
    leaders = {
        it.var
        for it in block.iterators
        if all(any(w and w.iterator is it and w.last - w.first < w.stride for w in windows(block, b)) for b in outputs)
    }
    # The other iterators must run through the same values for each element, whatever the loop's value.
    others = frozenset[Var]().union(*(it.binding.variables for it in block.iterators if it.var not in leaders))
    sliding = {loop.var}.union(*(it.binding.variables for it in block.iterators if it.var in leaders))
    limits = [test.variables for test in inside.conditions[len(context.conditions) :]]
    limits += [level.variables | {level.var} for level in inside.levels[len(context.levels) :]]
    if others & sliding or any(limit & others and limit & sliding for limit in limits):
        raise ScheduleError(f"{refusal}.")
    if len(inside.control) > len(context.control):
        raise ScheduleError(f"{refusal}, as data decide where it runs.")
    for source in buffers_read(block):
        writers = hazards.users(loop, source, writes=True) if source not in outputs else []
        if not writers:
            continue
        producers = {
            next(stmt for stmt in writer if isinstance(stmt, Block)) for writer in writers if scope_start(writer)
        }
        producer = producers.pop() if len(producers) == 1 else None
        if producer is block:
            continue
        if producer is None or allocation_of(loop, source) is None:
            raise ScheduleError(f"{refusal}, which writes {source.name}. Roll a consumer before its producers.")
        if not hazards.precedes(path_to_block(loop, producer.name), path):
            raise ScheduleError(f"{refusal}, which writes {source.name} after reading it.")
        _require_steady(producer, loop, context, action)


def _find_slide(block: Block, buffer: Buffer, loop: Loop, context: Context, action: str) -> _Slide:
    inside = context.enter(loop, loop.body)
    region = box(uses_by_buffer(sites(loop.body, inside))[buffer], inside)
    moving = [axis for axis, ends in enumerate(region) if any(loop.var in end.variables for end in ends)]
    if len(moving) == 1 and not loop.start.reads_memory:
        (low, high), window = region[moving[0]], windows(block, buffer)[moving[0]]
        extent, form = simplify(high - low + 1), linearize(low)
        step = form.terms.get(loop.var, 0)
        is_linear = loop.var not in form.plus(Linear({loop.var: step}), -1).expr().variables
        is_plain = window is not None and (window.stride, window.first, window.last) == (1, 0, 0)
        if window and is_plain and is_linear and isinstance(extent, Const) and 0 < step < extent.value:
            return _Slide(moving[0], window.iterator, low, extent.value, step)
    raise ScheduleError(
        f"cannot {action}: the iterations of loop {loop.var.name} do not use windows of one size that overlap "
        f"and slide along one axis, which an iterator of block {block.name} indexes."
    )


def _skip_overlap(block: Block, target: Path, slide: _Slide) -> Stmt:
    loop, context = loop_at(target), Context.around(target)
    is_new = call("le", slide.low + (slide.extent - slide.step), slide.iterator.binding)
    guarded = guard(block, call("or", call("eq", loop.var, loop.start), is_new))
    return rebind(rebuild(path_to_block(loop, block.name), guarded), {}, context)


def _start_early(block: Block, target: Path, slide: _Slide) -> Stmt | None:
    """Each iteration computes only the last `step` elements of its window, so all loops stay rectangular."""
    loop, context = loop_at(target), Context.around(target)
    buffers, parts = parts_of(loop.body)
    own = next(part for part in parts if block in blocks(part))
    *around, _ = path_to_block(own, block.name)
    if not all(isinstance(stmt, Loop) and stmt.kind == "serial" for stmt in around):
        return None
    if not (set(buffers_written(loop)) - set(buffers_written(block))).isdisjoint(buffers_read(block)):
        return None
    overlap = slide.extent - slide.step
    rows = [stmt for stmt in around if isinstance(stmt, Loop) and stmt.var in slide.iterator.binding.variables]
    offset = simplify(slide.iterator.binding - slide.low - rows[0].var) if len(rows) == 1 else None
    if not isinstance(offset, Const) or any(
        rows[0].var in it.binding.variables for it in block.iterators if it is not slide.iterator
    ):
        return None
    row, steps = slide.iterator.binding, -(-overlap // slide.step)

    def rolled(first: Expr) -> Stmt:
        """With the ring full by the iteration `first`."""
        limits = [*within_domain(slide.iterator, row), call("le", substitute(slide.low, {loop.var: first}), row)]
        fresh = rebuild(path_to_block(own, block.name), guard(block, conjoin(limits)))
        rows_path = path_to_loop(fresh, rows[0].var)
        narrowed = replace(loop_at(rows_path), start=ZERO, stop=Const(slide.step))
        fresh = substitute_in(rebuild(rows_path, narrowed), {rows[0].var: rows[0].var + (overlap - offset.value)})
        started = call("le", loop.start, loop.var)
        body = allocate(buffers, seq(fresh if part is own else guard(part, started) for part in parts))
        start = simplify(call("min", loop.start, first - steps), context.ranges)
        return rebind(replace(loop, start=start, body=body), {}, context)

    paths = ((*target[:-1], *path_to_block(root, block.name)) for root in (loop, rolled(loop.start)))
    old, new = map(instance_context, paths)
    keys = [[*context.variables, *each.values.values()] for each in (old, new)]
    if not same_values(old, keys[0], new, keys[1]):
        return None
    # The loop may start early already, for another ring.
    readers = [s.context for s in sites(loop, context) if any(a.buffer in buffers_written(block) for a in s.reads)]
    first = min((Facts(each.ranges, each.conditions).bounds(loop.var)[0] for each in readers), default=0)
    return rolled(Const(first) if readers and isinstance(loop.start, Const) else loop.start)
