"""Scalars as a kernel's author sees them: Python's operators, and the rules that give each result its type.

A Python number takes the type of the value beside it, and must fit it. Alone, or as a float beside an integer, it is
int32 or float32. Two values of different types meet in the smallest type that holds both; an integer beside a float
takes that float's type.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NoReturn, TypeAlias

import numpy as np

from edgec.errors import ProgramError
from edgec.ir.dtypes import BOOL, DTYPES, FLOAT32, INDEX, INT16, INT32, INT64, DType
from edgec.ir.expr import Call, Const, Expr, Load, Parameter, as_expr, cast, size_of
from edgec.ir.packed import PACKED_TYPES, field_limits
from edgec.ir.sizes import Size, SizeVariable, Symbolic, dense_strides, is_bounded, largest, row_gaps
from edgec.ir.visit import rewrite

Number: TypeAlias = int | float | np.number[Any] | np.bool_
Scalar: TypeAlias = "Value | Number | Symbolic"

_Operator: TypeAlias = "Callable[[Value, Scalar], Value]"

MAX_DEPTH = 300

_INTEGERS = frozenset(dtype for dtype in DType if dtype.is_integer)
_FLOATS = frozenset(dtype for dtype in DType if dtype.is_float)
_ACCEPTED: dict[str, tuple[frozenset[str], str]] = {
    **dict.fromkeys(("add", "sub", "mul", "neg", "abs"), (_INTEGERS | _FLOATS, "numbers")),
    **dict.fromkeys(("and", "or", "xor", "not"), (_INTEGERS | {BOOL}, "integers or bools")),
    **dict.fromkeys(("floordiv", "floormod", "shl", "shr", "rounding_shr"), (_INTEGERS, "integers")),
    **dict.fromkeys(("sat_add", "sat_sub", "clz", "popcount"), (_INTEGERS, "integers")),
    **dict.fromkeys(("mul_high", "rounding_mul_high"), (frozenset({INT16, INT32}), "int16 or int32")),
    **dict.fromkeys(("div", "fma", "sqrt", "floor", "ceil", "trunc", "round", "round_away"), (_FLOATS, "floats")),
}


def _operators(op: str) -> tuple[_Operator, _Operator]:
    """A method and its reflection."""
    return lambda left, right: apply(op, left, right), lambda right, left: apply(op, left, right)


class Value:
    """One scalar of a kernel. Operators build expressions; nothing is computed until the kernel runs."""

    __slots__ = ("expr",)
    __array_ufunc__ = None  # makes a NumPy scalar on the left defer to the reflected operators

    def __init__(self, expr: Expr) -> None:
        self.expr = expr

    @property
    def dtype(self) -> DType:
        return self.expr.dtype

    def astype(self, dtype: Any) -> Value:
        """Integers wrap. A float truncates and saturates to an integer, with NaN as 0."""
        return Value(cast(self.expr, element_type(dtype)))

    def __repr__(self) -> str:
        return f"<{self.dtype} value>" if self.expr.args else f"<{self.dtype} value {self.expr!r}>"

    def __hash__(self) -> int:
        return hash(self.expr)

    def __bool__(self) -> NoReturn:
        raise ProgramError(
            "a kernel's value is not known until it runs, so Python's if, and, or, not, min, max and chained "
            "comparisons cannot use it. Write te.if_then_else(c, a, b), (a < b) & (b < c), |, ~, te.minimum or "
            "te.maximum."
        )

    def __index__(self) -> NoReturn:
        raise ProgramError(
            "a kernel's value is not known until it runs, so it cannot be a Python number or index a list or an "
            "array. Use astype, the functions of edgec.te, or te.constant(array)[index]."
        )

    __float__ = __index__

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("sub")
    __mul__, __rmul__ = _operators("mul")
    __truediv__, __rtruediv__ = _operators("div")
    __floordiv__, __rfloordiv__ = _operators("floordiv")
    __mod__, __rmod__ = _operators("floormod")
    __lshift__, __rlshift__ = _operators("shl")
    __rshift__, __rrshift__ = _operators("shr")
    __and__, __rand__ = _operators("and")
    __or__, __ror__ = _operators("or")
    __xor__, __rxor__ = _operators("xor")
    __lt__, __gt__ = _operators("lt")
    __le__, __ge__ = _operators("le")
    __pow__: ClassVar[_Operator]  # `transcendental`, which is written with values, supplies these two
    __rpow__: ClassVar[_Operator]

    def __invert__(self) -> Value:
        return apply("not", self)

    def __neg__(self) -> Value:
        return apply("neg", self)

    def __pos__(self) -> Value:
        return self

    def __abs__(self) -> Value:
        return apply("abs", self)

    def __eq__(self, other: Scalar) -> Value:  # type: ignore[override]
        return apply("eq", self, other)

    def __ne__(self, other: Scalar) -> Value:  # type: ignore[override]
        return apply("ne", self, other)


def element_type(dtype: Any) -> DType:
    """A type that is given as a name or as NumPy's object."""
    name = dtype.name if isinstance(dtype, np.dtype) else dtype
    if isinstance(dtype, type):
        name = next((known for known in DTYPES if np.dtype(known).type is dtype), dtype.__name__)
    if isinstance(name, str) and name in PACKED_TYPES:
        raise ProgramError(f"{name} is only for inputs and constants. Compute in {PACKED_TYPES[name][0]}.")
    if not isinstance(name, str) or name not in DTYPES:
        raise ProgramError(f"{name!r} is not an element type. The types are {', '.join(DTYPES)}.")
    return DTYPES[name]


def known_size(size: Any) -> Any:
    """A typed constant, such as TVM's `T.int64(128)`, or an expression of `var`s, as a size. All else as it is."""
    if not isinstance(size, Value):
        return int(size) if isinstance(size, np.integer) else size

    def as_size(node: Expr) -> Expr:  # TVM declares its sizes as integer scalars
        is_scalar = isinstance(node, Load) and node.buffer.by_value and node.dtype in (INT32, INT64)
        return (
            cast(Parameter(SizeVariable(node.buffer.name)), node.dtype)
            if is_scalar and isinstance(node, Load)
            else node
        )

    found = size_of(rewrite(size.expr, as_size))
    return size if found is None else found


def checked_shape(shape: Any, name: str, what: str = "shape") -> tuple[Any, ...]:
    """A buffer's shape, from a sequence of sizes or from one size."""
    sizes = tuple(map(known_size, shape if isinstance(shape, Sequence | np.ndarray) else (shape,)))
    if not all(isinstance(size, int | Symbolic) and largest(size) >= 0 for size in sizes):
        raise ProgramError(
            f"the {what} of {name} must be whole numbers known at compile time, or sizes from var, not {shape!r}."
        )
    elements = 1
    for size in filter(is_bounded, sizes if what == "shape" else ()):
        if (elements := elements * max(1, largest(size))) > INDEX.limits[1]:
            raise ProgramError(f"{name} is too large: indices are 32-bit, so a buffer has under 2**31 elements.")
    return tuple(size if isinstance(size, Symbolic) else int(size) for size in sizes)


def checked_strides(strides: Any, shape: tuple[Size, ...], name: str) -> tuple[Size, ...] | None:
    """A buffer's `layout`."""
    layout = dense_strides(shape) if strides is None else checked_shape(strides, name, "strides")
    if len(layout) != len(shape):
        raise ProgramError(f"{name} has shape {shape}, so it takes {len(shape)} strides, not {len(layout)}.")
    if layout == dense_strides(shape):
        return None
    if any(largest(room) < 0 for room in row_gaps(shape, layout)):
        raise ProgramError(
            f"the strides {layout} make the rows of {name} overlap. They count elements, and each must cover the axes "
            "after it."
        )
    return layout


def promised_range(bounds: Any, dtype: DType, name: str) -> tuple[int, int] | None:
    """A buffer's `bounds`."""
    if bounds is None:
        return None
    if dtype.is_integer and isinstance(bounds, tuple | list) and len(bounds) == 2:
        (low, high), (least, most) = bounds, dtype.limits
        if all(isinstance(end, int | np.integer) for end in bounds) and least <= low <= high <= most:
            return int(low), int(high)
    raise ProgramError(f"the bounds of {name} must be (least, greatest), both within its integer type.")


def stored_type(dtype: Any, bounds: Any, name: str) -> tuple[DType, tuple[int, int] | None, int]:
    """A buffer's `dtype`, `bounds` and `bits`. Its type may also be a packed one, such as int4."""
    spelt = str(getattr(dtype, "__name__", dtype))
    held, bits = PACKED_TYPES.get(spelt) or (element_type(dtype), 0)
    promise = promised_range(bounds, held, name)
    if not bits:
        return held, promise, 0
    low, high = field_limits(held, bits)
    if promise and not low <= promise[0] <= promise[1] <= high:
        raise ProgramError(f"the bounds of {name} must lie within those of {spelt}, {low} to {high}.")
    return held, promise or (low, high), bits


def number(operand: Any) -> int | float:
    if isinstance(operand, np.generic | np.ndarray) and operand.ndim == 0:
        operand = operand.item()
    if not isinstance(operand, int | float):
        cure = " Index it to get one element." if hasattr(operand, "shape") else ""
        raise ProgramError(f"expected a scalar or a number, but got a {type(operand).__name__}.{cure}")
    return operand


def literal(operand: Any, dtype: DType) -> Const:
    """A number as a constant of a type that can hold it."""
    value = number(operand)
    if dtype.is_float:
        if isinstance(value, int) and value.bit_length() > 1023:
            raise ProgramError(f"this number is too large for {dtype}.")
        return Const(float(value), dtype)
    low, high = dtype.limits
    if not low <= value <= high or value != int(value):
        shown = "this number" if isinstance(value, int) and value.bit_length() > 128 else repr(value)
        raise ProgramError(f"{shown} does not fit {dtype}. Convert the other operand to a wider type with astype.")
    return Const(value, dtype)


def lifted(operand: Any) -> Any:
    """A size that only the run knows is a value like any other."""
    return Value(as_expr(operand)) if isinstance(operand, Symbolic) else operand


def as_value(operand: Scalar) -> Value:
    return operand if isinstance(operand, Value) else Value(unify(operand)[0])


def converted(operand: Scalar, dtype: DType) -> Expr:
    """The operand as `dtype`, where that loses nothing that the author would want to be told of."""
    if not isinstance(operand := lifted(operand), Value):
        return literal(operand, dtype)
    if _common_type(operand.dtype, dtype) != dtype:
        if choice := _retyped_choice(operand.expr, dtype):
            return choice
        raise ProgramError(f'expected {dtype} but got {operand.dtype}. Convert it with .astype("{dtype}").')
    return cast(operand.expr, dtype)


def _retyped_choice(expr: Expr, dtype: DType) -> Expr | None:
    """A choice among plain numbers, such as `255 if c else 0`, is a plain number too, if each of them fits."""
    if not (isinstance(expr, Call) and expr.op == "select" and expr.dtype in (INDEX, FLOAT32)):
        return None
    test, *sides = expr.args
    if not all(isinstance(side, Const) or (isinstance(side, Call) and side.op == "select") for side in sides):
        return None
    then, otherwise = (literal(x.value, dtype) if isinstance(x, Const) else _retyped_choice(x, dtype) for x in sides)
    return then and otherwise and Call("select", (test, then, otherwise))


def _common_type(left: DType, right: DType) -> DType:
    if left == right:
        return left
    if left.is_float != right.is_float:
        return left if left.is_float else right
    common = DTYPES[np.promote_types(left, right).name]
    if common.is_float and not left.is_float:
        raise ProgramError(f"no type holds both {left} and {right}. Convert one with astype.")
    return common


def unify(*operands: Scalar) -> tuple[Expr, ...]:
    """The operands, all of one type."""
    operands = tuple(map(lifted, operands))
    types = [operand.dtype for operand in operands if isinstance(operand, Value)]
    numbers = [operand for operand in operands if not isinstance(operand, Value)]
    if not types:
        types = [DTYPES[n.dtype.name] for n in numbers if isinstance(n, np.number) and n.itemsize < 8]
    dtype = BOOL
    for other in types:
        dtype = _common_type(dtype, other)
    for value in map(number, numbers):
        if isinstance(value, float) and not dtype.is_float:
            dtype = FLOAT32
        elif dtype == BOOL and not isinstance(value, bool):
            dtype = INDEX
    return tuple(cast(x.expr, dtype) if isinstance(x, Value) else literal(x, dtype) for x in operands)


def apply(op: str, *operands: Scalar) -> Value:
    """One of the IR's operations whose operands share a type."""
    if op in ("shl", "shr", "rounding_shr"):
        operands = operands[0], _amount(op, *operands)
    args = unify(*operands)
    dtype = args[0].dtype
    if op in _ACCEPTED and dtype not in _ACCEPTED[op][0]:
        cure = "Use // to divide integers, or convert" if op == "div" else "Convert"
        raise ProgramError(f"{op} takes {_ACCEPTED[op][1]}, not {dtype}. {cure} with astype.")
    return Value(Call(op, args))


def _amount(op: str, value: Scalar, amount: Scalar) -> Scalar:
    """Of a shift, whose result has the type of what is shifted."""
    if isinstance(value, Value) and value.dtype.is_integer:
        if not isinstance(amount, Value):
            most = value.dtype.bits - (op != "rounding_shr")
            if not 0 <= number(amount) <= most:
                raise ProgramError(f"{value.dtype} shifts by 0 to {most} bits. Widen it first with astype.")
        elif amount.dtype.is_integer:
            amount = amount.astype(value.dtype)
    return amount


def check_depth(root: Expr, depths: dict[Expr, int]) -> None:
    """Refuses what would overflow the stack of a pass that recurses. `depths` remembers what has been measured."""
    pending = [root]
    while pending:
        if unknown := [arg for arg in pending[-1].args if arg not in depths]:
            pending += unknown
        else:
            node = pending.pop()
            depths[node] = 1 + max((depths[arg] for arg in node.args), default=0)
    if depths[root] > MAX_DEPTH:
        raise ProgramError(f"this expression is more than {MAX_DEPTH} operations deep. Use a loop or a second stage.")


def condition(operand: Scalar) -> Expr:
    value = as_value(operand)
    if value.dtype != BOOL:
        raise ProgramError(f"a condition must be a bool, not {value.dtype}. Compare it, as in x != 0.")
    return value.expr


def index(operand: Scalar) -> Expr:
    """An index or a loop bound. A wide one saturates, so that one out of range stays out of range."""
    if isinstance(operand, slice):
        raise ProgramError("a kernel reads and writes one element at a time: write a loop or an axis for the slice.")
    expr = unify(operand if isinstance(operand, Value | Symbolic) else number(operand))[0]
    if not expr.dtype.is_integer:
        raise ProgramError(f'an index must be an integer, not {expr.dtype}. Convert it with .astype("int32").')
    if expr.has_sizes and expr.dtype != INDEX and (size := size_of(expr)) is not None:
        return as_expr(size)
    if isinstance(expr, Const) and abs(expr.value) <= INDEX.limits[1]:
        return Const(expr.value)
    return cast(expr, INDEX) if np.can_cast(expr.dtype, INDEX) else Call("sat_cast", (expr,), INDEX)


def indices(name: str, shape: tuple[Size, ...], key: Any) -> tuple[Expr, ...]:
    """What stands between the brackets of `name[...]`."""
    items = tuple(key) if isinstance(key, tuple | list) else (key,)
    if len(items) != len(shape):
        needed = "1 index" if len(shape) == 1 else f"{len(shape)} indices"
        raise ProgramError(f"{name} has shape {shape}, so it takes {needed}, not {len(items)}.")
    return tuple(map(index, items))
