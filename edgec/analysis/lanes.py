"""The dependences that vector code can carry from lane to lane: sums, running sums, and the search for an extreme."""

from __future__ import annotations

from typing import NamedTuple

from edgec.analysis.conflicts import Conflict
from edgec.analysis.dependences import carried_conflict, unproved_independent
from edgec.analysis.exact import carried_dependence
from edgec.analysis.sites import Context, sites
from edgec.analysis.updates import Update, folded_into
from edgec.ir.expr import Buffer, Call, Expr, Load
from edgec.ir.flatten import flatten
from edgec.ir.simplify import flat_index
from edgec.ir.stmt import Allocate, If, Loop, Seq, Stmt, Store
from edgec.ir.visit import accesses, buffers_read, buffers_written, loads, own_expressions, statements, substitute

# Annotations of loops.
REDUCES = "reduces"  # a vectorized one may carry these dependences
LANES = "lanes"  # how many iterations of a vectorized or a parallel one run at once
COPIES = "copies"  # how many iterations the body of a plain one holds


class Scan(NamedTuple):
    """`store` joins a term to `previous`, which is what it stored in the iteration before."""

    store: Store
    previous: Load
    update: Update


class Search(NamedTuple):
    """`if best < x: best = x`, or with `>`, and perhaps further stores, of which `place` rises with the loop."""

    test: If
    best: Load
    place: Load | None
    kept: list[Load]


def top_level(loop: Loop) -> tuple[Stmt, ...]:
    body = loop.body.body if isinstance(loop.body, Allocate) else loop.body
    return body.stmts if isinstance(body, Seq) else (body,)


def _is_fixed(element: Load, loop: Loop) -> bool:
    is_private = any(element.buffer in stmt.buffers for stmt in statements(loop) if isinstance(stmt, Allocate))
    return not is_private and not any(at.reads_memory or loop.var in at.variables for at in element.indices)


def scans(loop: Loop) -> list[Scan]:
    """In a loop without blocks. Only the statements after a scan may read it, and only its latest value."""
    found, parts = [], top_level(loop)
    for position, store in enumerate(parts):
        if not isinstance(store, Store) or any(index.reads_memory for index in store.indices):
            continue
        buffer, element, later = store.buffer, Load(store.buffer, store.indices), Seq(parts[position + 1 :])
        own = [load for load in loads(store.value) if load.buffer is buffer]
        if len(own) != 1 or accesses(Seq(parts[:position]), buffer) or buffer in buffers_written(later):
            continue
        readers, (previous,) = accesses(later, buffer), own
        if previous is element:
            is_running = bool(readers) and _is_fixed(element, loop)
        else:
            step = flat_index(element).terms.get(loop.var, 0)
            before = substitute(element, {loop.var: loop.var - 1})
            assert isinstance(before, Load)
            is_running = bool(step) and flat_index(before) == flat_index(previous)
            is_running &= all(atom is loop.var or loop.var not in atom.variables for atom in flat_index(element).terms)
        if is_running and set(readers) <= {element} and (update := folded_into(store.value, previous)):
            found.append(Scan(store, previous, update))
    return found


def searches(loop: Loop) -> list[Search]:
    """In a loop without blocks."""
    found = []
    for test in top_level(loop):
        if not (isinstance(test, If) and isinstance(test.condition, Call) and test.condition.op == "lt"):
            continue
        parts = test.then.stmts if isinstance(test.then, Seq) else (test.then,)
        values: dict[Load, Expr] = {Load(s.buffer, s.indices): s.value for s in parts if isinstance(s, Store)}
        buffers: set[Buffer] = {element.buffer for element in values}
        others = [part for part in top_level(loop) if part is not test]
        best = [each for each, value in values.items() if {each, value} == set(test.condition.args)]
        place = [element for element, value in values.items() if _rises(value, loop)]
        if (
            best
            and (place or len(values) == 1)
            and test.otherwise is None
            and len(buffers) == len(parts)
            and all(_is_fixed(element, loop) for element in values)
            and buffers.isdisjoint(load.buffer for part in parts for load in loads(*own_expressions(part)))
            and buffers.isdisjoint([*buffers_read(Seq(tuple(others))), *buffers_written(Seq(tuple(others)))])
        ):
            found.append(Search(test, best[0], place[0] if place else None, list(values)))
    return found


def _rises(value: Expr, loop: Loop) -> bool:
    while isinstance(value, Call) and value.op == "cast" and value.dtype.is_integer and value.dtype.bits >= 32:
        value = value.args[0]
    return value is loop.var


def lane_conflict(loop: Loop, context: Context) -> Conflict | None:
    """What forbids running a loop's iterations at once, as its kind and its annotations say."""
    if not loop.annotations.get(REDUCES) or loop.kind == "parallel":
        return carried_conflict(loop, context)
    found, depth, plain = sites(loop, context), len(context.levels), flatten(loop, context.ranges)
    assert isinstance(plain, Loop)
    # A float sum may be reordered only where a block declares it.
    declared = {site.store.buffer for site in found if site.write.combiner or not site.store.buffer.dtype.is_float}
    carried = {scan.store.buffer for scan in scans(plain)} & declared
    carried |= {element.buffer for search in searches(plain) for element in search.kept}
    if not (doubtful := [buffer for buffer in unproved_independent(found, depth, loop.var) if buffer not in carried]):
        return None
    touches = [access for site in found for access in site.accesses if access.buffer in doubtful]
    if all(access.combiner for access in touches) and len({(a.buffer, a.combiner) for a in touches}) == len(doubtful):
        return None
    return carried_dependence(found, depth, doubtful, reassociate=True)
