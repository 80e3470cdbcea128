"""Compares programs by what they do and how, whatever things are called."""

from __future__ import annotations

import hashlib
from typing import Any

from edgec.ir.expr import CONVERSIONS, Buffer, Call, Const, Expr, Load, Parameter, Var, as_expr
from edgec.ir.sizes import Size, Symbolic
from edgec.ir.stmt import Allocate, Block, If, Loop, PrimFunc, Region, Seq, Stmt, Store


def structural_key(program: PrimFunc) -> str:
    """A digest of everything but names and the contents of constants. It is the same in every process."""
    return hashlib.sha256(_Encoding(program).text.encode()).hexdigest()[:32]


def structurally_equal(first: PrimFunc, second: PrimFunc) -> bool:
    return _Encoding(first).text == _Encoding(second).text


class _Encoding:
    """A list of distinct nodes, each of which refers to earlier ones by number. Stored keys depend on its form."""

    def __init__(self, program: PrimFunc) -> None:
        self._nodes: dict[str, int] = {}
        self._declared: dict[Buffer | Var, int] = {}
        self._expressions: dict[Expr, int] = {}
        self._node("program", [self._declare(buffer) for buffer in program.params], self._statement(program.body))
        self.text = "\n".join(self._nodes)

    def _node(self, *fields: Any) -> int:
        return self._nodes.setdefault(repr(fields), len(self._nodes))

    def _declare(self, item: Buffer | Var) -> int:
        """Each declaration is a new thing, even where two blocks share the object for an iterator."""
        if item in self._declared:
            self._expressions.clear()
        traits: tuple[Any, ...] = ()
        if isinstance(item, Buffer):
            traits = (list(map(self._size, item.shape)), item.dtype, item.scope, list(map(int, item.bounds or ())))
            traits += (item.bits,) if item.bits else ()
            traits += (list(map(self._size, item.layout)),) if item.layout else ("by value",) * item.by_value
        elif isinstance(item, Parameter):
            traits = (item.size.least, item.size.largest)
        self._declared[item] = self._node("declare", len(self._nodes), *traits)
        return self._declared[item]

    def _size(self, size: Size) -> object:
        return [self._expression(as_expr(size))] if isinstance(size, Symbolic) else int(size)

    def _use(self, item: Buffer | Var) -> int:
        return self._declared[item] if item in self._declared else self._declare(item)

    def _expression(self, node: Expr) -> int:
        if isinstance(node, Var):
            return self._use(node)
        if isinstance(node, Call) and node.op in CONVERSIONS and node.args[0].dtype == node.dtype:
            return self._expression(node.args[0])
        if node not in self._expressions:
            operands = list(map(self._expression, node.args))
            if isinstance(node, Const):
                self._expressions[node] = self._node("const", node.dtype, node.value)
            elif isinstance(node, Load):
                self._expressions[node] = self._node("load", self._use(node.buffer), operands)
            else:
                assert isinstance(node, Call)
                self._expressions[node] = self._node(node.op, node.dtype, operands)
        return self._expressions[node]

    def _regions(self, regions: tuple[Region, ...] | None) -> Any:
        if regions is None:
            return None
        return [(self._use(r.buffer), [self._expression(end) for span in r.ranges for end in span]) for r in regions]

    def _statement(self, stmt: Stmt | None) -> int | None:
        expression, statement = self._expression, self._statement
        match stmt:
            case None:
                return None
            case Store():
                return self._node("store", expression(Load(stmt.buffer, stmt.indices)), expression(stmt.value))
            case Loop():
                header = (expression(stmt.start), expression(stmt.stop), self._declare(stmt.var), stmt.kind)
                return self._node("loop", *header, sorted(stmt.annotations.items()), statement(stmt.body))
            case If():
                return self._node("if", expression(stmt.condition), statement(stmt.then), statement(stmt.otherwise))
            case Seq():
                inner = _flattened(stmt)
                return statement(inner[0]) if len(inner) == 1 else self._node("seq", list(map(statement, inner)))
            case Allocate():
                return self._node("allocate", list(map(self._declare, stmt.buffers)), statement(stmt.body))
            case Block():
                outside = [expression(stmt.predicate), *(expression(it.binding) for it in stmt.iterators)]
                iterators = [
                    (self._declare(it.var), *map(self._size, (it.start, it.stop)), it.kind) for it in stmt.iterators
                ]
                ports = (outside, iterators, self._regions(stmt.reads), self._regions(stmt.writes))
                parts = (statement(stmt.init), statement(stmt.body))
                return self._node("block", *ports, sorted(stmt.annotations.items()), *parts)


def _flattened(stmt: Stmt) -> list[Stmt]:
    return [leaf for inner in stmt.stmts for leaf in _flattened(inner)] if isinstance(stmt, Seq) else [stmt]
