"""Recognises stores that fold a term into their own element, such as `C[i] = C[i] + x`."""

from __future__ import annotations

import math
from dataclasses import dataclass

from edgec.ir.expr import Call, Const, Expr, Load
from edgec.ir.stmt import Block, Store
from edgec.ir.visit import loads


@dataclass(frozen=True, slots=True)
class Update:
    """`element = combiner(element, term)`, which may run in any order with others of the same combiner."""

    combiner: str
    term: Expr

    @property
    def identity(self) -> Const:
        dtype = self.term.dtype
        if self.combiner == "add":
            return Const(0, dtype)
        least, most = (-math.inf, math.inf) if dtype.is_float else dtype.limits
        return Const(most if self.combiner == "min" else least, dtype)


def as_update(store: Store, block: Block | None) -> Update | None:
    """Wrapping integer add, min and max qualify anywhere; float add only in a block with a reducing iterator."""
    update = folded_into(store.value, Load(store.buffer, store.indices))
    is_declared = block is not None and any(iterator.kind == "reduce" for iterator in block.iterators)
    return None if update and update.combiner == "add" and store.value.dtype.is_float and not is_declared else update


def folded_into(value: Expr, element: Load) -> Update | None:
    """What the value joins to the element, whether or not a float sum may be reordered."""
    if not isinstance(value, Call) or not (value.dtype.is_integer or value.dtype.is_float):
        return None
    combiner = value.op if value.op in ("min", "max") else "add"
    term = _without(value, element, combiner)
    if term is None or element in loads(term, *element.indices):
        return None
    return Update(combiner, term)


def _without(value: Expr, element: Load, combiner: str) -> Expr | None:
    if not isinstance(value, Call):
        return None
    if combiner == "add" and value.op == "fma":
        rest = _without(value.args[2], element, combiner)
        return (
            Call("mul", value.args[:2]) if value.args[2] is element else rest and Call("fma", (*value.args[:2], rest))
        )
    subtracts = combiner == "add" and value.op == "sub"
    if value.op != combiner and not subtracts:
        return None
    left, right = value.args
    if left is element:
        return Call("neg", (right,)) if subtracts else right
    if right is element and not subtracts:
        return left
    rest = _without(left, element, combiner)
    return None if rest is None else Call(value.op, (rest, right))
