"""Arithmetic on shapes, which holds for symbolic sizes too, and the two ways in which an operator is refused."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from edgec.errors import ModelError
from edgec.ir.dtypes import DType
from edgec.ir.sizes import ceil_div, largest, least, maximum, minimum

MAX_TENSOR_BYTES = 1 << 30
MAX_RANK = 8

Shape: TypeAlias = tuple[int, ...]
Padding: TypeAlias = tuple[tuple[int, int], ...]  # before and after, for each axis


class Unsupported(ModelError):
    """A sound operator that edgec does not compile. These are gathered, so that one message lists them all."""


class Invalid(ModelError):
    """An operator whose operands do not suit it. The file is damaged, or the shapes given for its inputs are wrong."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Invalid(problem)


def check_tensor(name: str, shape: Sequence[int], dtype: DType) -> None:
    """Comes before anything of that size is allocated."""
    if len(shape) > MAX_RANK:
        raise ModelError(f"tensor {name!r} has {len(shape)} axes, and the limit is {MAX_RANK}. Merge some of them.")
    require(all(largest(size) >= 0 for size in shape), f"tensor {name!r} has a negative size, {list(shape)}")
    if dtype.nbytes(math.prod(max(largest(size), 1) for size in shape)) > MAX_TENSOR_BYTES:
        raise ModelError(
            f"tensor {name!r} is {dtype}{list(shape)}, over the limit of {MAX_TENSOR_BYTES >> 30} GiB. "
            "Give the model smaller inputs, or split it."
        )


def broadcast(*shapes: Sequence[int]) -> Shape:
    result = []
    for axis in range(-max(map(len, shapes)), 0):
        sizes = {shape[axis] for shape in shapes if len(shape) >= -axis} - {1}
        require(len(sizes) <= 1, f"the shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast")
        result.append(sizes.pop() if sizes else 1)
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
