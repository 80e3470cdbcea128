"""The primitive that turns any sum of products into a product of padded matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from edgec.analysis.dependences import is_one_to_one
from edgec.analysis.sites import Context, Path
from edgec.analysis.updates import as_update
from edgec.errors import ScheduleError
from edgec.intrinsics.registry import find_intrinsic
from edgec.ir.expr import TRUE, ZERO, Buffer, Const, Expr, Load, Var, as_expr, call, cast, conjoin
from edgec.ir.simplify import simplify
from edgec.ir.stmt import Block, Iterator, PrimFunc, Stmt, Store, allocate, seq
from edgec.ir.visit import buffers_read, rewrite, substitute
from edgec.schedule import hazards
from edgec.schedule.handles import BlockHandle, BlockLike, LoopHandle, block_path, integer
from edgec.schedule.inlining import elementwise_read, unit_values
from edgec.schedule.instances import own_nest
from edgec.schedule.matching import Match, Nest, matches
from edgec.schedule.tree import Names, block_at, nest, path_to_block, rebuild, splice, without_allocation

# Whether a loop indexes the result, the left factor and the right one: batches, rows, columns and terms.
_GROUPS = (True, True, True), (True, True, False), (True, False, True), (False, True, True)


def matrix_groups(found: Nest, match: Match) -> list[list[LoopHandle]]:
    """A loop that lacks a factor which its group has is counted there all the same: that factor is repeated."""
    groups: list[list[LoopHandle]] = [[], [], [], []]
    signatures = {loop: signature for signature, loops in match.groups.items() for loop in loops}
    for loop in (loop for loop in found.extents if loop in signatures):
        signature = signatures[loop]
        groups[_GROUPS.index(signature) if signature in _GROUPS else 1 if signature[0] else 3].append(loop)
    return groups


def matrix_match(found: Nest, intrinsic: str) -> Match | None:
    """Of the ways in which the factors fit, the one whose columns are the result's innermost loop."""

    def preference(match: Match) -> tuple[bool, bool]:
        _, rows, columns, _ = matrix_groups(found, match)
        return bool(set(found.spatial[-1:]) & set(columns)), bool(rows)

    return max(matches(found, find_intrinsic(intrinsic)), key=preference, default=None)


def as_matrices(
    program: PrimFunc, block: BlockLike, tensor_intrin: str, multiples: Sequence[int], fuse_epilogue: bool = True
) -> tuple[PrimFunc, list[BlockHandle]]:
    """Make a sum of products that fits an intrinsic a batch of matrix products. Returns the three blocks that copy.

    for h, f, r in T.grid(9, 5, 3):     ->  Y_left[b, i, k] = X[i + k] if i < 9 and k < 3 else 0   # [16, 8, 16]
        Y[h, f] += X[h + r] * W[r, f]       Y_right[b, j, k] = W[k, j] if j < 5 and k < 3 else 0
                                            for b, i, j, k in T.grid(1, 16, 8, 16):
                                                Y_sums[b, i, j] += Y_left[b, i, k] * Y_right[b, j, k]
                                            Y[i, j] = Y_sums[b, i, j]

    Loops are joined by the operands that they index, and rows, columns and terms are padded to `multiples`. With
    `fuse_epilogue`, an elementwise block that alone reads the result takes the place of the last copy.
    """
    path = block_path(program, block)
    node, top, found = block_at(path), own_nest(path), Nest.at(path)
    action = f"make matrices of block {node.name}"
    if not isinstance(multiples, list | tuple) or len(multiples) != 3:
        raise ScheduleError("as_matrices takes three multiples: of rows, of columns and of terms.")
    steps = [1, *(integer(multiple, "a multiple of as_matrices", 1, 1 << 16) for multiple in multiples)]
    match = found and find_intrinsic(tensor_intrin).semantics and matrix_match(found, tensor_intrin)
    if not (found and match and len(match.inputs) == 2 and _is_plain_sum(path, found, match)):
        raise ScheduleError(
            f"cannot {action}: it must be a sum that {tensor_intrin} computes, with an init, alone in fixed loops at "
            "the top of the program. Do this before splitting them."
        )
    groups, names, output = matrix_groups(found, match), Names(program), found.output
    sizes = [math.prod(found.extents[loop] for loop in group) for group in groups]
    padded = [size + -size % step for size, step in zip(sizes, steps, strict=True)]
    axes = [Var(name) for name in ("vb", "vi", "vj", "vk")]
    values: dict[Var, Expr] = {loop.var: ZERO for loop in found.extents}
    for axis, group in zip(axes, groups, strict=True):
        for place, loop in enumerate(group):
            digit = axis // math.prod(found.extents[inner] for inner in group[place + 1 :])
            values[loop.var] = digit % found.extents[loop] if place else digit
    ranges = {axis: (0, extent - 1) for axis, extent in zip(axes, padded, strict=True)}

    def within(value: Expr, own: Sequence[int]) -> Expr:
        inside = conjoin(call("lt", axes[at], sizes[at]) for at in own)
        return simplify(call("select", inside, substitute(value, values), 0), ranges)

    def element(suffix: str, dtype: Expr, own: Sequence[int]) -> Load:
        buffer = Buffer(names.stage(f"{node.name}_{suffix}"), tuple(padded[at] for at in own), dtype.dtype)
        return Load(buffer, tuple(axes[at] for at in own))

    def sweep(name: str, own: Sequence[int], extents: Sequence[int], body: Store, init: Store | None = None) -> Stmt:
        loops = {at: Var(axes[at].name[1:]) for at in own}
        iterators = (
            Iterator(axes[at], 0, extents[at], "reduce" if init and at == 3 else "spatial", loops[at]) for at in own
        )
        return nest([(loops[at], 0, extents[at]) for at in own], Block(name, tuple(iterators), body, init))

    parts, factors = [], []
    for suffix, operand, own in zip(("left", "right"), match.inputs, ((0, 1, 3), (0, 2, 3)), strict=True):
        factors.append(factor := element(suffix, operand, own))
        parts.append(sweep(factor.buffer.name, own, padded, Store(factor.buffer, factor.indices, within(operand, own))))
    sums = element("sums", output, (0, 1, 2))
    assert isinstance(node.init, Store)
    starts = {it.var: it.binding if it.kind == "spatial" else as_expr(it.start) for it in node.iterators}
    first = substitute(node.init.value, starts)
    init = Store(sums.buffer, sums.indices, within(first, (0, 1, 2)) if not isinstance(first, Const) else first)
    update = Store(sums.buffer, sums.indices, sums + cast(factors[0], sums.dtype) * cast(factors[1], sums.dtype))
    parts.append(sweep(node.name, (0, 1, 2, 3), padded, update, init))

    last = Store(output.buffer, output.indices, output)
    reader = _epilogue(program, found, math.prod(sizes[:3])) if fuse_epilogue else None
    name, last = reader or (sums.buffer.name, last)
    result = rewrite(last.value, lambda part: sums if isinstance(part, Load) and part.buffer is output.buffer else part)
    indices = tuple(simplify(substitute(index, values), ranges) for index in last.indices)
    back = sweep(name, (0, 1, 2), sizes, Store(last.buffer, indices, substitute(result, values)))
    body = splice(program, top, seq(parts if reader else [*parts, back])).body
    if reader:
        body = without_allocation(rebuild(own_nest(path_to_block(body, name)), back), output.buffer)
    buffers = [each.buffer for each in (*factors, sums)]
    handles = [BlockHandle(buffers[0].name), BlockHandle(buffers[1].name), BlockHandle(name)]
    return replace(program, body=allocate(buffers, body)), handles


def _is_whole(path: Path) -> bool:
    """Whether a block's own loops, at the top of the program, run once through its iterators."""
    block, context = block_at(path), Context.around(path)
    is_top = not Context.around(own_nest(path)).levels and not context.blocks and not context.conditions
    is_fixed = all(level.start is ZERO and isinstance(level.stop, Const) for level in context.levels)
    if not (is_top and is_fixed and block.predicate is TRUE):
        return False
    points = math.prod(high + 1 for _, high in context.ranges.values())
    is_all = points == math.prod(it.stop - it.start for it in block.iterators)
    return is_all and is_one_to_one(context, [it.binding for it in block.iterators])


def _is_plain_sum(path: Path, found: Nest, match: Match) -> bool:
    block, context, output = found.block, Context.around(path), found.output
    init, store = block.init, block.body
    if not (isinstance(init, Store) and isinstance(store, Store) and _is_whole(path)):
        return False
    update, (left, right) = as_update(found.store, block), (cast(each, output.dtype) for each in match.inputs)
    reducing = frozenset[Var]().union(*(it.binding.variables for it in block.iterators if it.kind == "reduce"))
    spatial = frozenset[Var]().union(*(it.binding.variables for it in block.iterators if it.kind == "spatial"))
    return (
        update is not None
        and update.combiner == "add"
        and update.term in (left * right, right * left)
        and (init.buffer, init.indices) == (store.buffer, store.indices)
        and store.buffer not in buffers_read(init)
        and not any(index.reads_memory for index in output.indices)
        and reducing.isdisjoint(spatial)
        and reducing.isdisjoint(output.variables)
        and spatial.isdisjoint(loop.var for loop in found.reducing)
        and is_one_to_one(context, [*output.indices, *(loop.var for loop in found.reducing)])
    )


def _epilogue(program: PrimFunc, found: Nest, count: int) -> tuple[str, Store] | None:
    """The name of the result's one elementwise reader, and its store in terms of the sum's loops."""
    result, root = found.output.buffer, program.body
    readers = [use for use in hazards.users(root, result, writes=False) if found.block not in use]
    if result in program.params or result.size != count or len(readers) != 1:
        return None
    path, store = readers[0][:-1], readers[0][-1]
    if not (isinstance(block := path[-1], Block) and isinstance(store, Store) and block.init is None):
        return None
    axes = elementwise_read(block, result)
    if (
        axes is None
        or not _is_whole(path)
        or math.prod(it.stop - it.start for it in block.iterators) != count
        or any(found.block not in use for use in hazards.users(root, result, writes=True))
        or store.buffer in buffers_read(block)
        or not is_one_to_one(Context.around((block, store)), store.indices)
    ):
        return None
    values = unit_values(block) | {var: found.output.indices[axis] for var, axis in axes.items()}
    if len(values) < len(block.iterators):
        return None
    indices = tuple(substitute(index, values) for index in store.indices)
    return block.name, Store(store.buffer, indices, substitute(store.value, values))
