"""A library's constants, as an ELF object written directly: LLVM would take minutes to parse them as text."""

from __future__ import annotations

import hashlib
import io
import struct

_ALIGNMENT = 16
_LINE = _HEADER_BYTES = 64
# A program keeps BTI, PAC and GCS only if every object claims them, even one with no code.
_BRANCH_PROTECTION = struct.pack("<III4sIII4x", 4, 16, 5, b"GNU", 0xC0000000, 4, 0b111)


class ConstantPool:
    """One symbol, in a section of its own. Equal contents are stored once."""

    def __init__(self, symbol: str) -> None:
        self.symbol = symbol
        # The object is written in place, since it may be most of the compiler's memory.
        self._image, self._size = io.BytesIO(), 0
        self._offsets: dict[bytes, int] = {}

    def __bool__(self) -> bool:
        return bool(self._offsets)

    def add(self, content: bytes | memoryview) -> int:
        """The offset at which the content lies."""
        key = hashlib.sha256(content).digest()
        if key not in self._offsets:
            self._offsets[key] = self._size + -self._size % (_LINE if len(content) >= 16 * _LINE else _ALIGNMENT)
            self._size = self._offsets[key] + len(content)
            self._image.seek(_HEADER_BYTES + self._offsets[key])
            self._image.write(content)
        return self._offsets[key]

    def content(self) -> bytes:
        return self._image.getvalue()[_HEADER_BYTES : _HEADER_BYTES + self._size].ljust(self._size, b"\0")

    def object_file(self, host: str = "aarch64") -> bytes:
        names = ["", f".rodata.{self.symbol}", ".note.GNU-stack", ".note.gnu.property", ".symtab", ".strtab"]
        names.append(self.symbol)
        strings = "".join(f"{name}\0" for name in names).encode()
        at = [sum(len(name) + 1 for name in names[:index]) for index in range(len(names))]
        global_object, hidden = 0x11, 2
        symbols = bytes(24) + struct.pack("<IBBHQQ", at[-1], global_object, hidden, 1, 0, self._size)
        sections = [  # type, flags, content, link, info, alignment, entry size
            (1, 2, None, 0, 0, _LINE, 0),
            (1, 0, b"", 0, 0, 1, 0),
            (7, 2, _BRANCH_PROTECTION * (host == "aarch64"), 0, 0, 8, 0),
            (2, 0, symbols, 5, 1, 8, 24),
            (3, 0, strings, 0, 0, 1, 0),
        ]
        image, end, headers = self._image, _HEADER_BYTES, bytes(64)
        for name, (kind, flags, content, *rest) in zip(at[1:], sections, strict=False):
            size = self._size if content is None else len(content)
            headers += struct.pack("<IIQQQQIIQQ", name, kind, flags, 0, end, size, *rest)
            image.seek(end)
            image.write(content or b"")
            end += size + -size % 8
        image.seek(end)
        image.write(headers)
        relocatable, machine = 1, {"aarch64": 183, "x86_64": 62}[host]
        fields = (relocatable, machine, 1, 0, 0, end, 0, _HEADER_BYTES, 0, 0, 64, len(sections) + 1, len(sections))
        image.seek(0)
        image.write(struct.pack("<16sHHIQQQIHHHHHH", b"\x7fELF\x02\x01\x01", *fields))
        return image.getvalue()
