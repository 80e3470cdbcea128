"""Primitives that remove an intermediate buffer."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from edgec.analysis.facts import Facts
from edgec.analysis.sites import Context, Path
from edgec.errors import ScheduleError
from edgec.ir.expr import Buffer, Call, Const, Expr, Load, Var, as_expr, call
from edgec.ir.linear import Ranges, bounds
from edgec.ir.simplify import simplify
from edgec.ir.stmt import Block, Iterator, PrimFunc, Stmt, Store
from edgec.ir.visit import (
    buffers_read,
    loads,
    map_children,
    map_own_expressions,
    own_expressions,
    rewrite,
    statements,
    substitute,
)
from edgec.schedule import hazards
from edgec.schedule.handles import BlockLike, block_path
from edgec.schedule.hazards import checked
from edgec.schedule.instances import instances, within_domain
from edgec.schedule.tree import (
    NOTHING,
    block_at,
    iterator_ranges,
    path_to_block,
    rebuild,
    replace_loads,
    scope_start,
    shared_prefix,
    tidy_condition,
    without_allocation,
)


def single_store(block: Block, action: str) -> Store:
    if block.init is not None or any(iterator.kind == "reduce" for iterator in block.iterators):
        raise ScheduleError(
            f"cannot {action}: block {block.name} is a reduction. Place it with compute_at or reverse_compute_at."
        )
    if not isinstance(block.body, Store):
        raise ScheduleError(f"cannot {action}: block {block.name} is more than a single store.")
    if block.body.buffer in buffers_read(block):
        raise ScheduleError(
            f"cannot {action}: block {block.name} reads {block.body.buffer.name}, which it also writes."
        )
    return block.body


def axes_of(block: Block, indices: Sequence[Expr], buffer: Buffer) -> dict[Var, int] | None:
    """The axis of each iterator, if the indices are distinct iterators, or 0 along axes of size 1."""
    iterators = {iterator.var for iterator in block.iterators}
    axes: dict[Var, int] = {}
    for axis, index in enumerate(indices):
        if isinstance(index, Var) and index in iterators and index not in axes:
            axes[index] = axis
        elif not (isinstance(index, Const) and buffer.shape[axis] == 1):
            return None
    return axes


def unit_values(block: Block) -> dict[Var, Expr]:
    return {it.var: as_expr(it.start) for it in block.iterators if it.stop - it.start == 1}


def elementwise_read(block: Block, buffer: Buffer, fixed: Iterable[Var] = ()) -> dict[Var, int] | None:
    """The axis of each iterator, if each instance reads one element of its own, given the `fixed` iterators."""
    found = {path[-1] for path in hazards.users(block, buffer, writes=False)}
    reads = [load for stmt in found for load in loads(*own_expressions(stmt)) if load.buffer is buffer]
    if len(set(reads)) != 1 or block in found:
        return None
    axes = axes_of(block, reads[0].indices, buffer)
    return axes if axes is not None and len({*unit_values(block), *axes, *fixed}) == len(block.iterators) else None


def always_reads(store: Store, buffer: Buffer) -> bool:
    """Whether the store reads the buffer outside the sides of every select."""

    @functools.cache
    def reads(node: Expr) -> bool:
        if isinstance(node, Load) and node.buffer is buffer:
            return True
        evaluated = node.args[:1] if isinstance(node, Call) and node.op == "select" else node.args
        return node.reads_memory and any(map(reads, evaluated))

    return any(map(reads, own_expressions(store)))


def _following_outer_loops(block: Block, outer: Context) -> dict[Var, Expr]:
    """The bindings of those iterators that stand still while the outer loops do."""
    visible = set(outer.variables)
    return {
        it.var: it.binding for it in block.iterators if it.binding.variables <= visible and not it.binding.reads_memory
    }


def pass_down(stmt: Stmt, values: Mapping[Var, Expr], context: Context) -> Stmt:
    """Gives values to stray variables. Blocks that use one take it in through an iterator."""
    used = [expr.variables for inner in statements(stmt) for expr in own_expressions(inner)]
    values = {var: value for var, value in values.items() if any(var in variables for variables in used)}
    if not values:
        return stmt
    stmt = map_own_expressions(stmt, lambda expr: substitute(expr, values))
    if not isinstance(stmt, Block):
        return map_children(stmt, lambda child: pass_down(child, values, context))
    iterators, inside = list(stmt.iterators), dict[Var, Expr]()
    for var, value in values.items():
        if not any(it.binding is value for it in iterators):
            low, high = bounds(value, context.ranges)
            iterators.append(Iterator(Var(var.name), low, high + 1, "spatial", value))
        inside[var] = next(it.var for it in iterators if it.binding is value)
    block = replace(stmt, iterators=tuple(iterators))
    return map_children(block, lambda child: pass_down(child, inside, Context.around((block, child))))


def compute_inline(program: PrimFunc, block: BlockLike) -> PrimFunc:
    """Compute a block's value wherever it is read, and drop its buffer.

    for i in range(8):          ->  for i in range(7):
        B[i] = A[i] * 2                 C[i] = A[i] * 2 + A[i + 1] * 2
    for i in range(7):
        C[i] = B[i] + B[i + 1]
    """
    path, root = block_path(program, block), program.body
    node = block_at(path)
    action = f"inline block {node.name}"
    store = single_store(node, action)
    buffer, units = store.buffer, unit_values(node)
    hazards.require_intermediate(program, buffer, action)
    hazards.require_sole_writer(program, node, buffer, action)
    readers = hazards.users(root, buffer, writes=False)
    common, between = hazards.stretch(path, *readers)
    context, axes = Context.around(common), axes_of(node, store.indices, buffer)
    steady = _following_outer_loops(node, context) if len(common) > scope_start(path) else {}
    if axes is None or not store.value.variables <= {*axes, *units, *steady}:
        raise ScheduleError(
            f"cannot {action}: its indices into {buffer.name} must be its iterators, each once, "
            "so that an element tells which instance computed it."
        )
    strays = {var: Var(var.name) for var in steady if var in store.value.variables - {*axes, *units}}
    if readers:
        hazards.require_not_tensorized(root, buffer, action)
        hazards.require_unchanged(buffers_read(store), between, action)
        if strays or buffers_read(store):
            hazards.require_no_carry(root, buffer, common, action)

    def value(indices: tuple[Expr, ...], ranges: Ranges) -> Expr:
        values = {**units, **strays, **{var: indices[axis] for var, axis in axes.items()}}
        return simplify(substitute(store.value, values), ranges)

    inlined = replace_loads(rebuild(path[len(common) - 1 :], NOTHING), buffer, value)
    inlined = pass_down(inlined, {stray: steady[var] for var, stray in strays.items()}, context)
    body = without_allocation(rebuild(common, inlined), buffer)
    return checked(program, hazards.require_allocated(replace(program, body=body), action))


def reverse_compute_inline(program: PrimFunc, block: BlockLike) -> PrimFunc:
    """Fold an elementwise block into the block that produces its input, and drop the buffer between them.

    for i in range(8):          ->  for i in range(8):
        B[i] = A[i] * 2                 C[i] = A[i] * 2 + 1
    for i in range(8):
        C[i] = B[i] + 1
    """
    path, root = block_path(program, block), program.body
    node = block_at(path)
    action = f"inline block {node.name} into its producer"
    store = single_store(node, action)
    intermediates = [buffer for buffer in buffers_read(store) if buffer not in program.params]
    writers = [stmt for stmt in statements(root) if isinstance(stmt, Store) and stmt.buffer in intermediates]
    if not writers:
        raise ScheduleError(f"cannot {action}: it reads no intermediate buffer.")
    buffer = writers[-1].buffer
    writer = hazards.users(root, buffer, writes=True)[0]
    source = writer[: scope_start(writer)]
    single_store(block_at(source), action)
    _require_foldable(program, source, path, buffer, action)
    common = shared_prefix(source, path)
    folded = _fold(source, path, Context.around(common), action)
    body = rebuild(path, NOTHING)
    body = without_allocation(rebuild(path_to_block(body, folded.name), folded), buffer)
    return checked(program, hazards.require_allocated(replace(program, body=body), action))


def _require_foldable(program: PrimFunc, source: Path, consumer: Path, buffer: Buffer, action: str) -> None:
    root, block = program.body, block_at(consumer)
    result = single_store(block, action).buffer
    hazards.require_sole_writer(program, block_at(source), buffer, action)
    hazards.require_same_scope(consumer, source, action)
    hazards.require_not_tensorized(root, buffer, action)
    for reader in hazards.users(root, buffer, writes=False):
        if block not in reader:
            raise ScheduleError(f"cannot {action}: {hazards.describe(reader)} also reads {buffer.name}.")
    if not hazards.precedes(source, consumer):
        raise ScheduleError(f"cannot {action}: it does not follow block {block_at(source).name}.")
    common, between = hazards.stretch(source, consumer)
    hazards.require_no_carry(root, buffer, common, action)
    hazards.require_unchanged([other for other in buffers_read(block) if other is not buffer], between, action)
    hazards.require_unchanged([result], between, action, but=block)
    for reader in (reader for stmt in between for reader in hazards.users(stmt, result, writes=False)):
        raise ScheduleError(f"cannot {action}: {hazards.describe(reader)} reads the old values of {result.name}.")


def _fold(source_path: Path, path: Path, outer: Context, action: str) -> Block:
    """The producer, storing what the consumer would have stored from its value."""
    source, block = block_at(source_path), block_at(path)
    made, store = single_store(source, action), single_store(block, action)
    steady = _following_outer_loops(block, outer)
    axes = elementwise_read(block, made.buffer, steady)
    domain = Context.around((block, store))
    is_pointwise = Facts(domain.ranges).determined([*steady, *store.indices]).issuperset(domain.variables)
    if axes is None or not is_pointwise or not always_reads(store, made.buffer):
        raise ScheduleError(
            f"cannot {action}: each instance must read one element of {made.buffer.name}, at its iterators and "
            f"under no condition, and write one of its own. Try compute_inline on block {source.name}."
        )
    run = instances(path, outer, action)
    strays = {var: Var(var.name) for var in steady if var not in axes}
    values = {**unit_values(block), **strays, **{var: made.indices[axis] for var, axis in axes.items()}}
    tests = [*run.conditions, *(test for it in run.free for test in within_domain(it, it.var))]
    tests += [call("eq", var, binding) for var, binding in steady.items() if var in axes]
    extra = tidy_condition((substitute(test, values) for test in tests), Context.around((source, made)).ranges)
    extra = substitute(extra, {it.var: it.binding for it in source.iterators})
    if extra.reads_memory or any(it.binding.reads_memory for it in block.iterators):
        raise ScheduleError(f"cannot {action}: which elements of {made.buffer.name} it uses depends on data.")

    def with_value(node: Expr) -> Expr:
        return made.value if isinstance(node, Load) and node.buffer is made.buffer else node

    def fold(expr: Expr) -> Expr:
        return simplify(rewrite(substitute(expr, values), with_value), iterator_ranges(source))

    predicate = tidy_condition([source.predicate, extra], Context.around(source_path).ranges)
    body = Store(store.buffer, tuple(map(fold, store.indices)), fold(store.value))
    folded = replace(source, body=body, predicate=predicate, reads=None, writes=None)
    return block_at((pass_down(folded, {stray: steady[var] for var, stray in strays.items()}, outer),))
