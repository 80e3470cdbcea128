"""The intrinsics that schedules can name: the built-in ones, and those that the user has registered."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from edgec.errors import ScheduleError, UsageError
from edgec.intrinsics.neon import built_in
from edgec.intrinsics.record import Effect, Intrinsic, Parameter, Routine
from edgec.ir.dtypes import BITS
from edgec.ir.stmt import PrimFunc
from edgec.ir.visit import loads

_REGISTERED: dict[str, Intrinsic] = {}


@cache
def _built_in() -> dict[str, Intrinsic]:
    return {intrinsic.name: intrinsic for intrinsic in built_in()}


def all_intrinsics() -> list[Intrinsic]:
    return [*_REGISTERED.values(), *_built_in().values()]


def registered_intrinsics() -> tuple[Intrinsic, ...]:
    return tuple(_REGISTERED.values())


def set_registered_intrinsics(intrinsics: Iterable[Intrinsic]) -> None:
    """Gives a build process the registrations of the process that it works for."""
    _REGISTERED.clear()
    _REGISTERED.update((intrinsic.name, intrinsic) for intrinsic in intrinsics)


def find_intrinsic(name: str) -> Intrinsic:
    found = _REGISTERED.get(name) or _built_in().get(name)
    if found is None:
        close = difflib.get_close_matches(name, [intrinsic.name for intrinsic in all_intrinsics()], n=1)
        cure = f"Did you mean {close[0]}?" if close else "Register it with edgec.register_intrinsic."
        raise ScheduleError(f"there is no intrinsic named {name!r}. {cure}")
    return found


def register_intrinsic(
    name: str,
    semantics: PrimFunc | None = None,
    *,
    operands: Sequence[tuple[Sequence[int], str, Effect]] | None = None,
    llvm_ir: str | None = None,
    object_file: str | os.PathLike[str] | None = None,
    symbol: str | None = None,
    features: Iterable[str] = (),
) -> str:
    """Makes a function of yours available to `Schedule.tensorize`, and returns its name.

    Give either `semantics`, a program of one statement whose parameters are the function's (its init is left out:
    a sum adds to its output), or `operands`, a `(shape, dtype, "read" | "write" | "update")` for each parameter of
    an opaque function. `Schedule.auto_tensorize` finds intrinsics with semantics by itself.

    The function is called `symbol`, by default `name`, and is defined in `llvm_ir` or in the AArch64 `object_file`.
    It takes a pointer for each operand and then, for each operand in turn, an `int64_t` stride in elements for
    every axis but the last. `features` are the LLVM CPU features that it needs. A later registration under the same
    name replaces this one.
    """
    symbol = symbol or name
    if not all(re.fullmatch(r"[A-Za-z_]\w*", word, re.ASCII) for word in (name, symbol)):
        raise UsageError(f"the name and symbol of intrinsic {name!r} must be C identifiers")
    if name in _built_in():
        raise UsageError(f"{name} is a built-in intrinsic; choose another name")
    if (semantics is None) == (operands is None) or (llvm_ir is None) == (object_file is None):
        raise UsageError(f"intrinsic {name} needs one of semantics and operands, and one of llvm_ir and object_file")
    try:
        object_code = None if object_file is None else Path(object_file).read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {object_file}, the object file of intrinsic {name}: {error.strerror}") from None
    if object_code is not None and (object_code[:4], object_code[16:20]) != (b"\x7fELF", b"\x01\x00\xb7\x00"):
        raise UsageError(f"{object_file} is not an AArch64 object file; build it with aarch64-linux-gnu-gcc -c")
    if semantics is not None:
        pattern = Intrinsic(name, semantics).pattern
        effect: Effect = "update" if pattern.output in loads(pattern.store.value) else "write"
        operands = [(b.shape, b.dtype, effect if b is pattern.store.buffer else "read") for b in semantics.params]
    parameters = tuple(Parameter(tuple(shape), dtype, effect) for shape, dtype, effect in operands or ())
    for parameter in parameters:
        if parameter.dtype not in BITS or parameter.effect not in ("read", "write", "update"):
            raise UsageError(f'an operand of intrinsic {name} must be like ((4, 8), "int8", "read"), not {parameter}')
    routine = Routine(symbol, parameters, llvm_ir, object_code)
    _REGISTERED[name] = Intrinsic(name, semantics, frozenset({"neon", *features}), routine=routine)
    return name
