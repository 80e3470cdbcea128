"""The sections of a 64-bit, little-endian ELF object. pyelftools is too slow for the dozen that each trial opens."""

from __future__ import annotations

import struct
from typing import NamedTuple

MAGIC = b"\x7fELF"
WRITABLE, LOADED, EXECUTABLE = 1, 2, 4  # flags
_UNUSED, SYMBOLS, RELOCATIONS, ZEROS = 0, 2, 4, 8  # kinds
DAMAGE = (struct.error, ValueError, IndexError, OverflowError)  # what reading a damaged object raises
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
    return (content[:6], content[16:20]) == (MAGIC + b"\x02\x01", b"\x01\x00\xb7\x00")


def text_at(table: bytes, start: int) -> str:
    return table[start : max(start, table.find(0, start))].decode(errors="replace")


def sections(content: bytes) -> list[Section]:
    if not content.startswith(MAGIC):
        raise ValueError("it does not start as one")
    table, count, names_at = struct.unpack_from("<Q12xHH", content, 40)
    first = _SECTION.unpack_from(content, table)  # holds the two numbers where the header has no room for them
    count, names_at = count or first[5], first[6] if names_at == 0xFFFF else names_at
    rows = [_SECTION.unpack_from(content, table + number * _SECTION.size) for number in range(count)]
    if any(kind not in (_UNUSED, ZEROS) and offset + size > len(content) for _, kind, _, _, offset, size, *_ in rows):
        raise ValueError("a section runs past the end of the file")
    data = [memoryview(content)[offset:][:size] for _, _, _, _, offset, size, *_ in rows]
    names = bytes(data[names_at])
    return [
        Section(text_at(names, name), kind, flags, size, link, info, alignment, own)
        for (name, kind, flags, _, _, size, link, info, alignment, _), own in zip(rows, data, strict=True)
    ]
