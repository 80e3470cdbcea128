"""The primitive that takes the init out of a reduction."""

from __future__ import annotations

from dataclasses import replace

from edgec.analysis.dependences import init_runs_first, is_one_to_one
from edgec.analysis.exact import Move, reversed_dependence, same_values
from edgec.analysis.facts import Facts
from edgec.analysis.sites import Context, Path, Site, sites
from edgec.errors import ScheduleError
from edgec.ir.expr import Expr, Var, as_expr
from edgec.ir.flatten import perfect_nest
from edgec.ir.stmt import Block, Iterator, Loop, PrimFunc, Stmt, Store, seq
from edgec.ir.visit import buffers_read, buffers_written, statements, substitute_in
from edgec.schedule import hazards
from edgec.schedule.blockizing import blockize
from edgec.schedule.handles import (
    BlockHandle,
    BlockLike,
    LoopHandle,
    block_of,
    block_path,
    child_blocks,
    loop_path,
    loops_of,
)
from edgec.schedule.hazards import checked
from edgec.schedule.inlining import axes_of, unit_values
from edgec.schedule.instances import Mirror, instance_context, mirror
from edgec.schedule.tree import (
    Names,
    block_at,
    duplicate,
    guard,
    is_tensorized,
    path_to_block,
    rebind,
    rebuild,
    scope_start,
    splice,
    wrap,
)


def _iterators(block: Block, kind: str) -> list[Iterator]:
    return [iterator for iterator in block.iterators if iterator.kind == kind]


def is_pointwise_init(block: Block, nest_around: Stmt) -> bool:
    """Whether the init sets one element of its own for each spatial point, which no other block in the nest uses."""
    init, spatial = block.init, {it.var for it in _iterators(block, "spatial")}
    if not isinstance(init, Store) or not isinstance(block.body, Store):
        return False
    axes = axes_of(block, init.indices, init.buffer)
    if axes is None or not set(axes) <= spatial <= {*axes, *unit_values(block)}:
        return False
    touched = [a for s in sites(block.body, Context.around((block, block.body))) for a in s.accesses]
    if any(access.buffer is init.buffer and access.indices != init.indices for access in touched):
        return False
    if not set(buffers_read(init)).isdisjoint(buffers_written(nest_around)):
        return False
    return all(block in use for writes in (False, True) for use in hazards.users(nest_around, init.buffer, writes))


def _reducing_loops(block: Block, stmts: Path) -> list[Loop]:
    """Those that only reducing iterators follow."""
    loops = [stmt for stmt in stmts if isinstance(stmt, Loop) and stmt.extent != 1]
    return [
        loop for loop in loops if {it.kind for it in block.iterators if loop.var in it.binding.variables} == {"reduce"}
    ]


def init_site(path: Path) -> Site:
    """Stands for the init as a whole, whatever it holds."""
    block = block_at(path)
    assert block.init is not None
    store = next(stmt for stmt in statements(block) if isinstance(stmt, Store))
    return Site(store, Context.around(path).enter(block, block.init), 0)


def decompose_reduction(program: PrimFunc, block: BlockLike, loop: LoopHandle) -> tuple[PrimFunc, BlockHandle]:
    """Move a reduction's init into a block NAME_init, just before a loop. Returns that block.

    for i in range(4):          ->  for i in range(4):              # decompose_reduction(C, i)
        for k in range(8):              C[i] = 0
            with T.init():          for i in range(4):
                C[i] = 0                for k in range(8):
            C[i] += A[i, k]                 C[i] += A[i, k]

    The init gets copies of the spatial loops from `loop` inwards, of the same kinds. The update keeps the block's
    name. A block that `blockize` made around a reduction gives a block around the init's tile.
    """
    path, target = block_path(program, block), loop_path(program, loop)
    node = block_at(path)
    action = f"decompose block {node.name} at loop {loop.name}"
    if node.init is None:
        tile, inner = perfect_nest(node.body)
        if tile and isinstance(inner, Block) and inner.init and not is_tensorized(node):
            return _decompose_tiles(program, path, loop, action)
        raise ScheduleError(f"cannot {action}: the block has no init.")
    if target[-1] not in path[scope_start(path) :]:
        raise ScheduleError(f"cannot {action}: that is not one of the block's loops.")
    outer, site, spatial = Context.around(target), init_site(path), _iterators(node, "spatial")
    if outside := _reducing_loops(node, target[scope_start(target) : -1]):
        name = outside[0].var.name
        raise ScheduleError(f"cannot {action}: reducing loop {name} is outside it. Decompose at {name} instead.")
    copies = mirror(site, outer, [it.binding for it in spatial], site.context.starts or ())
    if copies is None or any(it.binding.reads_memory for it in node.iterators):
        raise ScheduleError(f"cannot {action}: whether the init runs depends on data. Write it as a block of its own.")
    starts: dict[Var, Expr] = {it.var: as_expr(it.start) for it in _iterators(node, "reduce")}
    names = Names(program)
    init = duplicate(Block(node.name, tuple(spatial), substitute_in(node.init, starts)), names, "_init")
    assert isinstance(init, Block)
    values = {new.var: old.binding for new, old in zip(init.iterators, spatial, strict=True)}
    kinds = {copies.renaming.get(each.var): each.kind for each in path if isinstance(each, Loop)}
    own, inner = perfect_nest(copies.cover(values, init.iterators, outer).around(init, outer))
    first = wrap([replace(each, kind=kinds[each.var]) for each in own], inner)
    new = seq([first, rebuild(path[len(target) - 1 :], replace(node, init=None, reads=None, writes=None))])
    hoisted = instance_context((*target[:-1], *path_to_block(new, init.name)))
    if not _is_plainly_hoistable(path, target, copies, hoisted):
        _check_hoisting(path, target, new, hoisted, action)
    return checked(program, hazards.require_allocated(splice(program, target, new), action)), BlockHandle(init.name)


def _decompose_tiles(program: PrimFunc, path: Path, loop: LoopHandle, action: str) -> tuple[PrimFunc, BlockHandle]:
    """Opens the outer block, decomposes the one inside it, and closes both parts again."""
    node = block_at(path)
    if loop_path(program, loop)[-1] not in path[scope_start(path) :]:
        raise ScheduleError(f"cannot {action}: that is not one of the block's loops.")
    if any(it.binding.reads_memory for it in node.iterators) or node.predicate.reads_memory:
        raise ScheduleError(f"cannot {action}: which of its instances run depends on data.")
    (inner,), tile = child_blocks(node), perfect_nest(node.body)[0]
    opened = rebind(node.body, {it.var: it.binding for it in node.iterators}, Context.around(path))
    program = splice(program, path, guard(opened, node.predicate))
    spatial = frozenset[Var]().union(*(it.binding.variables for it in _iterators(block_of(program, inner), "spatial")))
    program, init = decompose_reduction(program, inner, loop)
    program, outer = blockize(program, LoopHandle(tile[0].var))
    closed = block_path(program, outer)
    named = replace(block_at(closed), name=node.name, annotations=node.annotations)
    program = splice(program, closed, named)
    copied = sum(each.var in spatial for each in tile)
    return blockize(program, loops_of(program, init)[-copied]) if copied else (program, init)


def _is_plainly_hoistable(path: Path, target: Path, copies: Mirror, hoisted: Context) -> bool:
    """The quick proof that the copied loops run the init where it ran before, once each, and nothing comes earlier."""
    site, outer = init_site(path), Context.around(target)
    copied = [level for level in site.context.levels[len(outer.levels) :] if level.var not in copies.dropped]
    fixed = Facts(hoisted.ranges, hoisted.conditions).determined([*outer.variables, *hoisted.values.values()])
    return (
        fixed.issuperset(hoisted.variables)
        and all(level.variables.isdisjoint(copies.dropped) for level in copied)
        and init_runs_first(site, copies.dropped)
        and is_pointwise_init(block_at(path), target[-1])
    )


def _check_hoisting(path: Path, target: Path, new: Stmt, hoisted: Context, action: str) -> None:
    block, outer, old = block_at(path), Context.around(target), init_site(path).context
    old_key = [*outer.variables, *(it.binding for it in _iterators(block, "spatial"))]
    new_key = [*outer.variables, *hoisted.values.values()]
    if not (
        is_one_to_one(old, old_key) and is_one_to_one(hoisted, new_key) and same_values(old, old_key, hoisted, new_key)
    ):
        raise ScheduleError(
            f"cannot {action}: its init does not run exactly once for each spatial point of that loop. "
            "Choose another loop."
        )
    assert block.init is not None
    count = len(sites(block.init, old))
    stores = set(statements(block.init))
    before = sorted(sites(target[-1], outer), key=lambda site: site.store not in stores)
    moves = []
    for place, (first, second) in enumerate(zip(before, sites(new, outer), strict=True)):
        keys: list[list[Expr]] = [[*first.context.variables], [*second.context.variables]]
        if place < count:
            keys = [old_key + keys[0][len(old.levels) :], new_key + keys[1][len(hoisted.levels) :]]
        moves.append(Move(first, second, *keys))
    if conflict := reversed_dependence(moves, len(outer.levels)):
        raise ScheduleError(f"cannot {action}: {conflict.reversal}. Choose a loop further in.")
