"""Holds a library's objects to what the archive promises: self-contained, read-only, prefixed, relocatable."""

from __future__ import annotations

import io
import re
from dataclasses import dataclass

from elftools.common.exceptions import ELFError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection
from elftools.elf.sections import SymbolTableSection

from edgec.errors import CompileError, EdgecError, UsageError
from edgec.ir.binary import Binary, Entry, ObjectFile

# R_AARCH64_ABS64, ABS32 and ABS16, then the MOVW_UABS and MOVW_SABS families.
_ABSOLUTE_RELOCATIONS = frozenset({257, 258, 259, *range(263, 273)})


@dataclass(frozen=True)
class Member:
    """An object, with what the archive's index and the manifest need to know of it."""

    file: ObjectFile
    defined: tuple[str, ...]  # global symbols
    undefined: tuple[str, ...]
    code_bytes: int
    constant_bytes: int


def entry_symbols(entry: Entry) -> list[str]:
    wanted = {"run": True, "reset": entry.state_bytes > 0, "run_parallel": entry.threads > 1}
    return [f"{entry.name}_{function}" for function, present in wanted.items() if present]


def checked_members(binary: Binary) -> list[Member]:
    machine = f"EM_{binary.gpu.host.upper() if binary.gpu else 'AARCH64'}"
    members = [_read_member(file, machine) for file in binary.objects]
    defined: set[str] = set()
    for member in members:
        for symbol in member.defined:
            if symbol in defined:
                raise _breach(member.file, f"defines {symbol}, as another object does")
            if not member.file.from_user and not symbol.startswith(f"{binary.name}_"):
                raise _breach(member.file, f"defines {symbol}, which lacks the prefix {binary.name}_")
            defined.add(symbol)
    for member in members:
        driver = {symbol for symbol in member.undefined if binary.gpu and re.match("cu[A-Z]", symbol)}
        if absent := [symbol for symbol in member.undefined if symbol not in defined and symbol not in driver]:
            raise _breach(member.file, f"needs {', '.join(absent)}, which the archive does not define")
    if absent := [symbol for entry in binary.entries for symbol in entry_symbols(entry) if symbol not in defined]:
        raise CompileError(f"no object defines {', '.join(absent)}. This is a bug in edgec.")
    return members


def _breach(file: ObjectFile, fault: str) -> EdgecError:
    if file.from_user:
        cure = "Build it for AArch64 with -c -fPIC -ffreestanding -ffixed-x18, without libc calls or static variables."
        return UsageError(f"{file.name} {fault}. {cure}")
    return CompileError(f"{file.name} {fault}. This is a bug in edgec.")


def _read_member(file: ObjectFile, machine: str) -> Member:
    try:
        return _read_elf(file, ELFFile(io.BytesIO(file.content)), machine)
    except (ELFError, ValueError, OverflowError) as error:
        raise _breach(file, f"is not a whole ELF object ({error})") from None


def _read_elf(file: ObjectFile, elf: ELFFile, machine: str) -> Member:
    if (elf["e_type"], elf["e_machine"], elf.elfclass, elf.little_endian) != ("ET_REL", machine, 64, True):
        raise _breach(file, "is not a relocatable, little-endian AArch64 object")
    defined, undefined, code_bytes, constant_bytes = [], [], 0, 0
    sections = list(elf.iter_sections())
    loaded = {i: section for i, section in enumerate(sections) if section["sh_flags"] & SH_FLAGS.SHF_ALLOC}
    for section in loaded.values():
        if section["sh_flags"] & SH_FLAGS.SHF_WRITE and section["sh_size"]:
            raise _breach(file, f"has writable data in {section.name}")
        if section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR:
            code_bytes += section["sh_size"]
        elif section.name not in (".eh_frame", ".note.gnu.property"):  # firmware discards these
            constant_bytes += section["sh_size"]
    for section in sections:
        if isinstance(section, RelocationSection) and section["sh_info"] in loaded:
            if any(relocation["r_info_type"] in _ABSOLUTE_RELOCATIONS for relocation in section.iter_relocations()):
                raise _breach(file, f"has an absolute address in {loaded[section['sh_info']].name}")
        elif isinstance(section, SymbolTableSection):
            for symbol in section.iter_symbols():
                if symbol["st_shndx"] == "SHN_COMMON":
                    raise _breach(file, f"has writable data in {symbol.name}")
                if symbol["st_info"]["bind"] == "STB_LOCAL":
                    continue
                if symbol["st_shndx"] == "SHN_UNDEF":
                    undefined.append(symbol.name)
                else:
                    defined.append(symbol.name)
    return Member(file, tuple(defined), tuple(undefined), code_bytes, constant_bytes)
