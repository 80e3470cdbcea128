"""Tensor expressions: each tensor is a formula for one element, in terms of other tensors."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NoReturn, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgec.errors import ProgramError
from edgec.ir import sizes
from edgec.ir.dtypes import BOOL, FLOAT32, FLOAT64, INDEX, INT64, DType
from edgec.ir.expr import Const, Expr, Load, Parameter, call
from edgec.ir.sizes import UNBOUNDED, Size, SizeVariable, Symbolic
from edgec.ir.stmt import PrimFunc
from edgec.lang.functions import if_then_else, isnan, maximum, minimum
from edgec.lang.nests import joint_reduction, program_of
from edgec.lang.stages import AxisVar, Formula, Reduction, Stage, free_axes
from edgec.lang.value import (
    Scalar,
    Value,
    as_value,
    check_depth,
    checked_shape,
    checked_strides,
    condition,
    converted,
    element_type,
    indices,
    known_size,
    stored_type,
)

__all__ = [
    "ReduceAxis",
    "Tensor",
    "argmax",
    "argmin",
    "comm_reducer",
    "compute",
    "constant",
    "create_prim_func",
    "max",
    "min",
    "placeholder",
    "prod",
    "reduce_axis",
    "sum",
    "var",
]

Extent: TypeAlias = "Size | Value"
Shape: TypeAlias = "Sequence[Extent] | Extent"


class Tensor:
    """An input, a constant or a computed array. `tensor[i, j]` is one element."""

    __slots__ = ("stage",)

    def __init__(self, stage: Stage) -> None:
        self.stage = stage

    @property
    def name(self) -> str:
        return self.stage.name

    @property
    def shape(self) -> tuple[Any, ...]:
        """An int for each axis, or a size that is chosen at run time, with which Python's arithmetic works too."""
        return self.stage.shape

    @property
    def ndim(self) -> int:
        return len(self.stage.shape)

    @property
    def dtype(self) -> DType:
        return self.stage.dtype

    @property
    def data(self) -> NDArray[Any] | None:
        """The contents of a constant."""
        return self.stage.data

    def __getitem__(self, key: Scalar | Sequence[Scalar]) -> Value:
        return Value(Load(self.stage, indices(self.name, self.shape, key)))

    def __call__(self, *key: Scalar) -> Value:
        return self[key]

    def __iter__(self) -> NoReturn:
        raise ProgramError(f"{self.name} is one tensor and cannot be unpacked or looped over. Put it in a list.")

    def __repr__(self) -> str:
        return f"Tensor({self.name!r}, {self.shape}, {self.dtype!r})"


class ReduceAxis(Value):
    """An index that a reduction runs over."""

    __slots__ = ("var",)

    def __init__(self, var: AxisVar, start: Size) -> None:
        super().__init__(var + start if start else var)
        self.var = var


Axes = ReduceAxis | Sequence[ReduceAxis]


def var(name: str, dtype: Any = None, *, min: int = 0, max: int | None = None) -> Value:
    """A size that is chosen at run time, from `min` to `max`; or, with a type, a scalar argument.

    `max` may be left out where no memory depends on it.
    """
    if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
        raise ProgramError(f"the name of a var must be an identifier, not {name!r}.")
    dtype, top = None if dtype is None else element_type(dtype), UNBOUNDED if max is None else max
    if dtype is not None and (min, max) == (0, None):
        return Value(Load(Stage(name, (), dtype, by_value=True), ()))
    if dtype not in (None, INDEX, INT64):
        raise ProgramError(f"only a size has a min and a max, and {name} is {dtype}. Leave out one or the other.")
    if not (isinstance(min, int | np.integer) and isinstance(top, int | np.integer) and 0 <= min <= top <= UNBOUNDED):
        raise ProgramError(
            f"the range of {name} must be whole numbers with 0 <= min <= max <= 2**30, not {min} to {max}."
        )
    return Value(Parameter(SizeVariable(name, int(min), int(top))))


def placeholder(
    shape: Shape,
    dtype: Any = FLOAT32,
    name: str = "placeholder",
    bounds: tuple[int, int] | None = None,
    *,
    strides: Shape | None = None,
) -> Tensor:
    """An input. `bounds` promises that every element of an integer tensor lies in that closed range.

    `strides`, in elements, gives it padded rows.
    """
    shape = checked_shape(shape, name)
    dtype, bounds, bits = stored_type(dtype, bounds, name)
    return Tensor(Stage(name, shape, dtype, "global", bounds, bits, checked_strides(strides, shape, name)))


def constant(
    array: ArrayLike, name: str = "constant", bounds: tuple[int, int] | None = None, dtype: Any = None
) -> Tensor:
    """A tensor whose contents are compiled in. Python's numbers become int32 and float32; an array keeps its type.

    `dtype` gives it another, such as "int4".
    """
    data = np.asarray(array)
    if not isinstance(array, np.ndarray | np.generic):
        narrow = {INT64: INDEX, FLOAT64: FLOAT32}.get(given := element_type(data.dtype), given)
        if narrow != INDEX or np.array_equal(data, data.astype(narrow)):
            data = data.astype(narrow)
    dtype, bounds, bits = stored_type(data.dtype if dtype is None else dtype, bounds, name)
    if bounds and data.size and not bounds[0] <= data.min() <= data.max() <= bounds[1]:
        raise ProgramError(f"{name} holds {data.min()} to {data.max()}, outside its bounds {bounds}. Widen them.")
    return Tensor(
        Stage(name, checked_shape(data.shape, name), dtype, "constant", bounds, bits, data=np.asarray(data, dtype))
    )


@overload
def compute(
    shape: Shape, fcompute: Callable[..., Scalar], name: str = ..., dtype: Any = ..., *, tag: str = ...
) -> Tensor: ...
@overload
def compute(
    shape: Shape, fcompute: Callable[..., Sequence[Scalar]], name: str = ..., dtype: Any = ..., *, tag: str = ...
) -> tuple[Tensor, ...]: ...
def compute(
    shape: Shape, fcompute: Callable[..., Any], name: str = "compute", dtype: Any = None, *, tag: str = ""
) -> Tensor | tuple[Tensor, ...]:
    """The tensor whose element at (i, j, ...) is `fcompute(i, j, ...)`; several, if that returns a tuple.

    `dtype` is needed only to give a plain number its type. `tag` is accepted only because TVM takes it.
    """
    shape = checked_shape(shape, name)
    names = _axis_names(fcompute, len(shape), name)
    axes = tuple(AxisVar(axis, size, reducing=False) for axis, size in zip(names, shape, strict=True))
    result = fcompute(*map(Value, axes))
    if isinstance(result, tuple | list):
        return tuple(_define(f"{name}_{n}", axes, element, dtype) for n, element in enumerate(result))
    return _define(name, axes, result, dtype)


def _axis_names(fcompute: Callable[..., Any], rank: int, name: str) -> list[str]:
    try:
        signature = inspect.signature(fcompute)
        bound = signature.bind(*range(rank))
    except TypeError:
        raise ProgramError(f"{name} has {rank} axes, so it needs a function of {rank} indices.") from None
    named = {position: parameter for parameter, position in bound.arguments.items()}
    return [named.get(position, f"i{position}") for position in range(rank)]


def _define(name: str, axes: tuple[AxisVar, ...], element: Scalar, dtype: Any) -> Tensor:
    body = as_value(element).expr if dtype is None else converted(element, element_type(dtype))
    check_depth(body, {})
    if stray := free_axes([body], axes):
        cure = "Reduce over it, as in te.sum(..., axis=k)." if stray[0].reducing else "It belongs to another compute."
        raise ProgramError(f"{name} uses the axis {stray[0].name}, which is not one of its own. {cure}")
    formula = Formula(axes, body)
    if isinstance(body, Load) and isinstance(body.buffer, Stage) and body.buffer.anonymous:
        assert isinstance(body.buffer.definition, Formula)
        formula = Formula(axes, body.buffer.definition.body, body.buffer.definition.reduction)
    return Tensor(Stage(name, tuple(axis.extent for axis in axes), body.dtype, definition=formula))


def reduce_axis(dom: tuple[Extent, Extent] | Extent, name: str = "k") -> ReduceAxis:
    """An axis over the half-open range `(start, stop)`, or from 0 to a size."""
    ends = [known_size(end) for end in (dom if isinstance(dom, tuple | list) else (0, dom))]
    if len(ends) != 2 or not all(isinstance(e, Symbolic) or (isinstance(e, int) and abs(e) < 1 << 30) for e in ends):
        raise ProgramError(
            f"the range of {name} must be (start, stop), known at compile time or made of sizes, not {dom!r}. "
            "To leave out some terms, give the reduction a condition with where=."
        )
    return ReduceAxis(AxisVar(name, sizes.maximum(ends[1] - ends[0], 0), reducing=True), ends[0])


def _axis_list(axis: Axes) -> list[ReduceAxis]:
    axes = list(axis) if isinstance(axis, tuple | list) else [axis]
    checked = [each for each in axes if isinstance(each, ReduceAxis)]
    if len({each.var for each in checked}) != len(axes):
        raise ProgramError("a reduction's axis must be a te.reduce_axis, or a list of different ones.")
    return checked


def _identity(op: str, dtype: DType) -> Value:
    if op in ("add", "mul"):
        if dtype == BOOL:
            raise ProgramError('bools cannot be added or multiplied. Convert them with .astype("int32").')
        return Value(Const(op == "mul", dtype))
    low, high = (-math.inf, math.inf) if dtype.is_float else dtype.limits
    return Value(Const(low if op == "max" else high, dtype))


def _reduce(op: str, expr: Scalar, axis: Axes, init: Scalar | None, where: Scalar | None) -> Value:
    term, name = as_value(expr), {"add": "sum", "mul": "prod"}.get(op, op)
    return _fold(name, partial(call, op), _identity(op, term.dtype), term, axis, init, where)


def _fold(
    name: str,
    combine: Callable[[Expr, Expr], Expr],
    identity: Value,
    term: Value,
    axis: Axes,
    init: Scalar | None,
    where: Scalar | None,
) -> Value:
    """An element of a stage of its own, over the axes that stay free. A `compute` of nothing else takes it over."""
    axes = tuple(each.var for each in _axis_list(axis))
    if where is not None:
        term = if_then_else(where, term, identity)
    first = identity.expr if init is None else converted(init, term.dtype)
    check_depth(term.expr, {})
    if not first.variables.isdisjoint(axes):
        raise ProgramError("a reduction's init comes before its first term, so it cannot use the reduced axes.")
    if not axes:
        return term if init is None else Value(combine(first, term.expr))
    if not all(each.extent for each in axes):
        return Value(first)
    free = free_axes([term.expr, first], axes)
    formula = Formula(free, term.expr, Reduction(combine, axes, first))
    stage = Stage(name, tuple(each.extent for each in free), term.dtype, definition=formula, anonymous=True)
    return Value(Load(stage, free))


def sum(expr: Scalar, axis: Axes, init: Scalar | None = None, where: Scalar | None = None) -> Value:
    """`init` plus the terms for which `where` holds, in the terms' own type. A schedule may reorder them."""
    return _reduce("add", expr, axis, init, where)


def prod(expr: Scalar, axis: Axes, init: Scalar | None = None, where: Scalar | None = None) -> Value:
    """The product over the axes."""
    return _reduce("mul", expr, axis, init, where)


def max(expr: Scalar, axis: Axes | Scalar, init: Scalar | None = None, where: Scalar | None = None) -> Value:
    """The greatest over the axes; NaN if any is. Given two scalars, the greater."""
    if isinstance(axis, ReduceAxis | Sequence):
        return _reduce("max", expr, axis, init, where)
    return maximum(expr, axis)


def min(expr: Scalar, axis: Axes | Scalar, init: Scalar | None = None, where: Scalar | None = None) -> Value:
    """The least over the axes; NaN if any is. Given two scalars, the lesser."""
    if isinstance(axis, ReduceAxis | Sequence):
        return _reduce("min", expr, axis, init, where)
    return minimum(expr, axis)


def comm_reducer(
    fcombine: Callable[..., Any], fidentity: Callable[..., Any], name: str = "reduce"
) -> Callable[..., Any]:
    """A reduction of your own, to be used like `sum`. Given tuples, it reduces several values together.

        any_bit = te.comm_reducer(lambda x, y: x | y, lambda dtype: te.const(0, dtype))

    Terms are combined in order, unless `fcombine` is a plain sum, min or max.
    """

    def reducer(expr: Any, axis: Axes, where: Scalar | None = None, init: Any = None) -> Any:
        if not isinstance(expr, tuple | list):
            term = as_value(expr)
            identity = Value(converted(fidentity(term.dtype), term.dtype))
            return _fold(
                name, lambda x, y: converted(fcombine(Value(x), Value(y)), x.dtype), identity, term, axis, init, where
            )
        terms = list(map(as_value, expr))

        def typed(values: Any) -> list[Expr]:
            if not isinstance(values, tuple | list) or len(values) != len(terms):
                raise ProgramError(f"{name} reduces {len(terms)} values, so its functions and its init give as many.")
            return [converted(value, term.dtype) for value, term in zip(values, terms, strict=True)]

        def step(results: Sequence[Expr]) -> list[Expr]:
            new = typed(fcombine(tuple(map(Value, results)), tuple(terms)))
            return (
                new
                if where is None
                else [call("select", condition(where), *pair) for pair in zip(new, results, strict=True)]
            )

        firsts = typed(fidentity(*(term.dtype for term in terms)) if init is None else init)
        return tuple(map(Value, joint_reduction(name, firsts, step, [each.var for each in _axis_list(axis)])))

    return reducer


def argmax(expr: Scalar, axis: Axes, last: bool = False) -> Value:
    """The first (or last) place of the greatest value, as int32. NaN is greatest. Several axes count row-major."""
    return _place_of("max", as_value(expr), _axis_list(axis), last)


def argmin(expr: Scalar, axis: Axes, last: bool = False) -> Value:
    """The first (or last) place of the least value, as int32. NaN is least. Several axes count row-major."""
    return _place_of("min", as_value(expr), _axis_list(axis), last)


def _place_of(op: str, term: Value, axes: list[ReduceAxis], last: bool) -> Value:
    # Two plain reductions, the extreme and then its place, can each be split and vectorised; a paired one cannot.
    if not axes or not all(axis.var.extent for axis in axes):
        raise ProgramError(f"arg{op} needs at least one element to choose from.")
    place: Value = axes[0] if len(axes) == 1 else Value(axes[0].var)
    for axis in axes[1:]:
        place = place * axis.var.extent + Value(axis.var)
    found = term == _reduce(op, term, axes, None, None)
    return _reduce("max" if last else "min", place, axes, None, found | isnan(term) if term.dtype.is_float else found)


def create_prim_func(tensors: Iterable[Tensor | Value], name: str = "main") -> PrimFunc:
    """The program whose parameters are these inputs, outputs and `var`s, in order, then the constants that it uses."""
    return program_of(list(map(_argument, tensors)), name)


def _argument(given: Tensor | Value) -> Stage:
    match given.expr if isinstance(given, Value) else given:
        case Tensor(stage=stage) | Load(buffer=Stage(by_value=True) as stage):
            return stage
        case Parameter() as size:
            return Stage(size.name, (), INDEX, by_value=True)
    raise ProgramError(f"create_prim_func takes a list of tensors and vars, and {given!r} is not one.")
