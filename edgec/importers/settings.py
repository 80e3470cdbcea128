"""What a user says of a model, beside its file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from edgec.errors import UsageError

MOST_CONTEXT = 1 << 20
Extent: TypeAlias = int | tuple[int, int]  # a size, or the ends of its range


@dataclass(frozen=True)
class ModelSettings:
    shapes: Mapping[str, tuple[Extent, ...]] = field(default_factory=dict)  # of inputs, by name
    context: int | None = None  # the tokens that a language model remembers
    values: Mapping[str, Any] = field(
        default_factory=dict
    )  # of inputs that become constants: numbers, or lists of them
    keep: tuple[str, ...] = ()  # the tensors that are the outputs
    state: Mapping[str, str] = field(default_factory=dict)  # the input that each of these outputs feeds

    def __post_init__(self) -> None:
        if self.context is not None and (type(self.context) is not int or not 1 <= self.context <= MOST_CONTEXT):
            raise UsageError(f"context must be a whole number from 1 to {MOST_CONTEXT:,}, not {self.context!r}.")

    @property
    def changes_ports(self) -> bool:
        return bool(self.values or self.keep or self.state)

    def facts(self) -> list[object]:
        """All of it, as JSON values."""
        return [
            sorted(self.shapes.items()),
            self.context,
            sorted(self.values.items()),
            self.keep,
            list(self.state.items()),
        ]
