"""Applies AArch64 ELF relocations. The numbers are those of Arm's "ELF for the Arm 64-bit Architecture"."""

from __future__ import annotations

from typing import Literal, NamedTuple

from edgec.errors import DeviceError

Origin = Literal["zero", "place", "page", "within_page"]


class _Field(NamedTuple):
    """An immediate of an instruction: `bits` of the value, from bit `shift` up, stored at bit `position`."""

    origin: Origin
    shift: int
    bits: int
    position: int | None  # None for the split immediate of adr and adrp


_FIELDS = {
    273: _Field("place", 2, 19, 5),  # LD_PREL_LO19
    274: _Field("place", 0, 21, None),  # ADR_PREL_LO21
    275: _Field("page", 12, 21, None),  # ADR_PREL_PG_HI21
    276: _Field("page", 12, 21, None),  # ADR_PREL_PG_HI21_NC
    277: _Field("within_page", 0, 12, 10),  # ADD_ABS_LO12_NC
    278: _Field("within_page", 0, 12, 10),  # LDST8_ABS_LO12_NC
    279: _Field("place", 2, 14, 5),  # TSTBR14
    280: _Field("place", 2, 19, 5),  # CONDBR19
    282: _Field("place", 2, 26, 0),  # JUMP26
    283: _Field("place", 2, 26, 0),  # CALL26
    284: _Field("within_page", 1, 12, 10),  # LDST16_ABS_LO12_NC
    285: _Field("within_page", 2, 12, 10),  # LDST32_ABS_LO12_NC
    286: _Field("within_page", 3, 12, 10),  # LDST64_ABS_LO12_NC
    299: _Field("within_page", 4, 12, 10),  # LDST128_ABS_LO12_NC
    309: _Field("place", 2, 19, 5),  # GOT_LD_PREL19
    311: _Field("page", 12, 21, None),  # ADR_GOT_PAGE
    312: _Field("within_page", 3, 12, 10),  # LD64_GOT_LO12_NC
    **{263 + n: _Field("zero", 16 * (n // 2), 16, 5) for n in range(7)},  # MOVW_UABS_G0 to G3
}
_DATA: dict[int, tuple[Origin, int]] = {
    257: ("zero", 8),  # ABS64
    258: ("zero", 4),  # ABS32
    259: ("zero", 2),  # ABS16
    260: ("place", 8),  # PREL64
    261: ("place", 4),  # PREL32
    262: ("place", 2),  # PREL16
    314: ("place", 4),  # PLT32
}
THROUGH_GOT = frozenset({309, 311, 312})  # these refer to a slot that holds the symbol's address


def _relative(origin: Origin, address: int, place: int) -> int:
    match origin:
        case "zero":
            return address
        case "place":
            return address - place
        case "page":
            return (address & ~0xFFF) - (place & ~0xFFF)
        case "within_page":
            return address & 0xFFF


def relocate(memory: bytearray, offset: int, kind: int, address: int, place: int, symbol: str) -> None:
    """Makes the item at `memory[offset]`, which will lie at `place`, refer to `address`."""
    if kind in _DATA:
        origin, size = _DATA[kind]
        value = _relative(origin, address, place)
        if not -(1 << 8 * size - 1) <= value < 1 << 8 * size:
            raise _out_of_reach(kind, symbol)
        memory[offset : offset + size] = (value % (1 << 8 * size)).to_bytes(size, "little")
        return
    if kind not in _FIELDS:
        raise DeviceError(
            f"cannot load a reference to {symbol}: relocation type {kind} is not supported. "
            "Build the object with -fPIC or -fno-pic, and with no thread-local data."
        )
    origin, shift, bits, position = _FIELDS[kind]
    value = _relative(origin, address, place)
    if origin != "zero" and value % (1 << shift):
        raise DeviceError(f"cannot load a reference to {symbol}: it is not aligned to {1 << shift} bytes.")
    value >>= shift
    if origin in ("place", "page") and not -(1 << bits - 1) <= value < 1 << bits - 1:
        raise _out_of_reach(kind, symbol)
    value %= 1 << bits
    word = int.from_bytes(memory[offset : offset + 4], "little")
    if position is None:
        word = word & ~0x60FFFFE0 | (value & 3) << 29 | value >> 2 << 5
    else:
        word = word & ~((1 << bits) - 1 << position) | value << position
    memory[offset : offset + 4] = word.to_bytes(4, "little")


def _out_of_reach(kind: int, symbol: str) -> DeviceError:
    return DeviceError(f"cannot load a reference to {symbol}: it lies beyond the reach of relocation type {kind}.")
