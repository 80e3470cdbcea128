"""Checks a program before it is scheduled or compiled."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from edgec.analysis.conflicts import Touch, show_element, show_iteration, value_at
from edgec.analysis.coverage import undefined_read
from edgec.analysis.dependences import is_one_to_one
from edgec.analysis.exact import is_affine, repeated_value
from edgec.analysis.form import check_form
from edgec.analysis.lanes import lane_conflict
from edgec.analysis.sites import Access, Context, Site, from_data, sites, walk
from edgec.analysis.witness import counterexample
from edgec.errors import ProgramError
from edgec.ir.expr import FALSE, Buffer, Expr, Var, call, conjoin
from edgec.ir.sizes import Size
from edgec.ir.stmt import Block, Loop, PrimFunc, Region, Stmt, Store
from edgec.ir.visit import children, own_expressions


def validate(program: PrimFunc) -> None:
    """Raises `ProgramError` unless the program is well formed and its result is defined.

    What depends on data is left to the checks in the generated code.
    """
    try:
        check_form(program)
        for stmt, context, _ in walk(program.body, Context()):
            _check_bounds(stmt, context)
            if isinstance(stmt, Block):
                _check_bindings(stmt, context)
                _check_declared_regions(stmt, context)
            elif isinstance(stmt, Loop):
                _check_kind(stmt, context)
        _check_coverage(program)
    except ProgramError as error:
        raise ProgramError(f"in {program.name}, {error}") from None


def _between(low: Expr | Size, value: Expr, stop: Expr | Size) -> Expr:
    return conjoin([call("le", low, value), call("lt", value, stop)])


def _is_static(expr: Expr, context: Context) -> bool:
    return not expr.reads_memory and expr.variables.isdisjoint(from_data(context.levels))


def _at(point: dict[Var, int]) -> str:
    return f" at {show_iteration(point)}" if point else ""


def _check_bounds(stmt: Stmt, context: Context) -> None:
    checked = [
        (access, context) for access in context.reads(own_expressions(stmt)[: 1 if isinstance(stmt, Block) else None])
    ]
    if isinstance(stmt, Block):
        inside = context.enter(stmt, stmt.body)
        checked += [(access, inside) for access in context.reads(it.binding for it in stmt.iterators)]
    elif isinstance(stmt, Store):
        checked.append((Access(stmt.buffer, tuple(map(context.flatten, stmt.indices)), True), context))
    for access, around in checked:
        buffer = access.buffer
        axes = zip(access.indices, buffer.shape, strict=True)
        claim = conjoin(_between(0, index, size) for index, size in axes if _is_static(index, around))
        if (point := counterexample(around, claim, access.conditions)) is None:
            continue
        who = f"block {around.blocks[-1].name}" if around.blocks else "a loop bound or a condition"
        if point == "undecided":
            raise ProgramError(
                f"{who} has an index into {buffer.name} that is not affine, and cannot be shown to lie within "
                f"its shape {buffer.shape}. Clamp it with min and max."
            )
        raise ProgramError(
            f"{who} {'writes' if access.writes else 'reads'} {show_element(access, point)}{_at(point)}, outside its "
            f"shape {buffer.shape}. Narrow the loop, or guard the access with a condition on its indices."
        )


def _check_bindings(block: Block, context: Context) -> None:
    inside = context.enter(block, block.body)
    for iterator in block.iterators:
        value = inside.values[iterator.var]
        if _is_static(value, inside):
            point = counterexample(inside, _between(iterator.start, value, iterator.stop))
            if isinstance(point, dict):
                raise ProgramError(
                    f"block {block.name} binds {iterator.var.name} to {value_at(value, point)}{_at(point)}, outside "
                    f"its range({iterator.start}, {iterator.stop}). Widen the range, or add a predicate with T.where."
                )
    if block.init is None or context.blocks or not all(_is_static(v, inside) for v in inside.values.values()):
        return
    spatial = [inside.values[it.var] for it in block.iterators if it.kind == "spatial"]
    first = context.enter(block, block.init)
    if not is_one_to_one(inside, list(inside.values.values())) and not inside.control:
        is_exact = is_affine(inside, [*inside.conditions, *(call("le", v, 0) for v in inside.values.values())])
        pair = repeated_value(inside, list(inside.values.values()))
        if pair and is_exact and is_one_to_one(first, spatial) and counterexample(first, FALSE):
            raise ProgramError(
                f"block {block.name} has the same iterators{_at(pair[0])} and{_at(pair[1])}, so its reduction would "
                "take that term twice. Bind a reducing iterator to each loop that it reduces over."
            )


def _check_declared_regions(block: Block, context: Context) -> None:
    if block.reads is None and block.writes is None:
        return
    inside = context.enter(block, block.body)
    for site in (site for part in children(block) for site in sites(part, context.enter(block, part))):
        for access in site.accesses:
            if site.context.allocations.get(access.buffer) != context.allocations.get(access.buffer):
                continue
            declared = block.writes if access.writes else block.reads
            if declared is not None:
                # A reduction may leave its own result out of what it reads.
                updated = block.writes or () if block.init is not None and not access.writes else ()
                _check_declared(block, site, access, [*declared, *updated], inside)


def _check_declared(block: Block, site: Site, access: Access, declared: Sequence[Region], inside: Context) -> None:
    options: list[Expr] = []
    for region in declared:
        if region.buffer is access.buffer:
            axes = zip(access.indices, region.ranges, strict=True)
            tests = (_between(inside.flatten(low), index, inside.flatten(stop)) for index, (low, stop) in axes)
            options.append(conjoin(test for test in tests if _is_static(test, site.context)))
    claim = functools.reduce(lambda left, right: call("or", left, right), options) if options else FALSE
    point = counterexample(site.context, claim, access.conditions)
    if isinstance(point, dict):
        verb = "writes" if access.writes else "reads"
        raise ProgramError(
            f"block {block.name} {verb} {show_element(access, point)}{_at(point)}, which its T.{verb} leaves out. "
            f"Widen the region, or drop T.{verb} to have it worked out."
        )


def _check_kind(loop: Loop, context: Context) -> None:
    if loop.kind in ("parallel", "vectorized") and (conflict := lane_conflict(loop, context)):
        raise ProgramError(f"loop {loop.var.name} cannot be {loop.kind}: {conflict}. Make it a plain loop.")


def _check_coverage(program: PrimFunc) -> None:
    found = sites(program.body, Context())
    read: dict[Buffer, list[Site]] = {}
    for site in found:
        for access in site.reads:
            read.setdefault(access.buffer, []).append(site)
    for buffer, readers in read.items():
        if buffer in program.params:
            # The caller's values may be read, except by a reduction whose init was meant to replace them.
            inits = [s.block for s in found if s.store.buffer is buffer and s.context.starts is not None]
            readers = [site for site in readers if site.context.starts is None and site.block in inits]
        if readers and (touch := undefined_read(found, buffer, readers)):
            raise ProgramError(_uncovered(touch, found))


def _uncovered(touch: Touch, found: Sequence[Site]) -> str:
    writers = [site for site in found if site.store.buffer is touch.access.buffer]
    problem = f"{touch.element} is {touch.describe()} before anything has written it."
    if any(site.block is touch.site.block and site.context.starts is not None for site in writers):
        return f"{problem} The init runs where every reducing iterator is at its start: make that the first step."
    if not writers:
        return f"{problem} Fill {touch.access.buffer.name} first: a new buffer's contents are undefined."
    return f"{problem} Have block {writers[0].block.name} cover every element that is read, and run it first."
