"""Takes users' kernels as `build` is given them, and binds their constants."""

from __future__ import annotations

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgec.driver.packed_inputs import read_as_bytes
from edgec.errors import UsageError
from edgec.ir.dtypes import INT8
from edgec.ir.expr import Buffer
from edgec.ir.stmt import Loop, PrimFunc
from edgec.ir.visit import buffers_written, loads, statements
from edgec.schedule.schedule import Schedule
from edgec.schedule.tree import replace_buffer

Kernels: TypeAlias = dict[str, PrimFunc | Schedule]
Buildable: TypeAlias = PrimFunc | Schedule | Sequence[PrimFunc | Schedule] | Mapping[str, PrimFunc | Schedule]


def unscheduled(kernel: PrimFunc | Schedule) -> PrimFunc:
    return kernel.original if isinstance(kernel, Schedule) else kernel


def named_kernels(given: Buildable) -> Kernels:
    values = given.values() if isinstance(given, Mapping) else given if isinstance(given, list | tuple) else [given]
    listed: list[Any] = list(values)
    for kernel in listed:
        if not isinstance(kernel, PrimFunc | Schedule):
            raise UsageError(
                f"build takes a prim_func, a Schedule, or a list or dict of them, not a {type(kernel).__name__}. "
                "Make a program of tensors with te.create_prim_func, and give a file to edgec.compile."
            )
    names = list(given) if isinstance(given, Mapping) else [unscheduled(kernel).name for kernel in listed]
    if not names:
        raise UsageError("there is no kernel to build. Give at least one.")
    if repeated := [name for name in names if names.count(name) > 1]:
        raise UsageError(f"two kernels are named {repeated[0]!r}. Give them as a dict, with a name for each.")
    return dict(zip(names, listed, strict=True))


def check_constant_names(kernels: Kernels, constants: Mapping[str, ArrayLike]) -> None:
    known = list(dict.fromkeys(param.name for kernel in kernels.values() for param in unscheduled(kernel).params))
    for name in constants:
        if name not in known:
            close = difflib.get_close_matches(str(name).lower(), [each.lower() for each in known], n=1)
            hint = f" Did you mean {next(each for each in known if each.lower() == close[0])}?" if close else ""
            raise UsageError(f"constants names {name!r}, which is no parameter.{hint} They are {', '.join(known)}.")


def require_fixed_work(kernels: Kernels, constants: Mapping[str, ArrayLike]) -> None:
    """Refuses to time, on made-up inputs, a loop whose bound comes from them."""
    for name, kernel in kernels.items():
        loops = [each for each in statements(unscheduled(kernel).body) if isinstance(each, Loop)]
        for load in loads(*(bound for loop in loops for bound in (loop.start, loop.stop))):
            if load.buffer.scope != "constant" and load.buffer.name not in constants:
                raise UsageError(
                    f"a loop of {name} takes its bound from {load.buffer.name}, so its time on made-up inputs means "
                    "nothing. Give typical ones with --input, or from Python with inputs=[...]."
                )


def bind_constants(program: PrimFunc, constants: Mapping[str, ArrayLike]) -> PrimFunc:
    """The program in which the parameters of these names are constant. Other names are passed over."""
    data = {p.name: _checked_constant(p, constants[p.name]) for p in program.params if p.name in constants}
    if not data:
        return read_as_bytes(program)
    written = buffers_written(program.body)
    params, body = [], program.body
    for param in program.params:
        params.append(param)
        if param.name in data:
            if param.by_value or param.layout:
                raise UsageError(f"{param.name} is a scalar or has strides, so it cannot be constant. Leave it out.")
            if param in written:
                raise UsageError(f"{program.name} writes {param.name}, so it cannot be constant. Leave it out.")
            # Without -128, two products fit in 16 bits, which cores without sdot rely on.
            symmetric = param.dtype == INT8 and data[param.name].min(initial=0) > -128
            params[-1] = replace(param, scope="constant", bounds=param.bounds or ((-127, 127) if symmetric else None))
            body = replace_buffer(body, param, params[-1])
    return read_as_bytes(PrimFunc(program.name, tuple(params), body, {**program.constants, **data}))


def _checked_constant(param: Buffer, given: ArrayLike) -> NDArray[Any]:
    array = np.array(given, order="C")
    if array.dtype.name == f"{param.dtype.kind}{param.bits}":  # one of ml_dtypes
        array = array.astype(param.dtype)
    if array.dtype.name != param.dtype or array.shape != param.shape:
        raise UsageError(
            f"the constant {param.name} must be {param.dtype} of shape {param.shape}, "
            f"not {array.dtype} of shape {array.shape}. Convert it with astype or reshape."
        )
    if param.bounds and array.size and not param.bounds[0] <= array.min() <= array.max() <= param.bounds[1]:
        raise UsageError(
            f"the constant {param.name} holds {array.min()} to {array.max()}, outside its bounds {param.bounds}."
        )
    return array.astype(param.dtype, copy=False)
