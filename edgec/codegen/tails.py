"""Settles the guards on last tiles whose length the run chooses, so that whole tiles have none.

In a tile of `for i in range((n + 3) // 4)`, guards such as `i * 4 + r < n` all follow one margin, `n - i * 4`. The loop
is cut where that falls under 4. A last tile that works in registers then gets code for each value of the margin.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from edgec.analysis.facts import constant_divisor, slack
from edgec.analysis.sites import Context, walk
from edgec.analysis.witness import counterexample
from edgec.ir.dtypes import INDEX
from edgec.ir.expr import FALSE, Call, Const, Expr, Load, Var, call, conjoin, conjuncts
from edgec.ir.flatten import loop_ranges
from edgec.ir.linear import Linear, Ranges, linearize
from edgec.ir.simplify import simplify
from edgec.ir.stmt import Block, If, Loop, Seq, Stmt, Store, seq
from edgec.ir.visit import (
    allocated,
    buffers_written,
    children,
    loads,
    loops,
    map_buffers,
    map_children,
    map_expressions,
    rewrite,
    statements,
    subexpressions,
)

_MOST_CASES = 16  # of one margin
_MOST_COPIES = 100  # of one statement, by all the margins around it
_Key: TypeAlias = frozenset[tuple[Expr, int]]


@dataclass
class _Margin:
    form: Linear
    steps: set[int] = field(default_factory=set)  # the values at which one of its guards starts to hold
    in_registers: bool = False  # whether one decides what a register holds
    is_cheap: bool = True  # whether all only keep lanes from being stored


def settle_tails(body: Stmt) -> Stmt:
    """Takes a body that `lower_blocks` gave."""
    ranges = loop_ranges(body)

    def visit(stmt: Stmt, context: Context, copies: int) -> Stmt:
        if isinstance(stmt, Block):
            return stmt
        if isinstance(stmt, Loop) and (margin := _first_margin(stmt, context, ranges)):
            is_split = margin.in_registers and len(margin.steps) <= min(_MOST_CASES, _MOST_COPIES // copies)
            new = _cut(stmt, margin, sorted(margin.steps)[0 if is_split else -1 :], context, ranges)
            return visit(new, context, copies * (len(margin.steps) if is_split else 2))
        return map_children(stmt, lambda child: visit(child, context.enter(stmt, child), copies))

    def revealed(node: Expr) -> Expr:
        return node.args[0] if _is_settled(node) else node

    return map_expressions(
        visit(_without_sure_guards(body, Context()), Context(), 1), lambda expr: rewrite(expr, revealed)
    )


def _without_sure_guards(stmt: Stmt, context: Context) -> Stmt:
    """The emitter knows only ranges, so it cannot tell that each tile of a loop has a first element."""
    if isinstance(stmt, Block | Store):
        return stmt
    if isinstance(stmt, If) and stmt.condition.has_sizes and not stmt.condition.reads_memory:
        tests = [x for x in conjuncts(stmt.condition) if not x.has_sizes or counterexample(context, x) is not None]
        stmt = replace(stmt, condition=conjoin(tests))
    parent = stmt
    return map_children(parent, lambda child: _without_sure_guards(child, context.enter(parent, child)))


def _is_settled(atom: Expr) -> bool:
    """`_cut` clamps a margin and hides it in a conversion to its own type, until the pass ends."""
    return isinstance(atom, Call) and atom.op == "cast" and atom.dtype == atom.args[0].dtype == INDEX


def _parts(test: Expr, inner: set[Var]) -> tuple[Linear, Linear] | None:
    """A comparison as `margin + rest >= 0`, where only the margin holds sizes and only the rest `inner` variables."""
    if not test.has_sizes or (form := slack(test)) is None:
        return None
    sized = [atom for atom in form.terms if atom.has_sizes]
    if any(atom.variables or _is_settled(atom) for atom in sized):
        return None
    if len(sized) == 1 and form.terms[sized[0]] == 1 and (divisor := constant_divisor(sized[0], "floordiv")):
        # A strided window's guards on its output then follow the same margin as those on its input.
        form = form.plus(Linear({sized[0]: 1}), -1).times(divisor).plus(linearize(sized[0].args[0]))
    rest = Linear({atom: c for atom, c in form.terms.items() if not atom.variables.isdisjoint(inner)}, form.constant)
    return (form.plus(rest, -1), rest) if all(atom.variables <= inner for atom in rest.terms) else None


def _guards(stmt: Stmt, lanes: frozenset[Var], copied: frozenset[Var]) -> Iterator[tuple[Expr, frozenset[Var], Stmt]]:
    """The comparisons that vary across lanes, or across the copies of an unrolled statement; and those variables."""
    if isinstance(stmt, Loop) and stmt.kind in ("vectorized", "unrolled"):
        lanes, copied = lanes | {stmt.var} if stmt.kind == "vectorized" else lanes, copied | {stmt.var}
    elif isinstance(stmt, Block):
        lanes |= {loop.var for loop in loops(stmt)}
    elif isinstance(stmt, If) and stmt.condition.has_sizes:
        yield from ((node, lanes | copied, stmt) for node in subexpressions(stmt.condition))
    elif isinstance(stmt, Store) and stmt.value.has_sizes:
        tests = [node.args[0] for node in subexpressions(stmt.value) if isinstance(node, Call) and node.op == "select"]
        yield from ((node, lanes, stmt) for node in subexpressions(*tests))
    for child in children(stmt):
        yield from _guards(child, lanes, copied)


def _first_margin(loop: Loop, context: Context, ranges: Ranges) -> _Margin | None:
    """Of those that this loop counts down. An outermost loop also takes those that follow no loop."""
    is_counter = loop.kind in ("serial", "parallel")
    inner = {each.var for each in loops(loop.body if is_counter else loop)}
    counters = {each.var for each in loops(loop.body) if each.kind in ("serial", "parallel") and each.extent is None}
    found: dict[_Key, _Margin] = {}
    for test, varying, stmt in _guards(loop, frozenset(), frozenset()):
        if test.variables.isdisjoint(varying) or test.variables & counters or not (parts := _parts(test, inner)):
            continue
        form, rest = parts
        scale, (low, high) = -form.terms.get(loop.var, 0), rest.bounds(ranges)
        is_own = scale > 0 and all(atom is loop.var or loop.var not in atom.variables for atom in form.terms)
        # A loop inside that steps from tile to tile takes the guard itself.
        width = Linear({x: c for x, c in rest.terms.items() if x.variables <= varying}).bounds(ranges)
        is_tiled = any(not x.variables <= varying and abs(c) > width[1] - width[0] for x, c in rest.terms.items())
        if is_tiled or not (is_own or not (context.levels or form.expr().variables)):
            continue
        margin = found.setdefault(frozenset(form.terms.items()), _Margin(form))
        grain = math.gcd(*rest.terms.values())
        margin.steps.update(range(-high, -low + 1, grain))
        # A select can choose each lane as it runs. Code for each count of them would multiply that of the other tails.
        written = buffers_written(stmt) if isinstance(stmt, If) else ()
        margin.in_registers |= any(buffer.scope == "register" and buffer.shape for buffer in written)
        margin.is_cheap &= isinstance(stmt, If) and not margin.in_registers
    holds_work = any(
        each.kind == "serial" and each.extent != 1 for each in loops(loop.body) if each not in _tensorized(loop)
    )
    return next((margin for margin in found.values() if not (margin.is_cheap and holds_work)), None)


def _tensorized(root: Stmt) -> list[Loop]:
    return [loop for block in statements(root) if isinstance(block, Block) for loop in loops(block)]


def _cut(loop: Loop, margin: _Margin, steps: list[int], context: Context, ranges: Ranges) -> Stmt:
    value, scale = margin.form.expr(), -margin.form.terms.get(loop.var, 0)
    inner = {each.var for each in loops(loop.body if scale else loop)}
    whole, inside = (loop.body, context.enter(loop, loop.body)) if scale else (loop, context)

    def version(low: int | None, high: int | None) -> Stmt:
        """For where the margin lies in this closed range. The emitter decides the guards from their new bounds."""
        known = value if low is None else call("max", low, value)
        known = known if high is None else Const(high) if high == low else call("min", high, known)

        def settled(node: Expr) -> Expr:
            parts = _parts(node, inner)
            if parts is None or parts[0] != margin.form:
                return node
            least, most = parts[1].bounds(ranges)
            if (low is not None and low + least >= 0) or (high is not None and high + most < 0):
                return Const(low is not None and low + least >= 0, node.dtype)
            return call("le", 0, Call("cast", (known,), INDEX) + parts[1].expr())

        new = map_expressions(whole, lambda expr: rewrite(expr, settled) if expr.has_sizes else expr)
        # A tile that one version cannot keep in registers must not take the others' with it.
        return map_buffers(new, {buffer: replace(buffer) for buffer in allocated(new)})

    def chain(spans: list[tuple[int | None, int | None]]) -> Stmt:
        (low, high), *others = spans
        own = version(low, high)
        return If(call("le", low, value), own, chain(others)) if others and low is not None else own

    def occurs(low: int | None, high: int | None) -> bool:
        tests = [
            call("le", *pair) for pair in ((low, value), (value, high)) if pair[0] is not None and pair[1] is not None
        ]
        return counterexample(inside, FALSE, tests) is not None

    ends = zip([None, *steps], [*(step - 1 for step in steps), None], strict=True)
    spans = [span for span in ends if occurs(*span)][::-1]
    if not spans:
        return Seq(())
    if not scale:
        return chain(spans)
    if loop.kind == "parallel" or len(spans) == 1 or spans[0][1] is not None:
        return replace(loop, body=chain(spans))
    edge = margin.form.plus(Linear({loop.var: scale}, scale - steps[-1])).expr() // scale
    edge = simplify(call("min", call("max", edge, loop.start), loop.stop), context.ranges)
    return seq([replace(loop, stop=edge, body=chain(spans[:1])), replace(loop, start=edge, body=chain(spans[1:]))])


def loads_inside(body: Stmt) -> set[Load]:
    """The loads under a select that stay in a buffer of run-time shape, whichever side is chosen."""
    verdicts: dict[Load, bool] = {}
    for stmt, context, _ in walk(body, Context()):
        if isinstance(stmt, Store):
            sides = [x.args[1:] for x in subexpressions(stmt.value) if isinstance(x, Call) and x.op == "select"]
            for load in loads(*(side for pair in sides for side in pair)):
                if not load.buffer.is_fixed and verdicts.get(load, True):
                    ends = zip(load.indices, load.buffer.shape, strict=True)
                    claim = conjoin(test for at, n in ends for test in (call("le", 0, at), call("lt", at, n)))
                    verdicts[load] = not claim.reads_memory and counterexample(context, claim) is None
    return {load for load, is_inside in verdicts.items() if is_inside}
