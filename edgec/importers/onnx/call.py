"""One ONNX node as its translation sees it. Every accessor checks what it returns."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from edgec.importers.onnx.emitter import Emitter
from edgec.importers.onnx.refusals import Invalid, Unsupported, require
from edgec.ops.operator import Value


@dataclass(frozen=True)
class Call(Emitter):
    opset: int
    inputs: Sequence[Value | None]
    attributes: Mapping[str, Any]  # numbers, strings, arrays, and lists of them
    wanted: Sequence[bool]  # for each of the node's outputs, whether anything reads it

    def given(self, *inputs: Value | None, **attributes: Any) -> Call:
        """The same node with other inputs, for a translation that builds on another."""
        return replace(self, inputs=inputs, attributes={**self.attributes, **attributes})

    def wants(self, position: int) -> bool:
        return position < len(self.wanted) and self.wanted[position]

    def optional(self, position: int) -> Value | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def input(self, position: int, ranks: Collection[int] | None = None) -> Value:
        value = self.optional(position)
        if value is None:
            raise Invalid(f"its input {position} is missing")
        require(
            ranks is None or len(value.shape) in ranks,
            f"its input {position} cannot have the shape {list(value.shape)}",
        )
        return value

    def all_inputs(self) -> list[Value]:
        return [self.input(position) for position in range(len(self.inputs))]

    def constant(self, position: int, role: str) -> NDArray[Any]:
        data = self.input(position).data
        if data is None:
            raise Unsupported(f"its {role} must be known at compile time, and must not depend on an input's values")
        return data

    def listed(self, position: int, role: str) -> list[Any] | None:
        """A short constant input, or the attribute `role` that older opsets have in its place."""
        if self.optional(position) is None:
            return self.integers(role) if role in self.attributes else None
        data = self.constant(position, role)
        require(data.ndim <= 1 and data.size <= 1 << 16, f"its {role} cannot have the shape {list(data.shape)}")
        return list(data.reshape(-1).tolist())

    def scalar(self, position: int, role: str) -> Any:
        data = self.constant(position, role)
        require(data.size == 1, f"its {role} must be one number")
        return data.item()

    def attribute(self, name: str, kind: type, default: Any = None) -> Any:
        value = self.attributes.get(name, default)
        require(value is not None, f"its attribute {name} is missing")
        require(isinstance(value, kind), f"its attribute {name} has the wrong type")
        return value

    def integer(self, name: str, default: int | None = None) -> int:
        return int(self.attribute(name, int, default))

    def real(self, name: str, default: float | None = None) -> float:
        return float(self.attribute(name, float, default))

    def several(self, name: str, kind: type, default: Sequence[Any] | None = None) -> list[Any]:
        values = self.attribute(name, list, None if default is None else list(default))
        require(all(isinstance(value, kind) for value in values), f"its attribute {name} has the wrong type")
        return list(values)

    def integers(self, name: str, default: Sequence[int] | None = None) -> list[int]:
        return self.several(name, int, default)

    def choice(self, name: str, *options: str) -> str:
        """A string attribute. The first option is the default."""
        value = str(self.attribute(name, str, options[0])) or options[0]
        if value not in options:
            raise Unsupported(f"its {name} is {value!r}, and must be {' or '.join(map(repr, options))}")
        return value

    def axis(self, rank: int, default: int | None = None) -> int:
        return positive_axes([self.integer("axis", default)], rank)[0]


def positive_axes(axes: Sequence[int], rank: int) -> list[int]:
    require(all(-rank <= axis < rank for axis in axes), f"the axes {list(axes)} do not fit a tensor of rank {rank}")
    positive = [axis % rank for axis in axes]
    require(len(set(positive)) == len(positive), f"the axes {list(axes)} repeat")
    return positive
