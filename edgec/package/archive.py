"""Writes a static library in the GNU `ar` format, with a symbol index and without dates or owners.

    "!<arch>\\n" | "/": the index | "//": the members' names | member | member | ...

Each part follows a 60-byte header and is padded to an even length.
"""

from __future__ import annotations

import itertools
import re
import struct
from collections.abc import Sequence

from edgec.errors import CompileError
from edgec.package.contract import Member

_MAGIC = b"!<arch>\n"
_HEADER_BYTES = 60


def write_archive(members: Sequence[Member]) -> bytes:
    names = [f"{name}/\n".encode() for name in _distinct_names(members)]
    name_table = b"".join(_part("//", b"".join(names)))
    name_offsets = itertools.accumulate(map(len, names), initial=0)
    parts = [_part(f"/{offset}", member.file.content) for offset, member in zip(name_offsets, members, strict=False)]

    symbols = b"".join(symbol.encode() + b"\0" for member in members for symbol in member.defined)
    symbols += b"\0" * (len(symbols) % 2)
    count = sum(len(member.defined) for member in members)
    first = len(_MAGIC) + _HEADER_BYTES + 4 + 4 * count + len(symbols) + len(name_table)
    *starts, end = itertools.accumulate((sum(map(len, part)) for part in parts), initial=first)
    if end >= 1 << 32:
        raise CompileError("the archive would exceed 4 GiB. Quantise the model, or split it.")
    places = [start for start, member in zip(starts, members, strict=True) for _ in member.defined]
    index = _part("/", struct.pack(f">{1 + count}I", count, *places) + symbols)
    return b"".join([_MAGIC, *index, name_table, *itertools.chain(*parts)])


def _distinct_names(members: Sequence[Member]) -> list[str]:
    """`ar x` would let members of one name overwrite each other."""
    names: dict[str, None] = {}
    for number, member in enumerate(members):
        name = re.sub(r"[^A-Za-z0-9_.]", "_", member.file.name.rpartition("/")[2])
        while name in names:
            name = f"{number}_{name}"
        names[name] = None
    return list(names)


def _part(name: str, content: bytes) -> list[bytes]:
    header = f"{name:<16}{0:<12}{0:<6}{0:<6}{644:<8}{len(content):<10}`\n"
    return [header.encode(), content, b"\n" * (len(content) % 2)]
