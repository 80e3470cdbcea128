"""The primitive that turns a reducing loop into a spatial one, over partial results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from edgec.analysis.dependences import init_runs_first, is_one_to_one
from edgec.analysis.facts import Facts
from edgec.analysis.sites import Context, Path
from edgec.analysis.updates import Update, as_update
from edgec.analysis.witness import counterexample
from edgec.errors import ScheduleError
from edgec.ir.expr import Buffer, Call, Expr, Load, Var, as_expr, call, conjoin, conjuncts
from edgec.ir.simplify import simplify
from edgec.ir.stmt import Block, Iterator, Loop, PrimFunc, Stmt, Store, allocate, seq
from edgec.ir.visit import loads, substitute, substitute_in, with_fresh_variables
from edgec.schedule.handles import BlockHandle, LoopHandle, block_path, child_blocks, integer, loop_path
from edgec.schedule.hazards import checked
from edgec.schedule.instances import instance_context, own_nest, within_domain
from edgec.schedule.reductions import init_site, is_pointwise_init
from edgec.schedule.tree import Indices, Names, block_at, loop_at, splice, wrap


@dataclass(frozen=True)
class _Reduction:
    """A block that folds terms into elements, alone in its loops."""

    block: Block
    store: Store
    update: Update
    loops: list[Loop]
    outer: Context
    kept: list[Iterator]  # those that choose the element
    spatial: list[Loop]
    reducing: list[Loop]
    spatial_guards: list[Expr]
    reducing_guards: list[Expr]


def rfactor(program: PrimFunc, loop: LoopHandle, factor_axis: int = 0) -> tuple[PrimFunc, BlockHandle]:
    """Give each iteration of a reducing loop a partial result of its own. Returns the block that computes those.

    for k_0 in range(16):       ->  for k_0 in range(16):           # rfactor(k_1)
        for k_1 in range(4):            for k_1 in range(4):
            S[0] += A[k]                    S_rf[k_1, 0] += A[k]
                                    for k_1 in range(4):
                                        S[0] += S_rf[k_1, 0]

    The loop is then spatial, so it can be vectorized or run in parallel. `factor_axis` places the new axis.
    """
    factored = loop_at(loop_path(program, loop))
    inside, action = child_blocks(factored), f"rfactor loop {loop.name}"
    path = block_path(program, inside[0]) if inside else ()
    if not path or factored not in path[len(own_nest(path)) - 1 :]:
        raise ScheduleError(f"cannot {action}: it must hold one block. Use rfactor before placing others in it.")
    reduction = _reduction_at(path, action)
    if factored not in reduction.reducing:
        raise ScheduleError(f"cannot {action}: it chooses the element, so it is spatial already.")
    result = reduction.store.buffer
    rank = len(result.shape) + 1
    axis = integer(factor_axis, "factor_axis", -rank, rank - 1) % rank
    name = Names(program).stage(f"{result.name}_rf")
    partials = Buffer(name, (*result.shape[:axis], factored.length or 0, *result.shape[axis:]), result.dtype)
    nests = [part(reduction, factored, partials, axis) for part in (_partial_nest, _final_nest)]
    return checked(program, splice(program, own_nest(path), allocate([partials], seq(nests)))), BlockHandle(name)


def _reduction_at(path: Path, action: str) -> _Reduction:
    block, top = block_at(path), own_nest(path)
    store, outer, context = block.body, Context.around(top), instance_context(path)
    update = as_update(store, block) if isinstance(store, Store) else None
    if not isinstance(store, Store) or update is None or any(x.buffer is store.buffer for x in loads(update.term)):
        raise ScheduleError(
            f"cannot {action}: block {block.name} is not a sum, a min or a max of terms into one element. "
            "A float sum must be declared, by te.sum or a reducing iterator."
        )
    loops = [stmt for stmt in path[len(top) - 1 :] if isinstance(stmt, Loop)]
    kept = [it for it in block.iterators if any(it.var in index.variables for index in store.indices)]
    spatial = [each for each in loops if any(each.var in it.binding.variables for it in kept)]
    reducing = [each for each in loops if each not in spatial]
    free = {each.var for each in reducing}
    element = [context.flatten(index) for index in store.indices]
    runs = (each.length and counterexample(outer, call("lt", each.start, each.stop)) is None for each in reducing)
    if len(context.control) > len(outer.control) or not all(runs):
        raise ScheduleError(
            f"cannot {action}: the loops that reduce in block {block.name} must have constant bounds, "
            "or sizes that never leave them empty."
        )
    guards = conjuncts(block.predicate)
    spatial_guards = [test for test in guards if test.variables.isdisjoint(free)]
    reducing_guards = [test for test in guards if test not in spatial_guards]
    points = _under(spatial, spatial_guards, outer)
    facts = Facts(points.ranges, points.known)
    is_apart = all((each.start.variables | each.stop.variables).isdisjoint(free) for each in spatial) and (
        all(test.variables <= free for test in reducing_guards)
        or all(facts.proves(test) for it in kept for test in within_domain(it, it.binding))
    )
    if not is_apart or not is_one_to_one(points, [*outer.variables, *element]):
        raise ScheduleError(
            f"cannot {action}: some loops of block {block.name} both reduce and choose the element. "
            "Use rfactor before fusing or skewing them."
        )
    order = [each.var for each in reducing]
    if block.init and not (is_pointwise_init(block, top[-1]) and init_runs_first(init_site(path), order)):
        raise ScheduleError(
            f"cannot {action}: the init of block {block.name} is not the first step of these loops. "
            "Use decompose_reduction first."
        )
    return _Reduction(block, store, update, loops, outer, kept, spatial, reducing, spatial_guards, reducing_guards)


def _under(loops: Sequence[Loop], guards: Sequence[Expr], context: Context) -> Context:
    for loop in loops:
        context = context.enter(loop, loop.body)
    return replace(context, conditions=(*context.conditions, *guards))


def _slot(store: Store, axis: int, factored: Loop, var: Var) -> Indices:
    return (*store.indices[:axis], simplify(var - factored.start), *store.indices[axis:])


def _partial_nest(reduction: _Reduction, factored: Loop, partials: Buffer, axis: int) -> Stmt:
    update, guards = reduction.update, reduction.spatial_guards
    context = _under(reduction.loops, guards, reduction.outer)
    term = substitute(update.term, {it.var: it.binding for it in reduction.block.iterators if it not in reduction.kept})
    first = {loop.var: loop.start for loop in reduction.reducing if loop is not factored}
    facts = Facts(context.ranges, [*reduction.outer.known, *guards])
    if all(facts.proves(substitute(test, first)) for test in reduction.reducing_guards):
        guards = [*guards, *reduction.reducing_guards]
    else:  # as a predicate, they would keep the init of some partial results from running
        term = call("select", conjoin(reduction.reducing_guards), term, update.identity)
    added = {
        var: Iterator(Var(f"v{var.name}"), low, high + 1, "reduce" if var in first else "spatial", var)
        for var, (low, high) in context.ranges.items()
        if var in first or var is factored.var or var in term.variables
    }
    term = simplify(substitute(term, {var: iterator.var for var, iterator in added.items()}))
    slot = _slot(reduction.store, axis, factored, added[factored.var].var)
    step = Store(partials, slot, Call(update.combiner, (Load(partials, slot), term)))
    init = Store(partials, slot, update.identity)
    return wrap(reduction.loops, Block(partials.name, (*reduction.kept, *added.values()), step, init, conjoin(guards)))


def _final_nest(reduction: _Reduction, factored: Loop, partials: Buffer, axis: int) -> Stmt:
    block, store = reduction.block, reduction.store
    low, high = _under([factored], [], Context()).ranges[factored.var]
    across = Iterator(Var(f"v{factored.var.name}"), low, high + 1, "reduce", factored.var)
    operands = Load(store.buffer, store.indices), Load(partials, _slot(store, axis, factored, across.var))
    starts: dict[Var, Expr] = {it.var: as_expr(it.start) for it in block.iterators if it not in reduction.kept}
    total = Block(
        block.name,
        (*reduction.kept, across),
        replace(store, value=Call(reduction.update.combiner, operands)),
        block.init and substitute_in(block.init, starts),
        conjoin(reduction.spatial_guards),
    )
    return with_fresh_variables(wrap([*reduction.spatial, factored], total))
