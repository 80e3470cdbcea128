"""The discrete Fourier transform of any length, in n log n.

Between passes a batch is [row, real or imaginary, point], so that both parts fill vectors.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from edgec import script as T
from edgec import te
from edgec.ir.sizes import largest
from edgec.lang.extern import extern
from edgec.ops.movement import Movement, reshape
from edgec.ops.operator import Derived, Operand, Value
from edgec.ops.shapes import Shape, check_tensor, require

_Complex: TypeAlias = tuple[te.Value, te.Value]
_Signal: TypeAlias = Callable[[te.Value, te.Value, te.Value], te.Value]  # of a row, a point and a part

_RADICES = (8, 4, 2, 3, 5, 7, 11, 13)
_LANES = 4
_LEAST_SHARED_POINTS = 1 << 14  # in a batch whose rows are worth sharing among threads


class Frames(Movement):
    """Of x[batch, point, part], the runs of `length` points that start `step` apart: [batch, frame, point, part]."""

    length: int
    step: int

    def shape(self, x: Shape) -> Shape:
        require(self.step > 0 and 0 < self.length <= largest(x[1]), f"frames of {self.length} do not fit {x[1]} points")
        return x[0], (x[1] - self.length) // self.step + 1, self.length, x[2]

    def define(self, y: Value, x: Operand) -> te.Tensor:
        step = self.step if y.shape[1] != 1 else 0
        return te.compute(y.shape, lambda n, frame, i, part: x[n, frame * step + i, part], name="frames")


class Fourier(Derived):
    length: int
    inverse: bool = False
    one_sided: bool = False

    def compute(self, x: Operand) -> Sequence[te.Tensor]:
        require(self.length > 0 and x.ndim > 1 and x.shape[-1] <= 2, "it needs a length, and real or complex points")
        check_tensor("spectrum", (*x.shape[:-2], self.length, 16), x.dtype)  # Bluestein's tables are that large
        return [_fourier(x, self.length, self.inverse, self.one_sided)]


def _fourier(x: te.Tensor, length: int, inverse: bool, one_sided: bool) -> te.Tensor:
    """Of x[..., point, part], with one part or two, which is cut or padded with zeros to `length` points.

    A one-sided spectrum has the first `length // 2 + 1` points. It is the result of a forward transform, and the
    input of an inverse one, which then gives one part.
    """
    *batch, given, parts = x.shape
    rows, dtype = math.prod(batch), x.dtype
    flat = reshape(x, (rows, given, parts))

    def padded(row: te.Value, point: te.Value, part: te.Value) -> te.Value:
        return te.if_then_else((point < given) & (part < parts), flat[row, point, part].astype(dtype), 0)

    def conjugate(row: te.Value, point: te.Value, part: te.Value) -> te.Value:
        below = padded(row, point, part) * (1 - 2 * part).astype(dtype)
        return te.if_then_else(point <= length // 2, below, padded(row, length - point, part)) if one_sided else below

    if inverse:
        spectrum = _transformed(_planes(conjugate, rows, length))
        factors = te.constant(np.array([1 / length, -1 / length], dtype), "factors")
        shape = (rows, length, 1 if one_sided else 2)
        result = te.compute(shape, lambda row, point, part: spectrum[row, part, point] * factors[part], name="signal")
    elif parts == 1 and length % 2 == 0:
        pairs = _planes(lambda row, point, part: padded(row, 2 * point + part, te.const(0)), rows, length // 2)
        result = _untangled(_transformed(pairs))
        result = result if one_sided else _mirrored(result, length)
    else:
        spectrum = _transformed(_planes(padded, rows, length))
        shape = (rows, length // 2 + 1 if one_sided else length, 2)
        result = te.compute(shape, lambda row, point, part: spectrum[row, part, point], name="spectrum")
    return reshape(result, (*batch, *result.shape[1:]))


def _planes(signal: _Signal, rows: int, length: int) -> te.Tensor:
    return te.compute((rows, 2, length), lambda row, part, point: signal(row, point, part), name="planes")


def _mirrored(half: te.Tensor, length: int) -> te.Tensor:
    def element(row: te.Value, point: te.Value, part: te.Value) -> te.Value:
        found = half[row, te.minimum(te.minimum(point, length - point), length // 2), part]
        return te.if_then_else((point > length // 2) & (part == 1), -found, found)

    return te.compute((half.shape[0], length, 2), element, name="whole")


def _parts(numbers: NDArray[Any], dtype: str, axis: int = 0) -> NDArray[Any]:
    """The zeros of sines and cosines are made exact."""
    parts = np.stack([numbers.real, numbers.imag], axis)
    return np.where(abs(parts) < 1e-15, 0, parts).astype(dtype)


def _untangled(pairs: te.Tensor) -> te.Tensor:
    """A real signal's spectrum, from that of its even points as real parts and its odd points as imaginary ones."""
    rows, _, half = pairs.shape
    turn = 1j * np.exp(-1j * np.pi * np.arange(half + 1) / half)
    own, mirrored = (1 - turn) / 2, (1 + turn) / 2
    weights = te.constant(_parts(np.stack([own, 1j * own, mirrored, -1j * mirrored]), pairs.dtype, -1), "weights")

    def element(row: te.Value, point: te.Value, part: te.Value) -> te.Value:
        places = (point < half, point), (point > 0, half - point)
        terms = [te.if_then_else(within, pairs[row, p, at], pairs[row, p, 0]) for within, at in places for p in (0, 1)]
        # In these pairs, the imaginary parts of the first and the last point cancel exactly.
        a, b = (te.fma(terms[n], weights[n, point, part], terms[n + 2] * weights[n + 2, point, part]) for n in (0, 1))
        return a + b

    return te.compute((rows, half + 1, 2), element, name="spectrum")


def _radices(length: int) -> list[int] | None:
    """A 4 goes first: after it the points that share a twiddle fill a vector."""
    found = [4] if length % 4 == 0 else []
    for radix in _RADICES:
        while length % (math.prod(found) * radix) == 0:
            found.append(radix)
    return found if math.prod(found) == length else None


def _transformed(planes: te.Tensor) -> te.Tensor:
    radices = _radices(planes.shape[2])
    if radices is None:
        return _by_convolution(planes)
    for done, radix in enumerate(radices):
        planes = _pass(planes, radix, math.prod(radices[:done]))
    return planes


def _by_convolution(planes: te.Tensor) -> te.Tensor:
    """Bluestein's method for a length with a large prime factor: a convolution with a chirp, at a power of two."""
    length = planes.shape[2]
    padded = 1 << (2 * length - 2).bit_length()
    chirp = np.exp(-1j * np.pi * (np.arange(length) ** 2 % (2 * length)) / length)
    kernel = np.concatenate([chirp, np.zeros(padded - 2 * length + 1), chirp[:0:-1]]).conj()
    spectrum = _transformed(_multiplied(planes, chirp, padded, conjugate=False))
    # The inverse transform is the forward one between two conjugations.
    product = _multiplied(spectrum, np.fft.fft(kernel).conj() / padded, padded, conjugate=True)
    return _multiplied(_transformed(product), chirp, length, conjugate=True)


def _multiplied(planes: te.Tensor, factors: NDArray[Any], length: int, conjugate: bool) -> te.Tensor:
    """The points, or their conjugates, times `factors`, and then zeros up to `length`."""
    weights = te.constant(_parts(np.stack([factors, factors * (-1j if conjugate else 1j)]), planes.dtype), "weights")

    def element(row: te.Value, part: te.Value, point: te.Value) -> te.Value:
        real, imaginary = (planes[row, n, point] * weights[part, n, point] for n in (0, 1))
        return te.if_then_else(point < factors.size, real + imaginary, 0)

    return te.compute((planes.shape[0], 2, length), element, name="multiplied")


def _times(z: _Complex, real: te.Value | float, imaginary: te.Value | float) -> _Complex:
    return te.fma(z[0], real, -(z[1] * imaginary)), te.fma(z[0], imaginary, z[1] * real)


def _butterfly(points: Sequence[_Complex]) -> list[_Complex]:
    """The transform of a few points, whose number is odd or a power of two."""
    count = len(points)
    if count % 2:
        return _odd_butterfly(points)
    low, high = [], []
    for n, (even, odd) in enumerate(zip(_butterfly(points[::2]), _butterfly(points[1::2]), strict=True)):
        if n:
            angle = -2 * math.pi * n / count
            odd = (odd[1], -odd[0]) if 4 * n == count else _times(odd, math.cos(angle), math.sin(angle))
        low.append((even[0] + odd[0], even[1] + odd[1]))
        high.append((even[0] - odd[0], even[1] - odd[1]))
    return low + high


def _odd_butterfly(points: Sequence[_Complex]) -> list[_Complex]:
    """Points n and -n share their cosines and sines, and so do the results."""
    count, steps = len(points), range(1, len(points) // 2 + 1)
    sums = [[points[n][part] + points[-n][part] for n in steps] for part in (0, 1)]
    differences = [[points[n][part] - points[-n][part] for n in steps] for part in (0, 1)]

    def weighted(terms: Sequence[te.Value], weights: NDArray[Any]) -> te.Value:
        first, *others = zip(terms, weights.tolist(), strict=True)
        return reduce(lambda total, pair: te.fma(pair[0], pair[1], total), others, first[0] * first[1])

    results = {0: (sum(sums[0], points[0][0]), sum(sums[1], points[0][1]))}
    for n in steps:
        angles = 2 * np.pi * n * np.array(steps) / count
        real, imaginary = (points[0][part] + weighted(sums[part], np.cos(angles)) for part in (0, 1))
        up, down = (weighted(differences[part], np.sin(angles)) for part in (1, 0))
        results[n], results[count - n] = (real + up, imaginary - down), (real - up, imaginary + down)
    return [results[n] for n in range(count)]


def _pass(planes: te.Tensor, radix: int, run: int) -> te.Tensor:
    """Stockham's pass, with no reordering at the end: points [radix, groups, run] become [groups, radix, run]."""
    (rows, _, length), dtype = planes.shape, planes.dtype
    groups = length // (radix * run)
    turns = np.exp(-2j * np.pi * np.outer(np.arange(radix), np.arange(groups)) / (radix * groups))
    along = min(run, _LANES)
    across = min(_LANES // along, groups)
    each_row = T.parallel if rows > 1 and rows * length >= _LEAST_SHARED_POINTS else T.serial

    def result(source: Any, twiddles: Any, row: te.Value, group: te.Value, at: te.Value, n: te.Value) -> _Complex:
        places = [(each * groups + group) * run + at for each in range(radix)]
        (real, imaginary), *others = _butterfly([(source[row, 0, place], source[row, 1, place]) for place in places])
        for each, z in enumerate(others, start=1):
            z = _times(z, twiddles[0, each, group], twiddles[1, each, group]) if groups > 1 else z
            real, imaginary = te.if_then_else(n == each, z[0], real), te.if_then_else(n == each, z[1], imaginary)
        return real, imaginary

    @T.prim_func
    def butterflies(
        source: T.Buffer((rows, 2, length), dtype),
        twiddles: T.Buffer((2, radix, groups), dtype),
        target: T.Buffer((rows, 2, length), dtype),
    ) -> None:
        for row in each_row(rows):
            for i, j in T.grid(-(-groups // across), -(-run // along)):
                # A last tile that does not fit overlaps the one before it.
                group, at = min(i * across, groups - across), min(j * along, run - along)
                tile = T.alloc_buffer((2, across, radix, along), dtype, "register")
                for n in T.unroll(radix):
                    for g in T.vectorized(across):
                        for a in T.vectorized(along):
                            z = result(source, twiddles, row, group + g, at + a, n)
                            tile[0, g, n, a] = z[0]
                            tile[1, g, n, a] = z[1]
                for part in T.unroll(2):
                    for g in T.vectorized(across):
                        for n in T.vectorized(radix):
                            for a in T.vectorized(along):
                                target[row, part, ((group + g) * radix + n) * run + at + a] = tile[part, g, n, a]

    return extern(butterflies, [planes, te.constant(_parts(turns, dtype), "twiddles")])[0]
