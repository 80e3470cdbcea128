"""Spectra, complex numbers and SVDF. A complex tensor is a float one with a last axis for its two parts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from edgec.graph.builder import Form
from edgec.importers.tflite.layers import add_weighted
from edgec.importers.tflite.site import FLOAT, Convert, Site, converts
from edgec.ir.dtypes import FLOAT32, FLOAT64, INT8, INT32
from edgec.ops.fourier import Fourier
from edgec.ops.matmul import MatMul
from edgec.ops.operator import Value
from edgec.ops.quantized.convert import Dequantize
from edgec.ops.quantized.fixed_point import Multiplier
from edgec.ops.quantized.steps import OfSteps
from edgec.ops.shapes import MAX_RANK, Unsupported, require

_RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
_BY_PARTS = (  # the same operator serves the real and the imaginary parts
    *("TRANSPOSE", "SLICE", "STRIDED_SLICE", "GATHER", "CONCATENATION", "PACK", "UNPACK", "SPLIT", "SPLIT_V"),
    *("TILE", "REVERSE_V2", "PAD", "ADD", "SUB", "NEG", "SUM", "MEAN", *_RESHAPES),
)


def convert_with_complex(site: Site, convert: Convert) -> Value | Sequence[Value]:
    """Extends the operators on floats to complex numbers."""
    outputs = [site.tensors[index].is_complex for index in site.record.outputs]
    is_complex = list(map(site.is_complex, range(len(site.inputs))))
    if not any(is_complex + outputs) or site.label in ("RFFT2D", "REAL", "IMAG", "COMPLEX_ABS"):
        return convert(site)
    if site.label == "CAST" and not any(is_complex):
        return site.stack([site.cast(x := site.input(), FLOAT32), site.filled(x.shape, 0, FLOAT32)], -1)
    parts = [
        _parts(site, n) if holds else (x, x) for n, (x, holds) in enumerate(zip(site.inputs, is_complex, strict=True))
    ]
    real, imaginary = (replace(site, inputs=inputs) for inputs in zip(*parts, strict=True))
    if site.label in ("SHAPE", "CAST") and not any(outputs):
        return convert(real)
    if site.label == "MUL" and is_complex == [True, True]:
        (a, b), (c, d), times = _parts(site, 0), _parts(site, 1), partial(site.apply, "mul")
        return site.stack(
            [site.apply("sub", times(a, c), times(b, d)), site.apply("add", times(a, d), times(b, c))], -1
        )
    if site.label not in _BY_PARTS or not all(outputs):
        raise Unsupported("complex numbers are not supported")
    reals, imaginaries = ([each] if isinstance(each, Value) else each for each in map(convert, (real, imaginary)))
    if site.label in _RESHAPES:
        return site.reshape(site.input(), (*reals[0].shape, 2))
    return [site.stack(pair, -1) for pair in zip(reals, imaginaries, strict=True)]


def _parts(site: Site, index: int) -> Sequence[Value]:
    require(site.is_complex(index) and site.input(index).shape[-1:] == (2,), "its input must be complex")
    return site.unstack(site.input(index), -1)


converts("REAL", FLOAT)(lambda site: _parts(site, 0)[0])
converts("IMAG", FLOAT)(lambda site: _parts(site, 0)[1])


@converts("COMPLEX_ABS", FLOAT)
def _magnitude(site: Site) -> Value:
    """In float64, where no square overflows or vanishes."""
    a, b = (site.apply("pow", site.cast(part, FLOAT64), parameters=[2]) for part in _parts(site, 0))
    return site.apply("sqrt", site.apply("add", a, b), dtype=FLOAT32)


@converts("RFFT2D", FLOAT)
def _rfft(site: Site) -> Value:
    x, (height, width) = site.input(0, range(2, MAX_RANK)), site.integers(1, "length", 2)
    rows = site.emit(
        Fourier(width, one_sided=True), site.unsqueeze(site.slice(x, {len(x.shape) - 2: slice(height)}), [-1])
    )
    if height == 1:
        return rows
    return site.move_axis(site.emit(Fourier(height), site.move_axis(rows, -3, -2)), -2, -3)


@converts("SVDF", (FLOAT32, INT8))
def _svdf(site: Site) -> Value:
    """Filters of the features, whose last results are remembered; then a filter of those over time."""
    x, features, times, state = (site.input(index, [2]) for index in (0, 1, 2, 4))
    (filters, memory), batch, rank, output = times.shape, x.shape[0], site.option("Rank", 0), site.output(x.dtype)
    record, bias = site.tensors[site.record.inputs[4]], site.optional(3)
    fits = record.is_variable and rank > 0 and state.shape == (batch, filters * memory) and state.size
    require(fits, f"it needs a rank, and a variable tensor of {batch}x{filters * memory}")
    require(not bias or bias.dtype == (FLOAT32 if x.dtype == FLOAT32 else INT32), "its bias has the wrong type")
    if x.dtype == FLOAT32:
        site.same_type(x, state)
        asymmetric = site.option("AsymmetricQuantizeInputs", False)
        fresh = add_weighted(site, MatMul(transpose_b=True), x, features, None, state, asymmetric)
        times = site.emit(Dequantize(), times) if times.quantization else site.cast(times, FLOAT32)
    else:  # the reference multiplies these scales in float32
        site.quantized(x, features, times, state, output)
        site.same_type(x, features)
        sums = site.emit(MatMul(transpose_b=True), x, features, like=Form(INT32))
        fresh = site.emit(OfSteps(Multiplier.of(x.scale * features.scale / state.scale).apply), sums, like=state)
    older = site.slice(site.reshape(state, (batch, filters, memory)), {2: slice(1, None)})
    history = site.concat([older, site.unsqueeze(fresh, [2])], 2)
    site.variables.write(record, site.reshape(history, state.shape, state))
    if x.dtype == INT8:
        history = site.emit(OfSteps(lambda steps: steps), history, like=Form(INT32))
    terms = site.reshape(history, (batch, -1, rank * memory))
    total = site.reduce(
        "sum", site.apply("mul", terms, site.reshape(site.cast(times, terms.dtype), terms.shape[1:])), [2], False
    )
    total = site.apply("add", total, site.reshape(bias, total.shape[1:])) if bias else total
    if x.dtype == FLOAT32:
        return site.apply("clip", total, parameters=site.clamp())
    return site.emit(OfSteps(Multiplier.of(state.scale * times.scale / output.scale).apply), total, like=output)
