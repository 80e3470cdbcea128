"""A model as a list of operators over values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from numpy.typing import NDArray

from edgec.ir.sizes import Size, SizeVariable, variables
from edgec.ops.movement import Reshape
from edgec.ops.operator import Operator, Value


@dataclass(frozen=True, eq=False)
class Node:
    operator: Operator
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    label: str  # the file's name for the kind of operator, such as "CONV_2D"

    @property
    def is_relabelling(self) -> bool:
        """Whether it only gives a tensor another name or quantisation."""
        return isinstance(self.operator, Reshape) and self.inputs[0].shape == self.outputs[0].shape

    @property
    def is_elementwise(self) -> bool:
        return self.operator.pattern == "elementwise" or self.is_relabelling


Readers: TypeAlias = defaultdict[Value, list[Node | None]]


@dataclass(frozen=True, eq=False)
class State:
    """Memory between calls: `before` holds what `after` held in the last call, or `initial` after a reset.

    An empty `after` leaves it as it was. With a counter for one of its sizes, it starts empty.
    """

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
    requirements: tuple[Size, ...] = ()  # none may be negative when it runs
    entries: Mapping[str, Graph] = field(default_factory=dict)  # other ways in, by name, with states in the same order
    # By the ports' names, `Port.length_of` and `Port.holds`. Lengths are the last outputs.
    measured: Mapping[str, tuple[str, int]] = field(default_factory=dict)
    narrow: Mapping[str, str] = field(default_factory=dict)

    @property
    def sizes(self) -> list[SizeVariable]:
        """Those that the caller chooses."""
        return variables(*(size for value in self.inputs for size in value.shape))

    @property
    def counters(self) -> list[SizeVariable]:
        """Those that the state remembers: how far each of its growing parts has grown."""
        found = variables(*(size for state in self.states for size in state.before.shape))
        return [size for size in found if size not in self.sizes]

    @property
    def results(self) -> tuple[Value, ...]:
        """The values that outlive a call."""
        return (*self.outputs, *(state.after for state in self.states))

    def readers(self) -> Readers:
        """The distinct nodes that read each value, in order. None stands for the caller."""
        readers: Readers = defaultdict(list)
        for node in self.nodes:
            for value in dict.fromkeys(node.inputs):
                readers[value].append(node)
        for value in dict.fromkeys(self.results):
            readers[value].append(None)
        return readers
