"""The primitive that changes how a block's float arithmetic rounds."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import cache

from edgec.ir.expr import Call, Const, Expr
from edgec.ir.stmt import PrimFunc, Stmt, Store
from edgec.ir.visit import map_children, subexpressions, with_args
from edgec.schedule.handles import BlockLike, block_path
from edgec.schedule.tree import splice

_STEPS = ("floor", "ceil", "trunc", "round", "round_away")


def fuse_multiply_add(program: PrimFunc, block: BlockLike) -> PrimFunc:
    """Round a float product and the sum that takes it once, as C compilers do. This can change a last bit.

    Y[i] = a * X[i] + Y[i]      ->      Y[i] = T.fma(a, X[i], Y[i])

    A product that has another use stays, and so does whatever is then compared, rounded or made an integer.
    The 0.0 that Python's `sum` starts with is dropped, which can only leave a zero negative.
    """

    def visit(stmt: Stmt) -> Stmt:
        return replace(stmt, value=_fused(stmt.value)) if isinstance(stmt, Store) else map_children(stmt, visit)

    path = block_path(program, block)
    return splice(program, path, visit(path[-1]))


def _fused(root: Expr) -> Expr:
    nodes = subexpressions(root)
    uses = Counter(arg for node in nodes for arg in node.args)
    exact = set(subexpressions(*(n for n in nodes if not n.dtype.is_float or getattr(n, "op", "") in _STEPS)))

    @cache
    def visit(node: Expr) -> Expr:
        if node in exact:
            return node
        if isinstance(node, Call) and node.op == "add" and node.args[0] is Const(0, node.dtype):
            return visit(node.args[1])
        if isinstance(node, Call) and node.op in ("add", "sub"):
            for product, addend in (node.args[::-1], node.args)[: 2 if node.op == "add" else 1]:
                if isinstance(product, Call) and product.op == "mul" and uses[product] == 1:
                    a, b = map(visit, product.args)
                    return Call("fma", (a if node.op == "add" else -a, b, visit(addend)))
        return with_args(node, tuple(map(visit, node.args)))

    return visit(root)
