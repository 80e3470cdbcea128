"""Arithmetic on shapes, which holds for symbolic sizes too, and the two ways in which an operator is refused."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias

from edgec.errors import ModelError
from edgec.ir.dtypes import DType
from edgec.ir.sizes import Size, Symbolic, ceil_div, largest, least, maximum, minimum

MAX_TENSOR_BYTES = 1 << 30
MAX_RANK = 8

Shape: TypeAlias = tuple[int, ...]  # a `Symbolic` may stand for any of them, and refuses what only an int can do
Padding: TypeAlias = tuple[tuple[int, int], ...]  # before and after, for each axis
_ASSUMED = ContextVar[list[Size] | None]("assumed", default=None)


class Unsupported(ModelError):
    """A sound operator that edgec does not compile. These are gathered, so that one message lists them all."""


class Invalid(ModelError):
    """An operator whose operands do not suit it. The file is damaged, or the shapes given for its inputs are wrong."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Invalid(problem)


@contextmanager
def assumptions() -> Iterator[list[Size]]:
    """Gathers what `assume` is given meanwhile, for the library to check at run time."""
    token = _ASSUMED.set(found := list[Size]())
    try:
        yield found
    finally:
        _ASSUMED.reset(token)


def assume(size: Size) -> bool:
    """Whether a size can be 0 or more. Where only the run tells, it is taken to be."""
    if least(size) < 0 <= largest(size) and (found := _ASSUMED.get()) is not None:
        found.append(size)
    return largest(size) >= 0


def agree(first: Size, second: Size) -> bool:
    """Whether two sizes can be equal, which they are then taken to be."""
    return assume(first - second) and assume(second - first)


def check_tensor(name: str, shape: Sequence[int], dtype: DType) -> None:
    """Comes before anything of that size is allocated."""
    if len(shape) > MAX_RANK:
        raise ModelError(f"tensor {name!r} has {len(shape)} axes, and the limit is {MAX_RANK}. Merge some of them.")
    require(all(map(assume, shape)), f"tensor {name!r} has a negative size, {list(shape)}")
    if dtype.nbytes(math.prod(max(largest(size), 1) for size in shape)) > MAX_TENSOR_BYTES:
        raise ModelError(
            f"tensor {name!r} is {dtype}{list(shape)}, over the limit of {MAX_TENSOR_BYTES >> 30} GiB. "
            "Give the model smaller inputs, or split it."
        )


def broadcast(*shapes: Sequence[int]) -> Shape:
    result = []
    for axis in range(-max(map(len, shapes)), 0):
        sizes = {shape[axis] for shape in shapes if len(shape) >= -axis} - {1}
        size, *others = sorted(sizes, key=lambda size: (isinstance(size, Symbolic), len(str(size)), str(size))) or [1]
        fits = all(agree(size, other) for other in others)
        require(fits, f"the shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast")
        result.append(size)
    return tuple(result)


def positive_axes(axes: Sequence[int], rank: int) -> list[int]:
    require(all(-rank <= axis < rank for axis in axes), f"the axes {list(axes)} do not fit a tensor of rank {rank}")
    require(len({axis % rank for axis in axes}) == len(axes), f"the axes {list(axes)} repeat")
    return [axis % rank for axis in axes]


def positive_axis(axis: int, rank: int) -> int:
    return positive_axes([axis], rank)[0]


def with_axis(shape: Shape, axis: int, *sizes: int) -> Shape:
    """Any number of sizes in the place of one."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


class Span(NamedTuple):
    """The indices `start + i * step`, for i below `length`."""

    start: Any
    length: Any
    step: int = 1

    @classmethod
    def of(cls, cut: slice, extent: int) -> Span:
        """What a slice takes of an axis, by Python's rules."""
        step = 1 if cut.step is None else cut.step
        require(step, "a step is 0")
        low, high = (0, extent) if step > 0 else (-1, extent - 1)
        start, stop = (
            default if end is None else minimum(maximum(end + extent * (least(end) < 0), low), high)
            for end, default in zip((cut.start, cut.stop), (low, high)[:: 1 if step > 0 else -1], strict=True)
        )
        length = maximum(ceil_div(stop - start if step > 0 else start - stop, abs(step)), 0)
        return cls(start, length, step if largest(length) > 1 else 1)
