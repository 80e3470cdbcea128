"""Builds blocks, with an iterator for each outer variable that the author used without declaring one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any

from edgec.ir.expr import Call, Expr, Load, Var
from edgec.ir.sizes import Size
from edgec.ir.stmt import Block, Iterator, Stmt, Store
from edgec.ir.visit import children, loads, own_expressions, substitute, substitute_in

Domains = Mapping[Var, tuple[Size, Size]]  # half-open, outermost variable first


@dataclass
class BlockHeader:
    iterators: list[Iterator] = field(default_factory=list)
    fields: dict[str, Any] = field(default_factory=dict)

    def from_outside(self, expr: Expr) -> Expr:
        """In terms of the variables around the block."""
        return substitute(expr, {it.var: it.binding for it in self.iterators})


def explicit_block(name: str, header: BlockHeader, body: Stmt, domains: Domains) -> Block:
    block = Block(name, tuple(header.iterators), body, **header.fields)
    if name == "root" and block.reads == block.writes == ():  # how TVM prints the block around a whole function
        block = replace(block, reads=None, writes=None)
    regions = (*(block.reads or ()), *(block.writes or ()))
    used = {var for region in regions for span in region.ranges for end in span for var in end.variables}
    pending = list(children(block))
    while pending:
        stmt = pending.pop()
        used.update(*(expr.variables for expr in own_expressions(stmt)))
        pending += () if isinstance(stmt, Block) else children(stmt)
    return _capture(block, [var for var in domains if var in used], domains, set())


def bare_block(name: str, store: Store, loops: Sequence[Var], domains: Domains, within: Set[Var]) -> Block:
    """`within` holds the loops inside the buffer's lifetime. Those that only add terms to one element reduce."""
    element, value = Load(store.buffer, store.indices), store.value
    reducing: Set[Var] = set()
    if isinstance(value, Call) and value.op in ("add", "min", "max") and element in value.args:
        term = value.args[value.args[0] is element]
        if all(load.buffer is not store.buffer for load in loads(term, *store.indices)):
            reducing = within - element.variables
    return _capture(Block(name, (), store), loops, domains, reducing)


def _capture(block: Block, variables: Sequence[Var], domains: Domains, reducing: Set[Var]) -> Block:
    if not variables:
        return block
    added = [
        Iterator(Var(f"v{var.name}"), *domains[var], "reduce" if var in reducing else "spatial", var)
        for var in variables
    ]
    inside = substitute_in(block, {var: it.var for var, it in zip(variables, added, strict=True)})
    assert isinstance(inside, Block)
    return replace(inside, iterators=(*block.iterators, *added), predicate=block.predicate)
