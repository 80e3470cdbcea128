"""Element types, named as NumPy names them."""

from __future__ import annotations

BITS = {
    "bool": 8,
    **{f"{kind}{bits}": bits for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": bits for bits in (16, 32, 64)},
}
INDEX = "int32"  # of loop variables and block iterators


def size_of(dtype: str) -> int:
    return BITS[dtype] // 8


def is_float(dtype: str) -> bool:
    return dtype[0] == "f"


def is_signed(dtype: str) -> bool:
    return dtype[0] == "i"


def is_integer(dtype: str) -> bool:
    return dtype[0] in "iu"


def limits(dtype: str) -> tuple[int, int]:
    """The least and the greatest value of an integer or bool type."""
    if dtype == "bool":
        return 0, 1
    bits = BITS[dtype]
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if is_signed(dtype) else (0, (1 << bits) - 1)


def wrap(value: int, dtype: str) -> int:
    low, high = limits(dtype)
    return value if low <= value <= high else (value - low) % (high - low + 1) + low
