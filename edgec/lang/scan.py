"""Recurrences along a tensor's first axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import overload

from edgec.errors import ProgramError
from edgec.ir.linear import linearize
from edgec.ir.sizes import largest, least
from edgec.ir.visit import loads
from edgec.lang.stages import Formula, Recurrence, Stage, free_axes, in_dependency_order, producers
from edgec.lang.tensor import Tensor

Tensors = Tensor | Sequence[Tensor]


@overload
def scan(init: Tensor, update: Tensor, state_placeholder: Tensor, inputs: object = ..., name: str = ...) -> Tensor: ...
@overload
def scan(
    init: Sequence[Tensor],
    update: Sequence[Tensor],
    state_placeholder: Sequence[Tensor],
    inputs: object = ...,
    name: str = ...,
) -> tuple[Tensor, ...]: ...
def scan(
    init: Tensors, update: Tensors, state_placeholder: Tensors, inputs: object = None, name: str = "scan"
) -> Tensor | tuple[Tensor, ...]:
    """The tensor whose first steps are `init` and whose later steps are `update`.

        state = te.placeholder((steps, n))
        first = te.compute((1, n), lambda _, i: X[0, i])
        later = te.compute((steps, n), lambda t, i: state[t - 1, i] + X[t, i])
        running_sum = te.scan(first, later, state)

    The update may go through several stages, each with the step as its first axis. Lists give several states.
    `inputs` is found from the expressions, and is accepted only because TVM takes it.
    """
    inits, updates, states = (_stages(given) for given in (init, update, state_placeholder))
    if not len(inits) == len(updates) == len(set(updates)) == len(states) == len(set(states)) > 0:
        raise ProgramError(f"{name} needs one init and one update of its own for each state.")
    for first, later, state in zip(inits, updates, states, strict=True):
        if state.definition or state.data is not None or not state.shape:
            raise ProgramError(f"the state of {name} must be a placeholder whose first axis is the step.")
        if not (isinstance(first.definition, Formula) and isinstance(later.definition, Formula)):
            raise ProgramError(f"the init and the update of {name} must come from te.compute.")
        rest = state.shape[1:]
        if not (later.shape == state.shape == (states[0].shape[0], *rest) and later.dtype == state.dtype):
            raise ProgramError(f"{later.name} must have the shape and type of {state.name}, with the scan's steps.")
        fits = (
            first.shape and first.shape == (*inits[0].shape[:1], *rest) and least(state.shape[0] - first.shape[0]) >= 0
        )
        if not fits or first.dtype != state.dtype:
            raise ProgramError(f"{first.name} must be the first steps of {state.name}, such as shape {(1, *rest)}.")
    recurrence = Recurrence(states, inits, updates, _cell(updates, states))
    recurrence.results = tuple(
        Stage(name if len(states) == 1 else f"{name}_{n}", state.shape, state.dtype, definition=recurrence)
        for n, state in enumerate(states)
    )
    results = tuple(map(Tensor, recurrence.results))
    return results[0] if isinstance(init, Tensor) else results


def _stages(given: Tensors) -> tuple[Stage, ...]:
    return (given.stage,) if isinstance(given, Tensor) else tuple(tensor.stage for tensor in given)


def _cell(updates: tuple[Stage, ...], states: tuple[Stage, ...]) -> tuple[Stage, ...]:
    """The stages that must run step by step. The others run once, before the scan."""
    stepped = set(states)
    cell = []
    for stage in in_dependency_order(updates):
        if stage in updates or not stepped.isdisjoint(producers(stage)):
            _check_steps(stage, stepped, states)
            stepped.add(stage)
            cell.append(stage)
    return tuple(cell)


def _check_steps(stage: Stage, stepped: set[Stage], states: tuple[Stage, ...]) -> None:
    formula, steps = stage.definition, states[0].shape[0]
    if not isinstance(formula, Formula) or stage.shape[:1] != (steps,):
        raise ProgramError(f"{stage.name} depends on a scan's state, so it must be a compute over its {steps} steps.")
    for load in loads(*formula.expressions):
        if load.buffer in stepped:
            lag = linearize(formula.axes[0] - load.args[0])
            ranges = {axis: (0, largest(axis.extent) - 1) for axis in free_axes([load.args[0]], ())}
            low, high = lag.bounds(dict(ranges.items()))
            if load.buffer in states and low < 1:
                raise ProgramError(f"{stage.name} may read only earlier steps of {load.buffer.name}, such as t - 1.")
            if load.buffer not in states and (low, high) != (0, 0):
                raise ProgramError(f"{stage.name} may read only the current step of {load.buffer.name}. Add a state.")
