"""Prefetches what a later iteration of a loop will read."""

from __future__ import annotations

from dataclasses import replace

from edgec.codegen.affine import Affine, Frame
from edgec.codegen.expressions import Evaluator
from edgec.ir.flatten import loop_range
from edgec.ir.linear import Linear
from edgec.ir.simplify import flat_index
from edgec.ir.stmt import Loop, Stmt
from edgec.ir.visit import buffers_read, loads, map_children, own_expressions, statements
from edgec.vector_ir.nodes import Value

_PREFIX, _LINE, _MOST_LINES = "prefetch.", 64, 8


def name_prefetches(stmt: Stmt) -> Stmt:
    """A schedule names the buffer by its place among those that the loop reads; lowering may change that order."""
    if isinstance(stmt, Loop) and any(key.startswith(_PREFIX) for key in stmt.annotations):
        names = {f"{_PREFIX}{k}": f"{_PREFIX}{buffer.name}" for k, buffer in enumerate(buffers_read(stmt.body))}
        stmt = replace(stmt, annotations={names.get(key, key): value for key, value in stmt.annotations.items()})
    return map_children(stmt, name_prefetches)


def prefetch(evaluator: Evaluator, loop: Loop, frame: Frame) -> None:
    """A prefetch never faults, so it may point past the buffer."""
    distances = {key[len(_PREFIX) :]: int(value) for key, value in loop.annotations.items() if key.startswith(_PREFIX)}
    if not distances or frame.count > 1:
        return
    ranges = {var: value.bounds() for var, value in frame.values.items()}
    for inner in statements(loop.body):
        if isinstance(inner, Loop):
            ranges[inner.var] = loop_range(inner, ranges)
    now, pointers = frame.values[loop.var], dict[Value, None]()
    for load in loads(*(expr for stmt in statements(loop.body) for expr in own_expressions(stmt))):
        form, buffer = flat_index(load), load.buffer
        if buffer.name not in distances or buffer not in evaluator.memory.pointers or form.expr().reads_memory:
            continue
        outer = Linear({atom: scale for atom, scale in form.terms.items() if atom.variables <= frame.values.keys()})
        low, high = form.plus(outer, -1).bounds(ranges)
        base = evaluator.affine(
            outer.expr(), frame.bind(loop.var, Affine(now.terms, now.offset + distances[buffer.name]))
        )
        if base is not None and evaluator.memory.is_packed(buffer):
            fields = 8 // buffer.bits
            base, low, high = evaluator.indices.quotient(base, fields), low // fields, high // fields
        if base is not None:
            for offset in range(low, high + 1, _LINE // buffer.dtype.nbytes())[:_MOST_LINES]:
                pointers[evaluator.memory.pointer(buffer, base.terms, base.offset + offset)] = None
    for pointer in pointers:
        evaluator.function.add(Value("prefetch", pointer.dtype, 0, (pointer,)))
