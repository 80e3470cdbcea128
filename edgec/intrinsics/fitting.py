"""Whether a loop nest is what an intrinsic computes. `tensorize` and the code generator both ask here."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from edgec.errors import ScheduleError
from edgec.intrinsics.record import Intrinsic, Parameter, Pattern
from edgec.ir.expr import TRUE, Buffer, Call, Const, Expr, Load, Var, conjuncts
from edgec.ir.flatten import perfect_nest
from edgec.ir.interpreter import evaluate
from edgec.ir.linear import Linear, bounds, linearize
from edgec.ir.simplify import flat_index
from edgec.ir.sizes import Symbolic
from edgec.ir.stmt import Allocate, If, Loop, Stmt, Store
from edgec.ir.visit import buffers_written, loads, own_expressions, statements

_COMMUTATIVE = frozenset({"add", "mul", "and", "or", "xor", "min", "max"})


def bind_operands(pattern: Pattern, store: Store) -> Iterator[tuple[Expr, ...]]:
    """Each way in which the store's value is the pattern's, as the expressions that stand for its inputs."""

    def match(want: Expr, got: Expr, found: dict[Expr, Expr]) -> Iterator[dict[Expr, Expr]]:
        if want.dtype != got.dtype:
            return
        if want is pattern.output:
            if got is Load(store.buffer, store.indices):
                yield found
        elif isinstance(want, Load):
            independent = all(load.buffer is not store.buffer for load in loads(got))
            if found.get(want, got) is got and independent and _keeps_within(got, want.buffer):
                yield {**found, want: got}
        elif isinstance(want, Call) and isinstance(got, Call) and want.op == got.op:
            for args in (got.args, got.args[::-1])[: 2 if want.op in _COMMUTATIVE else 1]:
                partial = [found]
                for pair in zip(want.args, args, strict=True):
                    partial = [more for some in partial for more in match(*pair, some)]
                yield from partial
        elif want is got:
            yield found

    for found in match(pattern.store.value, store.value, {}):
        yield tuple(found[load] for load in pattern.inputs)


def _keeps_within(value: Expr, operand: Buffer) -> bool:
    if operand.bounds is None or not value.dtype.is_integer:
        return True
    low, high = bounds(value, {})
    return operand.bounds[0] <= low and high <= operand.bounds[1]


@dataclass(frozen=True)
class Fit:
    """A nest without blocks, seen as an intrinsic's pattern."""

    loops: tuple[Loop, ...]  # for each of the pattern's variables
    guard: Expr
    store: Store
    inputs: tuple[Expr, ...]


def fit(intrinsic: Intrinsic, nest: Stmt) -> Fit:
    """Raises ScheduleError, saying what differs."""
    pattern, refusal = intrinsic.pattern, f"cannot use intrinsic {intrinsic.name}"
    loops, inner = perfect_nest(nest)
    guard: Expr = TRUE
    if isinstance(inner, If) and inner.otherwise is None:
        guard, inner = inner.condition, inner.then
    if not isinstance(inner, Store):
        raise ScheduleError(
            f"{refusal}: the loops must hold one statement, with no init; use decompose_reduction first"
        )
    extents = tuple(loop.extent for loop in loops)
    if extents != pattern.extents:
        raise ScheduleError(
            f"{refusal}: it covers loops of extents {pattern.extents}, and these have {extents}; split and reorder them"
        )
    own = {loop.var: var for loop, var in zip(loops, pattern.variables, strict=True)}

    def varies_with(expr: Expr) -> set[Var]:
        return {own[var] for var in expr.variables if var in own}

    spatial = {var for var, extent in zip(pattern.variables, extents, strict=True) if extent != 1}
    reason = f"it computes {pattern.store.value!r} in {pattern.store.value.dtype}, which is not this expression"
    for inputs in bind_operands(pattern, inner):
        reason = "its operands vary along other loops than these do; reorder the loops or choose another intrinsic"
        if varies_with(Load(inner.buffer, inner.indices)) == pattern.output.variables & spatial and all(
            varies_with(got) <= want.variables for want, got in zip(pattern.inputs, inputs, strict=True)
        ):
            _require_independent_results(refusal, loops, guard, inner)
            return Fit(tuple(loops), guard, inner, inputs)
    raise ScheduleError(f"{refusal}: {reason}")


def _require_independent_results(refusal: str, loops: Sequence[Loop], guard: Expr, store: Store) -> None:
    """An intrinsic reads everything first, and then writes each result once."""
    if any(load.buffer is store.buffer for load in loads(guard, *store.indices)):
        raise ScheduleError(f"{refusal}: a condition or an index reads {store.buffer.name}, which the loops write")
    element = Load(store.buffer, store.indices)
    spatial = [loop for loop in loops if loop.var in element.variables]
    ranges = {loop.var: range(evaluate(loop.start, {}), evaluate(loop.stop, {})) for loop in spatial}
    offsets = [_split(linearize(index), list(ranges))[0].expr() for index in store.indices]
    is_shared = any(offset.reads_memory for offset in offsets)
    # Where outer loops move the results against one another, the code generator compares their addresses.
    if not is_shared and all(offset.variables <= ranges.keys() for offset in offsets):
        points = [dict(zip(ranges, point, strict=True)) for point in itertools.product(*ranges.values())]
        places = [tuple(evaluate(offset, point) for offset in offsets) for point in points]
        is_shared = len(set(places)) < len(places)
    if is_shared:
        raise ScheduleError(f"{refusal}: two of its results may go to the same element of {store.buffer.name}")


def check_strides(intrinsic: Intrinsic, found: Fit) -> None:
    """An instruction's operand may be any permutation in registers, but in memory it must be contiguous."""
    pattern = intrinsic.pattern
    loop_of = dict(zip(pattern.variables, found.loops, strict=True))
    actual = (Load(found.store.buffer, found.store.indices), *found.inputs)
    for want, got in zip((pattern.output, *pattern.inputs), actual, strict=True):
        for load in (load for load in loads(got) if load.buffer.scope != "register"):
            for loop in (loop_of[var] for var in want.indices[-1].variables):
                if loop.var in load.variables and (step := flat_index(load).terms.get(loop.var)) != 1:
                    raise ScheduleError(
                        f"cannot use intrinsic {intrinsic.name}: {load.buffer.name} must be contiguous along loop "
                        f"{loop.var.name}, but its stride is {step or 'not constant'}; stage it with reindex"
                    )


@dataclass(frozen=True)
class Tile:
    """Where a routine finds an operand: its first element's offset, and a stride for each axis but the last."""

    buffer: Buffer
    origin: Expr
    strides: tuple[int, ...]


def routine_tiles(intrinsic: Intrinsic, nest: Stmt) -> list[Tile]:
    """The operands of a user's routine, in its order. Raises ScheduleError, saying what differs."""
    assert intrinsic.routine is not None
    loops = [stmt for stmt in statements(nest) if isinstance(stmt, Loop)]
    if any(loop.extent is None or loop.start is not Const(0) for loop in loops):
        raise ScheduleError(f"cannot use intrinsic {intrinsic.name}: the loops must run from 0 to a constant")
    if intrinsic.semantics is None:
        return _opaque_tiles(intrinsic.name, intrinsic.routine.parameters, nest, loops)
    found, pattern = fit(intrinsic, nest), intrinsic.pattern
    actual = dict(zip(pattern.inputs, found.inputs, strict=True))
    actual[pattern.output] = Load(found.store.buffer, found.store.indices)
    variables = dict(zip(pattern.variables, (loop.var for loop in found.loops), strict=True))
    by_buffer = {want.buffer: (want, got) for want, got in actual.items()}
    return [_strided_tile(intrinsic.name, *by_buffer[buffer], variables) for buffer in intrinsic.semantics.params]


def _split(form: Linear, inner: Sequence[Var]) -> tuple[Linear, Linear]:
    """The terms that vary with the inner variables, and the rest."""
    varying = Linear({atom: scale for atom, scale in form.terms.items() if not atom.variables.isdisjoint(inner)})
    return varying, form.plus(varying, -1)


def _strided_tile(name: str, want: Load, got: Expr, variables: dict[Var, Var]) -> Tile:
    cure = "stage it with reindex or change its layout"
    if not isinstance(got, Load):
        raise ScheduleError(f"cannot use intrinsic {name}: its operand {want.buffer.name} is not a plain load; {cure}")
    if got.buffer.bits:
        raise ScheduleError(
            f"cannot use intrinsic {name}: {got.buffer.name} is packed; unpack it in a stage of its own"
        )
    varying, origin = _split(flat_index(got), list(variables.values()))
    expected, strides = Linear(), []
    for axis, index in enumerate(want.indices):
        form = linearize(index)
        own = Linear(
            {variables.get(atom, atom) if isinstance(atom, Var) else atom: c for atom, c in form.terms.items()}
        )
        atom, scale = next(iter(own.terms.items()), (TRUE, 1))
        strides.append(1 if axis == len(want.indices) - 1 else varying.terms.get(atom, 0) // scale)
        expected = expected.plus(own, strides[-1])
        origin = origin.plus(Linear({}, form.constant), -strides[-1])
    if expected != varying:
        raise ScheduleError(
            f"cannot use intrinsic {name}: {got.buffer.name} is not laid out as its operand {want.buffer.name}, "
            f"whose last axis has a stride of 1; {cure}"
        )
    return Tile(got.buffer, origin.expr(), tuple(strides[:-1]))


def _opaque_tiles(name: str, parameters: Sequence[Parameter], nest: Stmt, loops: Sequence[Loop]) -> list[Tile]:
    _require_whole_sums(name, nest, loops)
    own = {buffer for stmt in statements(nest) if isinstance(stmt, Allocate) for buffer in stmt.buffers}
    accesses: dict[Buffer, list[Load]] = {}
    for stmt in statements(nest):
        found = loads(*own_expressions(stmt))
        for load in [Load(stmt.buffer, stmt.indices), *found] if isinstance(stmt, Store) else found:
            if load.buffer not in own:
                accesses.setdefault(load.buffer, []).append(load)
    written = [buffer for buffer in buffers_written(nest) if buffer not in own]
    queues = {True: written, False: [buffer for buffer in accesses if buffer not in written]}
    counts = {writes: sum((p.effect != "read") == writes for p in parameters) for writes in queues}
    if any(counts[writes] != len(queue) for writes, queue in queues.items()):
        raise ScheduleError(
            f"cannot use intrinsic {name}: it writes {counts[True]} buffers and only reads {counts[False]}, but the "
            f"loops write {len(queues[True])} and only read {len(queues[False])}"
        )
    buffers = [queues[parameter.effect != "read"].pop(0) for parameter in parameters]
    if all(stmt.value is not Const(0, stmt.value.dtype) for stmt in statements(nest) if isinstance(stmt, Store)):
        read = {load.buffer for stmt in statements(nest) for load in loads(*own_expressions(stmt))}
        for parameter, buffer in zip(parameters, buffers, strict=True):
            if parameter.effect == "write" and buffer in read:
                raise ScheduleError(f'cannot use intrinsic {name}: the loops also read {buffer.name}; declare "update"')
    return [_boxed_tile(name, p, accesses[buffer], loops) for p, buffer in zip(parameters, buffers, strict=True)]


def _require_whole_sums(name: str, nest: Stmt, loops: Sequence[Loop]) -> None:
    """One function cannot both clear the first tile of a sum and add to the others."""
    inner = {loop.var for loop in loops}
    for test in (test for stmt in statements(nest) if isinstance(stmt, If) for test in conjuncts(stmt.condition)):
        if isinstance(test, Call) and test.op == "eq" and not test.reads_memory and not test.variables <= inner:
            raise ScheduleError(
                f"cannot use intrinsic {name}: the loops hold an init, or another test for equality, that only some "
                "tiles meet; use decompose_reduction first"
            )


def _boxed_tile(name: str, parameter: Parameter, accesses: Sequence[Load], loops: Sequence[Loop]) -> Tile:
    buffer, ranges = accesses[0].buffer, {loop.var: (0, (loop.extent or 1) - 1) for loop in loops}
    origin, axes = Linear(), []
    if any(isinstance(stride, Symbolic) for stride in buffer.strides):
        raise ScheduleError(
            f"cannot use intrinsic {name}: the run chooses the strides of {buffer.name}; stage it with reindex"
        )
    for axis, stride in enumerate(map(int, buffer.strides)):
        parts = [_split(linearize(access.indices[axis]), list(ranges)) for access in accesses]
        if any(
            rest.terms != parts[0][1].terms
            or any(not atom.variables <= ranges.keys() or atom.reads_memory for atom in varying.terms)
            for varying, rest in parts
        ):
            raise ScheduleError(f"cannot use intrinsic {name}: the loops do not touch one box of {buffer.name}")
        spans = [varying.plus(Linear({}, rest.constant)).bounds(ranges) for varying, rest in parts]
        low, high = min(low for low, _ in spans), max(high for _, high in spans)
        origin = origin.plus(Linear(parts[0][1].terms, low), stride)
        if high > low:
            axes.append((high - low + 1, stride))
    shape = tuple(extent for extent, _ in axes)
    if buffer.bits or (shape, buffer.dtype) != (tuple(n for n in parameter.shape if n > 1), parameter.dtype):
        raise ScheduleError(
            f"cannot use intrinsic {name}: it takes {parameter.dtype}{list(parameter.shape)}, and the loops touch "
            f"{buffer.dtype}{list(shape)} of {buffer.name}; split them to its shape"
        )
    strides = [axes.pop(0)[1] if extent > 1 else 1 for extent in parameter.shape]
    if strides and strides[-1] != 1:
        raise ScheduleError(
            f"cannot use intrinsic {name}: the last axis of its tile of {buffer.name} has a stride of {strides[-1]}, "
            "not 1; stage it with reindex or change its layout"
        )
    return Tile(buffer, origin.expr(), tuple(strides[:-1]))
