"""Element-wise functions, conversions, reductions and normalisation."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from edgec.importers.tflite.site import ACTIVATIONS, ANY, BYTES, FLOAT, INTEGERS, NUMBERS, REAL, Site, converts
from edgec.importers.tflite.tensors import Unsupported
from edgec.ir.dtypes import BOOL, FLOAT16, FLOAT32, INT16, INT32
from edgec.ops.activation import NO_CLAMP, Clamp
from edgec.ops.elementwise import Elementwise
from edgec.ops.normalization import L2Normalize, Softmax
from edgec.ops.operator import Operator, Value
from edgec.ops.quantized import binary, unary
from edgec.ops.quantized.convert import Dequantize, Quantize, Requantize
from edgec.ops.quantized.reduce import QuantizedL2Normalize, QuantizedSum
from edgec.ops.quantized.softmax import QuantizedSoftmax
from edgec.ops.quantized.table import LookupTable
from edgec.ops.reduction import ArgReduce, Reduce

_PLAIN = (*FLOAT, *INTEGERS)
_Tabulate = Callable[[Value, Value], unary.Table]


def _binary(function: str, quantized: Callable[[Clamp], Operator] | None, site: Site) -> Value:
    """Without `quantized`, 8-bit tensors are taken as they are stored."""
    a, b, clamp = site.input(0), site.input(1), site.clamp()
    output = site.output(site.broadcast(a.shape, b.shape), site.same_type(a, b))
    if quantized and a.dtype in BYTES:
        site.quantized(a, b, output)
        return site.emit(quantized(clamp), [a, b], output)
    if clamp == NO_CLAMP:
        return site.emit(Elementwise(function), [a, b], output)
    return site.emit(Elementwise("clip", clamp), [site.derive(Elementwise(function), [a, b], output.shape)], output)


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


def _comparison(function: str, swapped: bool, site: Site) -> Value:
    a, b = site.input(swapped), site.input(not swapped)
    site.same_type(a, b)
    return site.emit(Elementwise(function), [a, b], site.output(site.broadcast(a.shape, b.shape), BOOL))


converts("EQUAL", _PLAIN)(partial(_comparison, "equal", False))
converts("LESS", _PLAIN)(partial(_comparison, "less", False))
converts("LESS_EQUAL", _PLAIN)(partial(_comparison, "less_equal", False))
converts("GREATER", _PLAIN)(partial(_comparison, "less", True))
converts("GREATER_EQUAL", _PLAIN)(partial(_comparison, "less_equal", True))


@converts("SELECT_V2", NUMBERS, operand=1)
def _select(site: Site) -> Value:
    test, a, b = site.input(0), site.input(1), site.input(2)
    site.require(test.dtype == BOOL, f"has a condition of {test.dtype}")
    output = site.output(site.broadcast(test.shape, a.shape, b.shape), site.same_type(a, b))
    return site.emit(Elementwise("where"), [test, a, b], output)


def _unary(function: Elementwise, tabulate: _Tabulate | None, site: Site) -> Value:
    x = site.input()
    output = site.output(x.shape, x.dtype)
    if tabulate is None or x.dtype not in BYTES:
        return site.emit(function, [x], output)
    site.quantized(x, output)
    return site.emit(LookupTable(tabulate(x, output)), [x], output)


def _by_reals(function: Callable[[NDArray[Any]], NDArray[Any]]) -> _Tabulate:
    return partial(unary.through_reals, function)


def _rounded(function: Callable[[NDArray[Any]], Any], x: NDArray[Any]) -> NDArray[np.float32]:
    """Correctly rounded to float32, so that a table does not depend on the host's vector units."""
    return np.asarray(function(x.astype(np.float64))).astype(np.float32)


_exp, _tanh = partial(_rounded, np.exp), partial(_rounded, np.tanh)

for _label, _clamp in {
    "RELU": ACTIVATIONS[1],
    "RELU_N1_TO_1": ACTIVATIONS[2],
    "RELU6": ACTIVATIONS[3],
    "RELU_0_TO_1": (0.0, 1.0),
}.items():
    converts(_label, REAL)(partial(_unary, Elementwise("clip", _clamp), partial(unary.clip, clamp=_clamp)))
converts("ABS", (*REAL, INT32))(partial(_unary, Elementwise("abs"), unary.absolute))
converts("RSQRT", REAL)(partial(_unary, Elementwise("rsqrt"), unary.rsqrt))
converts("HARD_SWISH", REAL)(partial(_unary, Elementwise("hard_swish"), unary.hard_swish))
converts("EXP", REAL)(partial(_unary, Elementwise("exp"), _by_reals(_exp)))
converts("TANH", REAL)(partial(_unary, Elementwise("tanh"), _by_reals(_tanh)))
converts("LOGISTIC", REAL)(partial(_unary, Elementwise("sigmoid"), _by_reals(lambda x: 1 / (1 + _exp(-x)))))
converts("ELU", REAL)(partial(_unary, Elementwise("elu", (1.0,)), _by_reals(lambda x: np.where(x < 0, _exp(x) - 1, x))))
converts("NEG", _PLAIN)(partial(_unary, Elementwise("neg"), None))
converts("SQUARE", FLOAT)(partial(_unary, Elementwise("pow", (2,)), None))
for _label in ("SQRT", "LOG", "FLOOR", "CEIL", "ROUND"):
    converts(_label, FLOAT)(partial(_unary, Elementwise(_label.lower()), None))


@converts("LEAKY_RELU", REAL)
def _leaky_relu(site: Site) -> Value:
    alpha = site.option("Alpha", 0.0)
    site.require(abs(alpha) < 1e6, f"has a slope of {alpha:g}")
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


@converts("CAST", ANY)
def _cast(site: Site) -> Value:
    x = site.input()
    return site.emit(Elementwise("cast"), [x], site.output(x.shape))


@converts("QUANTIZE", (*REAL, INT16))
def _quantize(site: Site) -> Value:
    x = site.input()
    output = site.output(x.shape)
    if x.dtype != FLOAT32:
        site.quantized(x, output)
        return site.emit(Requantize(), [x], output)
    if output.quantization is None:
        raise Unsupported("its output must be int8, uint8 or int16, with a scale")
    return site.emit(Quantize(), [x], output)


@converts("DEQUANTIZE", (*BYTES, INT16, FLOAT16))
def _dequantize(site: Site) -> Value:
    x = site.input()
    site.require(x.dtype == FLOAT16 or x.quantization, "has an input with no scale")
    return site.emit(Elementwise("cast") if x.dtype == FLOAT16 else Dequantize(), [x], site.output(x.shape, FLOAT32))


def _reduce(kind: Literal["sum", "mean", "max", "min", "prod"], site: Site) -> Value:
    x = site.input()
    axes = tuple(sorted({site.axis(axis, len(x.shape)) for axis in site.integers(1, "axes")} if x.shape else ()))
    keep = site.option("KeepDims", False)
    output = site.output([1 if a in axes else size for a, size in enumerate(x.shape) if keep or a not in axes], x.dtype)
    if x.dtype in BYTES and kind in ("sum", "mean"):
        site.quantized(x, output)
        return site.emit(QuantizedSum(axes, mean=kind == "mean"), [x], output)
    return site.emit(Reduce(kind, axes), [x], output)


converts("SUM", NUMBERS)(partial(_reduce, "sum"))
converts("MEAN", REAL)(partial(_reduce, "mean"))
converts("REDUCE_MAX", NUMBERS)(partial(_reduce, "max"))
converts("REDUCE_MIN", NUMBERS)(partial(_reduce, "min"))
converts("REDUCE_PROD", _PLAIN)(partial(_reduce, "prod"))


def _arg_reduce(kind: Literal["max", "min"], site: Site) -> Value:
    x = site.input()
    axis = site.axis(site.integers(1, "axis", 1)[0], len(x.shape))
    output = site.output(x.shape[:axis] + x.shape[axis + 1 :])
    site.require(output.dtype in INTEGERS, f"gives positions as {output.dtype}")
    return site.emit(ArgReduce(kind, axis), [x], output)


converts("ARG_MAX", (*REAL, INT32))(partial(_arg_reduce, "max"))
converts("ARG_MIN", (*REAL, INT32))(partial(_arg_reduce, "min"))


@converts("SOFTMAX", REAL)
def _softmax(site: Site) -> Value:
    x, beta = site.input(), site.option("Beta", 0.0)
    axis, output = site.axis(-1, len(x.shape)), site.output(x.shape)
    if beta <= 0:
        raise Unsupported("its beta must be positive")
    site.same_type(x, replace(output, dtype=x.dtype) if x.dtype in BYTES and output.dtype == INT16 else output)
    if x.dtype == FLOAT32:
        return site.emit(Softmax(axis, beta), [x], output)
    site.quantized(x)
    return site.emit(QuantizedSoftmax(beta), [x], output)


@converts("LOG_SOFTMAX", FLOAT)
def _log_softmax(site: Site) -> Value:
    x = site.input()
    return site.emit(Softmax(site.axis(-1, len(x.shape)), log=True), [x], site.output(x.shape, x.dtype))


@converts("L2_NORMALIZATION", REAL)
def _l2_normalization(site: Site) -> Value:
    x = site.input()
    axis = site.axis(-1, len(x.shape))
    if site.clamp() != NO_CLAMP:
        raise Unsupported("a fused activation is not supported")
    operator = QuantizedL2Normalize() if x.dtype in BYTES else L2Normalize(axis, 1e-6)
    return site.emit(operator, [x], site.output(x.shape, x.dtype))
