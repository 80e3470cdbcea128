"""Gradient-boosted trees that rank candidates before they are built."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_LEAST_EXAMPLES = 8
_MOST_EXAMPLES = 1000  # the latest; this bounds the time of a fit
_GROWTH = 0.1  # of the examples, after which the trees are fitted again


@dataclass(frozen=True)
class Example:
    features: Sequence[float]
    cost: float
    scale: str = ""  # examples of one scale have costs that can be compared: one board's seconds, say
    weight: float = 1


class CostModel:
    """Trees cannot extrapolate, so they learn only the ratio of the cost to the rough count in the first feature."""

    def __init__(self, seed: int = 0) -> None:
        self._seed = seed
        self._examples: list[Example] = []
        self._unseen = 0
        self._trees: Any = None

    def learn(self, example: Example) -> None:
        self._examples.append(example)
        self._unseen += 1

    def predict(self, features: Sequence[Sequence[float]]) -> NDArray[np.float64]:
        """The logarithm of each cost, up to a constant."""
        rows = np.array(features, dtype=np.float64)
        known = min(len(self._examples), _MOST_EXAMPLES)
        if known >= _LEAST_EXAMPLES and self._unseen >= _GROWTH * known:
            self._fit(rows.shape[1])
        correction: NDArray[np.float64] = np.zeros(len(rows)) if self._trees is None else self._trees.predict(rows)
        return rows[:, 0] + correction

    def _fit(self, width: int) -> None:
        from sklearn.ensemble import GradientBoostingRegressor  # takes a second, which short runs never spend

        self._unseen = 0
        examples = [example for example in self._examples if len(example.features) == width][-_MOST_EXAMPLES:]
        if len(examples) < _LEAST_EXAMPLES:
            return
        rows = np.array([example.features for example in examples])
        ratios = np.array([math.log(example.cost) for example in examples]) - rows[:, 0]
        scales = np.array([example.scale for example in examples])
        for scale in np.unique(scales):
            ratios[scales == scale] -= np.median(ratios[scales == scale])
        trees = GradientBoostingRegressor(
            n_estimators=100, max_depth=4, min_samples_leaf=2, max_features=0.25, random_state=self._seed % (1 << 32)
        )
        self._trees = trees.fit(rows, ratios, sample_weight=[example.weight for example in examples])
