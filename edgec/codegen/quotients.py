"""Takes divisions out of the conditions on fused loops, where each lane would otherwise divide at run time.

`1 <= i + k // 3` becomes `0 <= 3 * i + k - 3`, which peeling and the emitter can decide from ranges.
"""

from __future__ import annotations

from edgec.ir.dtypes import INDEX
from edgec.ir.expr import ZERO, Call, Const, Expr, call
from edgec.ir.flatten import loop_ranges
from edgec.ir.linear import Linear, is_index, linearize
from edgec.ir.stmt import Loop, Stmt
from edgec.ir.visit import map_expressions, rewrite, statements


def clear_quotients(body: Stmt) -> Stmt:
    loops = [stmt for stmt in statements(body) if isinstance(stmt, Loop)]
    lanes = {loop.var for loop in loops if loop.kind == "vectorized"}
    counters = {loop.var for loop in loops if loop.kind in ("serial", "parallel")}
    ranges = loop_ranges(body)

    def is_divided_at_run_time(atom: Expr) -> bool:
        return (
            isinstance(atom, Call)
            and atom.op == "floordiv"
            and isinstance(atom.args[1], Const)
            and atom.args[1].value > 0
            and not (lanes.isdisjoint(atom.variables) or counters.isdisjoint(atom.variables))
        )

    def cannot_wrap(form: Linear) -> bool:
        (low, high), (least, most) = form.bounds(ranges), INDEX.limits
        return least <= low and high <= most

    def cleared(node: Expr) -> Expr:
        if not (isinstance(node, Call) and node.op in ("lt", "le") and is_index(node.args[0])) or node.reads_memory:
            return node
        left, right = map(linearize, node.args)
        margin = right.plus(left, -1).plus(Linear({}, -(node.op == "lt")))
        quotients = list(filter(is_divided_at_run_time, margin.terms))
        if len(quotients) != 1 or abs(sign := margin.terms[quotients[0]]) != 1:
            return node
        dividend, divisor = linearize(quotients[0].args[0]), linearize(quotients[0].args[1]).constant
        rest = margin.plus(Linear({quotients[0]: sign}), -1)
        scaled = Linear({}, 0 if sign > 0 else divisor - 1).plus(rest, divisor).plus(dividend, sign)
        return call("le", ZERO, scaled.expr()) if all(map(cannot_wrap, (left, right, dividend, scaled))) else node

    return map_expressions(body, lambda expr: rewrite(expr, cleared))
