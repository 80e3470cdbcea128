"""Toom and Cook's way to filter one axis with few products, and the cheap way to apply its matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from itertools import combinations

from edgec import te

Matrix = tuple[tuple[Fraction, ...], ...]
_Term = tuple[Fraction, te.Value]

_POINTS = tuple(map(Fraction, ("0", "1", "-1", "2", "-2", "1/2", "-1/2")))
# These round better than 1 and 2, and float16 holds all their powers exactly.
_FIVE_FLOAT_POINTS = tuple(map(Fraction, ("0", "5/8", "-5/8", "3/2", "-3/2")))
_MOST_INTEGER_GAIN = 12  # of the weights along an axis, so that two axes of int8 fit 16 bits


@dataclass(frozen=True)
class Filtering:
    """`outputs @ ((weights @ w) * (inputs @ x))` is `divisor` times one tile of the filtered x."""

    inputs: Matrix
    weights: Matrix
    outputs: Matrix
    divisor: int = 1

    @property
    def products(self) -> int:
        return len(self.inputs)

    @property
    def tile(self) -> int:
        return len(self.outputs)


def gain(matrix: Matrix) -> Fraction:
    """The most by which it can multiply the largest magnitude."""
    return max(sum(map(abs, row), Fraction()) for row in matrix)


@cache
def filtering(tile: int, taps: int, stride: int, is_whole: bool) -> Filtering:
    """Every `stride`th tap makes a filter of its own. With `is_whole`, the matrices hold only integers."""
    reach = (tile - 1) * stride + taps
    inputs, weights, columns = [], [], []
    for phase in range(min(stride, taps)):
        for own_inputs, own_weights, column in _products(tile, len(range(phase, taps, stride)), is_whole):
            inputs.append(_spaced(own_inputs, phase, stride, reach))
            weights.append(_spaced(own_weights, phase, stride, taps))
            columns.append(column)
    divisor = math.lcm(*(each.denominator for row in weights for each in row)) if is_whole else 1
    for index, row in enumerate(weights if is_whole else ()):
        row, moved = tuple(each * divisor for each in row), 1
        while gain((row,)) > _MOST_INTEGER_GAIN and not any(each % 2 for each in row):
            row, moved = tuple(each / 2 for each in row), moved * 2
        weights[index], columns[index] = row, [each * moved for each in columns[index]]
    return Filtering(tuple(inputs), tuple(weights), tuple(zip(*columns, strict=True)), divisor)


def _spaced(row: Sequence[Fraction], first: int, step: int, length: int) -> tuple[Fraction, ...]:
    placed = dict(zip(range(first, length, step), row, strict=True))
    return tuple(placed.get(index, Fraction()) for index in range(length))


def _unit(place: int, length: int) -> list[Fraction]:
    return [Fraction(index == place) for index in range(length)]


def _products(tile: int, taps: int, is_whole: bool) -> list[tuple[list[Fraction], ...]]:
    """For each product, its row of the inputs' and the weights' matrices, and its column of the outputs'."""
    count = tile + taps - 1
    if taps == 1:
        return [(_unit(k, tile), [Fraction(1)], _unit(k, tile)) for k in range(tile)]
    points = _FIVE_FLOAT_POINTS if count == 6 and not is_whole else _POINTS[: count - 1]
    found = []
    for point in points:
        others = [other for other in points if other != point]
        scale = math.prod(point - other for other in others)
        weights = [point**power / scale for power in range(taps)]
        found.append(([*_with_roots(others), Fraction()], weights, [point**power for power in range(tile)]))
    return [*found, (_with_roots(points), _unit(taps - 1, taps), _unit(tile - 1, tile))]  # the point at infinity


def _with_roots(roots: Sequence[Fraction]) -> list[Fraction]:
    """A polynomial's coefficients, from the lowest power."""
    result = [Fraction(1)]
    for root in roots:
        result = [lower - root * own for lower, own in zip([Fraction(), *result], [*result, Fraction()], strict=True)]
    return result


def transformed(matrix: Matrix, values: Sequence[te.Value]) -> list[te.Value]:
    """`matrix @ values`. Rows, or columns, that differ only in signs share their sum and their difference."""
    rows = [[(factor, value) for factor, value in zip(row, values, strict=True)] for row in matrix]
    for a, b in _mirrored(list(zip(*matrix, strict=True))):
        for row, factors in zip(rows, matrix, strict=True):
            row[a] = factors[a], values[a] + values[b] if factors[a] == factors[b] else values[a] - values[b]
            row[b] = Fraction(), values[b]
    for a, b in _mirrored([[factor for factor, _ in row] for row in rows]):
        pairs = list(zip(rows[a], rows[b], strict=True))
        if all(first[1] is second[1] for first, second in pairs):
            even = _factored([first for first, second in pairs if first[0] == second[0]])
            scale, odd = _factored([first for first, second in pairs if first[0] != second[0]])
            rows[a], rows[b] = [even, (scale, odd)], [even, (-scale, odd)]
    return [_sum(row) for row in rows]


def _mirrored(lines: Sequence[Sequence[Fraction]]) -> list[tuple[int, int]]:
    """Disjoint pairs of lines that are equal in some places and opposite in the rest."""
    found = list[tuple[int, int]]()
    for (a, first), (b, second) in combinations(enumerate(lines), 2):
        ratios = {y / x if x else None for x, y in zip(first, second, strict=True) if x or y}
        if ratios == {1, -1} and not any(a in pair or b in pair for pair in found):
            found.append((a, b))
    return found


def _factored(terms: Sequence[_Term]) -> _Term:
    """The sum, over a factor that leaves one of its terms unscaled."""
    factors = [factor for factor, _ in terms if factor]
    scale = Fraction(1) if 1 in factors else min(factors, key=abs)
    if not terms[0][1].dtype.is_float and any(factor % scale for factor in factors):
        scale = Fraction(1)
    return scale, _sum([(factor / scale, value) for factor, value in terms])


def _sum(terms: Sequence[_Term]) -> te.Value:
    (factor, total), *rest = sorted((term for term in terms if term[0]), key=lambda term: term[0] != 1)
    number = float if total.dtype.is_float else int
    total = total if factor == 1 else total * number(factor)
    for factor, value in rest:
        if number is float and abs(factor) != 1:
            total = te.fma(value, float(factor), total)
        else:
            value = value if abs(factor) == 1 else value * int(abs(factor))
            total = total + value if factor > 0 else total - value
    return total
