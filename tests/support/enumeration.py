"""Decides questions of order by running through every iteration of a small affine program."""

import itertools
from collections import defaultdict
from dataclasses import dataclass

from edgec.ir.expr import Call, Load
from edgec.ir.interpreter import evaluate
from edgec.ir.stmt import Block, If, Loop, Store
from edgec.ir.visit import children, loads


@dataclass(frozen=True)
class Event:
    """One execution of a store."""

    block: str
    point: tuple  # the values of its loops
    touches: tuple  # (element, writes, combiner)


def _combiner(store):
    """Random programs write an update as `element op other`, on integers."""
    element, value = Load(store.buffer, store.indices), store.value
    if not (isinstance(value, Call) and value.op in ("add", "sub", "max") and element in value.args):
        return None
    other = value.args[value.args[0] is element]
    if element in loads(other) or (value.op == "sub" and value.args[0] is not element):
        return None
    return "max" if value.op == "max" else "add"


def events(stmt, values=None, point=(), block=None):
    values = values or {}

    def value(expr):
        return int(evaluate(expr, values, {}))

    match stmt:
        case Store():
            own, combiner = Load(stmt.buffer, stmt.indices), _combiner(stmt)
            accesses = [*((load, False) for load in loads(stmt.value)), (own, True)]
            touches = [
                ((a.buffer, *map(value, a.indices)), writes, combiner if a is own else None) for a, writes in accesses
            ]
            yield Event(block, point, tuple(touches))
        case Loop():
            for step in range(value(stmt.start), value(stmt.stop)):
                yield from events(stmt.body, {**values, stmt.var: step}, (*point, step), block)
        case If():
            if value(stmt.condition):
                yield from events(stmt.then, values, point, block)
        case Block():
            if value(stmt.predicate):
                yield from events(stmt.body, {it.var: value(it.binding) for it in stmt.iterators}, point, stmt.name)
        case _:
            for child in children(stmt):
                yield from events(child, values, point, block)


def dependent_pairs(program, reassociate):
    """Events in program order that touch one element, which at least one of them writes."""
    by_element = defaultdict(list)
    for event in events(program.body):
        for element, writes, combiner in event.touches:
            by_element[element].append((event, writes, combiner))
    for touches in by_element.values():
        for (first, wrote, left), (second, writes, right) in itertools.combinations(touches, 2):
            if first is not second and (wrote or writes) and not (reassociate and left and left == right):
                yield first, second


def keeps_order(program, time):
    """`time` gives an event's place in the new order. Events with one time keep the order that they had."""
    return all(time(first) <= time(second) for first, second in dependent_pairs(program, reassociate=True))


def is_independent(program, depth):
    """Whether no dependence is carried by the loop at a depth of a perfect nest."""
    pairs = dependent_pairs(program, reassociate=False)
    return not any(a.point[:depth] == b.point[:depth] and a.point[depth] != b.point[depth] for a, b in pairs)
