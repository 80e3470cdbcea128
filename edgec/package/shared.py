"""Links a library's objects into `libNAME.so`. They are closed and position-independent, so little is left to do.

    | headers, note | code | constants | unwind tables, dynamic symbols | .dynamic | symbols, section headers

In memory, each of the first five parts starts a further 64 KiB on, so that any page size can map it.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from elftools.elf.enums import ENUM_D_TAG, ENUM_P_TYPE_BASE, ENUM_SH_TYPE_BASE

from edgec.devices.loader import SEGMENT_ALIGNMENT, Image, align_up, load_image
from edgec.ir.binary import Binary
from edgec.package.contract import entry_symbols
from edgec.package.signature import NOTICE

_PAGE = 4096
_PHDR, _SHDR, _SYM = struct.Struct("<IIQQQQQQ"), struct.Struct("<IIQQQQIIQQ"), struct.Struct("<IBBHQQ")
_RELATIVE = 1027  # R_AARCH64_RELATIVE
_LANDING_PADS = struct.pack("<III4sIIII", 4, 16, 5, b"GNU", 0xC0000000, 4, 7, 0)  # BTI, PAC and GCS
_SEGMENT_FLAGS, _SECTION_FLAGS = {"r": 4, "rx": 5, "rw": 6}, {"": 0, "r": 2, "rx": 6, "rw": 3}


@dataclass
class _Section:
    name: str
    kind: str
    access: Literal["", "r", "rx", "rw"]
    address: int
    content: bytes
    link: str = ""
    info: int = 0
    entry_bytes: int = 0
    offset: int = 0

    @property
    def end(self) -> int:
        return self.address + len(self.content)


def write_shared(binary: Binary) -> bytes:
    image = load_image(binary.objects, start=_PAGE, for_file=True)
    parts = {segment.access: segment for segment in image.segments}
    exported = {name: image.address_of(name) for entry in binary.entries for name in entry_symbols(entry)}
    # A user's object may have no landing pads, and the note would make its calls trap.
    note = _LANDING_PADS * all(_LANDING_PADS in file.content for file in binary.objects)
    sections = [_Section(".note.gnu.property", "NOTE", "r", _PAGE - len(note), note)] * bool(note)
    sections.append(_Section(".text", "PROGBITS", "rx", image.code.address, image.code.content))
    text = len(sections)
    if constants := parts.get("read"):
        sections.append(
            _Section(".rodata", "PROGBITS", "rw" if image.slots else "r", constants.address, constants.content)
        )

    def add(name: str, kind: str, content: bytes, link: str = "", info: int = 0, entry_bytes: int = 0) -> _Section:
        sections.append(_Section(name, kind, "r", align_up(sections[-1].end, 8), content, link, info, entry_bytes))
        return sections[-1]

    unwind = parts["unwind"]
    sections.append(frames := _Section(".eh_frame", "PROGBITS", "r", unwind.address, unwind.content + bytes(4)))
    index = add(".eh_frame_hdr", "PROGBITS", _unwind_index(frames, align_up(frames.end, 8)))
    sizes = {place.start: len(place) for place, _ in image.functions}
    symbols, names = _symbols(((name, at, sizes.get(at, 0)) for name, at in exported.items()), text, is_global=True)
    chain = [0, *range(len(exported))]  # one bucket, which holds every symbol
    tags = {
        "SYMTAB": add(".dynsym", "DYNSYM", symbols, ".dynstr", 1, _SYM.size).address,
        "STRTAB": add(".dynstr", "STRTAB", names + f"lib{binary.name}.so\0".encode()).address,
        "STRSZ": len(sections[-1].content),
        "SONAME": len(names),
        "SYMENT": _SYM.size,
        "HASH": add(
            ".hash", "HASH", struct.pack(f"<{3 + len(chain)}I", 1, len(chain), len(exported), *chain), ".dynsym", 0, 4
        ).address,
    }
    if image.slots:
        rows = b"".join(struct.pack("<QQq", slot, _RELATIVE, address) for address, slot in image.slots.items())
        tags |= {"RELA": add(".rela.dyn", "RELA", rows, ".dynsym", 0, 24).address, "RELASZ": len(rows), "RELAENT": 24}
    table = b"".join(struct.pack("<QQ", ENUM_D_TAG[f"DT_{tag}"], value) for tag, value in (tags | {"NULL": 0}).items())
    address = align_up(sections[-1].end, 16) + SEGMENT_ALIGNMENT
    sections.append(dynamic := _Section(".dynamic", "DYNAMIC", "rw", address, table, ".dynstr", 0, 16))
    sections += [*_debugging_symbols(image, text), _Section(".comment", "PROGBITS", "", 0, f"{NOTICE}\0".encode())]
    described = {"DYNAMIC": dynamic, "GNU_EH_FRAME": index} | ({"GNU_PROPERTY": sections[0]} if note else {})
    return _file(sections, described)


def _symbols(rows: Iterable[tuple[str, int, int]], section: int, is_global: bool) -> tuple[bytes, bytes]:
    """A table of functions, and their names."""
    table, names = bytearray(_SYM.size), bytearray(1)
    for name, address, size in rows:
        table += _SYM.pack(len(names), is_global << 4 | 2, 0, section, address, size)
        names += name.encode() + b"\0"
    return bytes(table), bytes(names)


def _debugging_symbols(image: Image, text: int) -> Iterator[_Section]:
    """For perf and gdb to name the kernels."""
    table, names = _symbols(((name, place.start, len(place)) for place, name in image.functions), text, is_global=False)
    yield _Section(".symtab", "SYMTAB", "", 0, table, ".strtab", len(table) // _SYM.size, _SYM.size)
    yield _Section(".strtab", "STRTAB", "", 0, names)


def _unwind_index(frames: _Section, address: int) -> bytes:
    """Each function's start and its record, in order, relative to the index's own address."""
    rows, offset = [], 0
    while length := struct.unpack_from("<I", frames.content, offset)[0]:
        parent, start = struct.unpack_from("<Ii", frames.content, offset + 4)
        record = frames.address + offset - address
        rows += [(record + 8 + start, record)] if parent else []
        offset += 4 + length
    head = struct.pack("<4BiI", 1, 0x1B, 0x03, 0x3B, frames.address - address - 4, len(rows))
    return head + b"".join(struct.pack("<ii", *row) for row in sorted(rows))


def _file(sections: list[_Section], described: dict[str, _Section]) -> bytes:
    names = b"\0" + b"".join(name.encode() + b"\0" for name in (*(each.name for each in sections), ".shstrtab"))
    sections = [*sections, _Section(".shstrtab", "STRTAB", "", 0, names)]
    content, loads = bytearray(), [_Section("", "", "r", 0, bytes(_PAGE))]
    sizes = [_PAGE]
    for section in sections:
        gap = section.address - len(content) if section.access else -len(content) % 8
        content += bytes(gap % SEGMENT_ALIGNMENT)
        section.offset = len(content)
        content += section.content
        if section.access and section.address - section.offset != loads[-1].address - loads[-1].offset:
            loads.append(section)
            sizes.append(0)
        sizes[-1] = max(sizes[-1], section.end - loads[-1].address)

    def header(kind: str, section: _Section, size: int, alignment: int) -> bytes:
        place = section.offset, section.address, section.address, size, size
        return _PHDR.pack(ENUM_P_TYPE_BASE[f"PT_{kind}"], _SEGMENT_FLAGS[section.access], *place, alignment)

    headers = [header("LOAD", section, size, SEGMENT_ALIGNMENT) for section, size in zip(loads, sizes, strict=True)]
    headers += [header(kind, section, len(section.content), 8) for kind, section in described.items()]
    headers.append(header("GNU_STACK", _Section("", "", "rw", 0, b""), 0, 16))
    content += bytes(-len(content) % 8)
    start, order = len(content), ["", *(section.name for section in sections)]
    content += bytes(_SHDR.size)
    for each in sections:
        kind, name = ENUM_SH_TYPE_BASE[f"SHT_{each.kind}"], names.index(f"\0{each.name}\0".encode()) + 1
        place = each.address, each.offset, len(each.content), order.index(each.link), each.info
        content += _SHDR.pack(
            name, kind, _SECTION_FLAGS[each.access], *place, 1 if each.kind == "STRTAB" else 8, each.entry_bytes
        )
    counts = 64, _PHDR.size, len(headers), _SHDR.size, len(order), len(sections)
    head = struct.pack("<16sHHIQQQI6H", b"\x7fELF\2\1\1", 3, 183, 1, 0, 64, start, 0, *counts) + b"".join(headers)
    content[: len(head)] = head
    return bytes(content)
