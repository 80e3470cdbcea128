"""The reference interpreter: what a program means, whatever its schedule."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec.errors import UsageError
from edgec.ir.expr import Buffer, Expr, Var
from edgec.ir.interpreter.in_lanes import LaneMachine
from edgec.ir.interpreter.in_order import Machine
from edgec.ir.sizes import shape_at, solve
from edgec.ir.specializing import sizes_of, with_sizes
from edgec.ir.stmt import PrimFunc
from edgec.ir.visit import buffers_written, map_buffers

__all__ = ["evaluate", "interpret"]


def interpret(program: PrimFunc, arrays: Mapping[str, NDArray[Any]], vectorize: bool = True) -> dict[str, NDArray[Any]]:
    """Runs the program and returns the parameters that it writes, by name and in their order.

    `arrays` adds to the program's constants and is left unchanged. A written parameter that is not given starts as
    zeros. An allocated buffer starts as NaN or as a pattern of bits, so that a missing write shows. An access outside
    a buffer raises ProgramError. Without `vectorize`, every statement runs on one element at a time, which gives the
    same result slowly. A size that no shape tells is given in `arrays`, under its name.
    """
    program = _fitted(program, arrays)
    written = set(buffers_written(program.body))
    memory: dict[Buffer, NDArray[Any]] = {}
    for buffer in program.params:
        given = arrays.get(buffer.name, program.constants.get(buffer.name))
        if given is None and buffer not in written and buffer.size:
            raise UsageError(f"{program.name} reads {buffer.name}, but no array was given for it.")
        array = np.zeros(shape_at(buffer.shape, {}), buffer.dtype) if given is None else np.asarray(given)
        if array.shape != buffer.shape or array.dtype != buffer.dtype:
            raise UsageError(
                f"{buffer.name} must be {buffer.dtype} of shape {buffer.shape}, not {array.dtype} of {array.shape}."
            )
        memory[buffer] = array.flatten() if buffer in written else array.ravel()
    with np.errstate(all="ignore"):
        (LaneMachine(memory, program.body) if vectorize else Machine(memory)).run(program.body)
    return {
        buffer.name: memory[buffer].reshape(shape_at(buffer.shape, {}))
        for buffer in program.params
        if buffer in written
    }


def _fitted(program: PrimFunc, arrays: Mapping[str, NDArray[Any]]) -> PrimFunc:
    """With fixed sizes and dense parameters."""
    if strided := {param: replace(param, layout=None) for param in program.params if param.layout}:
        params = tuple(strided.get(param, param) for param in program.params)
        program = replace(program, params=params, body=map_buffers(program.body, strided))
    if not (needed := sizes_of(program)):
        return program
    given = [(param, arrays[param.name]) for param in program.params if param.name in arrays]
    equations = [pair for param, array in given for pair in zip(param.shape, np.shape(array), strict=False)]
    values = solve(equations, {size: int(arrays[size.name]) for size in needed if size.name in arrays})
    if missing := [size for size in needed if size not in values]:
        raise UsageError(f"no array tells the size {missing[0]} of {program.name}. Give it by its name.")
    return with_sizes(program, values)


def evaluate(expr: Expr, values: Mapping[Var, int], arrays: Mapping[Buffer, NDArray[Any]] | None = None) -> Any:
    """One expression's value, as a Python number."""
    machine = Machine({buffer: array.ravel() for buffer, array in (arrays or {}).items()})
    machine.values.update(values)
    with np.errstate(all="ignore"):
        return machine.evaluate(expr)
