"""Reductions, softmax and the normalisations."""

from __future__ import annotations

import math
from collections.abc import Sequence

from edgec.graph.builder import Form
from edgec.importers.onnx.call import Call
from edgec.importers.onnx.table import MICROSOFT, translates
from edgec.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, UINT8
from edgec.ops.normalization import Normalize, Softmax
from edgec.ops.operator import Value
from edgec.ops.pooling import AveragePool
from edgec.ops.reduction import ArgReduce
from edgec.ops.shapes import MAX_RANK, Unsupported, require

_PLAIN = {"ReduceSum": "sum", "ReduceMean": "mean", "ReduceMax": "max", "ReduceMin": "min", "ReduceProd": "prod"}


def _reduce(node: Call, kind: str, x: Value) -> Value:
    axes = node.listed(1, "axes") or range(0 if node.integer("noop_with_empty_axes", 0) else len(x.shape))
    return node.reduce(kind, x, axes, keep=bool(node.integer("keepdims", 1)))


@translates(*_PLAIN, note="Constant axes.")
def reduce(node: Call) -> Value:
    x = node.input(0)
    operand = node.cast(x, UINT8) if x.dtype == BOOL else x
    return node.cast(_reduce(node, _PLAIN[node.label], operand), x.dtype)


@translates("ReduceL1", note="Constant axes.")
def reduce_l1(node: Call) -> Value:
    return _reduce(node, "sum", node.apply("abs", node.input(0)))


@translates("ReduceSumSquare", note="Constant axes.")
def reduce_squares(node: Call) -> Value:
    return _reduce(node, "sum", _square(node, node.input(0)))


@translates("ReduceL2", note="Constant axes.")
def reduce_l2(node: Call) -> Value:
    total = reduce_squares(node)
    return node.apply("sqrt", total if total.dtype.is_float else node.cast(total, FLOAT64), dtype=total.dtype)


@translates("ReduceLogSumExp", note="Constant axes.")
def reduce_log_sum_exp(node: Call) -> Value:
    x = node.input(0) if node.input(0).dtype.is_float else node.cast(node.input(0), FLOAT64)
    peak = _reduce(node.given(*node.inputs, keepdims=1), "max", x)
    peak = node.apply("where", node.apply("less", node.apply("abs", peak), math.inf), peak, 0)
    total = node.apply("log", _reduce(node, "sum", node.apply("exp", node.apply("sub", x, peak))))
    return node.apply("add", total, node.reshape(peak, total.shape), dtype=node.input(0).dtype)


def _square(node: Call, x: Value) -> Value:
    return node.apply("pow", x, parameters=[2])


@translates("CumSum", "CumProd", "LogCumSumExp", note="Constant axis.")
def cumulative(node: Call) -> Value:
    function = {"CumSum": "add", "CumProd": "mul"}.get(node.label, "log_add_exp")
    axis = node.scalar(1, "axis") if node.optional(1) else node.integer("axis", 0)
    return node.accumulate(function, node.input(), axis, *(bool(node.integer(n, 0)) for n in ("exclusive", "reverse")))


@translates("ArgMax", "ArgMin")
def arg_reduce(node: Call) -> Value:
    x, keep, last = node.input(0), bool(node.integer("keepdims", 1)), bool(node.integer("select_last_index", 0))
    return node.emit(ArgReduce(node.label[3:].lower(), (node.axis(len(x.shape), 0),), keep, last), x)


@translates("Softmax", "LogSoftmax", "Hardmax")
def softmax(node: Call) -> Value:
    x, log = node.input(0), node.label == "LogSoftmax"
    axis = node.axis(len(x.shape), -1 if node.opset >= 13 else 1)
    # Before opset 13, the axis and all that follow it count as one.
    flat = node.opset < 13 and math.prod(x.shape[axis + 1 :]) > 1
    rows = node.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:]))) if flat else x
    if node.label == "Hardmax":
        places = node.emit(ArgReduce("max", (axis,)), rows, like=Form(INT32))
        return node.reshape(node.cast(node.apply("equal", places, node.indices(rows.shape, axis)), x.dtype), x.shape)
    return node.reshape(node.emit(Softmax(axis, log=log), rows), x.shape)


@translates("BatchNormalization", note="Not in training mode.")
def batch_normalization(node: Call) -> Value:
    if node.integer("training_mode", 0) or any(node.wanted[1:]):
        raise Unsupported("training mode is not supported; export the model in evaluation mode")
    x = node.input(0, range(2, MAX_RANK + 1))
    spatial = node.integer("spatial", 1)
    shape = (x.shape[1],) + (1,) * (len(x.shape) - 2) if spatial else x.shape[1:]
    scale, bias, mean, variance = (node.reshape(node.cast(value, x.dtype), shape) for value in node.all_inputs()[1:])
    factor = node.apply("div", scale, node.apply("sqrt", node.apply("add", variance, node.real("epsilon", 1e-5))))
    return node.apply("add", node.apply("mul", x, factor), node.apply("sub", bias, node.apply("mul", mean, factor)))


def _normalize(node: Call, x: Value, axes: Sequence[int]) -> Value:
    return node.emit(Normalize(tuple(axes), node.real("epsilon", 1e-5)), x)


def _affine(node: Call, x: Value, scale: Value, bias: Value | None) -> Value:
    y = node.apply("mul", x, node.cast(scale, x.dtype))
    y = node.apply("add", y, bias) if bias else y
    require(y.shape == x.shape, f"its scale and bias do not broadcast to {list(x.shape)}")
    return y


@translates("InstanceNormalization")
def instance_normalization(node: Call) -> Value:
    x = node.input(0, range(3, 6))
    if len(x.shape) == 3:  # often a group normalisation in disguise, with few channels and long rows
        y = _normalize(node, x, [2])
    else:
        y = node.channels_first(_normalize(node, node.channels_last(x), range(1, len(x.shape) - 1)))
    return _affine(node, y, node.along(node.input(1), 1, x), node.along(node.input(2), 1, x))


@translates("GroupNormalization")
def group_normalization(node: Call) -> Value:
    x, groups = node.input(0, range(2, 6)), node.integer("num_groups")
    require(groups > 0 and x.shape[1] % groups == 0, f"{x.shape[1]} channels do not divide into {groups} groups")
    y = _normalize(node, node.reshape(x, (x.shape[0], groups, -1)), [2])
    if node.opset >= 21:  # a scale for each channel; before, for each group
        y = node.reshape(y, x.shape)
    return node.reshape(_affine(node, y, node.along(node.input(1), 1, y), node.along(node.input(2), 1, y)), x.shape)


def _inverse_root_mean_square(node: Call, x: Value, axes: Sequence[int]) -> Value:
    return node.apply(
        "rsqrt", node.apply("add", node.reduce("mean", _square(node, x), axes), node.real("epsilon", 1e-5))
    )


@translates("LayerNormalization")
def layer_normalization(node: Call) -> list[Value]:
    x = node.input(0)
    axes = range(node.axis(len(x.shape), -1), len(x.shape))
    results = [_affine(node, _normalize(node, x, axes), node.input(1), node.optional(2))]
    if any(node.wanted[1:]):
        mean = node.reduce("mean", x, axes)
        statistics = mean, _inverse_root_mean_square(node, node.apply("sub", x, mean), axes)
        results += [node.cast(value, FLOAT32) for value in statistics]
    return results


@translates("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(node: Call) -> list[Value]:
    x = node.input(0)
    axes = tuple(range(node.axis(len(x.shape), -1), len(x.shape)))
    y = node.emit(Normalize(axes, node.real("epsilon", 1e-5), centred=False), x)
    return [_affine(node, y, node.input(1), None), _inverse_root_mean_square(node, x, axes)]


@translates(MICROSOFT + "SkipLayerNormalization", MICROSOFT + "SkipSimplifiedLayerNormalization")
def skip_normalization(node: Call) -> list[Value]:
    is_centred = "Simplified" not in node.label
    x, bias = node.apply("add", node.input(0), node.input(1)), node.optional(3 + is_centred)
    x = node.apply("add", x, bias) if bias else x
    inner = node.given(x, *node.inputs[2:4], epsilon=node.real("epsilon", 1e-12))
    results = layer_normalization(inner) if is_centred else rms_normalization(inner)
    mean = [] if is_centred else [node.filled(results[1].shape, 0, FLOAT32)]
    return [results[0], *mean, *results[1:], x]


@translates("LpNormalization")
def lp_normalization(node: Call) -> Value:
    x, order = node.input(0), node.integer("p", 2)
    require(order in (1, 2), "p must be 1 or 2")
    total = node.reduce("sum", node.apply("abs", x) if order == 1 else _square(node, x), [node.axis(len(x.shape), -1)])
    length = total if order == 1 else node.apply("sqrt", total)
    return node.apply("where", node.apply("equal", length, 0), 0, node.apply("div", x, length))


@translates("LRN")
def local_response_normalization(node: Call) -> Value:
    x, size = node.channels_last(node.input(0, range(2, MAX_RANK + 1))), node.integer("size")
    require(0 < size < 1 << 16, f"its size cannot be {size}")
    pool = AveragePool((size,), (1,), (1,), (((size - 1) // 2, size // 2),), count_padding=True)
    mean = node.reshape(node.emit(pool, node.reshape(_square(node, x), (-1, x.shape[-1], 1))), x.shape)
    base = node.apply("add", node.apply("mul", mean, node.real("alpha", 1e-4)), node.real("bias", 1.0))
    return node.channels_first(node.apply("mul", x, node.apply("pow", base, parameters=[-node.real("beta", 0.75)])))
