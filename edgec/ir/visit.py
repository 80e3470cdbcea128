"""Walks and rewrites expressions and statements."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from edgec.ir.expr import Buffer, Call, Expr, Load, Var
from edgec.ir.stmt import Allocate, Block, If, Loop, Region, Seq, Stmt, Store, seq


def subexpressions(*roots: Expr) -> list[Expr]:
    """Each distinct node once, operands before their users."""
    seen: dict[Expr, None] = {}
    for root in roots:
        _collect(root, seen)
    return list(seen)


def _collect(node: Expr, seen: dict[Expr, None]) -> None:
    for arg in node.args:
        if arg not in seen:
            _collect(arg, seen)
    seen[node] = None


def loads(*roots: Expr) -> list[Load]:
    return list({load: None for root in roots if root.reads_memory for load in _loads(root)})


@lru_cache(maxsize=1 << 12)
def _loads(root: Expr) -> tuple[Load, ...]:
    return tuple([node for node in subexpressions(root) if isinstance(node, Load)])


def with_args(node: Expr, args: tuple[Expr, ...]) -> Expr:
    if args == node.args:
        return node
    if isinstance(node, Load):
        return Load(node.buffer, args)
    assert isinstance(node, Call)
    return Call(node.op, args, node.dtype)


def rewrite(root: Expr, rule: Callable[[Expr], Expr]) -> Expr:
    """Applies `rule` to each node, after its operands."""
    done: dict[Expr, Expr] = {}
    for node in subexpressions(root):
        done[node] = rule(with_args(node, tuple([done[arg] for arg in node.args])))
    return done[root]


def substitute(root: Expr, values: Mapping[Var, Expr]) -> Expr:
    """Replaces variables, all at once."""
    return _substituted(root, values, {})


def _substituted(node: Expr, values: Mapping[Var, Expr], done: dict[Expr, Expr]) -> Expr:
    if isinstance(node, Var):
        return values.get(node, node)
    if node.variables.isdisjoint(values) and not node.has_sizes:
        return node
    if node not in done:
        done[node] = with_args(node, tuple([_substituted(arg, values, done) for arg in node.args]))
    return done[node]


def children(stmt: Stmt) -> tuple[Stmt, ...]:
    match stmt:
        case Loop() | Allocate():
            return (stmt.body,)
        case Seq():
            return stmt.stmts
        case Block():
            return (stmt.body,) if stmt.init is None else (stmt.init, stmt.body)
        case If():
            return (stmt.then,) if stmt.otherwise is None else (stmt.then, stmt.otherwise)
    return ()


def map_children(stmt: Stmt, change: Callable[[Stmt], Stmt]) -> Stmt:
    """The statement with each direct child changed; the same object if none was."""
    old = children(stmt)
    new = tuple([change(child) for child in old])
    if new == old:
        return stmt
    match stmt:
        case Loop():
            return Loop(stmt.var, stmt.start, stmt.stop, new[0], stmt.kind, stmt.annotations)
        case Allocate():
            return Allocate(stmt.buffers, new[0])
        case Block():
            return replace(stmt, init=new[0] if len(new) == 2 else None, body=new[-1])
        case If():
            return If(stmt.condition, *new)
    return seq(new)


@lru_cache(maxsize=256)
def statements(root: Stmt) -> Sequence[Stmt]:
    """Every statement, in program order, each before those inside it."""
    pending, found = [root], []
    while pending:
        found.append(stmt := pending.pop())
        pending += children(stmt)[::-1]
    return tuple(found)


def blocks(root: Stmt) -> list[Block]:
    return [stmt for stmt in statements(root) if isinstance(stmt, Block)]


def loops(root: Stmt) -> list[Loop]:
    return [stmt for stmt in statements(root) if isinstance(stmt, Loop)]


def own_expressions(stmt: Stmt) -> tuple[Expr, ...]:
    """The expressions that a statement evaluates itself, leaving out its children's."""
    match stmt:
        case Store():
            return (*stmt.indices, stmt.value)
        case Loop():
            return stmt.start, stmt.stop
        case If():
            return (stmt.condition,)
        case Block():
            return (stmt.predicate, *(iterator.binding for iterator in stmt.iterators))
    return ()


def map_own_expressions(stmt: Stmt, change: Callable[[Expr], Expr]) -> Stmt:
    """The same object if no expression changes."""
    old = own_expressions(stmt)
    if (new := tuple(map(change, old))) == old:
        return stmt
    match stmt:
        case Store():
            return Store(stmt.buffer, new[:-1], new[-1])
        case Loop():
            return replace(stmt, start=new[0], stop=new[1])
        case If():
            return replace(stmt, condition=new[0])
    assert isinstance(stmt, Block)
    iterators = tuple(replace(it, binding=binding) for it, binding in zip(stmt.iterators, new[1:], strict=True))
    return replace(stmt, iterators=iterators, predicate=new[0])


def map_expressions(stmt: Stmt, change: Callable[[Expr], Expr]) -> Stmt:
    """Changes every expression in a statement and in those inside it."""
    stmt = map_own_expressions(map_children(stmt, lambda child: map_expressions(child, change)), change)

    def regions(declared: tuple[Region, ...] | None) -> tuple[Region, ...] | None:
        return declared and tuple(
            Region(r.buffer, tuple((change(a), change(b)) for a, b in r.ranges)) for r in declared
        )

    return replace(stmt, reads=regions(stmt.reads), writes=regions(stmt.writes)) if isinstance(stmt, Block) else stmt


def substitute_in(stmt: Stmt, values: Mapping[Var, Expr]) -> Stmt:
    return map_expressions(stmt, lambda expr: substitute(expr, values))


def map_buffers(root: Stmt, others: Mapping[Buffer, Buffer]) -> Stmt:
    """Puts other buffers in the place of some. Declared regions are dropped."""

    def read(node: Expr) -> Expr:
        return Load(others.get(node.buffer, node.buffer), node.args) if isinstance(node, Load) else node

    def visit(stmt: Stmt) -> Stmt:
        match stmt := map_own_expressions(map_children(stmt, visit), lambda expr: rewrite(expr, read)):
            case Store():
                return replace(stmt, buffer=others.get(stmt.buffer, stmt.buffer))
            case Allocate():
                return replace(stmt, buffers=tuple(others.get(buffer, buffer) for buffer in stmt.buffers))
            case Block():
                return replace(stmt, reads=None, writes=None)
        return stmt

    return visit(root)


def allocated(root: Stmt) -> list[Buffer]:
    return [buffer for stmt in statements(root) if isinstance(stmt, Allocate) for buffer in stmt.buffers]


def buffers_read(root: Stmt) -> list[Buffer]:
    found = loads(*(expr for stmt in statements(root) for expr in own_expressions(stmt)))
    return list(dict.fromkeys(load.buffer for load in found))


def buffers_written(root: Stmt) -> list[Buffer]:
    return list(dict.fromkeys(stmt.buffer for stmt in statements(root) if isinstance(stmt, Store)))


def with_fresh_variables(stmt: Stmt) -> Stmt:
    fresh: dict[Var, Var] = {}

    def visit(inner: Stmt) -> Stmt:
        if isinstance(inner, Loop):
            inner = replace(inner, var=fresh.setdefault(inner.var, Var(inner.var.name)))
        elif isinstance(inner, Block):
            iterators = tuple(replace(it, var=fresh.setdefault(it.var, Var(it.var.name))) for it in inner.iterators)
            inner = replace(inner, iterators=iterators)
        return map_children(inner, visit)

    return substitute_in(visit(stmt), fresh)


def accesses(root: Stmt, buffer: Buffer) -> list[Load]:
    """The distinct elements of a buffer that a statement writes or reads."""
    inner = list(statements(root))
    written = [Load(buffer, stmt.indices) for stmt in inner if isinstance(stmt, Store) and stmt.buffer is buffer]
    read = loads(*(expr for stmt in inner for expr in own_expressions(stmt)))
    return list(dict.fromkeys([*written, *(load for load in read if load.buffer is buffer)]))


def redirect(root: Stmt, old: Buffer, new: Buffer, move: Callable[[tuple[Expr, ...]], tuple[Expr, ...]]) -> Stmt:
    """Sends the loads and stores of a buffer to another. `move` maps the indices."""

    def load(node: Expr) -> Expr:
        return Load(new, move(node.indices)) if isinstance(node, Load) and node.buffer is old else node

    def store(stmt: Stmt) -> Stmt:
        if isinstance(stmt, Store) and stmt.buffer is old:
            return Store(new, move(stmt.indices), stmt.value)
        return map_children(stmt, store)

    return store(map_expressions(root, lambda expr: rewrite(expr, load) if expr.reads_memory else expr))
