"""Buffers and scalar expressions.

Expressions are immutable and interned: equal trees are one object, so `is`, `==` and hashing are structural and
cost nothing. Variables and buffers are equal only to themselves. A tree may share subtrees heavily, so walk it with
`edgec.ir.visit`, which visits each node once. Hashes are addresses: never let the order of a set reach the output.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from edgec.ir.dtypes import BOOL, DTYPES, INDEX, DType
from edgec.ir.sizes import OPERATORS, Size, SizeVariable, Symbolic, dense_strides, fold, largest

Scope = Literal["global", "register", "constant", "shared", "fragment"]  # on a CPU, the last two are plain memory

# Operands have one type, which is also the result's unless the entry says otherwise. Integers wrap.
OPERATIONS = {
    "add": 2,
    "sub": 2,
    "mul": 2,
    "div": 2,  # floats only
    "floordiv": 2,  # integers only; 0 when the divisor is 0
    "floormod": 2,  # integers only; 0 when the divisor is 0
    "min": 2,  # a NaN operand gives NaN
    "max": 2,
    "neg": 1,
    "abs": 1,
    "eq": 2,  # comparisons give bool
    "ne": 2,
    "lt": 2,
    "le": 2,
    "and": 2,  # bitwise on integers, logical on bool; both operands are evaluated
    "or": 2,
    "xor": 2,
    "not": 1,
    "shl": 2,  # shift amounts are taken modulo the width
    "shr": 2,  # arithmetic when signed
    "select": 3,  # (bool, then, otherwise); the side that is not chosen reads no memory
    "cast": 1,  # to the node's type. Float to integer truncates and saturates, with NaN as 0; to bool is `!= 0`
    "bitcast": 1,
    "sat_cast": 1,  # integer to integer, clamped
    "sat_add": 2,
    "sat_sub": 2,
    "mul_high": 2,  # sqdmulh: saturate((2*a*b) >> width); int16 and int32
    "rounding_mul_high": 2,  # sqrdmulh: saturate((2*a*b + 2**(width-1)) >> width)
    "rounding_shr": 2,  # srshl by -b: (a + 2**b // 2) >> b without overflow, for b from 0 to the width
    "clz": 1,
    "popcount": 1,
    "fma": 3,  # a*b + c, rounded once
    "sqrt": 1,
    "floor": 1,
    "ceil": 1,
    "trunc": 1,
    "round": 1,  # ties to even
    "round_away": 1,  # ties away from zero
}
COMPARISONS = frozenset({"eq", "ne", "lt", "le"})
CONVERSIONS = frozenset({"cast", "bitcast", "sat_cast"})


@dataclass(frozen=True, eq=False, slots=True)
class Buffer:
    """A row-major array. A "constant" one is a parameter whose contents the compiler is given."""

    name: str
    shape: tuple[Size, ...]
    dtype: DType
    scope: Scope = "global"
    bounds: tuple[int, int] | None = None  # a promise that every element lies in this closed range
    bits: int = 0  # of each element in the library, if under 8: see `edgec.ir.packed`
    layout: tuple[Size, ...] | None = None  # the strides, where it is not dense
    by_value: bool = False  # a parameter with no axes that C passes as a number

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", DTYPES[self.dtype])

    @property
    def size(self) -> int:
        """At most, where the shape is chosen at run time. So is `nbytes`."""
        return math.prod(map(largest, self.shape))

    @property
    def nbytes(self) -> int:
        return self.dtype.nbytes(self.size)

    @property
    def strides(self) -> tuple[Size, ...]:
        """In elements."""
        return self.layout or dense_strides(self.shape)

    @property
    def is_fixed(self) -> bool:
        return not any(isinstance(size, Symbolic) for size in (*self.shape, *(self.layout or ())))


def _operators(op: str) -> tuple[Callable[[Expr, Expr | Size], Expr], Callable[[Expr, Size], Expr]]:
    """A method and its reflection."""
    return lambda a, b: Call(op, (a, as_expr(b, a.dtype))), lambda b, a: Call(op, (as_expr(a, b.dtype), b))


class Expr:
    """Base of all expressions. The operators here serve compiler passes; users get `edgec.lang.value.Value`."""

    __slots__ = ("__weakref__", "args", "dtype", "has_sizes", "reads_memory", "variables")
    dtype: DType
    args: tuple[Expr, ...]  # operands, or a load's indices
    variables: frozenset[Var]
    reads_memory: bool
    has_sizes: bool  # whether it holds a `Parameter`

    def _fill(self, dtype: DType, args: tuple[Expr, ...]) -> None:
        self.dtype, self.args = dtype, args
        variables, reads_memory, has_sizes = _NO_VARIABLES, isinstance(self, Load), isinstance(self, Parameter)
        for arg in args:
            if arg.variables:
                variables = variables | arg.variables if variables else arg.variables
            reads_memory |= arg.reads_memory
            has_sizes |= arg.has_sizes
        self.variables, self.reads_memory, self.has_sizes = variables, reads_memory, has_sizes

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("sub")
    __mul__, __rmul__ = _operators("mul")
    __floordiv__, __rfloordiv__ = _operators("floordiv")
    __mod__, __rmod__ = _operators("floormod")

    def __neg__(self) -> Expr:
        return Call("neg", (self,))

    def __repr__(self) -> str:
        match self:
            case Var():
                return self.name
            case Const():
                return repr(self.value)
            case Load():
                return f"{self.buffer.name}{list(self.args)}"
        assert isinstance(self, Call)
        return f"{self.op}({', '.join(map(repr, self.args))})"


_NO_VARIABLES: frozenset[Var] = frozenset()


class _Table:
    """The nodes that are alive, by keys that hold their parts' addresses.

    It sweeps out the dead itself: Python discards a Ctrl-C that lands in a weak reference's callback.
    """

    def __init__(self) -> None:
        self._nodes: dict[tuple[Any, ...], weakref.ref[Expr]] = {}
        self._room = 1 << 16

    def find(self, key: tuple[Any, ...]) -> Any:
        return (found := self._nodes.get(key)) and found()

    def add(self, key: tuple[Any, ...], node: Expr, dtype: DType, args: tuple[Expr, ...]) -> None:
        if len(self._nodes) > self._room:
            self._nodes = {key: ref for key, ref in self._nodes.copy().items() if ref() is not None}
            self._room = 2 * len(self._nodes) + (1 << 16)
        node._fill(dtype, args)
        self._nodes[key] = weakref.ref(node)


_INTERNED = _Table()


class Var(Expr):
    """A loop variable or a block iterator."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self._fill(INDEX, ())
        self.name = name
        self.variables = frozenset((self,))

    def __reduce__(self) -> tuple[Any, ...]:
        return Var, (self.name,)


class Parameter(Var):
    """A size that is chosen at run time. Every block sees it and nothing changes it, so `variables` leaves it out."""

    __slots__ = ("size",)
    size: SizeVariable

    def __new__(cls, size: SizeVariable) -> Parameter:
        node: Parameter | None = _INTERNED.find((size,))
        if node is None:
            node = object.__new__(cls)
            node.size, node.name = size, size.name
            _INTERNED.add((size,), node, INDEX, ())
        return node

    def __init__(self, size: SizeVariable) -> None:
        pass

    def __reduce__(self) -> tuple[Any, ...]:
        return Parameter, (self.size,)


class Const(Expr):
    __slots__ = ("value",)
    value: Any  # an int, a float or a bool, as the type says

    def __new__(cls, value: float, dtype: str = INDEX) -> Const:
        dtype = DTYPES[dtype]
        if dtype.is_float:
            with np.errstate(over="ignore"):
                value = float(np.dtype(dtype).type(value))
            key: tuple[Any, ...] = (value.hex(), dtype)
        else:
            value = bool(value) if dtype == BOOL else dtype.wrap(int(value))
            key = (value, dtype)
        node: Const | None = _INTERNED.find(key)
        if node is None:
            node = object.__new__(cls)
            node.value = value
            _INTERNED.add(key, node, dtype, ())
        return node

    def __reduce__(self) -> tuple[Any, ...]:
        return Const, (self.value, self.dtype)


class Load(Expr):
    """One element of a buffer. Indices have the index type."""

    __slots__ = ("buffer",)
    buffer: Buffer

    def __new__(cls, buffer: Buffer, indices: tuple[Expr, ...]) -> Load:
        node: Load | None = _INTERNED.find(key := (Load, id(buffer), *map(id, indices)))
        if node is None:
            node = object.__new__(cls)
            node.buffer = buffer
            _INTERNED.add(key, node, buffer.dtype, indices)
        return node

    @property
    def indices(self) -> tuple[Expr, ...]:
        return self.args

    def __reduce__(self) -> tuple[Any, ...]:
        return Load, (self.buffer, self.args)


class Call(Expr):
    """One of `OPERATIONS`. Only a conversion needs its `dtype` given."""

    __slots__ = ("op",)
    op: str

    def __new__(cls, op: str, args: tuple[Expr, ...], dtype: DType | None = None) -> Call:
        dtype = dtype or (BOOL if op in COMPARISONS else args[-1].dtype)
        node: Call | None = _INTERNED.find(key := (op, dtype, *map(id, args)))
        if node is None:
            assert OPERATIONS[op] == len(args), op
            assert len({arg.dtype for arg in args[op == "select" :]}) == 1, (op, args)
            node = object.__new__(cls)
            node.op = op
            _INTERNED.add(key, node, DTYPES[dtype], args)
        return node

    def __reduce__(self) -> tuple[Any, ...]:
        return Call, (self.op, self.args, self.dtype)


TRUE, FALSE, ZERO = Const(True, BOOL), Const(False, BOOL), Const(0)


def as_expr(value: Expr | Size | float, dtype: DType = INDEX) -> Expr:
    if isinstance(value, Symbolic):
        return cast(fold(value, _leaf, lambda op, left, right: Call(op, (left, right))), dtype)
    return value if isinstance(value, Expr) else Const(value, dtype)


def _leaf(size: SizeVariable | int) -> Expr:
    return Parameter(size) if isinstance(size, SizeVariable) else Const(size)


def size_of(expr: Expr) -> Size | None:
    """The inverse of `as_expr`. None for what is no size."""
    if expr.variables or expr.reads_memory or not expr.dtype.is_integer:
        return None
    if isinstance(expr, Call):
        operands = [size for size in map(size_of, expr.args) if size is not None]
        if len(operands) == 1 == len(expr.args) and (expr.op == "neg" or expr.dtype.bits >= INDEX.bits):
            return {"neg": -operands[0], "cast": operands[0], "sat_cast": operands[0]}.get(expr.op)
        return OPERATORS[expr.op](*operands) if expr.op in OPERATORS and len(operands) == 2 else None
    return expr.size if isinstance(expr, Parameter) else expr.value if isinstance(expr, Const) else None


def call(op: str, *args: Expr | Size | float) -> Expr:
    """A `Call` whose plain numbers take the type of its other operands."""
    dtype = next((arg.dtype for arg in args[op == "select" :] if isinstance(arg, Expr)), INDEX)
    return Call(op, tuple(as_expr(arg, dtype) for arg in args))


def cast(value: Expr, dtype: DType) -> Expr:
    return value if value.dtype == dtype else Call("cast", (value,), dtype)


def conjoin(conditions: Iterable[Expr]) -> Expr:
    result: Expr = TRUE
    for condition in dict.fromkeys(conditions):
        if condition is not TRUE:
            result = condition if result is TRUE else Call("and", (result, condition))
    return result


def conjuncts(condition: Expr) -> list[Expr]:
    if isinstance(condition, Call) and condition.op == "and":
        return [*conjuncts(condition.args[0]), *conjuncts(condition.args[1])]
    return [] if condition is TRUE else [condition]
