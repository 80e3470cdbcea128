"""Bounds the stack that compiled code uses, from its instructions."""

from __future__ import annotations

import io

import numpy as np
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile


def frame_bytes(content: bytes, section: str | None = None) -> int:
    """The sum of every fixed step by which an object's code, or one section's, lowers the stack pointer.

    It bounds any chain of calls among those functions that is not recursive.
    """
    total = 0
    for part in ELFFile(io.BytesIO(content)).iter_sections():
        if part["sh_flags"] & SH_FLAGS.SHF_EXECINSTR and section in (None, part.name):
            words = np.frombuffer(part.data(), "<u4", part["sh_size"] // 4)
            total += sum(_step(int(word)) for word in words[(words >> 5) & 31 == 31])
    return total


def _step(word: int) -> int:
    size, is_vector = word >> 30, word >> 26 & 1
    if word & 0xFF8003FF == 0xD10003FF:  # sub sp, sp, #n
        return (word >> 10 & 0xFFF) << 12 * (word >> 22 & 1)
    if word & 0x3BC00000 == 0x29800000 and word >> 21 & 1:  # stp with [sp, #-n]!
        return (128 - (word >> 15 & 127)) * (4 << size if is_vector else 4 << (size >> 1))
    if word & 0x3B600C00 == 0x38000C00 and word >> 20 & 1:  # str with [sp, #-n]!
        return 512 - (word >> 12 & 511)
    return 0
