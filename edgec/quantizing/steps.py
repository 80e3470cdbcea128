"""What the search needs to know of a float model, whatever its format."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

Ranges = Mapping[str, tuple[float, float]]  # of activations, by name
ALREADY_QUANTIZED = "it is quantised already. Give the float model that it was made from."


@dataclass(frozen=True, eq=False)
class Step:
    """One operator. `inputs` leaves out constants. A "cheap" one is worth quantising only between "heavy" ones."""

    label: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    kind: Literal["heavy", "cheap", "float"]


class FloatModel(ABC):
    """A model that has been made ready for its format's quantiser. It computes what the file does."""

    content: bytes
    steps: Sequence[Step]

    @abstractmethod
    def quantized(self, steps: Collection[Step], ranges: Ranges) -> bytes:
        """A standard file with the same inputs and outputs, in which these steps run on 8 bits."""

    def owners(self) -> dict[str, Step]:
        """For each tensor, the latest heavy step behind it. A layer is a heavy step with the others that it owns."""
        order = {step: index for index, step in enumerate(self.steps)}
        owners: dict[str, Step] = {}
        for step in self.steps:
            behind = [step] if step.kind == "heavy" else [owners[name] for name in step.inputs if name in owners]
            owners.update(dict.fromkeys(step.outputs, max(behind, key=order.__getitem__)) if behind else {})
        return owners

    def with_cheap_steps(self, layers: Collection[Step]) -> list[Step]:
        """Adds the steps on the way to a layer. Those after the last stay float, so outputs share no scale."""
        owners, readers, chosen = self.owners(), defaultdict[str, list[Step]](list), set(layers)
        for step in reversed(self.steps):
            feeds_integers = any(reader in chosen for name in step.outputs for reader in readers[name])
            if step.kind == "cheap" and feeds_integers and owners.get(step.outputs[0]) in layers:
                chosen.add(step)
            for name in step.inputs:
                readers[name].append(step)
        return [step for step in self.steps if step in chosen]
