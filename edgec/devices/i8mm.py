"""Runs the i8mm instructions, which unicorn lacks, as sequences of instructions that it has.

Each becomes a branch to its own stub, which borrows five vector registers, does the same sums by `sdot` or `udot`,
and branches back.
"""

from __future__ import annotations

import numpy as np

STACK_BYTES = 80  # what a stub borrows below the stack pointer

_SDOT, _UDOT = 0x4E809400, 0x6E809400
_TRN1, _TRN2, _UZP1, _UZP2 = 0x4E802800, 0x4E806800, 0x4E801800, 0x4E805800  # of 32-bit lanes
_EOR, _MOVE, _DUP_LANE = 0x6E201C00, 0x4EA01C00, 0x4E040400
_FILL_0X80, _FILL_0X40 = 0x4F04E400, 0x4F02E400
_PUSH, _POP = 0x3C9F0FE0, 0x3CC107E0
_QUAD = 1 << 30

_PATTERNS = {  # mask, value
    "smmla": (0xFFE0FC00, 0x4E80A400),
    "ummla": (0xFFE0FC00, 0x6E80A400),
    "usmmla": (0xFFE0FC00, 0x4E80AC00),
    "usdot": (0xBFE0FC00, 0x0E809C00),
    "usdot_lane": (0xBFC0F400, 0x0F80F000),
    "sudot_lane": (0xBFC0F400, 0x0F00F000),
}


def _encode(opcode: int, d: int, n: int = 0, m: int = 0) -> int:
    return opcode | m << 16 | n << 5 | d


def _branch(distance: int) -> int:
    return 0x14000000 | distance >> 2 & 0x3FFFFFF


def _expand(name: str, word: int) -> list[int]:
    d, n, m = word & 31, word >> 5 & 31, word >> 16 & 31
    borrowed = [register for register in range(8) if register not in (d, n, m)][:5]
    a, b, c, e, constant = borrowed

    def dot(left: int, right: int) -> list[int]:
        if name in ("smmla", "ummla"):
            return [_encode(_SDOT if name == "smmla" else _UDOT, d, left, right)]
        unsigned, signed = (right, left) if name == "sudot_lane" else (left, right)
        sdot = _SDOT & ~_QUAD | word & _QUAD
        return [  # u * s = (u - 128) * s + 64 * s + 64 * s
            _encode(_FILL_0X80, constant),
            _encode(_EOR, unsigned, unsigned, constant),
            _encode(_FILL_0X40, constant),
            _encode(sdot, d, unsigned, signed),
            *[_encode(sdot, d, constant, signed)] * 2,
        ]

    if name.endswith("mmla"):
        halves = [_encode(_TRN1, a, n, n), _encode(_UZP1, b, m, m), _encode(_TRN2, c, n, n), _encode(_UZP2, e, m, m)]
        body = [*halves, *dot(a, b), *dot(c, e)]
    else:
        lane = (word >> 11 & 1) << 1 | word >> 21 & 1
        right = _encode(_MOVE, b, m, m) if name == "usdot" else _encode(_DUP_LANE, b, m, lane << 3)
        body = [_encode(_MOVE, a, n, n), right, *dot(a, b)]
    return [*(_PUSH | r for r in borrowed), *body, *(_POP | r for r in reversed(borrowed))]


def substitute(code: bytes, address: int, stubs_address: int) -> tuple[bytes, bytes]:
    """The code at `address` without its i8mm instructions, and the stubs to put at `stubs_address`."""
    words = np.frombuffer(code + bytes(-len(code) % 4), "<u4").copy()
    stubs: list[int] = []
    for name, (mask, value) in _PATTERNS.items():
        for index in np.flatnonzero(words & mask == value).tolist():
            place, stub = address + 4 * index, stubs_address + 4 * len(stubs)
            stubs += _expand(name, int(words[index]))
            stubs.append(_branch(place + 4 - (stubs_address + 4 * len(stubs))))
            words[index] = _branch(stub - place)
    return words.tobytes(), np.array(stubs, "<u4").tobytes()
