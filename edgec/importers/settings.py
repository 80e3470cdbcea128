"""What a user says of a model, beside its file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from edgec.errors import UsageError

MOST_CONTEXT = 1 << 20


@dataclass(frozen=True)
class ModelSettings:
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # of inputs, by name
    context: int | None = None  # the tokens that a language model remembers

    def __post_init__(self) -> None:
        if self.context is not None and (type(self.context) is not int or not 1 <= self.context <= MOST_CONTEXT):
            raise UsageError(f"context must be a whole number from 1 to {MOST_CONTEXT:,}, not {self.context!r}.")

    def facts(self) -> list[object]:
        """All of it, as JSON values."""
        return [sorted(self.shapes.items()), self.context]
