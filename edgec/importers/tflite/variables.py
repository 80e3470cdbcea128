"""What a model remembers between calls: resource variables, and tensors marked as variable."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec.errors import ModelError
from edgec.graph.model import State
from edgec.ir.dtypes import DTYPES, INT8
from edgec.ops.operator import Value
from edgec.ops.shapes import Unsupported


@dataclass
class Variables:
    """A variable's key is a resource's names, or a variable tensor's record."""

    handles: dict[Value, Hashable] = field(default_factory=dict)
    initial: dict[Hashable, NDArray[Any]] = field(default_factory=dict)
    before: dict[Hashable, Value] = field(default_factory=dict)  # of those that are read before they are written
    current: dict[Hashable, Value] = field(default_factory=dict)
    writes: int = 0

    def read(self, key: Hashable, declared: Value) -> Value:
        if key not in self.current:
            fill = declared.zero_point if declared.dtype == INT8 else 0
            initial = self.initial.setdefault(key, np.broadcast_to(np.array(fill, declared.dtype), declared.shape))
            value = replace(declared, shape=initial.shape, dtype=DTYPES[initial.dtype.name], data=None)
            self.current[key] = self.before[key] = value
        return self.current[key]

    def write(self, key: Hashable, value: Value) -> None:
        before = self.before.get(key, value)
        if (before.shape, before.dtype) != (value.shape, value.dtype):
            raise Unsupported("a variable must keep its shape and type")
        self.current[key] = value
        self.writes += 1

    def end_initialisation(self) -> None:
        """Makes what has been written so far the state after a reset."""
        for key, value in self.current.items():
            if value.data is None:
                raise Unsupported("it must give variables constant values")
            self.initial[key] = value.data
        self.current.clear()

    def states(self, entries: Sequence[Variables]) -> list[State]:
        """Of one entry. It has a state for each variable that any of them reads."""
        read = {key: value for entry in entries for key, value in entry.before.items()}
        befores = {key: self.before.get(key, value) for key, value in read.items()}
        states = [State(x, self.current.get(key, x), self.initial[key]) for key, x in befores.items()]
        if any((each.before.shape, each.before.dtype) != (each.after.shape, each.after.dtype) for each in states):
            raise ModelError("its signatures give one variable different shapes. Export each to a file of its own.")
        return states
