"""The clamp that ends a layer: ReLU and its relatives."""

from __future__ import annotations

import math

from edgec import te

Clamp = tuple[float, float]  # in real numbers, whatever the tensor stores
NO_CLAMP: Clamp = (-math.inf, math.inf)


def clamped(value: te.Value, clamp: Clamp, limits: Clamp = NO_CLAMP) -> te.Value:
    """Leaves out a side that `limits`, which the value keeps to already, makes needless."""
    if clamp[0] > limits[0]:
        value = te.maximum(value, clamp[0])
    return te.minimum(value, clamp[1]) if clamp[1] < limits[1] else value
