"""Primitives that give a block a copy of a buffer, or move a buffer to another kind of memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from edgec.analysis.coverage import MAY_READ_UNDEFINED, filled_box, undefined_read
from edgec.analysis.dependences import is_self_contained
from edgec.analysis.regions import Extremes, box
from edgec.analysis.sites import Context, Path, Use, sites, uses_by_buffer
from edgec.errors import ScheduleError
from edgec.ir.expr import Buffer, Const, Load, Scope, Var
from edgec.ir.stmt import Allocate, Block, If, Iterator, Loop, PrimFunc, Stmt, Store, allocate, seq
from edgec.ir.visit import buffers_written
from edgec.schedule import hazards
from edgec.schedule.handles import BlockHandle, BlockLike, BufferLike, block_path, find_buffer
from edgec.schedule.hazards import checked
from edgec.schedule.instances import cover, mirror
from edgec.schedule.tree import (
    Names,
    block_at,
    path_to_block,
    rebuild,
    replace_buffer,
    scope_start,
    shared_prefix,
    splice,
)

_SCOPES: dict[str, Scope] = {"global": "global", "local": "global", "register": "register"}
_SCOPES |= {"shared": "shared", "fragment": "fragment"}


def storage_scope_named(name: str) -> Scope:
    if not isinstance(name, str) or name not in _SCOPES:
        raise ScheduleError(
            f'a storage scope is "register", or "global" or "local" for memory, not {name!r}. '
            'A GPU also has "shared" and "fragment".'
        )
    return _SCOPES[name]


def copy_block(name: str, source: Buffer, destination: Buffer) -> Block:
    """Copies one element. Its iterators are yet to be bound."""
    variables = tuple(Var(f"vax{axis}") for axis in range(len(source.shape)))
    iterators = tuple(
        Iterator(var, 0, size, "spatial", Const(0)) for var, size in zip(variables, destination.shape, strict=True)
    )
    return Block(name, iterators, Store(destination, variables, Load(source, variables)))


def copy_region(name: str, source: Buffer, destination: Buffer, region: Sequence[Extremes], context: Context) -> Stmt:
    block = copy_block(name, source, destination)
    return cover(zip(block.iterators, region, strict=True), context).around(block, context)


def _outermost(path: Path, buffer: Buffer, avoided: Sequence[Path]) -> Path:
    """The largest nest around a statement, within its block, that holds none of `avoided` nor the allocation."""
    length = max([scope_start(path), *(len(shared_prefix(path, other)) for other in avoided)]) + 1
    length = max(
        [length, *(k + 2 for k, stmt in enumerate(path) if isinstance(stmt, Allocate) and buffer in stmt.buffers)]
    )
    while length < len(path) and not isinstance(path[length - 1], Loop | If):
        length += 1
    return path[:length]


def cache_read(
    program: PrimFunc, block: BlockLike, read_buffer_index: BufferLike, storage_scope: str = "global"
) -> tuple[PrimFunc, BlockHandle]:
    """Copy what a block reads of a buffer, and have it read the copy. Returns the block that copies.

    for i in range(8):          ->  for i in range(8):
        B[i] = A[i] * 2                 A_register[i] = A[i]
                                    for i in range(8):
                                        B[i] = A_register[i] * 2

    The copy is made as far out as writes to the buffer allow. `compute_at` moves it further in.
    """
    path, scope = block_path(program, block), storage_scope_named(storage_scope)
    node, buffer = block_at(path), find_buffer(program, block, read_buffer_index, "read")
    if buffer in buffers_written(node):
        raise ScheduleError(
            f"cannot cache block {node.name}'s reads of {buffer.name}, which it also writes. Use cache_write."
        )
    place = _outermost(path, buffer, hazards.users(program.body, buffer, writes=True))
    context = Context.around(place)
    name = Names(program).stage(f"{buffer.name}_{storage_scope}")
    cache = replace(buffer, name=name, scope=scope, layout=None, by_value=False)
    uses = uses_by_buffer(site for site in sites(place[-1], context) if site.is_in(node.name))[buffer]
    reader = rebuild(path[len(place) - 1 :], replace_buffer(node, buffer, cache))
    new = allocate([cache], seq([copy_region(name, buffer, cache, box(uses, context), context), reader]))
    return checked(program, excuse_copy(splice(program, place, new), name, buffer)), BlockHandle(name)


def cache_write(
    program: PrimFunc, block: BlockLike, write_buffer_index: BufferLike, storage_scope: str = "global"
) -> tuple[PrimFunc, BlockHandle]:
    """Have a block write a new buffer, and copy that to the old one. Returns the block that copies.

    for i in range(8):          ->  for i in range(8):
        B[i] = A[i] * 2                 B_register[i] = A[i] * 2
                                    for i in range(8):
                                        B[i] = B_register[i]

    `reverse_compute_at` moves the copy into the block's loops. If the block updates values that were there
    before, a block named NAME_load first copies them in.
    """
    path, scope, root = block_path(program, block), storage_scope_named(storage_scope), program.body
    node, buffer = block_at(path), find_buffer(program, block, write_buffer_index, "write")
    if buffer not in buffers_written(node):
        raise ScheduleError(f"block {node.name} does not write {buffer.name}. Use cache_read.")
    others = [use for writes in (False, True) for use in hazards.users(root, buffer, writes) if node not in use]
    place = _outermost(path, buffer, others)
    context, names = Context.around(place), Names(program)
    name = names.stage(f"{buffer.name}_{storage_scope}")
    cache = replace(buffer, name=name, scope=scope, layout=None, by_value=False)
    uses = uses_by_buffer(site for site in sites(place[-1], context) if site.is_in(node.name))[buffer]
    writer = rebuild(path[len(place) - 1 :], replace_buffer(node, buffer, cache))
    region = box(uses, context)
    parts = [
        writer,
        copy_region(name, cache, buffer, box([use for use in uses if use[1].writes], context), context),
    ]
    load = None
    if not _fills_box(uses, context) and not is_self_contained(seq(parts), context, cache):
        parts[1] = _mirrored_copy(copy_block(name, cache, buffer), uses, context) or parts[1]
        if not is_self_contained(seq(parts), context, cache):
            load = names.block(f"{name}_load")
            parts.insert(0, copy_region(load, buffer, cache, region, context))
    return checked(
        program, excuse_copy(splice(program, place, allocate([cache], seq(parts))), load, buffer)
    ), BlockHandle(name)


def set_scope(program: PrimFunc, block: BlockLike, buffer_index: BufferLike, storage_scope: str) -> PrimFunc:
    """Keep an intermediate buffer in another kind of memory. A bare index counts the block's results.

    B = T.alloc_buffer((4, 16), "int32")    ->      B = T.alloc_buffer((4, 16), "int32", scope="register")
    """
    buffer, scope = find_buffer(program, block, buffer_index, "write"), storage_scope_named(storage_scope)
    hazards.require_intermediate(program, buffer, f"set the scope of {buffer.name}")
    body = replace_buffer(program.body, buffer, replace(buffer, scope=scope))
    return replace(program, body=body)


def excuse_copy(program: PrimFunc, name: str | None, source: Buffer) -> PrimFunc:
    """A box may hold elements that nothing has written and nothing will use. Their copy is marked as harmless."""
    if name is None or source in program.params:
        return program
    found = sites(program.body, Context())
    if not undefined_read(found, source, [site for site in found if site.block.name == name]):
        return program
    path = path_to_block(program.body, name)
    return splice(program, path, replace(block_at(path), annotations={MAY_READ_UNDEFINED: True}))


def _fills_box(uses: Sequence[Use], outer: Context) -> bool:
    """The quick proof that a box is written whole, each element before it is read."""
    site, first = uses[0]
    is_uniform = all(access.indices == first.indices for _, access in uses)
    return first.writes and is_uniform and filled_box(site, len(outer.levels)) is not None


def _mirrored_copy(block: Block, uses: Sequence[Use], context: Context) -> Stmt | None:
    """A copy of just the elements written, where those form no box."""
    writes = [(site, access) for site, access in uses if access.writes]
    site, access = writes[-1]
    if any(other.indices != access.indices for _, other in writes) or any(i.reads_memory for i in access.indices):
        return None
    if any(
        (s.context.levels, set(site.context.conditions) <= set(s.context.conditions)) != (site.context.levels, True)
        for s, _ in writes
    ):
        return None
    copies = mirror(site, context, access.indices)
    if copies is None:
        return None
    values = {it.var: index for it, index in zip(block.iterators, access.indices, strict=True)}
    return copies.cover(values, block.iterators, context).around(block, context)
