"""Finds statements in a program and puts others in their place."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from edgec.analysis.lanes import COPIES, LANES
from edgec.analysis.sites import Context, Path
from edgec.errors import ScheduleError
from edgec.ir.expr import TRUE, Buffer, Expr, Load, Var, as_expr, conjoin, conjuncts
from edgec.ir.linear import Ranges, linearize
from edgec.ir.simplify import simplify
from edgec.ir.sizes import Size
from edgec.ir.stmt import Allocate, Block, If, Loop, PrimFunc, Region, Seq, Stmt, Store, allocate, seq
from edgec.ir.visit import (
    allocated,
    blocks,
    buffers_read,
    buffers_written,
    children,
    loads,
    map_children,
    map_own_expressions,
    own_expressions,
    rewrite,
    statements,
    substitute,
    with_fresh_variables,
)

NOTHING = Seq(())
Indices = tuple[Expr, ...]


@lru_cache(maxsize=16)
def _paths(root: Stmt) -> dict[str | Var | Buffer, Path]:
    """To each block by its name, loop by its variable and allocation by its buffers. Rules ask again and again."""
    found, pending = dict[str | Var | Buffer, Path](), list[Path]([(root,)])
    while pending:
        path = pending.pop()
        if isinstance(stmt := path[-1], Loop):
            found.setdefault(stmt.var, path)
        elif isinstance(stmt, Block):
            found.setdefault(stmt.name, path)
        elif isinstance(stmt, Allocate):
            for buffer in stmt.buffers:
                found.setdefault(buffer, path)
        pending += [(*path, child) for child in children(stmt)[::-1]]
    return found


def path_to_block(root: Stmt, name: str) -> Path:
    path = _paths(root).get(name)
    if path is None:
        names = ", ".join(block.name for block in blocks(root))
        raise ScheduleError(f"there is no block named {name!r}. The blocks are: {names}.")
    return path


def path_to_loop(root: Stmt, var: Var) -> Path:
    path = _paths(root).get(var)
    if path is None:
        raise ScheduleError(
            f"loop {var.name} is not in this schedule's program; a primitive may have replaced it. "
            "Use the loops that the primitive returned, or call get_loops again."
        )
    return path


def block_at(path: Path) -> Block:
    assert isinstance(path[-1], Block)
    return path[-1]


def loop_at(path: Path) -> Loop:
    assert isinstance(path[-1], Loop)
    return path[-1]


def is_tensorized(stmt: Stmt) -> bool:
    return isinstance(stmt, Block) and "intrinsic" in stmt.annotations


def is_scheduled(stmt: Stmt) -> bool:
    """Whether it is a loop that is vectorized or unrolled, or a block that is tensorized."""
    if isinstance(stmt, Loop):
        return stmt.kind in ("vectorized", "unrolled") or not {LANES, COPIES}.isdisjoint(stmt.annotations)
    return is_tensorized(stmt)


def operands(block: Block, role: str) -> list[Buffer]:
    """The buffers that a block reads or writes, in order of first use. A reduction does not read its own result."""
    inner = {buffer for stmt in statements(block) for buffer in getattr(stmt, "buffers", ())}
    if role == "write":
        return [buffer for buffer in buffers_written(block) if buffer not in inner]
    if block.init is not None:
        inner.update(buffers_written(block.init))
    found = [*buffers_read(block.body), *buffers_read(block)]
    return [buffer for buffer in dict.fromkeys(found) if buffer not in inner]


def scope_start(path: Path) -> int:
    """Where the part of a path begins that lies in the same block as its last statement."""
    return max((place + 1 for place, stmt in enumerate(path[:-1]) if isinstance(stmt, Block)), default=0)


def shared_prefix(first: Path, *others: Path) -> Path:
    length = 0
    while length < len(first) and all(other[length : length + 1] == (first[length],) for other in others):
        length += 1
    return first[:length]


def sequence(stmts: Iterable[Stmt]) -> Stmt:
    """A flat sequence, inside one allocation of all that its parts begin by allocating."""
    buffers: list[Buffer] = []
    parts = []
    for stmt in stmts:
        while isinstance(stmt, Allocate):
            buffers += stmt.buffers
            stmt = stmt.body
        parts.append(stmt)
    body = seq(parts)
    return body if is_empty(body) else allocate(buffers, body)


def parts_of(stmt: Stmt) -> tuple[tuple[Buffer, ...], tuple[Stmt, ...]]:
    """What a body allocates, and its statements."""
    stmt = sequence(stmt.stmts if isinstance(stmt, Seq) else [stmt])
    buffers, body = (stmt.buffers, stmt.body) if isinstance(stmt, Allocate) else ((), stmt)
    return buffers, body.stmts if isinstance(body, Seq) else (body,)


def is_empty(stmt: Stmt) -> bool:
    return isinstance(stmt, Seq) and not stmt.stmts


def _with_child(parent: Stmt, old: Stmt, new: Stmt) -> Stmt:
    if isinstance(parent, Seq):
        return sequence(new if part is old else part for part in parent.stmts)
    if is_empty(new) and len(children(parent)) == 1:
        return NOTHING
    if isinstance(parent, Allocate):
        inner, body = (new.buffers, new.body) if isinstance(new, Allocate) else ((), new)
        return Allocate(parent.buffers + inner, body)
    return map_children(parent, lambda child: new if child is old else child)


def rebuild(path: Path, new: Stmt) -> Stmt:
    """The root, with `new` in place of the path's last statement. Loops that `NOTHING` leaves empty go too."""
    for place in reversed(range(len(path) - 1)):
        new = _with_child(path[place], path[place + 1], new)
    return new


def splice(program: PrimFunc, path: Path, new: Stmt) -> PrimFunc:
    return replace(program, body=rebuild(path, new))


def body_context(path: Path) -> Context:
    """The context of a loop's body."""
    return Context.around((*path, loop_at(path).body))


def insert_in_loop(root: Stmt, var: Var, new: Stmt, before: Sequence[Buffer] = ()) -> Stmt:
    """Puts a statement in a loop: ahead of the first that reads one of the buffers, or else last."""
    path = path_to_loop(root, var)
    loop = loop_at(path)
    buffers, parts = parts_of(loop.body)
    place = next((k for k, part in enumerate(parts) if not set(before).isdisjoint(buffers_read(part))), len(parts))
    return rebuild(path, replace(loop, body=allocate(buffers, sequence([*parts[:place], new, *parts[place:]]))))


def all_buffers(program: PrimFunc) -> list[Buffer]:
    return [*program.params, *allocated(program.body)]


class Names:
    """Hands out names that no block or buffer of a program has."""

    def __init__(self, program: PrimFunc) -> None:
        self._blocks = {block.name for block in blocks(program.body)}
        self._buffers = {buffer.name for buffer in all_buffers(program)}

    @staticmethod
    def _claim(wish: str, *spaces: set[str]) -> str:
        name, number = wish, 0
        while any(name in taken for taken in spaces):
            number += 1
            name = f"{wish}_{number}"
        for taken in spaces:
            taken.add(name)
        return name

    def block(self, wish: str) -> str:
        return self._claim(wish, self._blocks)

    def buffer(self, wish: str) -> str:
        return self._claim(wish, self._buffers)

    def stage(self, wish: str) -> str:
        """One name for a buffer and the block that fills it."""
        return self._claim(wish, self._blocks, self._buffers)


def tidy_binding(binding: Expr, ranges: Ranges) -> Expr:
    """Simplifies, but keeps loops of one iteration, so that they remain spatial or reducing."""
    simple = simplify(binding, ranges)
    if binding.reads_memory:
        return simple
    units = [var for var, (low, high) in ranges.items() if low == high and var in binding.variables]
    if not units:
        return simple
    form, coefficients = linearize(simple), linearize(binding).terms
    for var in units:
        form.terms[var] = coefficients.get(var, 1)
        form.constant -= form.terms[var] * ranges[var][0]
    return form.expr()


def tidy_condition(conditions: Iterable[Expr], ranges: Ranges) -> Expr:
    return conjoin(part for test in conditions for part in conjuncts(simplify(test, ranges)))


def rebind(stmt: Stmt, values: Mapping[Var, Expr], context: Context) -> Stmt:
    """Replaces loop variables in bounds, conditions and bindings, and simplifies those for their new context."""

    if isinstance(stmt, Block):
        bindings = (tidy_binding(substitute(it.binding, values), context.ranges) for it in stmt.iterators)
        iterators = tuple(replace(it, binding=binding) for it, binding in zip(stmt.iterators, bindings, strict=True))
        predicate = tidy_condition([substitute(stmt.predicate, values)], context.ranges)
        return replace(stmt, iterators=iterators, predicate=predicate)
    parent = map_own_expressions(stmt, lambda expr: simplify(substitute(expr, values), context.ranges))
    return map_children(parent, lambda child: rebind(child, values, context.enter(parent, child)))


def guard(stmt: Stmt, condition: Expr) -> Stmt:
    """Runs a statement only where a condition holds, by way of its blocks' predicates where that is safe."""
    if condition is TRUE:
        return stmt
    if isinstance(stmt, Store) or any(expr.reads_memory for expr in own_expressions(stmt)):
        return If(condition, stmt)
    if isinstance(stmt, Block):
        return replace(stmt, predicate=conjoin([*conjuncts(stmt.predicate), *conjuncts(condition)]))
    return map_children(stmt, lambda child: guard(child, condition))


def nest(loops: Sequence[tuple[Var, Expr | Size, Expr | Size]], body: Stmt) -> Stmt:
    """Serial loops, each given as (variable, start, stop), outermost first."""
    for var, start, stop in reversed(loops):
        body = Loop(var, as_expr(start), as_expr(stop), body)
    return body


def wrap(loops: Sequence[Loop], body: Stmt) -> Stmt:
    """The same loops, outermost first, around another body."""
    for loop in reversed(loops):
        body = replace(loop, body=body)
    return body


def replace_loads(root: Stmt, buffer: Buffer, value: Callable[[Indices, Ranges], Expr]) -> Stmt:
    """Gives each load from a buffer a new value. `value` also gets the ranges of the iterators in sight."""

    def visit(stmt: Stmt, ranges: Ranges) -> Stmt:
        done: dict[Expr, Expr] = {}

        def rule(node: Expr) -> Expr:
            return value(node.args, ranges) if isinstance(node, Load) and node.buffer is buffer else node

        def change(expr: Expr) -> Expr:
            if expr not in done:
                done[expr] = rewrite(expr, rule) if any(load.buffer is buffer for load in loads(expr)) else expr
            return done[expr]

        inside = iterator_ranges(stmt) if isinstance(stmt, Block) else ranges
        new = map_own_expressions(map_children(stmt, lambda child: visit(child, inside)), change)
        return replace(new, reads=None) if isinstance(new, Block) and new is not stmt else new

    return visit(root, {})


def iterator_ranges(block: Block) -> Ranges:
    """Leaves out iterators with one value, which `simplify` would turn into constants."""
    return {it.var: it.range for it in block.iterators if it.range[0] < it.range[1]}


def replace_buffer(
    root: Stmt, old: Buffer, new: Buffer, move: Callable[[Indices, Ranges], Indices] | None = None
) -> Stmt:
    """Sends loads, stores and the allocation to another buffer. `move` maps old indices to new ones."""

    def moved(indices: Indices, ranges: Ranges) -> Indices:
        return indices if move is None else move(indices, ranges)

    def visit(stmt: Stmt, ranges: Ranges) -> Stmt:
        if isinstance(stmt, Store):
            return Store(new, moved(stmt.indices, ranges), stmt.value) if stmt.buffer is old else stmt
        inside = iterator_ranges(stmt) if isinstance(stmt, Block) else ranges
        changed = map_children(stmt, lambda child: visit(child, inside))
        if isinstance(changed, Allocate) and old in changed.buffers:
            return Allocate(tuple(new if buffer is old else buffer for buffer in changed.buffers), changed.body)
        if isinstance(changed, Block) and (_declares(changed.reads, old) or _declares(changed.writes, old)):
            return replace(changed, reads=None, writes=None)
        return changed

    return visit(replace_loads(root, old, lambda indices, ranges: Load(new, moved(indices, ranges))), {})


def _declares(regions: tuple[Region, ...] | None, buffer: Buffer) -> bool:
    return any(region.buffer is buffer for region in regions or ())


def without_allocation(root: Stmt, buffer: Buffer) -> Stmt:
    path = allocation_of(root, buffer)
    if path is None:  # it went with the last statement that it held
        return root
    assert isinstance(path[-1], Allocate)
    return rebuild(path, allocate((other for other in path[-1].buffers if other is not buffer), path[-1].body))


def allocation_of(root: Stmt, buffer: Buffer) -> Path | None:
    return _paths(root).get(buffer)


def duplicate(stmt: Stmt, names: Names, suffix: str) -> Stmt:
    """A copy with variables, buffers and block names of its own."""
    for buffer in allocated(stmt):
        stmt = replace_buffer(stmt, buffer, replace(buffer, name=names.buffer(buffer.name + suffix)))

    def rename(inner: Stmt) -> Stmt:
        return map_children(
            replace(inner, name=names.block(inner.name + suffix)) if isinstance(inner, Block) else inner, rename
        )

    return with_fresh_variables(rename(stmt))
