"""Runs a user's own rewrite of the program as a step of a schedule."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import astuple, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from edgec.analysis.validate import validate
from edgec.errors import ProgramError, ScheduleError
from edgec.ir.dtypes import DTYPES, FLOAT16, FLOAT32, FLOAT64
from edgec.ir.expr import Buffer
from edgec.ir.interpreter import interpret
from edgec.ir.stmt import PrimFunc
from edgec.schedule.hazards import require_threads_outside
from edgec.schedule.tree import replace_buffer

Pass: TypeAlias = Callable[[PrimFunc], PrimFunc]
_TOLERANCE = {FLOAT16: 3e-2, FLOAT32: 1e-4, FLOAT64: 1e-9}  # of a result's largest magnitude


def run_pass(program: PrimFunc, function: Pass, name: str, check: bool) -> PrimFunc:
    result = function(program)
    if not isinstance(result, PrimFunc):
        raise ScheduleError(f"the pass {name} returned {type(result).__name__}, and must return a program.")
    if list(map(astuple, result.params)) != list(map(astuple, program.params)):
        raise ScheduleError(f"the pass {name} changed the parameters. Keep their names, shapes and types.")
    body = result.body
    for theirs, ours in zip(result.params, program.params, strict=True):
        # A program that was parsed from text has buffers of its own, and no contents for its constants.
        body = body if theirs is ours else replace_buffer(body, theirs, ours)
    result = replace(result, params=program.params, body=body, constants={**program.constants, **result.constants})
    try:
        validate(result)
        changed = _first_difference(program, result) if check else None
    except ProgramError as error:
        raise ScheduleError(f"the pass {name} made an invalid program: {error}") from None
    if changed:
        raise ScheduleError(
            f"the pass {name} changed {changed} on a random input. If it is meant to, pass check=False."
        )
    return require_threads_outside(result)


def _random_array(buffer: Buffer, rng: np.random.Generator, small: bool) -> NDArray[Any]:
    if buffer.dtype.is_float:
        return rng.uniform(-1, 1, buffer.shape).astype(buffer.dtype)
    low, high = buffer.bounds or buffer.dtype.limits
    high = min(high, max(low, 1 if small else 255))
    low = max(low, min(high, 0 if small else -255))
    return rng.integers(low, high + 1, buffer.shape).astype(buffer.dtype)


def _first_difference(old: PrimFunc, new: PrimFunc) -> str | None:
    rng = np.random.default_rng(0)
    for small in (False, True):  # integers that serve as indices must be small
        arrays = {buffer.name: _random_array(buffer, rng, small) for buffer in old.params if buffer.scope != "constant"}
        try:
            expected = interpret(old, arrays)
        except ProgramError:
            continue
        actual = arrays | interpret(new, arrays)
        for name, wanted in (arrays | expected).items():
            slack = _TOLERANCE.get(DTYPES[wanted.dtype.name], 0) * np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            same = np.isclose(actual[name], wanted, 0, slack, equal_nan=True) if slack else actual[name] == wanted
            if not (same := same | ((wanted != wanted) & (actual[name] != actual[name]))).all():
                return f"{name}{np.argwhere(~same)[0].tolist()}" if wanted.ndim else name
        return None
    raise ScheduleError("the pass cannot be checked, as random inputs index outside the buffers. Pass check=False.")
