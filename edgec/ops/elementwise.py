"""Functions of the elements at one position, with NumPy's broadcasting."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial

from edgec import te
from edgec.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT16, INT32, UINT8, DType
from edgec.lang.transcendental import gelu, normal_exp
from edgec.ops import transcendental as real
from edgec.ops.operator import Operand, Operator, Value
from edgec.ops.shapes import Shape, broadcast


class Elementwise(Operator):
    """One of `FUNCTIONS`, given the inputs' elements and then `parameters`, and converted to the output's type."""

    function: str
    parameters: tuple[float, ...] = ()
    pattern = "elementwise"

    def shape(self, *inputs: Shape) -> Shape:
        return broadcast(*inputs)

    def dtype(self, *inputs: DType) -> DType:
        return BOOL if self.function in _PREDICATES else inputs[self.function == "where"]

    def define(self, y: Value, *inputs: Operand) -> te.Tensor:
        def element(*at: te.Value) -> te.Value:
            return self.of(*(broadcast_read(x, at) for x in inputs)).astype(y.dtype)

        return te.compute(y.shape, element, name=self.function)

    def of(self, *elements: te.Value) -> te.Value:
        return FUNCTIONS[self.function](*elements, *self.parameters)


class BitCast(Operator):
    pattern = "elementwise"

    def define(self, y: Value, x: Operand) -> te.Tensor:
        return te.compute(y.shape, lambda *at: te.bitcast(x[at], y.dtype), name="bits")


def broadcast_read(tensor: te.Tensor, at: Sequence[te.Value]) -> te.Value:
    """The element that broadcasting puts at position `at` of a larger tensor."""
    own = at[len(at) - len(tensor.shape) :]
    return tensor[tuple(0 if extent == 1 else i for i, extent in zip(own, tensor.shape, strict=True))]


def divide(a: te.Value, b: te.Value) -> te.Value:
    """Integers truncate towards zero, as in C."""
    if a.dtype.is_float:
        return a / b
    if not a.dtype.is_signed:
        return a // b
    return a // b + ((a % b != 0) & ((a ^ b) < 0)).astype(a.dtype)


def _steps(x: te.Value, scale: te.Value, zero: te.Value) -> te.Value:
    """round(x / scale) + zero as uint8, for float32 quotients below 2**14 and a scale that many elements share.

    The remainder corrects a product by the reciprocal to the quotient's last bit.
    """
    lift = te.if_then_else(scale < 2.0**-64, te.const(2.0**64, FLOAT32), 1)  # or the reciprocal could overflow
    x, scale = x * lift, scale * lift
    rough = x * (1 / scale)
    quotient = te.fma(te.fma(rough, -scale, x), 1 / scale, rough)
    whole = te.bitcast(quotient + 1.5 * 2**23, INT32).astype(INT16)  # the sum's last bit is worth 1
    return te.sat_cast(whole + zero.astype(INT16), UINT8)


def _clip(x: te.Value, low: float, high: float) -> te.Value:
    least, most = (-math.inf, math.inf) if x.dtype.is_float else x.dtype.limits
    if low > least:
        x = te.maximum(x, te.const(low, x.dtype))
    return te.minimum(x, te.const(high, x.dtype)) if high < most else x


def _power(base: te.Value, exponent: te.Value | float) -> te.Value:
    """The exponent is an input, or a parameter where the importer knows it."""
    if not isinstance(exponent, te.Value):
        if exponent in (0, 1, 2, 3, 4):
            return base ** int(exponent)
        if base.dtype.is_float and abs(exponent) == 0.5:
            return te.sqrt(base) if exponent > 0 else 1 / te.sqrt(base)
        exponent = te.const(exponent, FLOAT32)
    if base.dtype.is_float or exponent.dtype.is_float:
        power = base.astype(FLOAT32) ** exponent.astype(FLOAT32)
        if base.dtype.is_float:
            return power
        # The cast that follows truncates, and 2 ** 5.0 may come out a last bit below 32.
        return te.if_then_else(
            exponent == te.floor(exponent), _whole_power(base, exponent.astype(INT32)), power.astype(base.dtype)
        )
    return _whole_power(base, exponent)


def _whole_power(base: te.Value, exponent: te.Value) -> te.Value:
    """By squaring. Only the exponent's low bits matter: beyond them every base but 0, 1 and -1 overflows."""
    result, square = te.const(1, base.dtype), base
    for bit in range(base.dtype.bits.bit_length() - 1):
        result = te.if_then_else((exponent >> bit) & 1 != 0, result * square, result)
        square = square * square
    vanishes = ((base == 0) & (exponent != 0)) | ((exponent < 0) & (abs(base) != 1))
    return te.if_then_else(vanishes, 0, result)


def _hard_sigmoid(x: te.Value, alpha: float, beta: float) -> te.Value:
    return te.clip(x * alpha + beta, 0, 1)


def _leaky_relu(x: te.Value, slope: te.Value | float) -> te.Value:
    return te.if_then_else(x < 0, x * slope, x)


def _remainder(a: te.Value, b: te.Value) -> te.Value:
    """With the sign of `a`, as C's `%` and `fmod`. Each round of a float's takes 52 bits off the quotient, exactly."""
    if not a.dtype.is_float:
        return a - divide(a, b) * b
    rest, size = abs(a).astype(FLOAT64), abs(b).astype(FLOAT64)
    for _ in range(6):
        rest = te.fma(-te.trunc(rest / size), size, rest)
    rest = te.if_then_else(rest < 0, rest + size, rest).astype(a.dtype)
    return te.if_then_else((abs(a) < abs(b)), a, te.if_then_else(a < 0, -rest, rest))


def _floor_mod(a: te.Value, b: te.Value) -> te.Value:
    if not a.dtype.is_float:
        return a % b
    rest = _remainder(a, b)
    return te.if_then_else((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


def _shift(x: te.Value, amount: te.Value, left: bool) -> te.Value:
    """An amount outside the width shifts every bit out."""
    last, is_inside = x.dtype.bits - 1, (amount >= 0) & (amount < x.dtype.bits)
    kept = te.clip(amount, 0, last)
    return te.if_then_else(is_inside, x << kept if left else x >> kept, 0 if left else x >> last >> 1)


_erf, _sin, _cos = map(real.in_single, (te.erf, te.sin, te.cos))
_TRANSCENDENTAL: dict[str, Callable[..., te.Value]] = {
    **{name: getattr(real, name) for name in ("exp", "expm1", "log", "log1p", "tanh", "sigmoid", "sinh", "cosh")},
    **{name: getattr(real, name) for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh", "log_add_exp")},
    "sin": _sin,
    "cos": _cos,
    "tan": lambda x: _sin(x) / _cos(x),
    "erf": _erf,
    "softplus": lambda x: te.maximum(x, 0) + real.log1p(real.exp(-abs(x))),
    "gelu": real.in_single(gelu),
    # 0.5 * (1 + tanh(u)) is sigmoid(2u), which does not cancel for negative u.
    "silu": lambda x: x / (1 + normal_exp(-x)),
    "gelu_tanh": lambda x: x * real.sigmoid(x * math.sqrt(8 / math.pi) * (1 + x * x * 0.044715)),
    "elu": lambda x, alpha: te.if_then_else(x < 0, real.expm1(x) * alpha, x),
}
_PREDICATES: dict[str, Callable[..., te.Value]] = {
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "is_nan": te.isnan,
}
FUNCTIONS: dict[str, Callable[..., te.Value]] = {
    **_PREDICATES,
    **_TRANSCENDENTAL,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": divide,
    "steps": _steps,
    "floor_div": lambda a, b: te.floor(a / b) if a.dtype.is_float else a // b,
    "floor_mod": _floor_mod,
    "remainder": _remainder,
    "shift_left": partial(_shift, left=True),
    "shift_right": partial(_shift, left=False),
    "pow": _power,
    "min": te.minimum,
    "max": te.maximum,
    "squared_difference": lambda a, b: (a - b) * (a - b),
    "prelu": _leaky_relu,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "where": te.if_then_else,
    "cast": lambda x: x,
    "neg": operator.neg,
    "abs": abs,
    "sign": lambda x: te.if_then_else(x == 0, x, (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)),
    "floor": te.floor,
    "ceil": te.ceil,
    "round": te.round,
    "sqrt": te.sqrt,
    "rsqrt": lambda x: 1 / te.sqrt(x),
    "reciprocal": lambda x: 1 / x,
    "softsign": lambda x: x / (1 + abs(x)),
    "hard_swish": lambda x: x * _hard_sigmoid(x, 1 / 6, 0.5),
    "hard_sigmoid": _hard_sigmoid,
    "clip": _clip,
    "leaky_relu": _leaky_relu,
}
