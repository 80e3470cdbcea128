"""The reference interpreter: what a program means, whatever its schedule."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec.errors import UsageError
from edgec.ir.expr import Buffer, Expr, Var
from edgec.ir.interpreter.in_lanes import LaneMachine
from edgec.ir.interpreter.in_order import Machine
from edgec.ir.stmt import PrimFunc
from edgec.ir.visit import buffers_written

__all__ = ["evaluate", "interpret"]


def interpret(program: PrimFunc, arrays: Mapping[str, NDArray[Any]], vectorize: bool = True) -> dict[str, NDArray[Any]]:
    """Runs the program and returns the parameters that it writes, by name and in their order.

    `arrays` adds to the program's constants and is left unchanged. A written parameter that is not given starts as
    zeros. An allocated buffer starts as NaN or as a pattern of bits, so that a missing write shows. An access outside
    a buffer raises ProgramError. Without `vectorize`, every statement runs on one element at a time, which gives the
    same result slowly.
    """
    written = set(buffers_written(program.body))
    memory: dict[Buffer, NDArray[Any]] = {}
    for buffer in program.params:
        given = arrays.get(buffer.name, program.constants.get(buffer.name))
        if given is None and buffer not in written and buffer.size:
            raise UsageError(f"{program.name} reads {buffer.name}, but no array was given for it.")
        array = np.zeros(buffer.shape, buffer.dtype) if given is None else np.asarray(given)
        if array.shape != buffer.shape or array.dtype != buffer.dtype:
            raise UsageError(
                f"{buffer.name} must be {buffer.dtype} of shape {buffer.shape}, not {array.dtype} of {array.shape}."
            )
        memory[buffer] = array.flatten() if buffer in written else array.ravel()
    with np.errstate(all="ignore"):
        (LaneMachine(memory, program.body) if vectorize else Machine(memory)).run(program.body)
    return {buffer.name: memory[buffer].reshape(buffer.shape) for buffer in program.params if buffer in written}


def evaluate(expr: Expr, values: Mapping[Var, int], arrays: Mapping[Buffer, NDArray[Any]] | None = None) -> Any:
    """One expression's value, as a Python number."""
    machine = Machine({buffer: array.ravel() for buffer, array in (arrays or {}).items()})
    machine.values.update(values)
    with np.errstate(all="ignore"):
        return machine.evaluate(expr)
