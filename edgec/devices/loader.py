"""Links relocatable objects into an image that a device only has to copy into memory.

IMAGE_BASE: | code | read-only data, address slots | writable data |      each aligned to SEGMENT_ALIGNMENT
"""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from edgec.devices.relocations import THROUGH_GOT, relocate
from edgec.errors import DeviceError
from edgec.ir import elf
from edgec.ir.binary import ObjectFile

IMAGE_BASE = 0x5000_0000  # free in a static Linux process, and inside the RAM of QEMU's virt machine
SEGMENT_ALIGNMENT = 1 << 16  # the largest page that an AArch64 kernel uses

Access = Literal["execute", "read", "write", "unwind"]  # only a shared library keeps the unwind tables
_ACCESSES: tuple[Access, ...] = ("execute", "read", "write", "unwind")
_ABSOLUTE = 0xFFF1
_LOCAL, _WEAK = 0, 2
_FUNCTION = 2
_FOR_TOOLS = (".eh_frame", ".note.gnu.property")


def align_up(value: int, alignment: int) -> int:
    return -(-value // alignment) * alignment


@dataclass(frozen=True)
class Segment:
    address: int
    access: Access
    content: bytes = field(repr=False)

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(self.content).digest()


@dataclass(frozen=True)
class Image:
    segments: tuple[Segment, ...]  # the code comes first
    symbols: dict[str, int] = field(repr=False)  # the global ones
    functions: tuple[tuple[range, str], ...] = field(repr=False)
    slots: dict[int, int] = field(default_factory=dict, repr=False)  # where the constants hold each address

    @property
    def code(self) -> Segment:
        return self.segments[0]

    def address_of(self, symbol: str) -> int:
        if symbol not in self.symbols:
            raise DeviceError(f"the library does not define {symbol}.")
        return self.symbols[symbol]

    def function_at(self, address: int) -> tuple[range, str] | None:
        return next((function for function in self.functions if address in function[0]), None)

    def describe(self, address: int) -> str:
        function = self.function_at(address)
        return f"{function[1]}+{address - function[0].start:#x}" if function else f"address {address:#x}"

    def word_at(self, address: int) -> int | None:
        offset = address - self.code.address
        inside = 0 <= offset < len(self.code.content)
        return int.from_bytes(self.code.content[offset : offset + 4], "little") if inside else None


class _Symbol(NamedTuple):
    name: str
    binding: int
    kind: int
    section: int
    value: int
    size: int


class _Object:
    """One object, with its sections appended to the image's memory."""

    def __init__(self, file: ObjectFile, memory: dict[Access, bytearray], unwinds: bool) -> None:
        self.name = file.name
        self.placed: dict[int, tuple[Access, int]] = {}
        self.symbols: list[_Symbol] = []
        self.relocations: list[tuple[int, ...]] = []  # section, offset, kind, symbol, addend
        try:
            self._read(file.content, memory, unwinds)
        except elf.DAMAGE as error:
            raise DeviceError(f"{file.name} is not a sound ELF object: {error}") from None

    def _read(self, content: bytes, memory: dict[Access, bytearray], unwinds: bool) -> None:
        if content.startswith(elf.MAGIC) and not elf.is_aarch64_object(content):
            raise DeviceError(f"{self.name} is not a relocatable AArch64 object. Build it for aarch64 with -c.")
        sections = elf.sections(content)
        for index, section in enumerate(sections):
            if section.flags & elf.LOADED and section.name not in _FOR_TOOLS:
                writable: Access = "write" if section.flags & elf.WRITABLE else "read"
                access: Access = "execute" if section.flags & elf.EXECUTABLE else writable
                segment = memory[access]
                segment += bytes(-len(segment) % max(1, section.alignment))
                if access == "execute":
                    segment += bytes(_erratum_padding(section.data, len(segment), max(4, section.alignment)))
                self.placed[index] = access, len(segment)
                segment += bytes(section.size) if section.kind == elf.ZEROS else section.data
            elif unwinds and section.name == ".eh_frame":
                self.placed[index] = "unwind", len(memory["unwind"])
                memory["unwind"] += section.data
        for section in sections:
            if section.kind == elf.SYMBOLS:
                names = bytes(sections[section.link].data)
                for start, info, _, home, value, size in struct.iter_unpack("<IBBHQQ", section.data):
                    self.symbols.append(_Symbol(elf.text_at(names, start), info >> 4, info & 15, home, value, size))
            elif section.kind == elf.RELOCATIONS and section.info in self.placed:
                rows = struct.iter_unpack("<QIIq", section.data)
                self.relocations += [(section.info, *row) for row in rows if row[1]]

    def address(self, symbol: _Symbol, bases: dict[Access, int]) -> int | None:
        if symbol.section in self.placed:
            access, start = self.placed[symbol.section]
            return bases[access] + start + symbol.value
        return symbol.value if symbol.section == _ABSOLUTE else None


def _erratum_padding(code: memoryview, offset: int, alignment: int) -> int:
    """Keeps an adrp and a load or store after it off a page's last words, where a Cortex-A53 may err (843419)."""
    words = np.frombuffer(code[: len(code) // 4 * 4], "<u4")
    places = 4 * np.flatnonzero((words[:-1] & 0x9F000000 == 0x90000000) & (words[1:] & 0x0A000000 == 0x08000000))
    return (
        min(range(0, 4096, alignment), key=lambda more: np.any((offset + more + places) % 4096 >= 4088))
        if places.size
        else 0
    )


def load_image(files: Sequence[ObjectFile], start: int = IMAGE_BASE, for_file: bool = False) -> Image:
    """`for_file` keeps the unwind tables, and spaces the segments so that a file can hold them with little between."""
    memory: dict[Access, bytearray] = {access: bytearray() for access in _ACCESSES}
    objects = [_Object(file, memory, for_file) for file in files]
    constants = memory["read"]
    next_slot = align_up(len(constants), 8)
    slots = sum(kind in THROUGH_GOT for unit in objects for _, _, kind, _, _ in unit.relocations)
    constants += bytes(next_slot - len(constants) + 8 * slots)
    bases: dict[Access, int] = {}
    end = start
    for access in _ACCESSES:
        bases[access] = align_up(end, 4096) + SEGMENT_ALIGNMENT if for_file else align_up(end, SEGMENT_ALIGNMENT)
        end = bases[access] + len(memory[access])

    exported, functions = _resolve(objects, bases)
    slot_of: dict[int, int] = {}
    for unit in objects:
        for section, offset, kind, index, addend in unit.relocations:
            symbol = unit.symbols[index]
            address = unit.address(symbol, bases) if symbol.binding == _LOCAL else exported.get(symbol.name)
            if address is None:
                raise DeviceError(
                    f"{unit.name} refers to {symbol.name}, which nothing in the library defines. "
                    "A library runs without libc: add the object that defines it."
                )
            address += addend
            if kind in THROUGH_GOT:
                slot = slot_of.setdefault(address, next_slot + 8 * len(slot_of))
                constants[slot : slot + 8] = address.to_bytes(8, "little")
                address = bases["read"] + slot
            access, first = unit.placed[section]
            place = first + offset
            relocate(memory[access], place, kind, address, bases[access] + place, symbol.name or f"data of {unit.name}")
    if not memory["execute"]:
        raise DeviceError("the library holds no code.")
    segments = (Segment(bases[access], access, bytes(memory.pop(access))) for access in _ACCESSES if memory[access])
    return Image(tuple(segments), exported, functions, {address: bases["read"] + at for address, at in slot_of.items()})


def _resolve(
    objects: Sequence[_Object], bases: dict[Access, int]
) -> tuple[dict[str, int], tuple[tuple[range, str], ...]]:
    strong: dict[str, int] = {}
    weak: dict[str, int] = {}
    functions = []
    for unit in objects:
        for symbol in unit.symbols:
            address = unit.address(symbol, bases)
            if address is None:
                continue
            if symbol.kind == _FUNCTION:
                functions.append((range(address, address + symbol.size), symbol.name))
            if symbol.binding == _WEAK:
                weak.setdefault(symbol.name, address)
            elif symbol.binding != _LOCAL:
                if symbol.name in strong:
                    raise DeviceError(f"{symbol.name} is defined twice, the second time in {unit.name}.")
                strong[symbol.name] = address
    return weak | strong, tuple(functions)
