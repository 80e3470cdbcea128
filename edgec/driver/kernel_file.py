"""Finds the kernels in a user's Python file."""

from __future__ import annotations

import difflib
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from types import FunctionType

from edgec.driver.kernels import Kernels, unscheduled
from edgec.driver.user_code import run_file, users_code
from edgec.errors import UsageError
from edgec.ir.stmt import PrimFunc
from edgec.schedule.schedule import Schedule


def load_kernels(path: Path, names: Sequence[str]) -> Kernels:
    """The kernels of these names, or all. A name may also be that of a function which returns a kernel."""
    namespace = run_file(path)
    public = {name: value for name, value in namespace.items() if not name.startswith("_")}
    found = {name: value for name, value in public.items() if isinstance(value, PrimFunc | Schedule)}
    if names:
        return {name: _named(path, name, namespace, found) for name in names}
    if not found:
        raise UsageError(
            f"{path} defines no kernel at its top level. Assign a prim_func or a Schedule to a name, "
            f"or name a function that returns one: {path}:function."
        )
    return _without_repeats(found)


def _named(path: Path, name: str, namespace: Mapping[str, object], found: Kernels) -> PrimFunc | Schedule:
    if name not in namespace:
        close = difflib.get_close_matches(name, [each for each in namespace if not each.startswith("_")], n=1)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise UsageError(f"{path} has nothing named {name!r}.{hint} Its kernels are: {', '.join(found) or 'none'}.")
    value = namespace[name]
    if isinstance(value, FunctionType | partial):
        with users_code(path):
            value = value()
    if not isinstance(value, PrimFunc | Schedule):
        raise UsageError(f"{path}: {name} gives a {type(value).__name__}. Name a prim_func or a Schedule.")
    return value


def _without_repeats(found: Kernels) -> Kernels:
    """A program with one schedule is built by that schedule, under the program's name."""
    schedules = [value for value in found.values() if isinstance(value, Schedule)]
    kernels: Kernels = {}
    for name, value in found.items():
        own = [schedule for schedule in schedules if unscheduled(schedule) is value]
        kernel = own[0] if len(own) == 1 else value
        if len(own) < 2 and all(kernel is not other for other in kernels.values()):
            kernels[name] = kernel
    return kernels
