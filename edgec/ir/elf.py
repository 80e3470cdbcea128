"""The sections of a 64-bit, little-endian ELF object. pyelftools takes longer to open one than a trial takes to run."""

from __future__ import annotations

import struct
from typing import NamedTuple

WRITABLE, LOADED, EXECUTABLE = 1, 2, 4  # flags
SYMBOLS, RELOCATIONS, ZEROS = 2, 4, 8  # kinds
_SECTION = struct.Struct("<IIQQQQIIQQ")


class Section(NamedTuple):
    name: str
    kind: int
    flags: int
    size: int
    link: int
    info: int
    alignment: int
    data: memoryview


def is_aarch64_object(content: bytes) -> bool:
    """Whether it starts as a relocatable one does."""
    return (content[:6], content[16:20]) == (b"\x7fELF\x02\x01", b"\x01\x00\xb7\x00")


def text_at(table: bytes, start: int) -> str:
    return table[start : table.index(0, start)].decode(errors="replace")


def sections(content: bytes) -> list[Section]:
    """Raises `struct.error`, `ValueError` or `IndexError` for a damaged object."""
    table, count, names_at = struct.unpack_from("<Q12xHH", content, 40)
    rows = [_SECTION.unpack_from(content, table + number * _SECTION.size) for number in range(count)]
    data = [memoryview(content)[offset:][:size] for _, _, _, _, offset, size, *_ in rows]
    names = bytes(data[names_at])
    return [
        Section(text_at(names, name), kind, flags, size, link, info, alignment, own)
        for (name, kind, flags, _, _, size, link, info, alignment, _), own in zip(rows, data, strict=True)
    ]
