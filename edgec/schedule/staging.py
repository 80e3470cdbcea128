"""Primitives that prepare a block's operands for an intrinsic: staging in loop order, and padding."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from edgec.analysis.dependences import is_self_contained
from edgec.analysis.facts import Facts, slack
from edgec.analysis.sites import Context, Path
from edgec.analysis.updates import as_update
from edgec.errors import ScheduleError
from edgec.ir.dtypes import BOOL
from edgec.ir.expr import TRUE, Buffer, Call, Const, Expr, Load, Var, call, conjoin, conjuncts
from edgec.ir.linear import Linear, Ranges, bounds, linearize
from edgec.ir.simplify import simplify
from edgec.ir.sizes import Size, is_bounded, least
from edgec.ir.stmt import Block, Iterator, Loop, PrimFunc, Stmt, Store, allocate, seq
from edgec.ir.visit import (
    buffers_read,
    buffers_written,
    loads,
    map_expressions,
    own_expressions,
    rewrite,
    statements,
    subexpressions,
    substitute,
    substitute_in,
    with_args,
)
from edgec.schedule import hazards
from edgec.schedule.caching import excuse_copy, storage_scope_named
from edgec.schedule.handles import (
    BlockHandle,
    BlockLike,
    BufferLike,
    LoopHandle,
    block_path,
    find_buffer,
    integer,
    loop_path,
)
from edgec.schedule.hazards import checked
from edgec.schedule.tree import (
    NOTHING,
    Names,
    block_at,
    loop_at,
    nest,
    path_to_block,
    rebuild,
    replace_buffer,
    scope_start,
    splice,
)


def _on_loops(path: Path, action: str) -> tuple[Block, Store, dict[Var, Expr]]:
    """The block with an iterator for each loop that it follows; its store; and each iterator's loop variable."""
    block, context = block_at(path), Context.around(path)
    if not isinstance(block.body, Store) or any(it.binding.reads_memory for it in block.iterators):
        raise ScheduleError(f"cannot {action}: the block must be one store, with bindings that do not depend on data.")
    reducing = [it for it in block.iterators if it.kind == "reduce"]
    spatial = frozenset[Var]().union(*(it.binding.variables for it in block.iterators if it.kind == "spatial"))
    if block.init is not None and not all(
        isinstance(it.binding, Var) and it.binding not in spatial and context.ranges[it.binding][0] == it.start
        for it in reducing
    ):
        raise ScheduleError(f"cannot {action}: the block has an init. Use decompose_reduction first.")
    used = frozenset[Var]().union(*(it.binding.variables for it in block.iterators))
    used |= block.predicate.variables if block.init is None else set()
    iterators = tuple(
        Iterator(Var(f"v{var.name}"), low, high + 1, "reduce" if reducing and var not in spatial else "spatial", var)
        for var in context.variables
        if var in used
        for low, high in [context.ranges[var]]
    )
    own = {it.binding: it.var for it in iterators if isinstance(it.binding, Var)}
    ranges = {it.var: it.range for it in iterators}
    values = {it.var: substitute(it.binding, own) for it in block.iterators}

    def moved(stmt: Stmt) -> Stmt:
        return map_expressions(stmt, lambda expr: simplify(substitute(expr, values), ranges))

    store = moved(block.body)
    assert isinstance(store, Store)
    rebound = replace(
        block, iterators=iterators, body=store, init=block.init and moved(block.init), reads=None, writes=None
    )
    return rebound, store, {it.var: it.binding for it in iterators}


def operands_of(value: Expr, buffer: Buffer) -> list[Expr]:
    """The largest parts of a value that each hold one load of the buffer, no other load, and no wider type."""
    found = loads(value)
    if not any(load.buffer is buffer for load in found):
        return []
    is_narrow = value.dtype.bits <= buffer.dtype.bits and value.dtype != BOOL
    if (isinstance(value, Load) and value.buffer is buffer) or (len(found) == 1 and is_narrow):
        return [value]
    return list(dict.fromkeys(part for arg in value.args for part in operands_of(arg, buffer)))


def _stored_part(operand: Expr) -> Expr:
    """An operand's load, with the zeros that pad it: the part that takes no more bits than its buffer has."""
    for part in reversed(list(subexpressions(operand))):
        inner = part
        while isinstance(inner, Call) and inner.op == "select" and inner.args[2] is Const(0, inner.dtype):
            inner = inner.args[1]
        if isinstance(inner, Load):
            return part
    return operand


def _element(store: Store, loop_of: dict[Var, Expr]) -> Load:
    return Load(store.buffer, tuple(substitute(index, loop_of) for index in store.indices))


def _needs_of(load: Load, ranges: Ranges, known: Sequence[Expr]) -> list[Expr]:
    """What must hold, beyond `known`, for the load to lie in its buffer."""
    facts = Facts(ranges, known)
    limits = [
        limit
        for index, extent in zip(load.indices, load.buffer.shape, strict=True)
        for limit in (call("le", 0, index), call("lt", index, extent))
    ]
    return [simplify(limit, ranges) for limit in limits if not facts.proves(limit)]


def _within_bounds(value: Expr, ranges: Ranges, known: Sequence[Expr], but: Buffer | None = None) -> Expr:
    """The same value wherever its loads are inside their buffers, and one that reads nothing elsewhere."""
    if not value.reads_memory or (isinstance(value, Load) and value.buffer is but):
        return value
    if isinstance(value, Load):
        if any(index.reads_memory for index in value.indices):
            raise ScheduleError(
                f"an index into {value.buffer.name} depends on data, so it cannot be read past a guard."
            )
        needs = _needs_of(value, ranges, known)
        return call("select", conjoin(needs), value, 0) if needs else value
    if isinstance(value, Call) and value.op == "select" and not value.args[0].reads_memory:
        condition, then, otherwise = value.args
        inside = [*known, *conjuncts(condition)]
        if isinstance(then, Load) and isinstance(otherwise, Const) and not any(i.reads_memory for i in then.indices):
            # One select over one load is the form that costs nothing at run time.
            return call("select", conjoin([*conjuncts(condition), *_needs_of(then, ranges, inside)]), then, otherwise)
        return call(
            "select",
            condition,
            _within_bounds(then, ranges, inside, but),
            _within_bounds(otherwise, ranges, known, but),
        )
    return with_args(value, tuple(_within_bounds(arg, ranges, known, but) for arg in value.args))


def _annihilating_factors(term: Expr) -> list[Expr]:
    """The innermost parts of an integer term that make it 0 when they are."""
    if isinstance(term, Call) and term.op in ("mul", "and", "cast", "popcount") and term.args[0].dtype.is_integer:
        return [factor for arg in term.args for factor in _annihilating_factors(arg)]
    return [term] if term.reads_memory else []


def bind_to_loops(program: PrimFunc, block: BlockLike) -> PrimFunc:
    """Give a block an iterator for each of its loops, and simplify its indices for their ranges.

    for g, f in T.grid(3, 5):           ->  for g, f in T.grid(3, 5):
        v = T.axis.spatial(15, g * 5 + f)       vg, vf = T.axis.remap("SS", [g, f])
        B[v] = A[v // 5]                        B[vg * 5 + vf] = A[vg]

    What is simplified now stays so when a later split runs `f` past its end under a guard.
    """
    path = block_path(program, block)
    node, _, _ = _on_loops(path, f"bind block {block_at(path).name} to its loops")
    return splice(program, path, node)


def reindex(
    program: PrimFunc,
    block: BlockLike,
    buffer: BufferLike,
    loop: LoopHandle | None = None,
    storage_scope: str = "global",
    occurrence: int = 0,
) -> tuple[PrimFunc, BlockHandle]:
    """Copy an operand to a new buffer with an axis for each loop that it follows. Returns the block that copies.

    for j_0 in range(2):                ->  for j_0, k, j_1 in T.grid(2, 8, 4):         # reindex(C, "B")
        for k in range(8):                      B_reindex[j_0, k, j_1] = B[k, j_0 * 4 + j_1]
            for j_1 in range(4):            for j_0, k, j_1 in T.grid(2, 8, 4):
                C[..] += B[k, j_0 * 4 + j_1]    C[..] += B_reindex[j_0, k, j_1]

    The block then reads it front to back. Elements are repeated where windows overlap, and a padding select
    around the load goes with it. With `loop`, the copy is made in each of its iterations and covers the loops
    inside. The copy of a constant is made by the compiler. `occurrence` picks among several reads of the buffer.
    The block's own result is copied back by the block that is returned, and in by NAME_load if it is updated.
    """
    path, source = block_path(program, block), find_buffer(program, block, buffer, "read")
    action = f"reindex {source.name} in block {block_at(path).name}"
    node, store, loop_of = _on_loops(path, action)
    if source is store.buffer:
        return _stage_result(program, path, _place(program, path, loop, action), storage_scope, action)
    found = operands_of(store.value, source)
    if not 0 <= integer(occurrence, "the occurrence") < len(found):
        raise ScheduleError(f"cannot {action}: its value has {len(found)} reads of it, counted from 0.")
    operand, place = found[occurrence], _place(program, path, loop, action)
    bits = source.bits if storage_scope_named(storage_scope) != "register" else 0
    operand = _stored_part(operand) if bits else operand
    if not set(buffers_written(path[place])).isdisjoint(load.buffer for load in loads(operand)):
        raise ScheduleError(f"cannot {action}: those loops also write it. Stage it at a loop further in.")
    context, value = Context.around(path), substitute(operand, loop_of)
    axes, kept, is_all = _axes_and_guards(path, place, value, action)
    if not is_all or _is_under_select(store.value, operand):
        value = _within_bounds(value, context.ranges, [*Context.around(path[: place + 1]).known, *_limits(axes), *kept])

    name = Names(program).stage(f"{source.name}_reindex")
    shape = _staged_shape(axes, storage_scope, action)
    limits = bounds(operand, {}) if source.bounds and operand.dtype.is_integer else None
    staged = Buffer(name, shape, operand.dtype, storage_scope_named(storage_scope), limits, bits)
    copy = _copy(name, Store(staged, tuple(each.var for each in axes), value), axes, kept, context)
    iterator_of = {var: iterator for iterator, var in loop_of.items()}
    read = Load(staged, tuple(iterator_of[each.var] for each in axes))
    body = replace(store, value=rewrite(store.value, lambda part: read if part is operand else part))
    reader = rebuild(path[place:], replace(node, body=body))
    if loop is None and place > 0 and scope_start(path) == 0:
        program = splice(program, path[: place + 1], seq([copy, reader]))
        return replace(program, body=allocate([staged], program.body)), BlockHandle(name)
    return splice(program, path[: place + 1], allocate([staged], seq([copy, reader]))), BlockHandle(name)


def _stage_result(
    program: PrimFunc, path: Path, place: int, storage_scope: str, action: str
) -> tuple[PrimFunc, BlockHandle]:
    node, store, loop_of = _on_loops(path, action)
    context, own = Context.around(path), Load(store.buffer, store.indices)
    element = _element(store, loop_of)
    axes, kept, _ = _axes_and_guards(path, place, element, action)
    outer = Context.around(path[: place + 1])
    facts = Facts(context.ranges, [*outer.known, *_limits(axes), *kept])
    rest = rebuild(path[place:], NOTHING)
    control = loads(*(expr for stmt in path[place:] for expr in own_expressions(stmt)))
    touched = [Load(each.buffer, each.indices) for each in statements(node) if isinstance(each, Store)]
    touched += loads(*(expr for stmt in statements(node) for expr in own_expressions(stmt)))
    if (
        store.buffer in (*buffers_read(rest), *buffers_written(rest), *(load.buffer for load in control))
        or any(access.buffer is store.buffer and access is not own for access in touched)
        or any(index.reads_memory for index in element.indices)
        or not all(map(facts.proves, _needs_of(element, context.ranges, [])))
        or not facts.determined([*outer.variables, *element.indices]).issuperset(each.var for each in axes)
    ):
        raise ScheduleError(
            f"cannot {action}: in those loops, only this block may use the buffer, with an element of its own for "
            "each iteration. Use cache_write."
        )
    names = Names(program)
    name = names.stage(f"{store.buffer.name}_reindex")
    staged = Buffer(name, _staged_shape(axes, storage_scope, action), own.dtype, storage_scope_named(storage_scope))
    slot = tuple(each.var for each in axes)
    iterator_of = {var: iterator for iterator, var in loop_of.items()}
    inside = tuple(iterator_of[var] for var in slot)
    parts = [
        rebuild(path[place:], replace_buffer(node, store.buffer, staged, lambda _, __: inside)),
        _copy(name, Store(store.buffer, element.indices, Load(staged, slot)), axes, kept, context),
    ]
    load = None
    if (node.init is None and own in loads(store.value)) or not is_self_contained(seq(parts), outer, staged):
        load = names.block(f"{name}_load")
        parts.insert(0, _copy(load, Store(staged, slot, element), axes, kept, context))
    new = splice(program, path[: place + 1], allocate([staged], seq(parts)))
    return checked(program, excuse_copy(new, load, store.buffer)), BlockHandle(name)


def _place(program: PrimFunc, path: Path, loop: LoopHandle | None, action: str) -> int:
    """Where in the path the statement is before which the copy goes."""
    own = [place for place in range(scope_start(path), len(path)) if isinstance(path[place], Loop)]
    if loop is None:
        return own[0] if own else len(path) - 1
    target = loop_path(program, loop)[-1]
    if target not in [path[place] for place in own]:
        raise ScheduleError(f"cannot {action}: {loop.name} is not one of the block's loops.")
    return next((place for place in own if place > path.index(target)), len(path) - 1)


def pad_reduction(program: PrimFunc, block: BlockLike, loop: LoopHandle) -> PrimFunc:
    """Replace the guards on an integer sum's reducing loops, from `loop` inwards, by a factor of 0.

    for k_1 in range(4):            ->  for k_1 in range(4):                # pad_reduction(C, k_1)
        if k_0 * 4 + k_1 < 7:               if k_0 * 4 < 7:
            C[i] += A[k] * B[i, k]              C[i] += (A[k] if k < 7 else 0) * (B[i, k] if k < 7 else 0)

    Whole instructions then cover the sum. The zeros go into a constant factor where there is one, which
    `reindex` then packs. The other factors read on, as far as their buffers go.
    """
    path = block_path(program, block)
    action = f"pad the sum in block {block_at(path).name}"
    node, store, loop_of = _on_loops(path, action)
    first = loop_at(loop_path(program, loop))
    if first not in path:
        raise ScheduleError(f"cannot {action}: {loop.name} is not one of the block's loops.")
    inner = {stmt.var for stmt in path[path.index(first) :] if isinstance(stmt, Loop)}
    context, written = Context.around(path), _element(store, loop_of)
    summed = inner - written.variables
    padded = [test for test in conjuncts(node.predicate) if not summed.isdisjoint(test.variables)]
    if not padded:
        return program
    update = as_update(store, node)
    if node.init is not None:
        raise ScheduleError(f"cannot {action}: the block has an init. Use decompose_reduction first.")
    if not (update and update.combiner == "add" and store.buffer.dtype.is_integer):
        raise ScheduleError(f"cannot {action}: it is not a sum of integers. Use pad_einsum.")
    kept = [test for test in conjuncts(node.predicate) if test not in padded]
    facts = Facts(context.ranges, [*context.known, *kept])
    ranges = {var: context.ranges[var] for var in inner}
    remaining = [_somewhere(test, ranges, context.ranges) for test in padded]
    if any(test.reads_memory for test in padded) or not all(map(facts.proves, _needs_of(written, context.ranges, []))):
        raise ScheduleError(f"cannot {action}: its guards also protect the element that it writes.")
    term = substitute(update.term, loop_of)
    factors = _annihilating_factors(term)
    zeroed: dict[Expr, list[Expr]] = {}
    for test in padded:
        zeroed.setdefault(min(factors, key=partial(_preference, test), default=term), []).append(test)
    term = rewrite(term, lambda part: call("select", conjoin(zeroed[part]), part, 0) if part in zeroed else part)
    term = _within_bounds(term, context.ranges, [*context.known, *kept])
    element = Load(store.buffer, store.indices)
    body = replace(
        store, value=element + substitute(term, {var: it for it, var in loop_of.items() if isinstance(var, Var)})
    )
    return checked(program, splice(program, path, replace(node, body=body, predicate=conjoin([*kept, *remaining]))))


def skip_zeros(program: PrimFunc, block: BlockLike, loop: LoopHandle) -> PrimFunc:
    """Leave out the iterations of a sum's loop in which a factor is the 0 of a border.

    for k in range(3):                          ->  for k in range(3):          # skip_zeros(C, k)
        C[i] += (A[i + k] if i + k < 8 else 0) * B[k]   if i + k < 8: ...

    A float sum then no longer turns an infinite factor into NaN there.
    """
    path = block_path(program, block)
    action = f"skip the zeros in block {block_at(path).name}"
    node, store, loop_of = _on_loops(path, action)
    last, update = loop_at(loop_path(program, loop)), as_update(store, node)
    if last not in path or node.init is not None or not (update and update.combiner == "add"):
        raise ScheduleError(f"cannot {action}: it must be a sum in that loop, with no init. See decompose_reduction.")
    outer, term = set(Context.around(path[: path.index(last) + 2]).variables), substitute(update.term, loop_of)
    is_product = isinstance(term, Call) and term.op == "mul" and term.dtype.is_float
    tests = [
        test
        for factor in (term.args if is_product else _annihilating_factors(term))
        if isinstance(factor, Call) and factor.op == "select"
        if isinstance(fill := factor.args[2], Const) and fill.value == 0
        for test in conjuncts(factor.args[0])
        if last.var in test.variables and test.variables <= outer and not test.reads_memory
    ]
    guarded = replace(node, predicate=conjoin([*conjuncts(node.predicate), *tests]))
    return checked(program, splice(program, path, guarded)) if tests else program


def pad_result(program: PrimFunc, block: BlockLike, loop: LoopHandle) -> PrimFunc:
    """Compute whole tiles along a spatial loop, into a longer result whose new elements nothing reads.

    for j_1 in range(4):            ->  for j_1 in range(4):                # pad_result(C, j_1)
        if j_0 * 4 + j_1 < n:               if j_0 * 4 < n:
            C[j] += A[k] * B[k, j]              C[j] += A[k] * (B[k, j] if j < n else 0)

    The result must be an intermediate that is allocated inside the loop over tiles. All its writers lose that guard.
    """
    path, old = block_path(program, block), find_buffer(program, block, 0, "write")
    action = f"pad the result of block {block_at(path).name}"
    hazards.require_intermediate(program, old, action)
    hazards.require_not_tensorized(program.body, old, action)
    _, store, loop_of = _on_loops(path, action)
    axes = [axis for axis, index in enumerate(_element(store, loop_of).indices) if loop.var in index.variables]
    if len(axes) != 1:
        raise ScheduleError(f"cannot {action}: loop {loop.name} must run along one of its axes.")
    (axis,), body, excess = axes, program.body, 0
    for name in dict.fromkeys(block_at(use[: scope_start(use)]).name for use in hazards.users(body, old, writes=True)):
        path = path_to_block(body, name)
        (node, store, loop_of), context = _on_loops(path, action), Context.around(path)
        element = _element(store, loop_of)
        inside = simplify(call("lt", element.indices[axis], old.shape[axis]), context.ranges)
        kept = [test for test in conjuncts(node.predicate) if slack(test) != slack(inside)]
        tile = {var: context.ranges[var] for var in context.variables[context.allocations.get(old, 0) :]}
        varying = Linear({x: c for x, c in linearize(element.indices[axis]).terms.items() if x.variables & tile.keys()})
        own = [load for load in loads(substitute(store.value, loop_of)) if load.buffer is old]
        if (
            len(kept) == len(conjuncts(node.predicate))
            or node.init
            or old not in context.allocations
            or {*own} - {element}
        ):
            raise ScheduleError(
                f"cannot {action}: block {name} must have no init, use one element, "
                f"and be guarded by the end of {old.name}."
            )
        excess = max(excess, varying.bounds(tile)[1] - varying.bounds(tile)[0])
        value = _within_bounds(substitute(store.value, loop_of), context.ranges, [*context.known, *kept], but=old)
        store = replace(
            store, value=substitute(value, {var: it for it, var in loop_of.items() if isinstance(var, Var)})
        )
        predicate = conjoin([*kept, _somewhere(inside, tile, context.ranges)])
        body = rebuild(path, replace(node, body=store, predicate=predicate))
    new = replace(old, shape=(*old.shape[:axis], old.shape[axis] + excess, *old.shape[axis + 1 :]))
    return checked(program, replace(program, body=replace_buffer(body, old, new)))


def _somewhere(test: Expr, inner: Ranges, ranges: Ranges) -> Expr:
    """A condition on the other loops that holds if the test does for any value of the inner ones."""
    form = slack(test)
    if form is None:
        return TRUE
    varying = Linear({atom: c for atom, c in form.terms.items() if not atom.variables.isdisjoint(inner)})
    return simplify(call("le", -varying.bounds(ranges)[1], form.plus(varying, -1).expr()), ranges)


def _is_under_select(value: Expr, operand: Expr) -> bool:
    selects = [node for node in subexpressions(value) if isinstance(node, Call) and node.op == "select"]
    return any(operand in subexpressions(*select.args[1:]) for select in selects)


def _preference(test: Expr, factor: Expr) -> tuple[bool, bool]:
    """Zeros go to a factor that already follows the test's loops, and best to a constant, which is packed."""
    return not test.variables <= factor.variables, any(load.buffer.scope != "constant" for load in loads(factor))


def _limits(loops: Sequence[Loop]) -> list[Expr]:
    return [call("lt", loop.var, loop.stop) for loop in loops if loop.stop.has_sizes]


def _staged_shape(axes: Sequence[Loop], storage_scope: str, action: str) -> tuple[Size, ...]:
    shape = tuple(each.length or 0 for each in axes)
    if storage_scope != "register" and not all(map(is_bounded, shape)):
        raise ScheduleError(f"cannot {action}: the copy would have the shape {shape}. Give those sizes a max.")
    return shape


def _axes_and_guards(path: Path, place: int, access: Expr, action: str) -> tuple[list[Loop], list[Expr], bool]:
    """The loops from `place` inwards that an access follows, the guards on those alone, and whether that is all."""
    inner = [stmt for stmt in path[place:] if isinstance(stmt, Loop)]
    axes = [each for each in inner if each.var in access.variables]
    if any(not each.length or each.start is not Const(0) for each in axes):
        raise ScheduleError(f"cannot {action}: the loops that it follows must run from 0 to a constant or a size.")
    others = {each.var for each in inner} - {each.var for each in axes}
    outer = Context.around(path[: place + 1]).conditions
    tests = [*Context.around(path).conditions[len(outer) :], *conjuncts(block_at(path).predicate)]
    kept = [test for test in tests if others.isdisjoint(test.variables) and not test.reads_memory]
    return axes, kept, len(kept) == len(tests) and all(least(each.length or 0) or each in axes for each in inner)


def _copy(name: str, store: Store, axes: Sequence[Loop], guards: Sequence[Expr], context: Context) -> Stmt:
    """A block for a store that is given in terms of loop variables, in copies of the loops `axes`."""
    fresh = {each.var: Var(each.var.name) for each in axes}
    used = store.value.variables.union(*(index.variables for index in store.indices))
    iterators = {
        var: Iterator(Var(f"v{var.name}"), low, high + 1, "spatial", fresh.get(var, var))
        for var, (low, high) in context.ranges.items()
        if var in used
    }
    body = substitute_in(store, {var: it.var for var, it in iterators.items()})
    block = Block(name, tuple(iterators.values()), body, predicate=substitute(conjoin(guards), fresh))
    return nest([(fresh[each.var], 0, each.stop) for each in axes], block)
