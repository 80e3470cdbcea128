"""The primitive that rounds a block's iterators up to whole tiles."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from edgec.analysis.sites import Context
from edgec.analysis.updates import as_update
from edgec.errors import ScheduleError
from edgec.ir.expr import TRUE, ZERO, Buffer, Call, Const, Expr, Load, Var, as_expr, call, conjoin
from edgec.ir.sizes import Size
from edgec.ir.stmt import Block, PrimFunc, Stmt, Store, allocate, seq
from edgec.ir.visit import buffers_read, loads, own_expressions, statements
from edgec.schedule.caching import copy_block
from edgec.schedule.handles import BlockLike, block_path, integer
from edgec.schedule.hazards import checked
from edgec.schedule.instances import cover, own_nest
from edgec.schedule.tree import Names, block_at, loop_at, replace_buffer, splice


def _vanishes(term: Expr, var: Var) -> bool:
    """Whether a term is zero once every load along `var` gives zero. For floats, 0 * infinity must not arise."""
    if isinstance(term, Load):
        return var in term.indices
    if isinstance(term, Call) and term.op in ("cast", "neg", "add", "sub", "mul"):
        parts = [_vanishes(arg, var) for arg in term.args if term.op != "mul" or not _is_finite_constant(arg)]
        return bool(parts) and (any(parts) if term.op == "mul" and not term.dtype.is_float else all(parts))
    return False


def _is_finite_constant(expr: Expr) -> bool:
    return isinstance(expr, Const) and math.isfinite(expr.value)


def _filled(name: str, source: Buffer, padded: Buffer, context: Context) -> Stmt:
    block = copy_block(name, padded, padded)
    indices = tuple(it.var for it in block.iterators)
    inside = conjoin(
        call("lt", var, old) for var, old, new in zip(indices, source.shape, padded.shape, strict=True) if old != new
    )
    value = call("select", inside, Load(source, indices), Const(0, source.dtype))
    return _whole(replace(block, body=Store(padded, indices, value)), context)


def _whole(block: Block, context: Context) -> Stmt:
    return cover([(it, None) for it in block.iterators], context).around(block, context)


def pad_einsum(program: PrimFunc, block: BlockLike, padding: Sequence[int]) -> PrimFunc:
    """Round each iterator's extent up to a multiple of its entry in `padding`, so that tiles divide it.

    for i, k in T.grid(7, 7):       ->  A_pad[i, k] = A[i, k] if i < 7 and k < 7 else 0     # [4, 4]
        C[i] += A[i, k]                 for i, k in T.grid(8, 8):
                                            C_pad[i] += A_pad[i, k]
                                        C[i] = C_pad[i]

    Each operand that grows gets a buffer and a copying block named NAME_pad.
    """
    path = block_path(program, block)
    node, top = block_at(path), own_nest(path)
    action, context = f"pad block {node.name}", Context.around(top)
    if not isinstance(padding, list | tuple) or len(padding) != len(node.iterators):
        raise ScheduleError(
            f"pad_einsum takes one multiple for each of the {len(node.iterators)} iterators of {node.name}."
        )
    multiples = [integer(multiple, "a multiple of pad_einsum", 1, 1 << 16) for multiple in padding]
    grown = {
        it.var: int(it.stop + -it.stop % m) for it, m in zip(node.iterators, multiples, strict=True) if it.stop % m
    }
    if not grown:
        return program
    loops = {loop.var: loop for loop in (loop_at((stmt,)) for stmt in path[len(top) - 1 : -1])}
    for it in node.iterators:
        loop = loops.get(it.binding) if isinstance(it.binding, Var) else None
        is_plain = loop is not None and (loop.start, loop.stop, it.start) == (ZERO, as_expr(it.stop), 0)
        if (
            not is_plain
            or not len(loops) == len({each.binding for each in node.iterators}) == len(node.iterators)
            or node.predicate is not TRUE
        ):
            raise ScheduleError(
                f"cannot {action}: each iterator must have a loop of its own, from 0. Pad before splitting."
            )
    shapes = _padded_shapes(node, grown, action)
    assert isinstance(node.body, Store)
    result, names = node.body.buffer, Names(program)
    new: Stmt = replace(node, iterators=tuple(replace(it, stop=grown.get(it.var, it.stop)) for it in node.iterators))
    before, after, buffers = [], [], []
    for buffer, shape in shapes.items():
        name = names.stage(f"{buffer.name}_pad")
        promise = buffer.bounds and (min(0, buffer.bounds[0]), max(0, buffer.bounds[1]))
        padded = Buffer(name, shape, buffer.dtype, bounds=None if buffer is result else promise, bits=buffer.bits)
        if buffer is result:
            after.append(_whole(copy_block(name, padded, buffer), context))
        if buffer is not result or result in buffers_read(node.init or node.body):
            before.append(_filled(names.block(f"{name}_load") if buffer is result else name, buffer, padded, context))
        new = replace_buffer(new, buffer, padded)
        buffers.append(padded)
    stops = {it.binding: as_expr(grown.get(it.var, it.stop)) for it in node.iterators}
    for loop in reversed(loops.values()):
        new = replace(loop, stop=stops[loop.var], body=new)
    return checked(program, splice(program, top, allocate(buffers, seq([*before, new, *after]))))


def _padded_shapes(block: Block, grown: dict[Var, int], action: str) -> dict[Buffer, tuple[Size, ...]]:
    store, stops = block.body, {it.var: it.stop for it in block.iterators}
    if not isinstance(store, Store) or not (block.init is None or isinstance(block.init, Store)):
        raise ScheduleError(f"cannot {action}: it is more than a single store.")
    stores = [stmt for stmt in statements(block) if isinstance(stmt, Store)]
    accesses = [Load(each.buffer, each.indices) for each in stores]
    accesses += loads(*(expr for each in stores for expr in own_expressions(each)))
    shapes: dict[Buffer, set[tuple[Size, ...]]] = {}
    for access in accesses:
        axes = list(zip(access.indices, access.buffer.shape, strict=True))
        is_einsum = all(
            stops.get(i) == size if isinstance(i, Var) else isinstance(i, Const) and size == 1 for i, size in axes
        )
        is_result = any(access.buffer is each.buffer for each in stores)
        if is_result or not access.variables.isdisjoint(grown):
            is_sole = not is_result or (
                access is accesses[0]
                and len(set(access.indices) & set(stops)) == len([i for i in access.indices if i in stops])
            )
            if not is_einsum or not is_sole:
                raise ScheduleError(
                    f"cannot {action}: it must run through the whole of {access.buffer.name} with bare iterators "
                    "for indices. Use reindex first."
                )
        shape = tuple(grown.get(i, size) if isinstance(i, Var) else size for i, size in axes)
        shapes.setdefault(access.buffer, set()).add(shape)
    update = as_update(store, block)
    for var in (var for var in grown if var not in store.indices):
        if update is None or update.combiner != "add" or not _vanishes(update.term, var):
            raise ScheduleError(
                f"cannot {action} along {var.name}: zeros in the operands must add nothing, as in a sum of "
                'products. Split the loop with tail="guard" or "peel".'
            )
    largest = {buffer: tuple(map(max, zip(*found, strict=True))) for buffer, found in shapes.items()}
    return {buffer: shape for buffer, shape in largest.items() if shape != buffer.shape}
