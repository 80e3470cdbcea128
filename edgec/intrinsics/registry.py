"""The intrinsics that schedules can name: the built-in ones, and those that the user has registered."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Iterable, Sequence
from functools import cache

from edgec.errors import ScheduleError, UsageError
from edgec.intrinsics.neon import built_in
from edgec.intrinsics.ptx import tensor_cores
from edgec.intrinsics.record import Effect, Intrinsic, Routine
from edgec.intrinsics.routines import check_llvm_ir, declared_parameters, described_parameters, read_object
from edgec.ir.stmt import PrimFunc

_REGISTERED: dict[str, Intrinsic] = {}


@cache
def _built_in() -> dict[str, Intrinsic]:
    return {intrinsic.name: intrinsic for intrinsic in (*built_in(), *tensor_cores())}


def all_intrinsics() -> list[Intrinsic]:
    return [*_REGISTERED.values(), *_built_in().values()]


def registered_intrinsics() -> tuple[Intrinsic, ...]:
    return tuple(_REGISTERED.values())


def set_registered_intrinsics(intrinsics: Iterable[Intrinsic]) -> None:
    """Gives a build process the registrations of the process that it works for."""
    _REGISTERED.clear()
    _REGISTERED.update((intrinsic.name, intrinsic) for intrinsic in intrinsics)


def find_intrinsic(name: str) -> Intrinsic:
    if not isinstance(name, str):
        raise ScheduleError(f"expected the name of an intrinsic, not {name!r}.")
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
    an opaque function. Automatic schedules take an intrinsic with semantics wherever it fits.

    The function is called `symbol`, by default `name`, and is defined in `llvm_ir` or in the AArch64 `object_file`.
    It takes a pointer for each operand and then, for each operand in turn, an `int64_t` stride in elements for
    every axis but the last. `features` are the LLVM CPU features that it needs. A later registration under the same
    name replaces this one.
    """
    symbol = symbol or name
    for word in (name, symbol):
        if not (isinstance(word, str) and re.fullmatch(r"[A-Za-z_]\w*", word, re.ASCII)):
            shown = repr(word) if isinstance(word, str) else f"a {type(word).__name__}"
            raise UsageError(f"the name and symbol of an intrinsic must be C identifiers, not {shown}")
    if name in _built_in():
        raise UsageError(f"{name} is a built-in intrinsic; choose another name")
    if (semantics is None) == (operands is None) or (llvm_ir is None) == (object_file is None):
        raise UsageError(f"intrinsic {name} needs one of semantics and operands, and one of llvm_ir and object_file")
    if isinstance(features, str):
        raise UsageError(f"the features of intrinsic {name} must be a list, such as [{features!r}]")
    parameters = described_parameters(name, semantics) if semantics else declared_parameters(name, operands or ())
    if llvm_ir is not None:
        check_llvm_ir(name, llvm_ir, symbol, parameters)
    object_code = None if object_file is None else read_object(name, object_file, symbol)
    routine = Routine(symbol, parameters, llvm_ir, object_code)
    _REGISTERED[name] = Intrinsic(name, semantics, frozenset({"neon", *features}), routine=routine)
    return name
