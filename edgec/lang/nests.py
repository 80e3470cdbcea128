"""Turns a graph of stages into a program: a perfect loop nest around one block for each stage."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from edgec.errors import ProgramError
from edgec.ir.expr import ZERO, Buffer, Const, Expr, Load, Var
from edgec.ir.stmt import Allocate, Block, Iterator, Loop, PrimFunc, Stmt, Store, allocate, seq
from edgec.ir.visit import loads, map_children, map_expressions, rewrite, statements, substitute_in
from edgec.lang.names import UniqueNames
from edgec.lang.stages import AxisVar, Formula, Procedure, Recurrence, Stage, free_axes, in_dependency_order


def program_of(arguments: Sequence[Stage], name: str) -> PrimFunc:
    builder = _Builder()
    for stage in arguments:
        if stage in builder.buffers:
            raise ProgramError(f"{stage.name} is in the list of arguments twice. Copy it with te.compute.")
        builder.buffer(stage)
    nests = []
    placed: set[Recurrence | Procedure] = set()
    for stage in in_dependency_order(arguments):
        if isinstance(stage.definition, Formula):
            nests.append(builder.nest(stage, builder.buffer(stage)))
        elif isinstance(stage.definition, Recurrence | Procedure):
            if (whole := stage.definition) not in placed:
                placed.add(whole)
                nests.append(builder.scan(whole) if isinstance(whole, Recurrence) else builder.procedure(whole))
        elif stage.data is None and stage not in arguments:
            raise ProgramError(f"the placeholder {stage.name} is read but is not an argument. Add it to the list.")
    if not nests:
        raise ProgramError("the arguments hold no computed tensor. List the outputs as well as the inputs.")
    buffers = list(builder.buffers.values())
    given, others = buffers[: len(arguments)], buffers[len(arguments) :]
    return PrimFunc(
        name,
        (*given, *(buffer for buffer in others if buffer.scope == "constant")),
        allocate((buffer for buffer in others if buffer.scope != "constant"), seq(nests)),
        {buffer.name: stage.data for stage, buffer in builder.buffers.items() if stage.data is not None},
    )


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
        nest = Loop(iterator.binding, ZERO, Const(iterator.stop), nest)
    return nest


class _Builder:
    def __init__(self) -> None:
        self.buffers: dict[Stage, Buffer] = {}
        self._states: dict[Stage, Buffer] = {}
        self._names = UniqueNames()

    def buffer(self, stage: Stage) -> Buffer:
        if stage in self._states:
            return self._states[stage]
        if stage not in self.buffers:
            self.buffers[stage] = Buffer(
                self._names.claim(stage.name), stage.shape, stage.dtype, stage.scope, stage.bounds, stage.bits
            )
        return self.buffers[stage]

    def nest(self, stage: Stage, target: Buffer, name: str | None = None, step: Iterator | None = None) -> Stmt:
        """With `step`, the first axis is bound to a loop that the caller puts around the nest."""
        formula = stage.definition
        assert isinstance(formula, Formula)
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
            init = Store(target, element, rewrite(reduction.init, adopt))
            value = reduction.combine(Load(target, element), value)
        block = Block(name or target.name, tuple(iterators), Store(target, element, value), init)
        return _in_loops(block, iterators[bool(step) :])

    def scan(self, scan: Recurrence) -> Stmt:
        results = [self.buffer(result) for result in scan.results]
        outside = self._states
        nests = [
            self.nest(init, result, self._names.claim(f"{result.name}_init"))
            for init, result in zip(scan.inits, results, strict=True)
        ]
        self._states = dict(zip((*scan.states, *scan.updates), results * 2, strict=True))
        time = Var("t")
        step = Iterator(time, scan.inits[0].shape[0], results[0].shape[0], "spatial", time)
        cell = seq(self.nest(stage, self.buffer(stage), step=step) for stage in scan.cell)
        self._states = outside
        return seq([*nests, Loop(time, Const(step.start), Const(step.stop), cell)])

    def procedure(self, procedure: Procedure) -> Stmt:
        """Its statements on this program's buffers, under names that are free here."""
        own = {param: self.buffer(stage) for param, stage in (procedure.arguments | procedure.results).items()}
        for stmt in statements(procedure.body):
            if isinstance(stmt, Allocate):
                own.update({buffer: replace(buffer, name=self._names.claim(buffer.name)) for buffer in stmt.buffers})

        def read(node: Expr) -> Expr:
            return Load(own[node.buffer], node.args) if isinstance(node, Load) else node

        def adopt(stmt: Stmt) -> Stmt:
            match stmt := map_children(stmt, adopt):
                case Store():
                    return replace(stmt, buffer=own[stmt.buffer])
                case Allocate():
                    return replace(stmt, buffers=tuple(own[buffer] for buffer in stmt.buffers))
                case Block():
                    return replace(stmt, name=self._names.claim(stmt.name), reads=None, writes=None)
            return stmt

        return map_expressions(adopt(procedure.body), lambda expr: rewrite(expr, read))
