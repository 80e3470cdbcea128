"""Elementwise operators."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from edgec.graph.builder import Form
from edgec.importers.onnx import qdq
from edgec.importers.onnx.call import Call, Result
from edgec.importers.onnx.narrow import code_of, converted, decoded, encoded, port_type
from edgec.importers.onnx.table import translates
from edgec.importers.onnx.tensors import PACKED_CODES
from edgec.ir.dtypes import BOOL
from edgec.ops.determinant import Determinant
from edgec.ops.elementwise import BitCast, Elementwise
from edgec.ops.operator import Operator, Value
from edgec.ops.quantized.binary import QuantizedAdd, QuantizedMul
from edgec.ops.reduction import Reduce
from edgec.ops.shapes import MAX_RANK, Unsupported, require

_SAME_NAME = (
    *("Abs", "Ceil", "Cos", "Erf", "Exp", "Floor", "Neg", "Reciprocal", "Round", "Sigmoid", "Sign", "Sin"),
    *("Softplus", "Softsign", "Sqrt", "Tanh", "Not", "And", "Or", "Xor", "Div", "PRelu", "Where"),
    *("Tan", "Sinh", "Cosh", "Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh", "Log1p", "Expm1"),
)
# An operator's function, and the attributes that are its parameters, with their defaults.
FUNCTIONS: dict[str, tuple[str, dict[str, float]]] = {
    **{kind: (kind.lower(), {}) for kind in _SAME_NAME},
    **{f"Bitwise{kind}": (kind.lower(), {}) for kind in ("And", "Or", "Xor", "Not")},
    "HardSwish": ("hard_swish", {}),
    "HardSigmoid": ("hard_sigmoid", {"alpha": 0.2, "beta": 0.5}),
    "LeakyRelu": ("leaky_relu", {"alpha": 0.01}),
    "Elu": ("elu", {"alpha": 1.0}),
    "Equal": ("equal", {}),
    "Less": ("less", {}),
    "LessOrEqual": ("less_equal", {}),
    "IsNaN": ("is_nan", {}),
}
_IN_INTEGERS: dict[str, Callable[..., Operator]] = {
    "add": QuantizedAdd,
    "sub": partial(QuantizedAdd, subtract=True),
    "mul": QuantizedMul,
}


def function(kind: str, node: Call) -> Value:
    name, defaults = FUNCTIONS[kind]
    if kind == "Erf" and not node.input(0).dtype.is_float:
        raise Unsupported("it takes only floats")
    return node.apply(name, *node.all_inputs(), parameters=[node.real(*attribute) for attribute in defaults.items()])


for _kind in FUNCTIONS:
    translates(_kind)(partial(function, _kind))


@translates("Greater", "GreaterOrEqual")
def greater(node: Call) -> Value:
    return function(node.label.replace("Greater", "Less"), node.given(*node.inputs[::-1]))


def binary(node: Call, name: str, a: Value, b: Value) -> Value:
    value = node.apply(name, a, b)
    left, right = qdq.integers_behind(node, a), qdq.integers_behind(node, b)
    if not (left and right and name in _IN_INTEGERS):
        return value

    def build(result: Result) -> Value:
        return node.emit(_IN_INTEGERS[name](clamp=result.clamp, rounding="even"), left, right, like=result)

    return qdq.offer(node, value, build)


@translates("Add", "Sub", "Mul", "Max", "Min", "Sum")
def combine(node: Call) -> Value:
    return reduce(partial(binary, node, "add" if node.label == "Sum" else node.label.lower()), node.all_inputs())


@translates("Mean")
def mean(node: Call) -> Value:
    return node.apply("div", reduce(partial(node.apply, "add"), node.all_inputs()), len(node.inputs))


@translates("Mod")
def mod(node: Call) -> Value:
    return node.apply("remainder" if node.integer("fmod", 0) else "floor_mod", *node.all_inputs())


@translates("BitShift")
def shift(node: Call) -> Value:
    return node.apply(f"shift_{node.choice('direction', 'LEFT', 'RIGHT').lower()}", *node.all_inputs())


@translates("IsInf")
def is_infinite(node: Call) -> Value:
    ends = [end for end, side in ((-math.inf, "negative"), (math.inf, "positive")) if node.integer(f"detect_{side}", 1)]
    return reduce(partial(node.apply, "or"), [node.apply("equal", node.input(), end) for end in ends or [math.nan]])


@translates("BitCast", note="Types of 8 bits or more.")
def bit_cast(node: Call) -> Value:
    x, code = encoded(node, node.input(), code_of(node, node.input())), node.integer("to")
    if x.dtype.bits != port_type(code).bits or {code, code_of(node, node.input())} & PACKED_CODES:
        raise Unsupported(f"it cannot read {x.dtype}, as which its input is computed, as {port_type(code)}")
    is_truth = BOOL in (x.dtype, port_type(code))
    return decoded(
        node, node.cast(x, port_type(code)) if is_truth else node.emit(BitCast(), x, like=Form(port_type(code))), code
    )


@translates("Det")
def determinant(node: Call) -> Value:
    x = node.input(0, range(2, MAX_RANK + 1))
    require(x.shape[-1] == x.shape[-2], "its matrices must be square")
    return node.reshape(node.emit(Determinant(), node.reshape(x, (-1, *x.shape[-2:]))), x.shape[:-2])


@translates("Pow")
def power(node: Call) -> Value:
    base, exponent = node.all_inputs()
    if exponent.data is not None and exponent.size == 1 and len(exponent.shape) <= len(base.shape):
        return node.apply("pow", base, parameters=[exponent.data.item()])
    return node.apply("pow", base, exponent)


@translates("Log")
def log(node: Call) -> Value:
    x = node.input(0)
    total = node.producers.get(x)
    if total and isinstance(total.operator, Reduce) and total.operator.kind == "sum":
        terms = node.producers.get(total.inputs[0])
        if terms and terms.operator == Elementwise("exp"):
            # A log-softmax written out. Its sum is 1 plus terms that would be rounded away.
            is_one = node.apply("equal", total.inputs[0], 1)
            parts = node.cast(is_one, x.dtype), node.apply("where", is_one, 0, total.inputs[0])
            ones, rest = (node.emit(total.operator, part) for part in parts)
            near_one = node.apply("log1p", node.apply("add", node.apply("sub", ones, 1), rest))
            return node.apply("where", node.apply("equal", ones, 0), node.apply("log", rest), near_one)
    return node.apply("log", x)


@translates("Relu")
def relu(node: Call) -> Value:
    return qdq.clip(node, node.input(0), 0, math.inf)


@translates("Clip")
def clip(node: Call) -> Value:
    x, bounds = node.input(0), (node.optional(1), node.optional(2))
    require(all(bound is None or bound.size == 1 for bound in bounds), "each bound must be one number")
    if all(bound is None or bound.data is not None for bound in bounds):
        low = node.scalar(1, "min") if bounds[0] else node.real("min", -math.inf)
        high = node.scalar(2, "max") if bounds[1] else node.real("max", math.inf)
        return qdq.clip(node, x, -math.inf if math.isnan(low) else low, math.inf if math.isnan(high) else high)
    for name, bound in zip(("max", "min"), bounds, strict=True):
        x = node.apply(name, x, node.reshape(bound, ())) if bound else x
    return x


@translates("Gelu")
def gelu(node: Call) -> Value:
    return node.apply("gelu" if node.choice("approximate", "none", "tanh") == "none" else "gelu_tanh", node.input(0))


@translates("Selu")
def selu(node: Call) -> Value:
    elu = node.apply("elu", node.input(0), parameters=[node.real("alpha", 1.67326319217681884765625)])
    return node.apply("mul", elu, node.real("gamma", 1.05070102214813232421875))


@translates("Mish")
def mish(node: Call) -> Value:
    return node.apply("mul", node.input(0), node.apply("tanh", node.apply("softplus", node.input(0))))


@translates("Swish")
def swish(node: Call) -> Value:
    x = node.input(0)
    return node.apply("mul", x, node.apply("sigmoid", node.apply("mul", x, node.real("alpha", 1.0))))


@translates("Cast", "CastLike", note="Not to or from strings, or floats of 6 or 8 bits.")
def cast(node: Call) -> Value:
    return converted(node, node.input(0), node.integer("to") if node.label == "Cast" else code_of(node, node.input(1)))


@translates("Identity")
def identity(node: Call) -> Value:
    return node.input(0)


@translates("Dropout", note="Not in training mode.")
def dropout(node: Call) -> list[Value]:
    x = node.input(0)
    if node.optional(2) and node.scalar(2, "training_mode") and (not node.optional(1) or node.scalar(1, "ratio")):
        raise Unsupported("in training mode it is random; export the model in evaluation mode")
    return [x, node.filled(x.shape, np.True_, BOOL if node.opset >= 10 else x.dtype)]
