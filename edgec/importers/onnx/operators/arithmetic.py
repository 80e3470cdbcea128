"""Elementwise operators."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from edgec.importers.onnx import qdq
from edgec.importers.onnx.call import Call, Result
from edgec.importers.onnx.table import translates
from edgec.importers.onnx.tensors import computed_type, element_type
from edgec.ir.dtypes import BOOL, FLOAT64
from edgec.ops.elementwise import Elementwise
from edgec.ops.operator import Operator, Value
from edgec.ops.quantized.binary import QuantizedAdd, QuantizedMul
from edgec.ops.reduction import Reduce
from edgec.ops.shapes import Unsupported, require

_SAME_NAME = (
    *("Abs", "Ceil", "Cos", "Erf", "Exp", "Floor", "Neg", "Reciprocal", "Round", "Sigmoid", "Sign", "Sin"),
    *("Softplus", "Softsign", "Sqrt", "Tanh", "Not", "And", "Or", "Xor", "Div", "PRelu", "Where"),
)
# An operator's function, and the attributes that are its parameters, with their defaults.
FUNCTIONS: dict[str, tuple[str, dict[str, float]]] = {
    **{kind: (kind.lower(), {}) for kind in _SAME_NAME},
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


@translates("Mod", note="Integers only.")
def mod(node: Call) -> Value:
    a, b = node.all_inputs()
    if a.dtype.is_float:
        raise Unsupported("it takes only integers")
    if node.integer("fmod", 0):
        return node.apply("sub", a, node.apply("mul", node.apply("div", a, b), b))
    return node.apply("floor_mod", a, b)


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
            # A log-softmax written out. Its sum is 1 plus terms that float32 would round away.
            wide = node.emit(total.operator, node.cast(total.inputs[0], FLOAT64))
            return node.apply("log", wide, dtype=x.dtype)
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


@translates("Cast", note="Not to or from strings, bfloat16, or types of under 8 bits or 8-bit floats.")
def cast(node: Call) -> Value:
    dtype = element_type(node.integer("to"))
    return node.cast(node.cast(node.input(0), dtype), computed_type(dtype))


@translates("CastLike")
def cast_like(node: Call) -> Value:
    return node.cast(node.input(0), node.input(1).dtype)


@translates("Identity")
def identity(node: Call) -> Value:
    return node.input(0)


@translates("Dropout", note="Not in training mode.")
def dropout(node: Call) -> list[Value]:
    x = node.input(0)
    if node.optional(2) and node.scalar(2, "training_mode") and (not node.optional(1) or node.scalar(1, "ratio")):
        raise Unsupported("in training mode it is random; export the model in evaluation mode")
    return [x, node.filled(x.shape, np.True_, BOOL if node.opset >= 10 else x.dtype)]
