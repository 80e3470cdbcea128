"""Turns a graph of stages into a program: a perfect loop nest around one block for each stage."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import fields, replace

from edgec.errors import ProgramError
from edgec.ir.expr import ZERO, Buffer, Expr, Load, Parameter, Var, as_expr, call, cast, conjoin
from edgec.ir.sizes import Size, least
from edgec.ir.specializing import sizes_of
from edgec.ir.stmt import Allocate, Block, If, Iterator, Loop, PrimFunc, Stmt, Store, allocate, seq
from edgec.ir.visit import (
    allocated,
    buffers_read,
    loads,
    map_buffers,
    map_children,
    map_expressions,
    rewrite,
    substitute_in,
    with_fresh_variables,
)
from edgec.lang.names import UniqueNames
from edgec.lang.stages import AxisVar, Formula, Procedure, Recurrence, Stage, free_axes, in_dependency_order


def program_of(arguments: Sequence[Stage], name: str) -> PrimFunc:
    builder = _Builder()
    for stage in arguments:
        if stage in builder.buffers:
            raise ProgramError(f"{stage.name} is in the list of arguments twice. Copy it with te.compute.")
        builder.buffer(stage)
    body = builder.program(arguments)
    given, others = (
        list(builder.buffers.values())[part] for part in (slice(len(arguments)), slice(len(arguments), None))
    )
    local = [buffer for buffer in others if buffer.scope != "constant" and not buffer.by_value]
    constants = {buffer.name: stage.data for stage, buffer in builder.buffers.items() if stage.data is not None}
    params = (*given, *(buffer for buffer in others if buffer.scope == "constant"))
    body = allocate(local, body)
    if tests := [call("lt", 0, extent) for extent in builder.may_be_empty]:
        # An init runs with its block's first term, so a sum of no terms needs a program of its own.
        rest = {buffer: replace(buffer, name=builder.names.claim(f"{buffer.name}_empty")) for buffer in local}
        body = If(conjoin(tests), body, map_buffers(allocate(local, builder.program(arguments, empty=True)), rest))
    return _with_scalars_as_sizes(PrimFunc(name, params, body, constants))


def _with_scalars_as_sizes(program: PrimFunc) -> PrimFunc:
    """An integer scalar that a shape uses is that size everywhere."""
    sizes = {size.name: Parameter(size) for size in sizes_of(program)}
    scalars = [buffer for buffer in buffers_read(program.body) if buffer.by_value]
    for scalar in scalars:
        if scalar.name not in sizes and scalar not in program.params:
            raise ProgramError(f"the scalar {scalar.name} is read but is not an argument. Add it to the list.")
    same: dict[Expr, Expr] = {
        Load(each, ()): cast(sizes[each.name], each.dtype) for each in scalars if each.name in sizes
    }
    body = map_expressions(program.body, lambda expr: rewrite(expr, lambda x: same.get(x, x))) if same else program.body
    return replace(program, body=body)


def joint_reduction(
    name: str, firsts: Sequence[Expr], step: Callable[[Sequence[Expr]], Sequence[Expr]], axes: Sequence[AxisVar]
) -> list[Expr]:
    """Elements of stages that start as `firsts`, and that `step` advances together at each point of the axes."""
    free = free_axes([*firsts, *step(firsts)], axes)
    results = [Buffer(name, tuple(axis.extent for axis in free), first.dtype) for first in firsts]
    values, held = (
        step([Load(each, free) for each in results]),
        [Buffer("next", (), x.dtype, "register") for x in firsts],
    )
    stores = [Store(each, (), value) for each, value in zip(held, values, strict=True)]
    stores += [Store(result, free, Load(each, ())) for result, each in zip(results, held, strict=True)]
    init = seq(Store(result, free, first) for result, first in zip(results, firsts, strict=True))
    renamed: dict[Var, Var] = {axis: Var(f"v{axis.name}") for axis in (*free, *axes)}
    iterators = tuple(_iterator(axis, renamed[axis], axis not in free) for axis in (*free, *axes))
    body = Block(
        name, iterators, substitute_in(Allocate(tuple(held), seq(stores)), renamed), substitute_in(init, renamed)
    )
    read = {x.buffer: x.buffer for x in loads(*firsts, *values) if isinstance(x.buffer, Stage)}
    procedure = Procedure(_in_loops(body, iterators), dict(read.items()))
    procedure.results = {each: Stage(name, each.shape, each.dtype, definition=procedure) for each in results}
    return [Load(stage, free) for stage in procedure.results.values()]


def _iterator(axis: AxisVar, var: Var, reduces: bool) -> Iterator:
    return Iterator(var, 0, axis.extent, "reduce" if reduces else "spatial", Var(axis.name))


def _in_loops(nest: Stmt, iterators: Sequence[Iterator]) -> Stmt:
    for iterator in reversed(iterators):
        assert isinstance(iterator.binding, Var)
        nest = Loop(iterator.binding, ZERO, as_expr(iterator.stop), nest)
    return nest


class _Builder:
    def __init__(self) -> None:
        self.buffers: dict[Stage, Buffer] = {}
        self._states: dict[Stage, Buffer] = {}
        self.names = UniqueNames()
        self.may_be_empty: dict[Size, None] = {}  # the extents of reducing axes
        self._empty = False

    def program(self, arguments: Sequence[Stage], empty: bool = False) -> Stmt:
        """With `empty`, it is for when one of `may_be_empty` is 0, and its blocks have other names."""
        self._empty, nests = empty, []
        placed: set[Recurrence | Procedure] = set()
        for stage in in_dependency_order(arguments):
            if isinstance(stage.definition, Formula):
                nests.append(self.nest(stage, self.buffer(stage)))
            elif isinstance(stage.definition, Recurrence | Procedure):
                if (whole := stage.definition) not in placed:
                    placed.add(whole)
                    nests.append(self.scan(whole) if isinstance(whole, Recurrence) else self.procedure(whole))
            elif stage.data is None and stage not in arguments and not stage.by_value:
                raise ProgramError(f"the placeholder {stage.name} is read but is not an argument. Add it to the list.")
        if not nests:
            raise ProgramError("the arguments hold no computed tensor. List the outputs as well as the inputs.")
        return seq(nests)

    def buffer(self, stage: Stage) -> Buffer:
        if stage in self._states:
            return self._states[stage]
        if stage not in self.buffers:
            traits = {each.name: getattr(stage, each.name) for each in fields(Buffer)}
            self.buffers[stage] = Buffer(**{**traits, "name": self.names.claim(stage.name)})
        return self.buffers[stage]

    def nest(self, stage: Stage, target: Buffer, name: str | None = None, step: Iterator | None = None) -> Stmt:
        """With `step`, the first axis is bound to a loop that the caller puts around the nest."""
        formula, name = stage.definition, name or target.name
        assert isinstance(formula, Formula)
        reduction = formula.reduction
        doubtful = [axis.extent for axis in (reduction.axes if reduction else ()) if least(axis.extent) <= 0]
        self.may_be_empty.update(dict.fromkeys(doubtful))
        if not self._empty:
            return self._nest(formula, target, name, step)
        parts = [formula]
        if reduction and doubtful:
            parts = [Formula(formula.axes, reduction.init), *[formula] * (len(self.may_be_empty) > 1)]
        names = (self.names.claim(f"{name}_empty") for _ in parts)
        return seq(self._nest(part, target, next(names), step, starts=not doubtful) for part in parts)

    def _nest(self, formula: Formula, target: Buffer, name: str, step: Iterator | None, starts: bool = True) -> Stmt:
        reduction = formula.reduction
        axes = formula.axes + (reduction.axes if reduction else ())
        iterators = [_iterator(axis, Var(f"v{axis.name}"), n >= len(formula.axes)) for n, axis in enumerate(axes)]
        if step:
            iterators[0] = Iterator(iterators[0].var, step.start, step.stop, "spatial", step.var)
        renamed: dict[Expr, Expr] = {axis: iterator.var for axis, iterator in zip(axes, iterators, strict=True)}

        def adopt(node: Expr) -> Expr:
            if isinstance(node, Load) and isinstance(node.buffer, Stage):
                return Load(self.buffer(node.buffer), node.args)
            return renamed.get(node, node)

        element = tuple(renamed[axis] for axis in formula.axes)
        value, init = rewrite(formula.body, adopt), None
        if reduction:
            init = Store(target, element, rewrite(reduction.init, adopt)) if starts else None
            value = reduction.combine(Load(target, element), value)
        block = Block(name, tuple(iterators), Store(target, element, value), init)
        return _in_loops(block, iterators[bool(step) :])

    def scan(self, scan: Recurrence) -> Stmt:
        results = [self.buffer(result) for result in scan.results]
        outside = self._states
        nests = [
            self.nest(init, result, self.names.claim(f"{result.name}_init"))
            for init, result in zip(scan.inits, results, strict=True)
        ]
        self._states = dict(zip((*scan.states, *scan.updates), results * 2, strict=True))
        time = Var("t")
        step = Iterator(time, scan.inits[0].shape[0], results[0].shape[0], "spatial", time)
        cell = seq(self.nest(stage, self.buffer(stage), step=step) for stage in scan.cell)
        self._states = outside
        return seq([*nests, Loop(time, as_expr(step.start), as_expr(step.stop), cell)])

    def procedure(self, procedure: Procedure) -> Stmt:
        """Its statements on this program's buffers, under names that are free here."""
        own = {param: self.buffer(stage) for param, stage in (procedure.arguments | procedure.results).items()}
        own |= {buffer: replace(buffer, name=self.names.claim(buffer.name)) for buffer in allocated(procedure.body)}

        def renamed(stmt: Stmt) -> Stmt:
            stmt = map_children(stmt, renamed)
            return replace(stmt, name=self.names.claim(stmt.name)) if isinstance(stmt, Block) else stmt

        body = renamed(map_buffers(procedure.body, own))
        return with_fresh_variables(body) if self._empty else body
