"""Primitives that change where elements lie in a buffer, or how a block counts them."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from dataclasses import replace

from edgec.analysis.regions import box
from edgec.analysis.sites import Context, Path, sites, uses_by_buffer
from edgec.errors import ScheduleError
from edgec.ir.expr import TRUE, ZERO, Buffer, Const, Expr, Var, as_expr, call
from edgec.ir.linear import Ranges
from edgec.ir.simplify import simplify
from edgec.ir.sizes import Size, largest
from edgec.ir.stmt import Allocate, Block, Iterator, Loop, PrimFunc, Stmt, Store, seq
from edgec.ir.visit import buffers_read, buffers_written, map_expressions, substitute
from edgec.schedule import hazards
from edgec.schedule.caching import cache_read, cache_write
from edgec.schedule.handles import BlockLike, BufferLike, block_of, block_path, find_buffer, integer
from edgec.schedule.hazards import checked
from edgec.schedule.index_map import IndexMap
from edgec.schedule.instances import commutes, cover, instances, own_nest
from edgec.schedule.inversion import Inverse, image_shape, invert
from edgec.schedule.tree import Indices, Names, allocation_of, block_at, rebuild, replace_buffer, scope_start, splice


def _pad_constant(value: float, buffer: Buffer) -> Const:
    low, high = (-math.inf, math.inf) if buffer.dtype.is_float else buffer.bounds or buffer.dtype.limits
    if not isinstance(value, numbers.Real) or not (
        buffer.dtype.is_float or (low <= value <= high and value == int(value))
    ):
        raise ScheduleError(f"the pad value {value!r} is not one that {buffer.name}, of type {buffer.dtype}, can hold.")
    return Const(value, buffer.dtype)


def _sweep(
    name: str, variables: Sequence[Var], shape: Sequence[Size], store: Store, where: Expr, context: Context
) -> Stmt:
    iterators = tuple(Iterator(var, 0, size, "spatial", ZERO) for var, size in zip(variables, shape, strict=True))
    return cover([(it, None) for it in iterators], context).around(Block(name, iterators, store), context, [where])


def transform_layout(
    program: PrimFunc, block: BlockLike, buffer: BufferLike, index_map: IndexMap, pad_value: float | None
) -> PrimFunc:
    old = find_buffer(program, block, buffer, "read")
    action = f"change the layout of {old.name}"
    spans = [(0, (largest(size) if pad_value is None else int(size)) - 1) for size in old.shape]
    shape = image_shape(index_map, spans, action)
    padding = None if pad_value is None else _pad_constant(pad_value, old)
    if old in program.params:
        is_written = old in buffers_written(block_of(program, block))
        program, handle = (cache_write if is_written else cache_read)(program, block, old.name)
        copy = block_of(program, handle)
        (old,) = buffers_read(copy) if is_written else buffers_written(copy)
    hazards.require_not_tensorized(program.body, old, action)
    new = replace(old, shape=shape)
    body = program.body
    if padding is not None and new.size > old.size:
        body = _fill_padding(program, old, new, invert(index_map, spans, shape), padding)
    body = replace_buffer(
        body, old, new, lambda indices, ranges: tuple(simplify(i, ranges) for i in index_map(indices))
    )
    return checked(program, replace(program, body=body))


def _fill_padding(program: PrimFunc, old: Buffer, new: Buffer, inverse: Inverse | None, padding: Const) -> Stmt:
    """A plain producer is rewritten to fill the whole of `new`, and so remains its only writer."""
    root = program.body
    writers = hazards.users(root, old, writes=True)
    if inverse and len(writers) == 1 and (top := _plain_producer(writers[0], old)):
        producer, store = block_at(writers[0][:-1]), writers[0][-1]
        assert isinstance(store, Store)
        values = {it.var: source for it, source in zip(producer.iterators, inverse.sources, strict=True)}
        value = call("select", inverse.is_image, simplify(substitute(store.value, values)), padding)
        whole = Store(new, inverse.variables, value)
        return rebuild(top, _sweep(producer.name, inverse.variables, new.shape, whole, TRUE, Context.around(top)))
    path = allocation_of(root, old)
    assert path is not None and isinstance(path[-1], Allocate)
    variables = inverse.variables if inverse else tuple(Var(f"vax{axis}") for axis in range(len(new.shape)))
    where = call("not", inverse.is_image) if inverse else TRUE
    name = Names(program).block(f"{old.name}_padding")
    fill = _sweep(name, variables, new.shape, Store(new, variables, padding), where, Context.around(path))
    return rebuild(path, replace(path[-1], body=seq([fill, path[-1].body])))


def transform_block_layout(program: PrimFunc, block: BlockLike, index_map: IndexMap) -> PrimFunc:
    path = block_path(program, block)
    node, top = block_at(path), own_nest(path)
    action, context = f"change the iterators of block {node.name}", Context.around(top)
    spans = [(int(it.start), int(it.stop) - 1) for it in node.iterators]
    shape = image_shape(index_map, spans, action)
    run, inverse = instances(path, context, action), invert(index_map, spans, shape)
    if inverse is None:
        raise ScheduleError(f"cannot {action}: the map must be made of splits, fusions, shifts and permutations.")
    if len(run.free) < len(node.iterators) or not commutes(node):
        raise ScheduleError(
            f"cannot {action}: it must have loops of its own, and instances that can run in any order. "
            "Use split, fuse and reorder."
        )
    reducing = {var for var, it in zip(index_map.inputs, node.iterators, strict=True) if it.kind == "reduce"}
    starts: dict[Var, Expr] = {var: Const(low) for var, (low, _) in zip(index_map.inputs, spans, strict=True)}
    iterators = []
    for var, output, size in zip(inverse.variables, index_map.outputs, shape, strict=True):
        reduces = not output.variables.isdisjoint(reducing)
        if reduces and (not output.variables <= reducing or simplify(substitute(output, starts)) is not ZERO):
            raise ScheduleError(
                f"cannot {action}: the map must keep reducing iterators apart from spatial ones, "
                "and send their first values to 0."
            )
        iterators.append(Iterator(var, 0, size, "reduce" if reduces else "spatial", ZERO))
    values = {it.var: source for it, source in zip(node.iterators, inverse.sources, strict=True)}
    ranges = {it.var: it.range for it in iterators if it.stop != 1}
    new = map_expressions(
        replace(node, iterators=(), predicate=TRUE), lambda e: simplify(substitute(e, values), ranges)
    )
    assert isinstance(new, Block)
    tests = [inverse.is_image, *(substitute(test, values) for test in run.conditions)]
    loops = cover([(it, None) for it in iterators], context)
    return checked(
        program, splice(program, top, loops.around(replace(new, iterators=tuple(iterators)), context, tests))
    )


def storage_align(
    program: PrimFunc, block: BlockLike, buffer_index: BufferLike, axis: int, factor: int, offset: int = 0
) -> PrimFunc:
    """Pad a buffer so that the stride of an axis is `offset` more than a multiple of `factor`, in elements.

    B = T.alloc_buffer((64, 64), "int8")  ->  B = T.alloc_buffer((64, 80), "int8")  # storage_align(B, 0, 0, 64, 16)

    A bare index counts the block's results. Use it after `compute_at`, which shrinks the buffer.
    """
    old, root = find_buffer(program, block, buffer_index, "write"), program.body
    action, rank = f"align {old.name}", len(old.shape)
    hazards.require_intermediate(program, old, action)
    hazards.require_not_tensorized(root, old, action)
    place = integer(axis, "the axis", -rank, rank - 1) % rank
    factor = integer(factor, "the factor of storage_align", 1, 1 << 20)
    offset = integer(offset, "the offset of storage_align", 0, factor - 1)
    if place == rank - 1:
        raise ScheduleError(f"cannot {action} along its last axis, whose stride is always 1. Choose an earlier axis.")
    path = allocation_of(root, old)
    assert path is not None
    is_tiled = any(isinstance(stmt, Loop) for stmt in path)
    sizes = list(map(int, (_tile_shape(old, path) if is_tiled else old.shape)[place + 1 :]))
    stride = math.prod(sizes) + (offset - math.prod(sizes)) % factor
    if not is_tiled and stride % math.prod(sizes[1:]) == 0:
        new = replace(old, shape=(*old.shape[: place + 1], stride // math.prod(sizes[1:]), *sizes[1:]))
        body = replace_buffer(root, old, new)
    else:
        # One flat axis, as lowering would shrink the padding out of separate ones.
        def flat(indices: Indices, ranges: Ranges) -> Indices:
            index = indices[place] * stride
            for k, inner in enumerate(indices[place + 1 :]):
                index += (inner % sizes[k] if sizes[k] != old.shape[place + 1 + k] else inner) * math.prod(
                    sizes[k + 1 :]
                )
            return (*indices[:place], simplify(index, ranges))

        body = replace_buffer(root, old, replace(old, shape=(*old.shape[:place], old.shape[place] * stride)), flat)
    return replace(program, body=body)


def _tile_shape(buffer: Buffer, allocation: Path) -> tuple[Size, ...]:
    """Along each axis, the size of the aligned tile that one execution of the allocation stays in."""
    context = Context.around(allocation)
    shape = []
    for (low, high), size in zip(
        box(uses_by_buffer(sites(allocation[-1], context))[buffer], context), buffer.shape, strict=True
    ):
        extent = simplify(high - low + 1, context.ranges)
        is_tile = (
            isinstance(extent, Const) and extent.value > 0 and simplify(low % extent.value, context.ranges) is ZERO
        )
        shape.append(min(largest(size), extent.value) if is_tile and isinstance(extent, Const) else size)
    return tuple(shape)


def _plain_producer(writer: Path, buffer: Buffer) -> Path | None:
    """The nest of a block that only stores to each element of the buffer in turn, in plain serial loops."""
    store, path = writer[-1], writer[: scope_start(writer)]
    block = block_at(path)
    if (
        block.body is not store
        or not isinstance(store, Store)
        or block.predicate is not TRUE
        or buffer in buffers_read(block)
    ):
        return None
    top = own_nest(path)
    loops = [(s.var, s.start, s.stop, s.kind) for s in path[len(top) - 1 :] if isinstance(s, Loop)]
    if store.indices != tuple(it.var for it in block.iterators):
        return None
    wanted = [
        (it.binding, ZERO, as_expr(size), "serial") for it, size in zip(block.iterators, buffer.shape, strict=True)
    ]
    return top if loops == wanted else None
