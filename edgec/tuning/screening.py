"""Picks the proposals that are worth a sketch, from their decisions alone.

The cost model needs a scheduled program, and making one costs as much as an estimate. This screen costs next to
nothing, so it can look at many times more. It learns from trials, and from the cost model's view of other sketches.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from edgec.tuning.space import Decisions

_TREES = 16
_MISSING = -1.0


def _columns(name: str, value: object) -> Iterator[tuple[str, float]]:
    if isinstance(value, list):
        for place, item in enumerate(value):
            yield from _columns(f"{name}[{place}]", item)
    elif isinstance(value, int | float) and 0 <= value < 1 << 31:
        yield name, math.log1p(value)
    else:
        yield f"{name}={value}", 1


def promise(known: Sequence[tuple[Decisions, float]], proposed: Sequence[Decisions], seed: int) -> list[float]:
    """A hopeful guess at each proposal's cost: the forest's mean, less its doubt."""
    from sklearn.ensemble import ExtraTreesRegressor

    rows = [
        dict(column for name, value in decisions.items() for column in _columns(name, value))
        for decisions in (*(decisions for decisions, _ in known), *proposed)
    ]
    names = sorted({name for row in rows for name in row})
    table = np.array([[row.get(name, _MISSING) for name in names] for row in rows], dtype=np.float32)
    forest = ExtraTreesRegressor(_TREES, random_state=seed).fit(table[: len(known)], [cost for _, cost in known])
    guesses = np.array([tree.predict(table[len(known) :], check_input=False) for tree in forest.estimators_])
    return list(guesses.mean(axis=0) - guesses.std(axis=0))
