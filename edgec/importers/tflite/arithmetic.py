"""Element-wise functions, conversions, reductions and normalisation."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec.importers.tflite.site import ACTIVATIONS, ANY, BYTES, FLOAT, INTEGERS, NUMBERS, REAL, Site, converts
from edgec.ir.dtypes import BOOL, FLOAT16, FLOAT32, INT16, INT32
from edgec.ops.elementwise import Elementwise
from edgec.ops.normalization import L2Normalize, Softmax
from edgec.ops.operator import NO_CLAMP, Clamp, Operator, Value
from edgec.ops.quantized import binary, unary
from edgec.ops.quantized.convert import Dequantize, Quantize, Requantize
from edgec.ops.quantized.reduce import QuantizedL2Normalize, QuantizedSum
from edgec.ops.quantized.softmax import QuantizedSoftmax
from edgec.ops.quantized.table import LookupTable
from edgec.ops.reduction import ArgReduce, Reduce
from edgec.ops.shapes import Unsupported, positive_axis, require

_PLAIN = (*FLOAT, *INTEGERS)
_Tabulate = Callable[[Value, Value], unary.Table]


def _binary(function: str, quantized: Callable[[Clamp], Operator] | None, site: Site) -> Value:
    """Without `quantized`, 8-bit tensors are taken as they are stored."""
    a, b, clamp = site.input(0), site.input(1), site.clamp()
    output = site.output(site.same_type(a, b))
    if quantized and a.dtype in BYTES:
        site.quantized(a, b, output)
        return site.emit(quantized(clamp), a, b, like=output)
    result = site.emit(Elementwise(function), a, b, like=output)
    return result if clamp == NO_CLAMP else site.apply("clip", result, parameters=clamp)


converts("ADD", NUMBERS)(partial(_binary, "add", binary.QuantizedAdd))
converts("SUB", NUMBERS)(partial(_binary, "sub", partial(binary.QuantizedAdd, subtract=True)))
converts("MUL", NUMBERS)(partial(_binary, "mul", binary.QuantizedMul))
converts("DIV", (*REAL, INT32))(partial(_binary, "div", binary.QuantizedDiv))
converts("PRELU", REAL)(partial(_binary, "prelu", binary.QuantizedPrelu))
converts("SQUARED_DIFFERENCE", (*REAL, INT32))(
    partial(_binary, "squared_difference", binary.QuantizedSquaredDifference)
)
converts("MAXIMUM", NUMBERS)(partial(_binary, "max", None))
converts("MINIMUM", NUMBERS)(partial(_binary, "min", None))
converts("POW", FLOAT)(partial(_binary, "pow", None))


@converts("EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", _PLAIN)
def _comparison(site: Site) -> Value:
    swapped = "GREATER" in site.label
    site.same_type(a := site.input(swapped), b := site.input(not swapped))
    return site.apply(site.label.replace("GREATER", "LESS").lower(), a, b)


@converts("SELECT_V2", NUMBERS, operand=1)
def _select(site: Site) -> Value:
    require(site.input(0).dtype == BOOL, "its condition must be a bool")
    site.same_type(a := site.input(1), b := site.input(2))
    return site.apply("where", site.input(0), a, b)


def _unary(function: Elementwise, tabulate: _Tabulate | None, site: Site) -> Value:
    x = site.input()
    if tabulate is None or x.dtype not in BYTES:
        return site.emit(function, x)
    site.quantized(x, output := site.output(x.dtype))
    return site.emit(LookupTable(tabulate(x, output)), x, like=output)


def _by_reals(function: Callable[[NDArray[Any]], NDArray[Any]]) -> _Tabulate:
    return partial(unary.through_reals, function)


def _rounded(function: Callable[[NDArray[Any]], Any], x: NDArray[Any]) -> NDArray[np.float32]:
    """Correctly rounded to float32, so that a table does not depend on the host's vector units."""
    return np.asarray(function(x.astype(np.float64))).astype(np.float32)


_exp, _tanh = partial(_rounded, np.exp), partial(_rounded, np.tanh)

for _label, _clamp in zip(("RELU", "RELU_N1_TO_1", "RELU6"), list(ACTIVATIONS.values())[1:], strict=True):
    converts(_label, REAL)(partial(_unary, Elementwise("clip", _clamp), partial(unary.clip, clamp=_clamp)))
converts("RELU_0_TO_1", REAL)(partial(_unary, Elementwise("clip", (0, 1)), partial(unary.clip, clamp=(0, 1))))
converts("ABS", (*REAL, INT32))(partial(_unary, Elementwise("abs"), unary.absolute))
converts("RSQRT", REAL)(partial(_unary, Elementwise("rsqrt"), unary.rsqrt))
converts("HARD_SWISH", REAL)(partial(_unary, Elementwise("hard_swish"), unary.hard_swish))
converts("EXP", REAL)(partial(_unary, Elementwise("exp"), _by_reals(_exp)))
converts("TANH", REAL)(partial(_unary, Elementwise("tanh"), _by_reals(_tanh)))
converts("LOGISTIC", REAL)(partial(_unary, Elementwise("sigmoid"), _by_reals(lambda x: 1 / (1 + _exp(-x)))))
converts("ELU", REAL)(partial(_unary, Elementwise("elu", (1.0,)), _by_reals(lambda x: np.where(x < 0, _exp(x) - 1, x))))
converts("NEG", _PLAIN)(lambda site: site.apply("neg", site.input()))
converts("SQUARE", FLOAT)(lambda site: site.apply("pow", site.input(), parameters=[2]))
converts("SQRT LOG FLOOR CEIL ROUND", FLOAT)(lambda site: site.apply(site.label.lower(), site.input()))
converts("CAST", ANY)(lambda site: site.cast(site.input(), site.output().dtype))


@converts("LEAKY_RELU", REAL)
def _leaky_relu(site: Site) -> Value:
    alpha = site.option("Alpha", 0.0)
    require(abs(alpha) < 1e6, f"it has a slope of {alpha:g}")
    return _unary(Elementwise("leaky_relu", (alpha,)), partial(unary.leaky_relu, alpha=alpha), site)


@converts("GELU", REAL)
def _gelu(site: Site) -> Value:
    def exact(x: NDArray[Any]) -> Any:
        return 0.5 * x * _rounded(np.vectorize(math.erfc), x * -math.sqrt(0.5))

    def approximate(x: NDArray[Any]) -> Any:
        return 0.5 * x * (1 + _tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))

    if site.option("Approximate", False):
        return _unary(Elementwise("gelu_tanh"), _by_reals(approximate), site)
    return _unary(Elementwise("gelu"), _by_reals(exact), site)


@converts("QUANTIZE", (*REAL, INT16))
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
@converts("MEAN", REAL)
@converts("REDUCE_PROD", _PLAIN)
def _reduce(site: Site) -> Value:
    x, kind, keep = site.input(), site.label.removeprefix("REDUCE_").lower(), site.option("KeepDims", False)
    axes = tuple(sorted({positive_axis(axis, len(x.shape)) for axis in site.integers(1, "axes")} if x.shape else ()))
    output = site.output(x.dtype)
    if x.dtype in BYTES and kind in ("sum", "mean"):
        site.quantized(x, output)
        return site.emit(QuantizedSum(kind, axes, keep), x, like=output)
    return site.emit(Reduce(kind, axes, keep), x, like=output)


@converts("ARG_MAX ARG_MIN", (*REAL, INT32))
def _arg_reduce(site: Site) -> Value:
    x, output = site.input(), site.output()
    require(output.dtype in INTEGERS, f"it gives positions as {output.dtype}")
    return site.emit(ArgReduce(site.label[4:].lower(), (site.axis(1, len(x.shape)),), keep=False), x, like=output)


@converts("SOFTMAX", REAL)
def _softmax(site: Site) -> Value:
    x, beta, output = site.input(), site.option("Beta", 0.0), site.output()
    axis = positive_axis(-1, len(x.shape))
    if beta <= 0:
        raise Unsupported("its beta must be positive")
    if x.dtype == FLOAT32:
        return site.emit(Softmax(axis, beta), x)
    site.quantized(x)
    return site.emit(QuantizedSoftmax(beta), x, like=output if output.dtype == INT16 else site.output(x.dtype))


@converts("LOG_SOFTMAX", FLOAT)
def _log_softmax(site: Site) -> Value:
    return site.emit(Softmax(positive_axis(-1, len(site.input().shape)), log=True), site.input())


@converts("L2_NORMALIZATION", REAL)
def _l2_normalization(site: Site) -> Value:
    x = site.input()
    axis = positive_axis(-1, len(x.shape))
    if site.clamp() != NO_CLAMP:
        raise Unsupported("a fused activation is not supported")
    operator = QuantizedL2Normalize() if x.dtype in BYTES else L2Normalize(axis, 1e-6)
    return site.emit(operator, x, like=site.output(x.dtype))
