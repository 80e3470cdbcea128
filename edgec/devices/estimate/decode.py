"""Decodes an A64 instruction as far as timing needs: its kind, and the registers that it reads and writes.

Registers are numbered x0-x30, sp, v0-v31, then the flags. A kind is a key of `[costs]` in `targets/`.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

SP, VECTOR, FLAGS = 31, 32, 64
REGISTERS = 65


class Instruction(NamedTuple):
    kind: str
    writes: tuple[int, ...] = ()
    reads: tuple[int, ...] = ()
    accumulator: int | None = None  # read as well as written
    wide: bool = False  # works on 128 bits
    listed: int = 1  # the registers in its list, each of which costs the same again
    writeback: int | None = None  # an address register that it advances


def _bits(word: int, low: int, width: int = 1) -> int:
    return word >> low & (1 << width) - 1


def _x(*numbers: int) -> tuple[int, ...]:
    """General registers where 31 means zero."""
    return tuple(number for number in numbers if number != 31)


@lru_cache(maxsize=1 << 16)
def decode(word: int) -> Instruction:
    group = _bits(word, 25, 4)
    if group & 0b1110 == 0b1000:
        return _immediate(word)
    if group & 0b1110 == 0b1010:
        return _branch(word)
    if group & 0b0101 == 0b0100:
        return _memory(word)
    if group & 0b0111 == 0b0101:
        return _register(word)
    if group & 0b0111 == 0b0111:
        return _scalar_float(word) if _bits(word, 28) and not _bits(word, 30) else _simd(word)
    return Instruction("alu")


def _immediate(word: int) -> Instruction:
    d, n, operation = _bits(word, 0, 5), _bits(word, 5, 5), _bits(word, 29, 2)
    match _bits(word, 23, 3):
        case 2 | 3:  # add, sub
            return Instruction("alu", (*_x(d), FLAGS) if operation & 1 else (d,), (n,))
        case 4:  # logical
            return Instruction("alu", (*_x(d), FLAGS) if operation == 3 else (d,), _x(n))
        case 5:  # movz, movn, movk
            return Instruction("alu", _x(d), _x(d) if operation == 3 else ())
        case 6:  # bitfield
            return Instruction("alu_shifted", _x(d), _x(d, n)) if operation == 1 else Instruction("alu", _x(d), _x(n))
        case 7:  # extr
            return Instruction("alu_shifted", _x(d), _x(n, _bits(word, 16, 5)))
    return Instruction("alu", _x(d))  # adr, adrp


def _branch(word: int) -> Instruction:
    if _bits(word, 25, 7) == 0b0101010:
        return Instruction("branch", reads=(FLAGS,))
    if _bits(word, 26, 5) == 0b01101:  # cbz, tbz
        return Instruction("branch", reads=_x(_bits(word, 0, 5)))
    if _bits(word, 25, 7) == 0b1101011:
        return Instruction("branch", reads=_x(_bits(word, 5, 5)))
    return Instruction("branch" if _bits(word, 26, 5) == 0b00101 else "alu_hint")


def _register(word: int) -> Instruction:
    d, n, m, a = _bits(word, 0, 5), _bits(word, 5, 5), _bits(word, 16, 5), _bits(word, 10, 5)
    flagged = (*_x(d), FLAGS)
    if not _bits(word, 28):
        arithmetic = _bits(word, 24)
        sets_flags = _bits(word, 29) if arithmetic else _bits(word, 29, 2) == 3
        if arithmetic and _bits(word, 21):  # extended
            return Instruction("alu_shifted", flagged if sets_flags else (d,), (n, *_x(m)))
        amount = _bits(word, 10, 6)
        short = not arithmetic or (amount <= 4 and _bits(word, 22, 2) == 0)
        kind = "alu" if amount == 0 else "alu_short_shift" if short else "alu_shifted"
        return Instruction(kind, flagged if sets_flags else _x(d), _x(n, m))
    long = _bits(word, 31)
    if _bits(word, 24):
        kind = "multiply_64" if long and _bits(word, 21, 2) != 1 else "multiply"
        return Instruction(kind, _x(d), _x(n, m), None if a == 31 else a)
    match _bits(word, 21, 3):
        case 2:  # ccmp
            return Instruction("alu", (FLAGS,), (*(_x(n) if _bits(word, 11) else _x(n, m)), FLAGS))
        case 6 if _bits(word, 30):  # clz, rev
            return Instruction("alu", _x(d), _x(n))
        case 6:
            divides = _bits(word, 11, 5) == 1
            return Instruction(("divide_64" if long else "divide") if divides else "alu", _x(d), _x(n, m))
    return Instruction("alu", flagged if _bits(word, 29) else _x(d), (*_x(n, m), FLAGS))  # csel, adc


def _memory(word: int) -> Instruction:
    t, n, m = _bits(word, 0, 5), _bits(word, 5, 5), _bits(word, 16, 5)
    vector, size, load = _bits(word, 26), _bits(word, 30, 2), bool(_bits(word, 22))
    data, address, form, wide, advances, count = [t], [n], "", False, False, 1
    match _bits(word, 28, 2):
        case 0 if vector:  # ld1 to ld4, st1 to st4
            advances, wide = bool(_bits(word, 23)), bool(_bits(word, 30))
            address += _x(m) if advances else ()
            if _bits(word, 24):
                count, wide = (_bits(word, 13) << 1 | _bits(word, 21)) + 1, False
                form = "_splat" if _bits(word, 14, 2) == 3 else "_lane"
            else:
                opcode = _bits(word, 12, 4)
                count = {0: 4, 2: 4, 4: 3, 6: 3, 7: 1}.get(opcode, 2)
                form = "_list" if opcode & 2 else "_interleaved"
            data = [(t + index) % 32 for index in range(count)]
        case 1:  # literal
            load, address, wide = True, [], bool(vector) and size == 2
        case 2:
            data, form, advances, wide = [t, _bits(word, 10, 5)], "_pair", bool(_bits(word, 23)), size == 2
            if not vector and not wide:
                form = ""  # two words are one access
        case 3:
            wide = bool(vector and _bits(word, 23))
            load = load or bool(not vector and _bits(word, 23))
            if not vector and size == 3 and _bits(word, 22, 2) == 2:  # prfm
                data = []
            if not _bits(word, 24):
                if _bits(word, 21):
                    address += _x(m)
                    form = "_indexed" if vector and load else ""
                else:
                    advances = bool(_bits(word, 10))
                    form = "_unscaled" if vector and not advances else ""
    registers = tuple(VECTOR + number for number in data) if vector else _x(*data)
    kind = ("load" if load else "store") + "_vector" * vector + form
    reads = (*address, *(registers if not load or form == "_lane" else ()))
    return Instruction(kind, registers if load else (), reads, None, wide, count, n if advances else None)


def _scalar_float(word: int) -> Instruction:
    d, n, m = (VECTOR + _bits(word, low, 5) for low in (0, 5, 16))
    if _bits(word, 24):
        return Instruction("float_multiply_add", (d,), (n, m), VECTOR + _bits(word, 10, 5))
    if not _bits(word, 21) or _bits(word, 10, 6) == 0:  # between the two register files
        opcode = _bits(word, 16, 3)
        if opcode in (2, 3, 7):
            return Instruction("from_general" if opcode == 7 else "convert_general", (d,), _x(n - VECTOR))
        return Instruction("to_general" if opcode == 6 else "convert_general", _x(d - VECTOR), (n,))
    match _bits(word, 10, 2):
        case 1:
            return Instruction("float_move", (FLAGS,), (n, m, FLAGS))
        case 2:
            opcode = _bits(word, 12, 4)
            return Instruction(
                {0: "float_multiply", 1: "float_divide", 8: "float_multiply"}.get(opcode, "float"), (d,), (n, m)
            )
        case 3:
            return Instruction("float_move", (d,), (n, m, FLAGS))
    if _bits(word, 12):
        return Instruction("float_move", (d,))
    if _bits(word, 13):
        return Instruction("float_move", (FLAGS,), (n,) if _bits(word, 3) else (n, m))
    opcode = _bits(word, 15, 6)
    return Instruction("float_move" if opcode < 3 else "float_divide" if opcode == 3 else "convert", (d,), (n,))


def _table(rows: dict[str, str]) -> dict[tuple[int, int], str]:
    """Kinds by the U bit and the opcode. In the text, an opcode in hex may follow `s` or `u` to fix the U bit."""
    return {
        (u, int(code.lstrip("su"), 16)): kind
        for kind, codes in rows.items()
        for code in codes.split()
        for u in {"s": (0,), "u": (1,)}.get(code[0], (0, 1))
    }


_THREE_SAME = _table({
    "logic": "03", "saturate": "01 05", "shift_by_vector": "08", "shift_by_vector_rounding": "09 0a 0b",
    "shift_add": "0f", "vector_multiply_add": "12", "vector_multiply": "13 16", "widen": "14 15 17",
    "float": "18 s1a 1c u1d 1e", "float_pairwise": "u1a", "float_multiply": "1b s1f", "float_divide": "u1f",
    "float_multiply_add": "19 s1d",
})  # fmt: skip
_THREE_DIFFERENT = _table({
    "shift_add": "5", "long_multiply_add": "8 9 a b", "long_multiply": "c d e", "widen": "0 1 2 3 4 6 7",
})  # fmt: skip
_TWO_REGISTER = _table({
    "permute": "00 01", "widen": "02", "pairwise_accumulate": "06", "saturate": "03 07", "narrow": "s12",
    "narrow_saturate": "u12 14", "shift_long": "13", "float": "0c 0d 0e", "float_move": "0f",
    "convert": "16 17 18 19 1a 1b 1c 1d 1e s1f", "float_divide": "u1f",
})  # fmt: skip
_SHIFT = _table({
    "shift": "00 08 0a", "shift_add": "02 06", "shift_rounding": "04 0c 0e", "narrow": "s10",
    "narrow_saturate": "u10 11 12 13", "shift_long": "14", "convert": "1c 1f",
})  # fmt: skip
_BY_LANE = _table({
    "vector_multiply_add": "u0 u4 ud uf", "float_multiply_add": "s0 s1 s4 s5 u8 uc", "float_multiply": "9",
    "long_multiply_add": "2 3 6 7", "vector_multiply": "s8 sc sd", "long_multiply": "a b", "dot": "e sf",
})  # fmt: skip
_THREE_EXTRA = _table({"vector_multiply_add": "0 1", "dot": "2 3", "matrix_multiply": "4 5"})
_ACCUMULATES = frozenset({
    "shift_add", "vector_multiply_add", "float_multiply_add", "long_multiply_add", "pairwise_accumulate", "dot",
    "matrix_multiply",
})  # fmt: skip


def _simd(word: int) -> Instruction:
    d, n, m = (VECTOR + _bits(word, low, 5) for low in (0, 5, 16))
    u, scalar = _bits(word, 29), _bits(word, 28)
    wide = bool(_bits(word, 30)) and not scalar
    reads: tuple[int, ...] = (n, m)
    if _bits(word, 24):
        if not _bits(word, 10):
            kind = _BY_LANE.get((u, _bits(word, 12, 4)), "float_multiply_add")
            if _bits(word, 22, 2) < 2 and kind != "dot":  # 16-bit lanes take a bit of the register's number
                reads = (n, VECTOR + _bits(word, 16, 4))
        elif _bits(word, 19, 4) == 0:
            merges = _bits(word, 12) and _bits(word, 12, 4) < 12  # orr, bic
            return Instruction("logic" if merges else "immediate", (d,), (d,) if merges else (), wide=wide)
        else:
            opcode = _bits(word, 11, 5)
            kind, reads = _SHIFT.get((u, opcode), "shift"), (n, d) if u and opcode in (8, 10) else (n,)
    elif _bits(word, 21):
        if _bits(word, 10):
            kind = _THREE_SAME.get((u, _bits(word, 11, 5)), "vector")
            if kind == "logic" and u and _bits(word, 22, 2):
                kind, reads = "select", (n, m, d)
        elif not _bits(word, 11):
            kind, wide = _THREE_DIFFERENT.get((u, _bits(word, 12, 4)), "widen"), True
        elif _bits(word, 19, 2) == 2:
            kind, reads = "float" if scalar else "reduce", (n,)
        else:
            kind, reads = _TWO_REGISTER.get((u, _bits(word, 12, 5)), "vector"), (n,)
    elif _bits(word, 10) and _bits(word, 15):
        kind = _THREE_EXTRA.get((u, _bits(word, 11, 4)), "float_multiply_add")
    elif _bits(word, 10) and _bits(word, 22):  # three of fp16
        kind = _THREE_SAME.get((u, 0x18 | _bits(word, 11, 3)), "float")
    elif _bits(word, 10):
        return _copy(word, d, n, wide)
    elif u:  # ext
        kind = "permute"
    elif _bits(word, 11):
        kind = "permute" if _bits(word, 12, 2) == 2 else "zip"
    else:
        count = _bits(word, 13, 2) + 1
        table = tuple(VECTOR + (n + index) % 32 for index in range(count))
        return Instruction("table", (d,), (*table, m), d if _bits(word, 12) else None, wide, count)
    if kind.startswith("narrow") and wide:  # the upper half joins the lower
        reads += (d,)
    wide |= kind in ("shift_long", "long_multiply", "long_multiply_add", "narrow_saturate", "narrow")
    return Instruction(kind, (d,), reads, d if kind in _ACCUMULATES else None, wide)


def _copy(word: int, d: int, n: int, wide: bool) -> Instruction:
    if _bits(word, 29):
        return Instruction("insert", (d,), (d, n))
    match _bits(word, 11, 4):
        case 0:
            return Instruction("duplicate", (d,), (n,), wide=wide)
        case 1:
            return Instruction("from_general", (d,), _x(n - VECTOR), wide=wide)
        case 3:
            return Instruction("insert_general", (d,), (d, *_x(n - VECTOR)))
    return Instruction("to_general", _x(d - VECTOR), (n,))
