"""Primitives that remove an intermediate buffer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from edgec.analysis.sites import Context
from edgec.errors import ScheduleError
from edgec.ir.expr import Buffer, Const, Expr, Load, Var, call, conjoin, conjuncts
from edgec.ir.linear import Ranges
from edgec.ir.simplify import simplify
from edgec.ir.stmt import Block, Store
from edgec.ir.visit import buffers_read, loads, own_expressions, rewrite, statements, substitute
from edgec.schedule import hazards
from edgec.schedule.base import ScheduleBase, primitive
from edgec.schedule.handles import BlockLike
from edgec.schedule.instances import instances, within_domain
from edgec.schedule.tree import (
    NOTHING,
    block_at,
    iterator_ranges,
    path_to_block,
    rebuild,
    replace_loads,
    scope_start,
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
    return {it.var: Const(it.start) for it in block.iterators if it.stop - it.start == 1}


def elementwise_read(block: Block, buffer: Buffer) -> dict[Var, int] | None:
    """The axis of each iterator, if every instance reads one element of the buffer, and no two read the same."""
    found = {path[-1] for path in hazards.users(block, buffer, writes=False)}
    reads = [load for stmt in found for load in loads(*own_expressions(stmt)) if load.buffer is buffer]
    if len(set(reads)) != 1 or block in found:
        return None
    axes = axes_of(block, reads[0].indices, buffer)
    return axes if axes is not None and len({**unit_values(block), **axes}) == len(block.iterators) else None


class InlinePrimitives(ScheduleBase):
    @primitive
    def compute_inline(self, block: BlockLike) -> None:
        """Compute a block's value wherever it is read, and drop its buffer.

        for i in range(8):          ->  for i in range(7):
            B[i] = A[i] * 2                 C[i] = A[i] * 2 + A[i + 1] * 2
        for i in range(7):
            C[i] = B[i] + B[i + 1]
        """
        path, root = self.block_path(block), self.program.body
        node = block_at(path)
        action = f"inline block {node.name}"
        store = single_store(node, action)
        buffer, units = store.buffer, unit_values(node)
        hazards.require_intermediate(self.program, buffer, action)
        hazards.require_sole_writer(self.program, node, buffer, action)
        axes = axes_of(node, store.indices, buffer)
        if axes is None or not store.value.variables <= {*axes, *units}:
            raise ScheduleError(
                f"cannot {action}: its indices into {buffer.name} must be its iterators, each once, "
                "so that an element tells which instance computed it."
            )
        readers = hazards.users(root, buffer, writes=False)
        if readers:
            hazards.require_not_tensorized(root, buffer, action)
            common, between = hazards.stretch(path, *readers)
            hazards.require_unchanged(buffers_read(store), between, action)
            if buffers_read(store):
                hazards.require_no_carry(root, buffer, common, action)

        def value(indices: tuple[Expr, ...], ranges: Ranges) -> Expr:
            return simplify(substitute(store.value, units | {var: indices[axis] for var, axis in axes.items()}), ranges)

        body = replace_loads(rebuild(path, NOTHING), buffer, value)
        self.update(hazards.require_allocated(replace(self.program, body=without_allocation(body, buffer)), action))

    @primitive
    def reverse_compute_inline(self, block: BlockLike) -> None:
        """Fold an elementwise block into the block that produces its input, and drop the buffer between them.

        for i in range(8):          ->  for i in range(8):
            B[i] = A[i] * 2                 C[i] = A[i] * 2 + 1
        for i in range(8):
            C[i] = B[i] + 1
        """
        path, root = self.block_path(block), self.program.body
        node = block_at(path)
        action = f"inline block {node.name} into its producer"
        store = single_store(node, action)
        produced = [b for b in buffers_read(store) if b not in self.program.params and hazards.users(root, b, True)]
        if not produced:
            raise ScheduleError(f"cannot {action}: it reads no intermediate buffer.")
        order = [stmt.buffer for stmt in statements(root) if isinstance(stmt, Store) and stmt.buffer in produced]
        buffer = order[-1]
        source_path = hazards.users(root, buffer, writes=True)[0]
        source_path = source_path[: scope_start(source_path)]
        source = block_at(source_path)
        source_store = single_store(source, action)
        hazards.require_sole_writer(self.program, source, buffer, action)
        hazards.require_same_scope(path, source_path, action)
        hazards.require_not_tensorized(root, buffer, action)
        for reader in hazards.users(root, buffer, writes=False):
            if node not in reader:
                raise ScheduleError(f"cannot {action}: {hazards.describe(reader)} also reads {buffer.name}.")
        axes, written = elementwise_read(node, buffer), axes_of(node, store.indices, store.buffer)
        is_pointwise = written is not None and len({**unit_values(node), **written}) == len(node.iterators)
        if axes is None or not is_pointwise or not hazards.precedes(source_path, path):
            raise ScheduleError(
                f"cannot {action}: it must follow block {source.name}, and read {buffer.name} and write "
                f"{store.buffer.name} at its iterators, each once. Try compute_inline on block {source.name}."
            )
        common, between = hazards.stretch(source_path, path)
        hazards.require_no_carry(root, buffer, common, action)
        hazards.require_unchanged([b for b in buffers_read(store) if b is not buffer], between, action)
        hazards.require_unchanged([store.buffer], between, action, but=node)
        if readers := [reader for stmt in between for reader in hazards.users(stmt, store.buffer, writes=False)]:
            raise ScheduleError(
                f"cannot {action}: {hazards.describe(readers[0])} reads the old values of {store.buffer.name}."
            )
        run = instances(path, Context.around(common), action)
        values = unit_values(node) | {var: source_store.indices[axis] for var, axis in axes.items()}
        tests = [*run.conditions, *(test for it in run.free for test in within_domain(it, it.var))]
        tests += [call("eq", it.var, it.binding) for it in node.iterators if it not in run.free]
        domain = {it.var: (it.start, it.stop - 1) for it in source.iterators}
        extra = tidy_condition((substitute(test, values) for test in tests), domain)
        extra = substitute(extra, {it.var: it.binding for it in source.iterators})
        if extra.reads_memory:
            raise ScheduleError(f"cannot {action}: where block {source.name} writes depends on data.")
        predicate = conjoin(
            [*conjuncts(source.predicate), *conjuncts(simplify(extra, Context.around(source_path).ranges))]
        )

        def fold(expr: Expr) -> Expr:
            expr = rewrite(
                substitute(expr, values),
                lambda e: source_store.value if isinstance(e, Load) and e.buffer is buffer else e,
            )
            return simplify(expr, iterator_ranges(source))

        folded = Store(store.buffer, tuple(map(fold, store.indices)), fold(store.value))
        body = rebuild(path, NOTHING)
        new = replace(source, body=folded, predicate=predicate, reads=None, writes=None)
        body = without_allocation(rebuild(path_to_block(body, source.name), new), buffer)
        self.update(hazards.require_allocated(replace(self.program, body=body), action))
