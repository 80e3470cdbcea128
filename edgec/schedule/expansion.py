"""The primitives that turn a sum in a scalar variable into a reduction over a buffer."""

from __future__ import annotations

from dataclasses import replace

from edgec.analysis.sites import Context, Path
from edgec.errors import ScheduleError
from edgec.ir.dtypes import INDEX
from edgec.ir.expr import Const, Expr, Load, Var, as_expr
from edgec.ir.simplify import simplify
from edgec.ir.sizes import least
from edgec.ir.stmt import Block, Loop, PrimFunc, Seq, Store, allocate, seq
from edgec.ir.visit import buffers_read, substitute_in
from edgec.schedule import hazards
from edgec.schedule.handles import BlockLike, BufferLike, LoopHandle, block_path, find_buffer, loop_path
from edgec.schedule.hazards import checked
from edgec.schedule.inlining import pass_down
from edgec.schedule.instances import own_nest
from edgec.schedule.tree import (
    allocation_of,
    block_at,
    body_context,
    is_tensorized,
    loop_at,
    rebuild,
    replace_buffer,
    splice,
    without_allocation,
)


def expand_buffer(program: PrimFunc, block: BlockLike, buffer: BufferLike, loop: LoopHandle) -> PrimFunc:
    """Allocate a buffer outside a loop, with a new first axis that gives each iteration a part of its own.

    for i in range(8):          ->  x = T.alloc_buffer((8,), "int32")       # expand_buffer(x, 0, i)
        x = A[i] * 2                for i in range(8):
        B[i] = x + 1                    x[i] = A[i] * 2
                                        B[i] = x[i] + 1

    The loop can then be distributed or reordered. A bare index counts the block's results.
    """
    old, path = find_buffer(program, block, buffer, "write"), loop_path(program, loop)
    node, action = loop_at(path), f"expand {old.name} over loop {loop.name}"
    allocation = allocation_of(node, old)
    if allocation is None or any(isinstance(stmt, Loop | Block) for stmt in allocation[1:]):
        raise ScheduleError(
            f"cannot {action}: it must be allocated directly in that loop. Expand it one loop at a time, outwards."
        )
    hazards.require_not_tensorized(node, old, action)
    context = body_context(path)
    low, high = context.ranges[node.var]
    if node.start.reads_memory or node.stop.reads_memory or old.size * (high - low + 1) > INDEX.limits[1]:
        raise ScheduleError(f"cannot {action}: its bounds depend on data, or the buffer would be too large.")
    extent = (node.length if node.start is Const(low) else None) or high - low + 1
    new, at = replace(old, shape=(extent, *old.shape), scope="global"), Var(f"v{loop.name}")
    first = simplify(at - low)
    body = replace_buffer(without_allocation(node.body, old), old, new, lambda indices, _: (first, *indices))
    expanded = replace(node, body=pass_down(body, {at: node.var}, context))
    return splice(program, path, allocate([new], expanded))


def compose_reduction(program: PrimFunc, block: BlockLike, init: BlockLike) -> PrimFunc:
    """Make the store that starts a reduction its init. The reverse of `decompose_reduction`.

    for i in range(4):          ->  for i in range(4):              # compose_reduction(C_1, C)
        C[i] = 0                        for k in range(8):
        for k in range(8):                  with T.init():
            C[i] += A[i, k]                     C[i] = 0
                                            C[i] += A[i, k]

    The store must stand beside the reducing loops, and before them.
    """
    path, source = block_path(program, block), block_path(program, init)
    node, first, top = block_at(path), block_at(source), own_nest(path)
    action = f"make block {first.name} the init of block {node.name}"
    if not (isinstance(node.body, Store) and isinstance(first.body, Store)) or node.init or first.init:
        raise ScheduleError(f"cannot {action}: each must be a single store, with no init.")
    parent = top[-2] if len(top) > 1 else None
    if not (isinstance(parent, Seq) and source[:-1] == top[:-1] and hazards.precedes(source, top)):
        raise ScheduleError(f"cannot {action}: it must stand before that block's loops, with no loop of its own.")
    if any(map(is_tensorized, (node, first))):
        raise ScheduleError(f"cannot {action}: one of them is tensorized. Tensorize last.")
    store = _on_loops(first)
    element = _element(store)
    if first.predicate is not node.predicate or element is not _element(_on_loops(node)):
        raise ScheduleError(f"cannot {action}: they must write the same element, under the same condition.")
    if any(index.reads_memory for index in element.args):
        raise ScheduleError(f"cannot {action}: which element they write depends on data.")
    _require_plain_reduction(path, action)
    place, end = (parent.stmts.index(stmt) for stmt in (first, top[-1]))
    between = seq(parent.stmts[place + 1 : end])
    hazards.require_unchanged([store.buffer, *buffers_read(first)], [between], action)
    if store.buffer in buffers_read(between):
        raise ScheduleError(f"cannot {action}: {store.buffer.name} is read between them.")

    context = Context.around(top)
    strays = {var: Var(f"v{var.name}") for var in context.variables}
    composed = replace(node, init=substitute_in(store, strays), reads=None, writes=None)
    composed = block_at((pass_down(composed, {new: old for old, new in strays.items()}, context),))
    assert isinstance(composed.init, Store)
    composed = replace(composed, init=replace(composed.init, indices=node.body.indices))
    parts = [*parent.stmts[:place], between, rebuild(path[len(top) - 1 :], composed), *parent.stmts[end + 1 :]]
    return checked(program, splice(program, top[:-1], seq(parts)))


def _on_loops(block: Block) -> Store:
    store = substitute_in(block.body, {it.var: it.binding for it in block.iterators})
    assert isinstance(store, Store)
    return store


def _element(store: Store) -> Expr:
    return simplify(Load(store.buffer, store.indices))


def _require_plain_reduction(path: Path, action: str) -> None:
    """An init must then run in the first iteration of the block's own loops, and in no other."""
    block, loops = block_at(path), [stmt for stmt in path[len(own_nest(path)) - 1 :] if isinstance(stmt, Loop)]
    starts = {loop.var: loop.start for loop in loops}
    reducing = [(it.binding, as_expr(it.start)) for it in block.iterators if it.kind == "reduce"]
    others = [block.predicate, *(it.binding for it in block.iterators if it.kind == "spatial")]
    if (
        not loops
        or set(reducing) != set(starts.items())
        or not all(least(loop.length or 0) for loop in loops)
        or any(expr.reads_memory or not expr.variables.isdisjoint(starts) for expr in others)
    ):
        raise ScheduleError(
            f"cannot {action}: each of that block's own loops must have constant bounds, not be empty, and have a "
            "reducing iterator to itself, and no other iterator may reduce. Do this before splitting."
        )
