"""What a tuning run has achieved so far."""

from __future__ import annotations

from dataclasses import dataclass

from edgec.records.record import UNITS, Method


@dataclass(frozen=True)
class LayerResult:
    """One distinct workload, which `calls` layers run. Costs are of one call, and None until the default has run."""

    name: str
    operators: tuple[str, ...]
    calls: int
    trials: int
    default_cost: float | None
    cost: float | None  # of the confirmed winner


@dataclass(frozen=True)
class TuningResult:
    target: str
    method: Method
    layers: tuple[LayerResult, ...]
    trials: int  # with those that the records already held
    new_trials: int
    budget: int | None
    wrong: int  # candidates of this run that misbehaved
    seconds: float
    seconds_left: float | None

    @property
    def unit(self) -> str:
        return UNITS[self.method]

    @property
    def default_cost(self) -> float:
        return sum(layer.calls * (layer.default_cost or 0) for layer in self.layers)

    @property
    def cost(self) -> float:
        return sum(layer.calls * (layer.cost or 0) for layer in self.layers)

    @property
    def speedup(self) -> float:
        return self.default_cost / self.cost if self.cost else 1
