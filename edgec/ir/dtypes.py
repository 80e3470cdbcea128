"""Element types."""

from __future__ import annotations

from enum import StrEnum
from typing import Literal

Kind = Literal["bool", "int", "uint", "float"]


class DType(StrEnum):
    """A type equals its NumPy name, which is how users give it and how it is stored.

    Nothing here assumes that an element fills a byte, or that one float type has each width.
    """

    kind: Kind
    bits: int

    def __new__(cls, name: str, *_: object) -> DType:
        member = str.__new__(cls, name)
        member._value_ = name
        return member

    def __init__(self, name: str, kind: Kind = "int", bits: int = 0) -> None:
        self.kind, self.bits = kind, bits
        self.is_float, self.is_signed, self.is_integer = kind == "float", kind == "int", kind in ("int", "uint")
        low = -(1 << bits - 1) if kind == "int" else 0
        self.limits = low, (1 if kind == "bool" else low + (1 << bits) - 1)  # of an integer or a bool

    BOOL = "bool", "bool", 8
    INT8 = "int8", "int", 8
    INT16 = "int16", "int", 16
    INT32 = "int32", "int", 32
    INT64 = "int64", "int", 64
    UINT8 = "uint8", "uint", 8
    UINT16 = "uint16", "uint", 16
    UINT32 = "uint32", "uint", 32
    UINT64 = "uint64", "uint", 64
    FLOAT16 = "float16", "float", 16
    FLOAT32 = "float32", "float", 32
    FLOAT64 = "float64", "float", 64

    __repr__ = str.__repr__

    def nbytes(self, count: int = 1) -> int:
        """The room for `count` packed elements."""
        return (count * self.bits + 7) // 8

    def wrap(self, value: int) -> int:
        low, high = self.limits
        return value if low <= value <= high else (value - low) % (high - low + 1) + low

    @staticmethod
    def of(kind: Kind, bits: int) -> DType:
        return DTYPES[f"{kind}{bits}"]


DTYPES: dict[str, DType] = {dtype: dtype for dtype in DType}
BOOL, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64, FLOAT16, FLOAT32, FLOAT64 = DType
INDEX = INT32  # of loop variables and block iterators
