"""Reads from compiled code what it needs: the CPU's features, and the depth of the stack."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from edgec.ir import elf

# A mask and a value for each class of encodings that needs the feature.
_ENCODINGS = {
    "dotprod": [(0x9FE0FC00, 0x0E809400), (0x9FC0F400, 0x0F80E000)],  # by vector, by element
    "i8mm": [
        (0xDFE0F400, 0x4E80A400),  # matrix products
        (0xBFE0FC00, 0x0E809C00),  # mixed signs, by vector
        (0xBF40F400, 0x0F00F000),  # and by element
    ],
    "fullfp16": [
        (0x7EC00000, 0x1EC00000),  # the scalar unit, on halves
        (0xBFF8FC00, 0x0F00FC00),  # an immediate
        *(
            encoding
            for mask, value in [
                (0x9F60C400, 0x0E400400),  # three registers
                (0x9F7E0C00, 0x0E780800),  # two registers
                (0x9FC03400, 0x0F001000),  # by element
                (0xBF7FCC00, 0x0E30C800),  # across lanes, and pairwise
                (0x9FF0FC00, 0x0F10E400),  # from fixed point
                (0x9FF0FC00, 0x0F10FC00),  # to fixed point
            ]
            for encoding in [(mask, value), (mask | 0x50000000, value | 0x50000000)]  # on vectors, on one lane
        ),
    ],
}
_WIDEN_HALF = 0xFFFF7C00, 0x1EE24000  # the one scalar instruction on halves that every core has


def _words(content: bytes, section: str | None = None) -> NDArray[np.uint32]:
    parts = [
        np.frombuffer(part.data, "<u4", len(part.data) // 4)
        for part in elf.sections(content)
        if part.flags & elf.EXECUTABLE and section in (None, part.name)
    ]
    return np.concatenate([np.zeros(0, np.uint32), *parts])


def features_of_words(words: NDArray[np.uint32]) -> frozenset[str]:
    words = words[words & _WIDEN_HALF[0] != _WIDEN_HALF[1]]
    used = (name for name, classes in _ENCODINGS.items() if any((words & m == value).any() for m, value in classes))
    return frozenset({"neon", *used})


def needed_features(objects: Iterable[bytes]) -> frozenset[str]:
    return features_of_words(np.concatenate([_words(content) for content in objects]))


def frame_bytes(content: bytes, section: str | None = None) -> int:
    """The sum of every fixed step by which an object's code, or one section's, lowers the stack pointer.

    It bounds any chain of calls among those functions that is not recursive.
    """
    words = _words(content, section)
    return sum(_step(int(word)) for word in words[(words >> 5) & 31 == 31])


def _step(word: int) -> int:
    size, is_vector = word >> 30, word >> 26 & 1
    if word & 0xFF8003FF == 0xD10003FF:  # sub sp, sp, #n
        return (word >> 10 & 0xFFF) << 12 * (word >> 22 & 1)
    if word & 0x3BC00000 == 0x29800000 and word >> 21 & 1:  # stp with [sp, #-n]!
        return (128 - (word >> 15 & 127)) * (4 << size if is_vector else 4 << (size >> 1))
    if word & 0x3B600C00 == 0x38000C00 and word >> 20 & 1:  # str with [sp, #-n]!
        return 512 - (word >> 12 & 511)
    return 0
