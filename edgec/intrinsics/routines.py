"""Checks what a user says of a function, and that the LLVM IR or the object file defines it."""

from __future__ import annotations

import io
import numbers
import os
from collections.abc import Sequence
from pathlib import Path

from edgec.errors import ProgramError, UsageError
from edgec.intrinsics.record import Effect, Intrinsic, Parameter
from edgec.ir import elf
from edgec.ir.dtypes import DTYPES
from edgec.ir.sizes import shape_at
from edgec.ir.stmt import PrimFunc
from edgec.ir.visit import loads
from edgec.lang.value import checked_shape
from edgec.workers import SHARED


def described_parameters(name: str, semantics: PrimFunc) -> tuple[Parameter, ...]:
    if not isinstance(semantics, PrimFunc):
        raise UsageError(
            f"the semantics of intrinsic {name} must be a program, from @T.prim_func or te.create_prim_func, "
            f"not a {type(semantics).__name__}"
        )
    pattern = Intrinsic(name, semantics).pattern
    used = {load.buffer for load in (pattern.output, *pattern.inputs)}
    if unused := [buffer.name for buffer in semantics.params if buffer not in used]:
        raise ProgramError(f"the semantics of intrinsic {name} does not use {unused[0]}; leave that parameter out")
    effect: Effect = "update" if pattern.output in loads(pattern.store.value) else "write"
    return tuple(
        Parameter(shape_at(b.shape, {}), b.dtype, effect if b is pattern.store.buffer else "read")
        for b in semantics.params
    )


def declared_parameters(name: str, operands: Sequence[object]) -> tuple[Parameter, ...]:
    parameters = []
    for operand in operands if isinstance(operands, Sequence) else [operands]:
        match operand:
            case [[*shape], str(dtype), "read" | "write" | "update" as effect] if dtype in DTYPES and all(
                isinstance(size, numbers.Integral) and int(size) > 0 for size in shape
            ):
                parameters.append(Parameter(checked_shape(shape, name), DTYPES[dtype], effect))
            case _:
                raise UsageError(f'an operand of intrinsic {name} must be like ((4, 8), "int8", "read"), not {operand}')
    if all(parameter.effect == "read" for parameter in parameters):
        raise UsageError(f'intrinsic {name} writes nothing; declare its result as "write" or "update"')
    return tuple(parameters)


def check_llvm_ir(name: str, text: str, symbol: str, parameters: Sequence[Parameter]) -> None:
    """LLVM takes a call that does not fit its function for code that never runs, and says nothing."""
    if not isinstance(text, str):
        raise UsageError(f"the llvm_ir of intrinsic {name} must be text, not a {type(text).__name__}")
    wanted = ["ptr"] * len(parameters) + ["i64"] * sum(len(parameter.shape[1:]) for parameter in parameters)
    if SHARED.run(_signature, name, text, symbol) != f"void ({', '.join(wanted)})":
        raise UsageError(
            f"the llvm_ir of intrinsic {name} must have `define void @{symbol}({', '.join(wanted)})`: a pointer for "
            "each operand, then a stride for each of their axes but the last"
        )


def _signature(name: str, text: str, symbol: str) -> str | None:
    import llvmlite.binding as llvm  # only a worker loads LLVM

    try:
        module = llvm.parse_assembly(text)
    except RuntimeError as error:
        raise UsageError(f"LLVM rejected the llvm_ir of intrinsic {name}: {str(error).strip()[:600]}") from None
    return next((str(f.global_value_type) for f in module.functions if f.name == symbol and not f.is_declaration), None)


def read_object(name: str, path: str | os.PathLike[str], symbol: str) -> bytes:
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile
    from elftools.elf.sections import SymbolTableSection

    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"the object_file of intrinsic {name} must be a path, not a {type(path).__name__}")
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {path}, the object file of intrinsic {name}: {error.strerror}") from None
    if not elf.is_aarch64_object(content):
        raise UsageError(f"{path} is not an AArch64 object file; build it with aarch64-linux-gnu-gcc -c")
    try:
        elf.sections(content)  # as the linker will
        defined = sorted(
            each.name
            for section in ELFFile(io.BytesIO(content)).iter_sections()
            if isinstance(section, SymbolTableSection)
            for each in section.iter_symbols()
            if each["st_info"]["bind"] != "STB_LOCAL" and each["st_shndx"] != "SHN_UNDEF"
        )
    except (ELFError, *elf.DAMAGE) as error:
        raise UsageError(f"{path} is not a whole ELF object ({error}); build it again") from None
    if symbol not in defined:
        raise UsageError(
            f"{path} does not define {symbol}. It defines {', '.join(defined) or 'nothing'}. "
            'Name the function with symbol=, and make it global, with extern "C" in C++'
        )
    return content
