"""Every name that a kernel can reach through `T`."""

from __future__ import annotations

from edgec.errors import ProgramError
from edgec.ir.dtypes import BOOL, DType
from edgec.lang import functions as _functions
from edgec.lang import transcendental as _transcendental
from edgec.lang.dialect import directives as _directives
from edgec.lang.dialect.directives import *
from edgec.lang.functions import *
from edgec.lang.tensor import var
from edgec.lang.transcendental import *
from edgec.lang.value import Scalar, Value


class ScalarType(str):
    """`T.int8(3)` is a constant, and `T.int8(x)` is a cast. It also serves as the type's name."""

    def __call__(self, value: Scalar | None = None) -> Value:
        if value is None:
            raise ProgramError(f"`n = T.{self}()` declares a size, at the start of a kernel. Elsewhere, use T.var.")
        return cast(value, self)


int8, int16, int32, int64 = (ScalarType(f"int{bits}") for bits in (8, 16, 32, 64))
uint8, uint16, uint32, uint64 = (ScalarType(f"uint{bits}") for bits in (8, 16, 32, 64))
float16, float32, float64 = (ScalarType(f"float{bits}") for bits in (16, 32, 64))
bool = ScalarType(BOOL)
min, max, pow, Select = minimum, maximum, power, if_then_else


def Cast(dtype: DType, value: Scalar) -> Value:
    """`cast`, with its arguments in TVM's order."""
    return cast(value, dtype)


__all__ = ["Cast", "Select", "bool", "float16", "float32", "float64", "int8", "int16", "int32", "int64", "max", "min"]
__all__ += ["pow", "uint8", "uint16", "uint32", "uint64", "var"]
__all__ += _directives.__all__
__all__ += _functions.__all__
__all__ += _transcendental.__all__
