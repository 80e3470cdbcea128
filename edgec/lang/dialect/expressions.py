"""Evaluates the dialect's expressions: to a Value where they depend on the run, and to a Python object otherwise."""

from __future__ import annotations

import ast
import builtins
import operator
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, is_dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec.errors import ProgramError
from edgec.ir.dtypes import BOOL
from edgec.ir.expr import FALSE, TRUE, Buffer, Call, Expr, Load
from edgec.ir.stmt import Region
from edgec.lang import functions
from edgec.lang.dialect import directives, vocabulary
from edgec.lang.dialect.directives import Array, Range
from edgec.lang.dialect.source import LocatedError, Source
from edgec.lang.tensor import constant
from edgec.lang.value import Value, apply, check_depth, condition, lifted, number

_BINARY: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
}
_UNARY: dict[type[ast.AST], Callable[[Any], Any]] = {
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
}
_COMPARISONS: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
}
_MAX_BITS, _MAX_ITEMS = 1100, 10_000  # of what is computed at compile time, so that a short text cannot fill memory


def _reversed(loop: Range) -> Range:
    if not isinstance(loop, Range) or loop.step != 1:
        raise ProgramError("reversed takes a range with a step of 1. Write any other with a negative step.")
    return replace(loop, start=loop.stop - 1, stop=loop.start - 1, step=-1)


def _for_values(function: Callable[..., Any], on_values: Callable[..., Value]) -> Callable[..., Any]:
    return lambda *args: (on_values if any(isinstance(arg, Value) for arg in args) else function)(*args)


_BUILTINS: dict[str, Callable[..., Any]] = {
    "range": directives.serial,
    "reversed": _reversed,
    "len": lambda items: items.shape[0] if isinstance(items, Array) else len(items),
    "abs": abs,
    "min": _for_values(min, lambda *args: reduce(functions.minimum, args)),
    "max": _for_values(max, lambda *args: reduce(functions.maximum, args)),
    "int": _for_values(int, vocabulary.int32),
    "float": _for_values(float, vocabulary.float32),
    BOOL: _for_values(bool, vocabulary.bool),
}


@dataclass(frozen=True)
class Variable:
    """A scalar that is kept in a buffer with no axes, because it changes or because what it was read from does."""

    buffer: Buffer


class Evaluator:
    """Unless `trusted`, it reaches nothing but the dialect's own words, so a text cannot make it run any code."""

    def __init__(self, source: Source, outer: Mapping[str, Any], trusted: bool, new_name: Callable[[str], str]) -> None:
        self.source, self._outer, self._trusted, self._new_name = source, outer, trusted, new_name
        self.names: ChainMap[str, Any] = ChainMap()
        self.local_names: frozenset[str] = frozenset()  # which hide the outer ones throughout, as in Python
        self.tables: dict[int, tuple[NDArray[Any], Array]] = {}  # arrays indexed at run time, by their identity
        self._depths: dict[Expr, int] = {}

    def __call__(self, node: ast.expr) -> Any:
        try:
            result = lifted(self._evaluate(node))
            if isinstance(result, Value):
                check_depth(result.expr, self._depths)
            return result
        except LocatedError:
            raise
        except ProgramError as error:
            raise self.source.blame(node, str(error)) from None
        except (TypeError, ValueError, ArithmeticError, LookupError, AttributeError) as error:
            raise self.source.blame(node, f"{type(error).__name__}: {error}") from error

    def _evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant():
                return _bounded(node.value)
            case ast.Name():
                return self._name(node.id)
            case ast.Attribute():
                return self._attribute(self(node.value), node.attr)
            case ast.Tuple() | ast.List():
                return _bounded(self._items(node.elts))
            case ast.Dict() if all(node.keys):
                return _bounded({self(k): self(v) for k, v in zip(node.keys, node.values, strict=True) if k})
            case ast.Slice():
                return _bounded(slice(*(part and self(part) for part in (node.lower, node.upper, node.step))))
            case ast.Subscript():
                return self._subscript(self(node.value), self(node.slice), node.value)
            case ast.BinOp() if type(node.op) in _BINARY:
                return _arithmetic(node.op, self(node.left), self(node.right))
            case ast.UnaryOp(op=ast.Not()):
                operand = self(node.operand)
                return ~Value(condition(operand)) if isinstance(operand, Value) else not operand
            case ast.UnaryOp():
                return _UNARY[type(node.op)](self(node.operand))
            case ast.BoolOp():
                result, is_and = self(node.values[0]), isinstance(node.op, ast.And)
                for part in node.values[1:]:
                    if isinstance(result, Value) or bool(result) == is_and:
                        result = _connect(is_and, result, self(part))
                return result
            case ast.Compare() if all(type(op) in _COMPARISONS for op in node.ops):
                operands = [self(part) for part in (node.left, *node.comparators)]
                return reduce(lambda a, b: _connect(True, a, b), map(_compare, node.ops, operands, operands[1:]))
            case ast.IfExp():
                test = self(node.test)
                if isinstance(test, Value):
                    return functions.if_then_else(test, self(node.body), self(node.orelse))
                return self(node.body if test else node.orelse)
            case ast.Call() if all(keyword.arg for keyword in node.keywords):
                keywords = {str(keyword.arg): self(keyword.value) for keyword in node.keywords}
                return _bounded(self(node.func)(*self._items(node.args), **keywords))
        raise ProgramError("a kernel cannot use this kind of expression.")

    def _items(self, nodes: Sequence[ast.expr]) -> tuple[Any, ...]:
        items: list[Any] = []
        for node in nodes:
            items += self(node.value) if isinstance(node, ast.Starred) else [self(node)]
            if len(items) > _MAX_ITEMS:
                _bounded(items)
        return tuple(items)

    def _name(self, name: str) -> Any:
        if name in self.names:
            found = self.names[name]
            return Value(Load(found.buffer, ())) if isinstance(found, Variable) else found
        if name in self.local_names:
            raise ProgramError(
                f"{name} has no value here. A name lasts to the end of the loop or branch that first assigns it, so "
                "give it a value before that."
            )
        if name in self._outer:
            return self._outer[name]
        if name in _BUILTINS:
            return _BUILTINS[name]
        if self._trusted and hasattr(builtins, name):
            return getattr(builtins, name)
        raise ProgramError(f"{name} is not defined.")

    def _attribute(self, owner: Any, name: str) -> Any:
        if self._trusted:
            return getattr(owner, name)
        allowed: Sequence[str] = ()
        if owner is vocabulary:
            allowed = vocabulary.__all__
        elif owner is directives.axis:
            allowed = ("spatial", "reduce", "remap", "S", "R")
        elif isinstance(owner, Value | Array):
            allowed = ("astype", "dtype", "shape")
        if name not in allowed:
            raise ProgramError(f"{name} is not one of the dialect's names.")
        return getattr(owner, name)

    def _subscript(self, owner: Any, key: Any, node: ast.expr) -> Any:
        items = key if isinstance(key, tuple) else (key,)
        if isinstance(owner, Array) and any(isinstance(item, slice) for item in items):
            return owner.region(items)
        if isinstance(owner, np.ndarray) and any(isinstance(item, Value) for item in items):
            owner = self._table(owner, node.id if isinstance(node, ast.Name) else "table")
        return owner[key]

    def _table(self, array: NDArray[Any], name: str) -> Array:
        if id(array) not in self.tables:
            checked = constant(array, name)
            self.tables[id(array)] = (
                array,
                Array(Buffer(self._new_name(name), checked.shape, checked.dtype, "constant")),
            )
        return self.tables[id(array)][1]


def _bounded(result: Any) -> Any:
    if isinstance(result, int) and result.bit_length() > _MAX_BITS:
        raise ProgramError("this number is too large for any type.")
    pending, count = [result], 0
    while pending:
        item = pending.pop()
        if isinstance(item, slice):
            item = (item.start, item.stop, item.step)
        elif is_dataclass(item) and type(item).__module__ == directives.__name__:
            item = vars(item)
        if isinstance(item, tuple | list | dict):
            pending.extend([*item, *item.values()] if isinstance(item, dict) else item)
            count += len(item)
            if count > _MAX_ITEMS:
                raise ProgramError(f"this holds more than {_MAX_ITEMS} items. Pass a table as a buffer.")
    return result


def _arithmetic(op: ast.operator, left: Any, right: Any) -> Any:
    if isinstance(op, ast.Add) and isinstance(left, tuple) and isinstance(right, tuple):
        return _bounded(left + right)
    for operand in (left, right):
        if isinstance(operand, Region):
            raise ProgramError("a kernel reads and writes one element at a time: write a loop for the slice.")
        if not isinstance(operand, Value):
            number(operand)
    if isinstance(op, ast.Pow | ast.LShift) and isinstance(left, int) and isinstance(right, int) and right > _MAX_BITS:
        raise ProgramError("this number is too large for any type.")
    return _bounded(_BINARY[type(op)](left, right))


def _compare(op: ast.cmpop, left: Any, right: Any) -> Any:
    if isinstance(op, ast.Eq | ast.NotEq) and isinstance(right, Value):  # Python would swap the operands
        return apply("eq" if isinstance(op, ast.Eq) else "ne", left, right)
    return _COMPARISONS[type(op)](left, right)


def _connect(is_and: bool, left: Any, right: Any) -> Any:
    """`and` or `or`. As in Python, the right side reads no memory where the left side decides."""
    if not isinstance(left, Value):
        return right if bool(left) == is_and else left
    first, second = condition(left), condition(right)
    if second.reads_memory:
        return Value(Call("select", (first, second, FALSE) if is_and else (first, TRUE, second)))
    return Value(Call("and" if is_and else "or", (first, second)))
