"""Element-wise functions, conversions, reductions and normalisation."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec.graph.builder import Form
from edgec.importers.tflite.site import ACTIVATIONS, ANY, BYTES, FLOAT, INTEGERS, NUMBERS, REAL, WIDE, Site, converts
from edgec.ir.dtypes import BOOL, FLOAT16, FLOAT32, INT8, INT16, INT32, UINT8
from edgec.ops.elementwise import Elementwise
from edgec.ops.normalization import L2Normalize, Softmax
from edgec.ops.operator import NO_CLAMP, Clamp, Operator, Value
from edgec.ops.quantized import binary, steps, unary
from edgec.ops.quantized.convert import Dequantize, Quantize, Requantize
from edgec.ops.quantized.fixed_point import Multiplier
from edgec.ops.quantized.reduce import QuantizedL2Normalize, QuantizedSum
from edgec.ops.quantized.scaling import ratio
from edgec.ops.quantized.softmax import QuantizedLogSoftmax, QuantizedSoftmax, WideSoftmax
from edgec.ops.quantized.steps import OfSteps
from edgec.ops.quantized.table import LookupTable
from edgec.ops.reduction import ArgReduce, Reduce
from edgec.ops.shapes import Unsupported, positive_axis, require

_PLAIN = (*FLOAT, *INTEGERS)
_Tabulate = Callable[[Value, Value], unary.Table]
_Widen = Callable[[Value, Value], Operator]


def _is_quantized(x: Value) -> bool:
    return x.dtype in BYTES or (x.dtype == INT16 and x.quantization is not None)


def _binary(function: str, quantized: Callable[[Clamp], Operator] | None, site: Site) -> Value:
    """Without `quantized`, quantised tensors are taken as they are stored."""
    a, b, clamp = site.input(0), site.input(1), site.clamp()
    has_byte_slopes = function == "prelu" and _is_quantized(a) and (a.dtype, b.dtype) == (INT16, INT8)
    output = site.output(a.dtype if has_byte_slopes else site.same_type(a, b))
    if quantized and _is_quantized(a):
        site.quantized(a, b, output)
        return site.emit(quantized(clamp), a, b, like=output)
    result = site.emit(Elementwise(function), a, b, like=output)
    return result if clamp == NO_CLAMP else site.apply("clip", result, parameters=clamp)


@converts("ADD SUB", NUMBERS)
def _add(site: Site) -> Value:
    a, b, y = exponents = np.log2([each.scale for each in (site.input(0), site.input(1), site.output())])
    is_exact = site.input().dtype == INT16 and bool((abs(exponents - np.rint(exponents)) < 1e-3).all())
    by_shifts = is_exact and site.option("PotScaleInt16", False) and y - 16 < min(a, b) <= max(a, b) < y + 0.5
    return _binary(
        site.label.lower(), partial(binary.QuantizedAdd, subtract=site.label == "SUB", by_shifts=by_shifts), site
    )


converts("MUL", NUMBERS)(partial(_binary, "mul", binary.QuantizedMul))
converts("DIV", (*WIDE, INT32))(partial(_binary, "div", binary.QuantizedDiv))
converts("PRELU", WIDE)(partial(_binary, "prelu", binary.QuantizedPrelu))
converts("SQUARED_DIFFERENCE", (*REAL, INT32))(
    partial(_binary, "squared_difference", binary.QuantizedSquaredDifference)
)
converts("MAXIMUM", NUMBERS)(partial(_binary, "max", None))
converts("MINIMUM", NUMBERS)(partial(_binary, "min", None))
converts("POW", (*FLOAT, INT32))(partial(_binary, "pow", None))
converts("FLOOR_DIV", (*_PLAIN, INT8, INT16))(partial(_binary, "floor_div", None))
converts("FLOOR_MOD", (*_PLAIN, INT8, INT16))(partial(_binary, "floor_mod", None))
converts("LOGICAL_AND", [BOOL])(partial(_binary, "and", None))
converts("LOGICAL_OR", [BOOL])(partial(_binary, "or", None))
converts("LOGICAL_NOT", [BOOL])(lambda site: site.apply("not", site.input()))


def _widened(site: Site, x: Value, factor: float, bits: int) -> Value:
    """The steps of a quantised tensor as int32, with more bits."""
    site.quantized(x)
    return site.emit(OfSteps(lambda steps: Multiplier.of(factor).apply(steps << bits)), x, like=Form(INT32))


@converts("EQUAL NOT_EQUAL", (*NUMBERS, BOOL))
@converts("LESS LESS_EQUAL GREATER GREATER_EQUAL", NUMBERS)
def _comparison(site: Site) -> Value:
    swapped = "GREATER" in site.label
    site.same_type(a := site.input(swapped), b := site.input(not swapped))
    # The reference orders int16 as it is stored, whatever the scales.
    if (a.quantization or b.quantization) and (a.dtype != INT16 or site.label in ("EQUAL", "NOT_EQUAL")):
        a, b = (_widened(site, x, float(x.scale), 8) for x in (a, b))
    return site.apply(site.label.replace("GREATER", "LESS").lower(), a, b)


@converts("SELECT SELECT_V2", (*NUMBERS, BOOL), operand=1)
def _select(site: Site) -> Value:
    require((test := site.input(0)).dtype == BOOL, "its condition must be a bool")
    site.same_type(a := site.input(1), b := site.input(2))
    chooses_rows = site.label == "SELECT" and len(test.shape) == 1 < len(a.shape)
    return site.apply("where", site.along(test, 0, a) if chooses_rows else test, a, b)


@converts("ADD_N CUMSUM", (*_PLAIN, INT8))
def _add_up(site: Site) -> Value:
    """The int8 forms are those of TensorFlow Lite Micro, which gives every input the scale of the first."""
    terms = site.all_inputs() if site.label == "ADD_N" else [site.input()]
    first, output = terms[0], site.output(site.same_type(*terms))
    if first.dtype == INT8:
        site.quantized(output)
        terms = [_widened(site, site.reshape(x, x.shape, first), 0.5, 20) for x in terms]
    total = reduce(partial(site.apply, "add"), terms)
    if site.label == "CUMSUM":
        options = site.option("Exclusive", False), site.option("Reverse", False)
        total = site.accumulate("add", total, site.integers(1, "axis", 1)[0], *options)
    if first.dtype != INT8:
        return total
    # Micro also starts each sum from the negated zero point.
    start, multiplier = -first.zero_point << 19, Multiplier.of(2 * ratio(first, output) / 2**20)
    return site.emit(OfSteps(lambda steps: multiplier.apply(steps + start)), total, like=output)


def _unary(function: Elementwise, tabulate: _Tabulate | None, wide: _Widen | None, site: Site) -> Value:
    """`tabulate` is for 8 bits, and `wide` for 16 or if there is no other."""
    x, output = site.input(), site.output(site.input().dtype)
    if x.dtype == FLOAT32 or (site.label == "ABS" and not _is_quantized(x)):
        return site.emit(function, x)
    site.quantized(x, output)
    if wide and (x.dtype == INT16 or not tabulate):
        return site.emit(wide(x, output), x, like=output)
    assert tabulate
    return site.emit(LookupTable(tabulate(x, output)), x, like=output)


def _leaky(slope: float, clamp: Clamp = NO_CLAMP) -> _Widen:
    return lambda x, y: OfSteps(steps.leaky(x, y, slope), clamp)


def _by_lines(function: Callable[[NDArray[Any]], NDArray[Any]], least: int = 0) -> _Widen:
    """With `least`, that is the stored result for zero and below."""

    def operator(x: Value, y: Value) -> OfSteps:
        def guarded(at: NDArray[Any]) -> NDArray[Any]:
            return np.where(at <= 0, least * y.scale, function(at)) if least else function(at)

        return OfSteps(steps.interpolation(guarded, (x.scale, 0), (y.scale, 0)))

    return operator


def _sigmoid(is_tanh: bool) -> _Widen:
    return lambda x, y: OfSteps(steps.sigmoid(float(x.scale), is_tanh))


def _by_reals(function: Callable[[NDArray[Any]], NDArray[Any]]) -> _Tabulate:
    return partial(unary.through_reals, function)


def _rounded(function: Callable[[NDArray[Any]], Any], x: NDArray[Any]) -> NDArray[np.float32]:
    """Correctly rounded to float32, so that a table does not depend on the host's vector units."""
    return np.asarray(function(x.astype(np.float64))).astype(np.float32)


_exp, _tanh, _log = (partial(_rounded, function) for function in (np.exp, np.tanh, np.log))
_RECTIFIERS = {"RELU": ACTIVATIONS[1], "RELU_N1_TO_1": ACTIVATIONS[2], "RELU6": ACTIVATIONS[3], "RELU_0_TO_1": (0, 1)}
_UNARY: dict[str, tuple[Elementwise, _Tabulate | None, _Widen | None]] = {
    **{
        label: (Elementwise("clip", clamp), partial(unary.clip, clamp=clamp), _leaky(1, clamp))
        for label, clamp in _RECTIFIERS.items()
    },
    "ABS": (Elementwise("abs"), unary.absolute, _leaky(-1)),
    "RSQRT": (Elementwise("rsqrt"), unary.rsqrt, _by_lines(lambda x: 1 / np.sqrt(x), INT16.limits[1])),
    "SQRT": (Elementwise("sqrt"), None, lambda x, y: OfSteps(steps.truncated_root(x, y))),
    "LOG": (Elementwise("log"), _by_reals(lambda x: _log(np.maximum(x, 0))), _by_lines(_log, INT16.limits[0])),
    "HARD_SWISH": (Elementwise("hard_swish"), unary.hard_swish, None),
    "EXP": (Elementwise("exp"), _by_reals(_exp), _by_lines(_exp)),
    "TANH": (Elementwise("tanh"), _by_reals(_tanh), _sigmoid(True)),
    "LOGISTIC": (Elementwise("sigmoid"), _by_reals(lambda x: 1 / (1 + _exp(-x))), _sigmoid(False)),
    "ELU": (Elementwise("elu", (1.0,)), _by_reals(lambda x: np.where(x < 0, _exp(x) - 1, x)), None),
}
for _label, _forms in _UNARY.items():
    converts(_label, (*(WIDE if _forms[2] else REAL), *[INT32] * (_label == "ABS")))(partial(_unary, *_forms))
converts("NEG SIGN", _PLAIN)(lambda site: site.apply(site.label.lower(), site.input()))
converts("SQUARE", FLOAT)(lambda site: site.apply("pow", site.input(), parameters=[2]))
converts("SIN COS FLOOR CEIL ROUND", FLOAT)(lambda site: site.apply(site.label.lower(), site.input()))
converts("CAST", ANY)(lambda site: site.cast(site.input(), site.output().dtype))


@converts("LEAKY_RELU", WIDE)
def _leaky_relu(site: Site) -> Value:
    alpha = site.option("Alpha", 0.0)
    require(abs(alpha) < 1e6, f"it has a slope of {alpha:g}")
    return _unary(Elementwise("leaky_relu", (alpha,)), partial(unary.leaky_relu, alpha=alpha), _leaky(alpha), site)


@converts("GELU", WIDE)
def _gelu(site: Site) -> Value:
    def exact(x: NDArray[Any]) -> Any:
        return 0.5 * x * _rounded(np.vectorize(math.erfc), x * -math.sqrt(0.5))

    def approximate(x: NDArray[Any]) -> Any:
        return 0.5 * x * (1 + _tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))

    if site.option("Approximate", False):
        return _unary(Elementwise("gelu_tanh"), _by_reals(approximate), _by_lines(approximate), site)
    return _unary(Elementwise("gelu"), _by_reals(exact), _by_lines(exact), site)


@converts("QUANTIZE", WIDE)
def _quantize(site: Site) -> Value:
    x, output = site.input(), site.output()
    if x.dtype != FLOAT32:
        site.quantized(x, output)
    if output.quantization is None:
        raise Unsupported("its output must be int8, uint8 or int16, with a scale")
    require(not output.per_axis or output.shape == x.shape, "its output has scales for another shape")
    return site.emit(Quantize() if x.dtype == FLOAT32 else Requantize(), x, like=output)


@converts("DEQUANTIZE", (*BYTES, INT16, FLOAT16))
def _dequantize(site: Site) -> Value:
    x = site.input()
    require(x.dtype == FLOAT16 or x.quantization, "its input has no scale")
    return site.cast(x, FLOAT32) if x.dtype == FLOAT16 else site.emit(Dequantize(), x)


@converts("SUM REDUCE_MAX REDUCE_MIN", NUMBERS)
@converts("MEAN", NUMBERS)
@converts("REDUCE_PROD", _PLAIN)
@converts("REDUCE_ALL REDUCE_ANY", [BOOL])
def _reduce(site: Site) -> Value:
    x, kind, keep = site.input(), site.label.removeprefix("REDUCE_").lower(), site.option("KeepDims", False)
    axes = tuple(sorted({positive_axis(axis, len(x.shape)) for axis in site.integers(1, "axes")} if x.shape else ()))
    output = site.output(x.dtype)
    if kind in ("all", "any"):
        return site.cast(site.emit(Reduce("min" if kind == "all" else "max", axes, keep), site.cast(x, UINT8)), BOOL)
    if _is_quantized(x) and kind in ("sum", "mean"):
        site.quantized(x, output)
        return site.emit(QuantizedSum(kind, axes, keep), x, like=output)
    return site.emit(Reduce(kind, axes, keep), x, like=output)


@converts("ARG_MAX ARG_MIN", (*WIDE, INT32))
def _arg_reduce(site: Site) -> Value:
    x, output = site.input(), site.output()
    require(output.dtype in INTEGERS, f"it gives positions as {output.dtype}")
    return site.emit(ArgReduce(site.label[4:].lower(), (site.axis(1, len(x.shape)),), keep=False), x, like=output)


@converts("SOFTMAX", WIDE)
def _softmax(site: Site) -> Value:
    x, beta, output = site.input(), site.option("Beta", 0.0), site.output()
    axis = positive_axis(-1, len(x.shape))
    if beta <= 0:
        raise Unsupported("its beta must be positive")
    if x.dtype == FLOAT32:
        return site.emit(Softmax(axis, beta), x)
    site.quantized(x)
    if x.dtype == INT16:
        return site.emit(WideSoftmax(beta), x, like=site.output(INT16))
    return site.emit(QuantizedSoftmax(beta), x, like=output if output.dtype == INT16 else site.output(x.dtype))


@converts("LOG_SOFTMAX", REAL)
def _log_softmax(site: Site) -> Value:
    x, axis = site.input(), positive_axis(-1, len(site.input().shape))
    site.quantized(*[x] * (x.dtype in BYTES))
    return site.emit(
        QuantizedLogSoftmax() if x.dtype in BYTES else Softmax(axis, log=True), x, like=site.output(x.dtype)
    )


@converts("L2_NORMALIZATION", REAL)
def _l2_normalization(site: Site) -> Value:
    x = site.input()
    axis = positive_axis(-1, len(x.shape))
    if site.clamp() != NO_CLAMP:
        raise Unsupported("a fused activation is not supported")
    operator = QuantizedL2Normalize() if x.dtype in BYTES else L2Normalize(axis, 1e-6)
    return site.emit(operator, x, like=site.output(x.dtype))
