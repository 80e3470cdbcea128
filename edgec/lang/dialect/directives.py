"""The dialect's words for structure. Each checks its arguments and returns a record for the parser to act on."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NoReturn, TypeAlias, get_args

from edgec.errors import ProgramError
from edgec.ir import expr as ir
from edgec.ir.dtypes import FLOAT32, INDEX, DType
from edgec.ir.sizes import Size, Symbolic
from edgec.ir.stmt import Annotations, LoopKind, Region
from edgec.lang.tensor import Extent, Shape
from edgec.lang.value import (
    Scalar,
    Value,
    checked_shape,
    checked_strides,
    condition,
    index,
    indices,
    known_size,
    lifted,
    number,
    stored_type,
)

__all__ = [
    "Buffer",
    "alloc_buffer",
    "axis",
    "block",
    "block_attr",
    "func_attr",
    "grid",
    "handle",
    "init",
    "match_buffer",
    "parallel",
    "reads",
    "scope",
    "serial",
    "unroll",
    "vectorized",
    "where",
    "writes",
]

Domain: TypeAlias = "Extent | tuple[Extent, Extent]"


@dataclass(frozen=True)
class Buffer:
    """A parameter's type, as in `A: T.Buffer((64, 64), "int32")`.

    One in "constant" scope has contents that the compiler is given. `bounds` promises that every element lies in
    that closed range. `name` replaces the variable's name. `strides`, in elements, gives it padded rows.
    """

    shape: Shape
    dtype: Any = FLOAT32
    scope: ir.Scope = "global"
    bounds: tuple[int, int] | None = None
    name: str | None = None
    strides: Shape | None = None

    def declare(self, name: str) -> ir.Buffer:
        if self.scope not in get_args(ir.Scope):
            raise ProgramError(f"the scope of {name} must be one of {', '.join(get_args(ir.Scope))}.")
        dtype, bounds, bits = stored_type(self.dtype, self.bounds, name)
        shape = checked_shape(self.shape, name)
        buffer = ir.Buffer(name, shape, dtype, self.scope, bounds, bits, checked_strides(self.strides, shape, name))
        if self.scope == "constant" and (buffer.layout or not buffer.is_fixed):
            raise ProgramError(f"{name} is a constant, so it is dense and its shape is fixed.")
        return buffer


@dataclass(frozen=True)
class Allocation:
    type: Buffer


@dataclass(frozen=True)
class Array:
    """What a buffer's name stands for in a kernel."""

    buffer: ir.Buffer

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(lifted, self.buffer.shape))

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    def __getitem__(self, key: Any) -> Value:
        return Value(ir.Load(self.buffer, indices(self.buffer.name, self.buffer.shape, key)))

    __iter__ = None

    def region(self, key: Sequence[Any]) -> Region:
        if len(key) != len(self.shape):
            raise ProgramError(f"{self.buffer.name} has shape {self.shape}, so it takes {len(self.shape)} ranges.")
        return Region(self.buffer, tuple(map(_span, key, self.shape)))


def _span(item: Any, size: Extent) -> tuple[ir.Expr, ir.Expr]:
    if not isinstance(item, slice):
        start = index(item)
        return start, ir.Const(start.value + 1) if isinstance(start, ir.Const) else start + 1
    if item.step is not None:
        raise ProgramError("a region is a box, so its ranges take no step.")
    return index(0 if item.start is None else item.start), index(size if item.stop is None else item.stop)


@dataclass(frozen=True)
class Range:
    start: ir.Expr
    stop: ir.Expr
    step: int = 1
    kind: LoopKind = "serial"
    annotations: Annotations = field(default_factory=dict)


@dataclass(frozen=True)
class Grid:
    ranges: tuple[Range, ...]


@dataclass(frozen=True)
class Suite:
    kind: Literal["block", "init", "scope"]
    name: str | None = None


@dataclass(frozen=True)
class Axis:
    """With no domain, the iterator has that of the variable that it is bound to."""

    kind: Literal["spatial", "reduce"]
    domain: tuple[Size, Size] | None
    binding: ir.Expr


@dataclass(frozen=True)
class BlockField:
    name: Literal["predicate", "reads", "writes", "annotations", "init"]
    value: Any


class FunctionAttributes:
    """What `T.func_attr` gives."""


def func_attr(attributes: Mapping[str, Any]) -> FunctionAttributes:
    """Accepted for kernels that come from TVM, and ignored: `build` names the symbols, and arguments never overlap."""
    return FunctionAttributes()


class handle:
    """The type of a parameter that `T.match_buffer` describes."""


def match_buffer(*_: Any, **__: Any) -> NoReturn:
    """`A = T.match_buffer(a, shape, dtype)`, in the function's own suite, makes the parameter `a` the buffer `A`."""
    raise ProgramError("match_buffer describes a parameter, once, outside all loops. For a part, index the buffer.")


def alloc_buffer(
    shape: Shape,
    dtype: Any = FLOAT32,
    scope: ir.Scope | Literal["local"] = "global",
    bounds: tuple[int, int] | None = None,
    name: str | None = None,
) -> Allocation:
    """`X = T.alloc_buffer(...)`: a buffer with undefined contents, which lasts to the end of the enclosing suite."""
    if scope == "constant":
        raise ProgramError('only a parameter can be in "constant" scope.')
    return Allocation(Buffer(shape, dtype, "global" if scope == "local" else scope, bounds, name))


def _annotations(given: Annotations | None) -> Annotations:
    if given is None:
        return {}
    if isinstance(given, Mapping) and all(
        isinstance(key, str) and isinstance(value, int | float | str) for key, value in given.items()
    ):
        return dict(given)
    raise ProgramError("annotations must be a dict from names to numbers, strings or bools.")


def _range(kind: LoopKind, start: Scalar, stop: Scalar | None, step: int, annotations: Annotations | None) -> Range:
    if isinstance(step, Value) or not isinstance(stride := number(step), int) or not 0 < abs(stride) < 1 << 31:
        raise ProgramError("a loop's step must be a whole number other than 0, known at compile time.")
    first, last = (ir.ZERO, index(start)) if stop is None else (index(start), index(stop))
    return Range(first, last, stride, kind, _annotations(annotations))


def serial(
    start: Scalar, stop: Scalar | None = None, step: int = 1, *, annotations: Annotations | None = None
) -> Range:
    """`range`, with annotations."""
    return _range("serial", start, stop, step, annotations)


def parallel(start: Scalar, stop: Scalar | None = None, *, annotations: Annotations | None = None) -> Range:
    """A range whose iterations are shared among threads."""
    return _range("parallel", start, stop, 1, annotations)


def vectorized(start: Scalar, stop: Scalar | None = None, *, annotations: Annotations | None = None) -> Range:
    """A range whose iterations are the lanes of vectors."""
    return _range("vectorized", start, stop, 1, annotations)


def unroll(start: Scalar, stop: Scalar | None = None, *, annotations: Annotations | None = None) -> Range:
    """A range whose body is copied for each iteration."""
    return _range("unrolled", start, stop, 1, annotations)


def grid(*extents: Scalar) -> Grid:
    """`for i, j in T.grid(m, n)`: nested ranges, outermost first."""
    return Grid(tuple(map(serial, extents)))


def block(name: str | None = None) -> Suite:
    """`with T.block("name"):` opens the unit that a schedule works on."""
    if not isinstance(name, str | None):
        raise ProgramError("a block's name must be a string.")
    return Suite("block", name)


def init() -> Suite:
    """`with T.init():` runs before a block's body when each of its reducing iterators is at its start."""
    return Suite("init")


def scope() -> Suite:
    """`with T.scope():` ends the life of the buffers that are allocated inside it."""
    return Suite("scope")


def _axis(kind: Literal["spatial", "reduce"], domain: Domain, binding: Scalar) -> Axis:
    ends = [known_size(end) for end in (domain if isinstance(domain, tuple) else (0, domain))]
    low, high = INDEX.limits
    if len(ends) != 2 or not all(isinstance(e, Symbolic) or (isinstance(e, int) and low <= e <= high) for e in ends):
        raise ProgramError(
            "an iterator's domain must be an extent or (start, stop), known at compile time or made of sizes."
        )
    return Axis(kind, (ends[0], ends[1]), index(binding))


class axis:
    """Declares a block's iterators, as in `vi = T.axis.spatial(64, i0 * 8 + i1)`."""

    @staticmethod
    def spatial(domain: Domain, binding: Scalar) -> Axis:
        return _axis("spatial", domain, binding)

    @staticmethod
    def reduce(domain: Domain, binding: Scalar) -> Axis:
        return _axis("reduce", domain, binding)

    @staticmethod
    def remap(kinds: str, bindings: Sequence[Scalar]) -> Axis | tuple[Axis, ...]:
        """One iterator for each loop variable, with its range: "S" for spatial and "R" for reducing."""
        if not isinstance(kinds, str) or kinds.strip("SR") or len(kinds) != len(bindings):
            raise ProgramError('remap takes one "S" or "R" for each loop variable, as in remap("SR", [i, k]).')
        axes = tuple(
            Axis("spatial" if kind == "S" else "reduce", None, index(binding))
            for kind, binding in zip(kinds, bindings, strict=True)
        )
        return axes[0] if len(axes) == 1 else axes

    S, R = spatial, reduce


def where(predicate: Scalar) -> BlockField:
    """The block runs only where this holds."""
    return BlockField("predicate", condition(predicate))


def _regions(given: Iterable[Any]) -> tuple[Region, ...]:
    regions = []
    for item in (item for each in given for item in (each if isinstance(each, tuple | list) else [each])):
        if isinstance(item, Array):
            item = item.region([slice(None)] * len(item.shape))
        elif isinstance(item, Value) and isinstance(item.expr, ir.Load):
            item = Array(item.expr.buffer).region(list(map(Value, item.expr.indices)))
        if not isinstance(item, Region):
            raise ProgramError("a region is a buffer, or a box of it such as A[i, 0:16].")
        regions.append(item)
    return tuple(regions)


def reads(*regions: Any) -> BlockField:
    """Declares all that one instance of the block reads, as in `T.reads(A[vi, 0:16])`."""
    return BlockField("reads", _regions(regions))


def writes(*regions: Any) -> BlockField:
    """Declares all that one instance of the block writes."""
    return BlockField("writes", _regions(regions))


def block_attr(annotations: Annotations) -> BlockField:
    """The block's annotations."""
    return BlockField("annotations", _annotations(annotations))
