"""Follows a model's arithmetic on its own shapes, so that what it makes of them stays symbolic."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgec.graph.evaluate import run_node
from edgec.graph.model import Node
from edgec.ir.dtypes import BOOL, INT32
from edgec.ir.sizes import OPERATORS, Size, Symbolic, UndecidedSize, ceil_div, largest, least, maximum, minimum, product
from edgec.ops.elementwise import Elementwise
from edgec.ops.known_sizes import Sizes
from edgec.ops.movement import Concat, Movement, Pad
from edgec.ops.operator import Value
from edgec.ops.reduction import Reduce

_MOST_ELEMENTS = 64
_MOST_FLOAT_STEPS = 8


class _Ratio(NamedTuple):
    """A float that a size was scaled to. Exact arithmetic stands for the float's."""

    over: Size
    under: int = 1


def _objects(elements: Any, shape: tuple[int, ...]) -> NDArray[Any]:
    return np.fromiter(elements, object).reshape(shape)


def is_symbolic(item: object) -> bool:
    """Of a size, or of an operator's attributes."""
    return isinstance(item, Symbolic) or (isinstance(item, tuple) and any(map(is_symbolic, item)))


def known_elements(value: Value, producers: Mapping[Value, Node], depth: int = 0) -> NDArray[Any] | None:
    """An array of sizes, for a small tensor that depends on nothing else."""
    if not value.is_fixed or value.size > _MOST_ELEMENTS or value.quantization:
        return None
    if value.data is not None:
        if not value.dtype.is_float:
            return _objects(map(int, value.data.flat), value.shape)
        exact = [Fraction(float(x)).limit_denominator(1 << 12) for x in value.data.flat if np.isfinite(x)]
        is_exact = np.array_equal(np.array(exact, value.dtype), value.data.reshape(-1))
        return _objects((_Ratio(*x.as_integer_ratio()) for x in exact), value.shape) if is_exact else None
    node = producers.get(value)
    if node and isinstance(node.operator, Sizes):
        return _objects(node.operator.elements, value.shape)
    return computed_elements(node, producers, depth + 1) if node and value.dtype.is_float else None


def computed_elements(node: Node, producers: Mapping[Value, Node], depth: int = 0) -> NDArray[Any] | None:
    y, known = node.outputs[0], []
    if (
        depth > _MOST_FLOAT_STEPS
        or not y.is_fixed
        or y.size > _MOST_ELEMENTS
        or is_symbolic(tuple(vars(node.operator).values()))
    ):
        return None
    for value in node.inputs:
        if (elements := known_elements(value, producers, depth)) is None:
            return None
        known.append(elements)
    try:
        match node.operator:
            case Elementwise(function, parameters) if function in _FUNCTIONS and not parameters:
                points = np.broadcast(*known, *known[:1])
                return _objects((_as_type(_FUNCTIONS[function](*point[:-1]), y) for point in points), y.shape)
            case Reduce("prod" | "sum" as kind) if y.size == 1 and y.dtype.is_integer:
                return _objects([(product if kind == "prod" else sum)(known[0].flat)], y.shape)
            case Movement() if not isinstance(node.operator, Pad) and all(
                x.data is not None for x in node.inputs[1:] if not isinstance(node.operator, Concat)
            ):
                return _moved(node, known)
    except (UndecidedSize, ZeroDivisionError):
        pass
    return None


def _moved(node: Node, known: list[NDArray[Any]]) -> NDArray[Any]:
    """Moves the elements' numbers, and looks them up."""
    count, elements, inputs = len(known) if isinstance(node.operator, Concat) else 1, list[Any](), []
    for value, own in zip(node.inputs[:count], known, strict=False):
        numbers = np.arange(len(elements), len(elements) + own.size, dtype=np.int32).reshape(own.shape)
        inputs.append(replace(value, dtype=INT32, data=numbers))
        elements += own.flat
    numbered = Node(
        node.operator, (*inputs, *node.inputs[count:]), (replace(node.outputs[0], dtype=INT32),), node.label
    )
    (places,) = run_node(numbered, [np.asarray(value.data) for value in numbered.inputs])
    return _objects((elements[place] for place in places.flat), places.shape)


def _ratio(x: Any) -> _Ratio:
    return x if isinstance(x, _Ratio) else _Ratio(x)


def _as_type(x: Any, y: Value) -> Any:
    if y.dtype.is_float:
        return _ratio(x)
    if y.dtype == BOOL:
        return int(not _equal(x, 0))
    x = _truncated(*x) if isinstance(x, _Ratio) else x + 0
    if not y.dtype.limits[0] <= least(x) <= largest(x) <= y.dtype.limits[1]:
        raise UndecidedSize("it may wrap")
    return x


def _truncated(over: Size, under: Size) -> Size:
    return over // under if over >= 0 and under > 0 else -(-over // under) if under > 0 else _truncated(-over, -under)


def _alike(combine: Callable[[Any, Any], Any], is_size: bool = True) -> Callable[[Any, Any], Any]:
    """On a common denominator."""

    def apply(left: Any, right: Any) -> Any:
        (a, b), (c, d) = _ratio(left), _ratio(right)
        result = combine(a * d, c * b)
        return _Ratio(result, b * d) if is_size and isinstance(left, _Ratio) else result

    return apply


def _times(left: Any, right: Any) -> Any:
    return _Ratio(left.over * right.over, left.under * right.under) if isinstance(left, _Ratio) else left * right


def _over(left: Any, right: Any) -> Any:
    if not isinstance(left, _Ratio):
        return left // right if least(left) >= 0 and least(right) >= 0 else _truncated(left, right)
    return _times(left, _Ratio(*Fraction(right.under, operator.index(right.over)).as_integer_ratio()))


_equal = _alike(lambda a, b: a == b or not (a < b or a > b), False)
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _alike(OPERATORS[name]) for name in ("add", "sub")},
    "min": _alike(minimum),
    "max": _alike(maximum),
    "mul": _times,
    "div": _over,
    "floor_div": _alike(OPERATORS["floordiv"], False),
    "floor_mod": _alike(OPERATORS["floormod"]),
    "neg": lambda x: _times(x, _Ratio(-1) if isinstance(x, _Ratio) else -1),
    "floor": lambda x: x.over // x.under,
    "ceil": lambda x: ceil_div(*x),
    "cast": lambda x: x,
    "equal": _equal,
    "not_equal": lambda a, b: not _equal(a, b),
    "less": _alike(operator.lt, False),
    "less_equal": _alike(operator.le, False),
    "where": lambda test, then, otherwise: then if test else otherwise,
}
