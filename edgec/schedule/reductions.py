"""Primitives that take a reduction apart."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from edgec.analysis.dependences import init_runs_first, is_one_to_one
from edgec.analysis.facts import Facts
from edgec.analysis.sites import Context, Path, Site, sites
from edgec.analysis.updates import as_update
from edgec.errors import ScheduleError
from edgec.ir.expr import Buffer, Call, Const, Expr, Load, Var, call, conjoin, conjuncts
from edgec.ir.simplify import simplify
from edgec.ir.stmt import Block, Iterator, Loop, Stmt, Store, allocate, seq
from edgec.ir.visit import buffers_read, buffers_written, loads, statements, substitute, substitute_in
from edgec.schedule import hazards
from edgec.schedule.base import ScheduleBase, integer, primitive
from edgec.schedule.handles import BlockHandle, BlockLike, LoopHandle
from edgec.schedule.inlining import axes_of, unit_values
from edgec.schedule.instances import Mirror, instance_context, mirror, within_domain
from edgec.schedule.tree import Names, block_at, duplicate, loop_at, path_to_block, rebuild, scope_start, splice


def _iterators(block: Block, kind: str) -> list[Iterator]:
    return [iterator for iterator in block.iterators if iterator.kind == kind]


def _is_pointwise_init(block: Block, nest_around: Stmt) -> bool:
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


def _init_site(path: Path) -> Site:
    """Stands for the init as a whole, whatever it holds."""
    block = block_at(path)
    assert block.init is not None
    store = next(stmt for stmt in statements(block) if isinstance(stmt, Store))
    return Site(store, Context.around(path).enter(block, block.init), 0)


class ReductionPrimitives(ScheduleBase):
    @primitive
    def decompose_reduction(self, block: BlockLike, loop: LoopHandle) -> BlockHandle:
        """Move a reduction's init into a block NAME_init, just before a loop. Returns that block.

        for i in range(4):          ->  for i in range(4):              # decompose_reduction(C, i)
            for k in range(8):              C[i] = 0
                with T.init():          for i in range(4):
                    C[i] = 0                for k in range(8):
                C[i] += A[i, k]                 C[i] += A[i, k]

        The init gets copies of the spatial loops from `loop` inwards. The update keeps the block's name.
        """
        path, target = self.block_path(block), self.loop_path(loop)
        node = block_at(path)
        action = f"decompose block {node.name} at loop {loop.name}"
        if node.init is None:
            raise ScheduleError(f"cannot {action}: the block has no init.")
        if target[-1] not in path[scope_start(path) :]:
            raise ScheduleError(f"cannot {action}: that is not one of the block's loops.")
        outer, site, spatial = Context.around(target), _init_site(path), _iterators(node, "spatial")
        in_spatial = frozenset[Var]().union(*(it.binding.variables for it in spatial))
        for var in outer.variables:
            reduces = var not in in_spatial and any(var in it.binding.variables for it in _iterators(node, "reduce"))
            if (
                reduces
                and outer.ranges[var][0] < outer.ranges[var][1]
                and var not in {it.var for b in outer.blocks for it in b.iterators}
            ):
                raise ScheduleError(
                    f"cannot {action}: reducing loop {var.name} is outside it. Decompose at {var.name} or further out."
                )
        copies = mirror(site, outer, [it.binding for it in spatial], site.context.starts or ())
        if copies is None or any(it.binding.reads_memory for it in node.iterators):
            raise ScheduleError(
                f"cannot {action}: whether the init runs depends on data. Write it as a block of its own."
            )
        starts: dict[Var, Expr] = {it.var: Const(it.start) for it in _iterators(node, "reduce")}
        names = Names(self.program)
        init = duplicate(Block(node.name, tuple(spatial), substitute_in(node.init, starts)), names, "_init")
        assert isinstance(init, Block)
        values = {new.var: old.binding for new, old in zip(init.iterators, spatial, strict=True)}
        first = copies.cover(values, init.iterators, outer).around(init, outer)
        new = seq([first, rebuild(path[len(target) - 1 :], replace(node, init=None, reads=None, writes=None))])
        program = splice(self.program, target, new)
        hoisted = instance_context((*target[:-1], *path_to_block(new, init.name)))
        is_proved = (
            _is_pointwise_init(node, target[-1])
            and init_runs_first(site, copies.dropped)
            and _same_reach(copies, site, outer)
            and Facts(hoisted.ranges, hoisted.conditions)
            .determined([*outer.variables, *hoisted.values.values()])
            .issuperset(hoisted.variables)
        )
        if not is_proved:
            _check_hoisting(path, target, new, hoisted, action)
        self.update(hazards.require_allocated(program, action))
        return BlockHandle(init.name)

    @primitive
    def rfactor(self, loop: LoopHandle, factor_axis: int = 0) -> BlockHandle:
        """Give each iteration of a reducing loop a partial result of its own. Returns the block that computes those.

        for k_0 in range(16):       ->  for k_0 in range(16):           # rfactor(k_1)
            for k_1 in range(4):            for k_1 in range(4):
                S[0] += A[k]                    S_rf[k_1, 0] += A[k]
                                        for k_1 in range(4):
                                            S[0] += S_rf[k_1, 0]

        The loop is then spatial, so it can be vectorized or run in parallel. `factor_axis` places the new axis.
        """
        target = self.loop_path(loop)
        factored, action = loop_at(target), f"rfactor loop {loop.name}"
        inside = self.get_child_blocks(loop)
        if len(inside) != 1:
            raise ScheduleError(f"cannot {action}: it must hold one block. Use rfactor before placing others in it.")
        path = self.block_path(inside[0])
        node = block_at(path)
        store, init = node.body, node.init
        update = as_update(store, node) if isinstance(store, Store) else None
        if update is None or not isinstance(store, Store) or store.buffer in {l.buffer for l in loads(update.term)}:
            raise ScheduleError(
                f"cannot {action}: block {node.name} is not a sum, a min or a max of terms into one element. "
                "A float sum must be declared, by te.sum or a reducing iterator."
            )
        position = integer(factor_axis, "factor_axis", -len(store.indices) - 1, len(store.indices)) % (
            len(store.indices) + 1
        )
        bindings = {it.var: it.binding for it in node.iterators}
        element = [substitute(index, bindings) for index in store.indices]
        chosen = frozenset[Var]().union(*(index.variables for index in element))
        if factored.var in chosen or not factored.extent:
            raise ScheduleError(
                f"cannot {action}: it must be a loop of constant extent that only reduces. Split a reducing loop for it."
            )
        length = len(path) - 1
        while length > scope_start(path) and isinstance(path[length - 1], Loop):
            length -= 1
        top = path[: length + 1]
        chain = [stmt for stmt in path[length:] if isinstance(stmt, Loop)]
        outer, context = Context.around(top), instance_context(path)
        reducing = [each for each in chain if each.var not in chosen]
        copies = mirror(Site(store, context, 0), outer, [*element, factored.var])
        is_plain = factored in chain and copies is not None and not context.control[len(outer.control) :]
        if (
            not is_plain
            or copies is None
            or any(e.reads_memory for e in element)
            or not all(each.extent for each in reducing)
        ):
            raise ScheduleError(
                f"cannot {action}: the reducing loops of block {node.name} must be directly nested, with constant bounds."
            )
        if init is not None and not (
            _is_pointwise_init(node, top[-1]) and init_runs_first(_init_site(path), [each.var for each in reducing])
        ):
            raise ScheduleError(
                f"cannot {action}: the init of block {node.name} is not the first step of these loops. "
                "Use decompose_reduction first."
            )
        new, name = _factor(node, chain, factored, position, outer, Names(self.program), action)
        self.update(splice(self.program, top, new))
        return BlockHandle(name)


def _factor(
    block: Block, chain: list[Loop], factored: Loop, position: int, outer: Context, names: Names, action: str
) -> tuple[Stmt, str]:
    store = block.body
    assert isinstance(store, Store) and isinstance(factored.start, Const) and factored.extent
    update = as_update(store, block)
    assert update is not None
    bindings = {it.var: it.binding for it in block.iterators}
    kept = [it for it in block.iterators if any(it.var in index.variables for index in store.indices)]
    chosen = frozenset[Var]().union(*(it.binding.variables for it in kept))
    spatial, reducing = ([each for each in chain if (each.var in chosen) == side] for side in (True, False))
    loose = {each.var for each in reducing}
    tests = conjuncts(block.predicate)
    shared = [test for test in tests if test.variables.isdisjoint(loose)]
    points = outer
    for each in spatial:
        points = points.enter(each, each.body)
    points = replace(points, conditions=(*points.conditions, *shared))
    facts = Facts(points.ranges, points.conditions)
    element = [substitute(index, bindings) for index in store.indices]
    inside = all(facts.proves(test) for it in kept for test in within_domain(it, it.binding))
    is_loose = any(not test.variables.isdisjoint(loose) and not test.variables <= loose for test in tests)
    if (
        any(not (each.start.variables | each.stop.variables).isdisjoint(loose) for each in spatial)
        or (is_loose and not inside)
        or not is_one_to_one(points, [*outer.variables, *element])
    ):
        raise ScheduleError(f"cannot {action}: some loops of block {block.name} both reduce and choose the element.")

    # Each loop that the terms depend on gets an iterator of its own.
    ranges = points.ranges
    for each in reducing:
        points = points.enter(each, each.body)
    ranges = points.ranges
    corner = {each.var: each.start for each in reducing if each is not factored}
    partial = [test for test in tests if test not in shared]
    is_steady = all(Facts(ranges, shared).proves(substitute(test, corner)) for test in partial)
    term = substitute(update.term, {it.var: it.binding for it in block.iterators if it not in kept})
    if not is_steady:  # a predicate would keep the init of some partial results from running
        term = call("select", conjoin(partial), term, update.identity)
    iterators, renaming = list(kept), {}
    for var in points.variables:
        if var in loose or var in term.variables:
            renaming[var] = Var(f"v{var.name}")
            kind = "reduce" if var in corner else "spatial"
            iterators.append(Iterator(renaming[var], ranges[var][0], ranges[var][1] + 1, kind, var))
    name = names.stage(f"{store.buffer.name}_rf")
    shape = (*store.buffer.shape[:position], factored.extent, *store.buffer.shape[position:])
    partials = Buffer(name, shape, store.buffer.dtype)

    def slot(var: Expr) -> tuple[Expr, ...]:
        return (*store.indices[:position], simplify(var - factored.start), *store.indices[position:])

    own = slot(renaming[factored.var])
    step = Store(partials, own, Call(update.combiner, (Load(partials, own), simplify(substitute(term, renaming)))))
    predicate = conjoin(tests if is_steady else shared)
    first: Stmt = Block(name, tuple(iterators), step, Store(partials, own, update.identity), predicate)
    for each in reversed(chain):
        first = replace(each, body=first)

    fresh: dict[Var, Expr] = {each.var: Var(each.var.name) for each in (*spatial, factored)}
    across = Iterator(
        Var(f"v{factored.var.name}"), ranges[factored.var][0], ranges[factored.var][1] + 1, "reduce", factored.var
    )
    total = Call(update.combiner, (Load(store.buffer, store.indices), Load(partials, slot(across.var))))
    rest = {it.var: Const(it.start) for it in block.iterators if it not in kept}
    init = None if block.init is None else substitute_in(block.init, rest)
    last: Stmt = Block(block.name, (*kept, across), replace(store, value=total), init, conjoin(shared))
    fresh |= {it.var: Var(it.var.name) for it in kept}
    for each in (factored, *reversed(spatial)):
        last = Loop(each.var, each.start, each.stop, last)
    return allocate([partials], seq([first, _renamed(last, fresh)])), name


def _renamed(stmt: Stmt, fresh: Mapping[Var, Expr]) -> Stmt:
    def declare(inner: Stmt) -> Stmt:
        if isinstance(inner, Loop):
            return replace(inner, var=fresh[inner.var], body=declare(inner.body))
        assert isinstance(inner, Block)
        return replace(inner, iterators=tuple(replace(it, var=fresh.get(it.var, it.var)) for it in inner.iterators))

    return substitute_in(declare(stmt), fresh)


def _same_reach(copies: Mirror, site: Site, outer: Context) -> bool:
    """Whether the copied loops kept their own bounds."""
    levels = site.context.levels[len(outer.levels) :]
    return all(level.var in copies.dropped or level.variables.isdisjoint(copies.dropped) for level in levels)


def _check_hoisting(path: Path, target: Path, new: Stmt, hoisted: Context, action: str) -> None:
    from edgec.analysis.exact import Move, reversed_dependence, same_values

    block, outer, old = block_at(path), Context.around(target), _init_site(path).context
    old_key = [*outer.variables, *(it.binding for it in _iterators(block, "spatial"))]
    new_key = [*outer.variables, *hoisted.values.values()]
    if not (
        is_one_to_one(old, old_key) and is_one_to_one(hoisted, new_key) and same_values(old, old_key, hoisted, new_key)
    ):
        raise ScheduleError(
            f"cannot {action}: its init does not run exactly once for each spatial point of that loop. Choose another loop."
        )
    assert block.init is not None
    count = len(sites(block.init, old))
    stores = {stmt for stmt in statements(block.init)}
    before = sorted(sites(target[-1], outer), key=lambda site: site.store not in stores)
    moves = []
    for place, (first, second) in enumerate(zip(before, sites(new, outer), strict=True)):
        keys: list[list[Expr]] = [[*first.context.variables], [*second.context.variables]]
        if place < count:
            keys = [old_key + keys[0][len(old.levels) :], new_key + keys[1][len(hoisted.levels) :]]
        moves.append(Move(first, second, *keys))
    if conflict := reversed_dependence(moves, len(outer.levels)):
        raise ScheduleError(f"cannot {action}: {conflict.reversal}. Choose a loop further in.")
