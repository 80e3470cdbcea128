"""A model as a list of operators over values."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from edgec.ops.operator import Operator, Value


@dataclass(frozen=True, eq=False)
class Node:
    operator: Operator
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    label: str  # the file's name for the kind of operator, such as "CONV_2D"


@dataclass(frozen=True, eq=False)
class State:
    """Memory between calls: `before` holds what `after` held in the last call, or `initial` after a reset."""

    before: Value
    after: Value
    initial: NDArray[Any] = field(repr=False)


@dataclass(frozen=True, eq=False)
class Graph:
    """Each value is written once, and nodes come after those that they read.

    An output may be any value: an input, a constant, or the same value as another output.
    """

    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    nodes: tuple[Node, ...]
    states: tuple[State, ...] = ()
