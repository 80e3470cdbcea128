"""ai.onnx.ml's preparation of features, linear models and support vector machines. Samples are rows.

Where the specification is silent, as on what two classes score, these follow ONNX Runtime.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec.importers.onnx.call import Call
from edgec.importers.onnx.table import ML, translates
from edgec.ir.dtypes import DTYPES, FLOAT32, FLOAT64, INT32, INT64, DType
from edgec.ops.coupling import CouplePairs
from edgec.ops.matmul import MatMul
from edgec.ops.movement import Gather
from edgec.ops.normalization import Softmax
from edgec.ops.operator import Value
from edgec.ops.reduction import ArgReduce
from edgec.ops.shapes import MAX_RANK, Shape, Unsupported, check_tensor, require

POST_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
BY_POSITION = "Classes that are strings are given by their positions."


def numbers(node: Call, name: str, default: Sequence[float] | None = None) -> NDArray[Any]:
    """An attribute that is a list or a tensor of numbers."""
    given = node.attributes.get(f"{name}_as_tensor", node.attributes.get(name, default))
    require(given is not None, f"its attribute {name} is missing")
    require((array := np.asarray(given)).dtype.kind in "iuf", f"its attribute {name} has the wrong type")
    return array.reshape(-1)


def _floats(node: Call, name: str, shape: Shape = (-1,), default: Sequence[float] | None = None) -> Value:
    return node.reshape(node.literal(numbers(node, name, default), FLOAT32), shape)


def samples(node: Call, dtype: DType = FLOAT32) -> Value:
    x = node.cast(node.input(0, [1, 2]), dtype)
    return node.reshape(x, (-1, x.shape[-1]))


def class_labels(node: Call) -> Value:
    if names := node.several("classlabels_strings", str, ()):
        warnings.warn(
            f"a library has no strings, so {node.name!r} gives each class by its position in {names}.", stacklevel=2
        )
    name = next((each for each in ("classlabels_int64s", "classlabels_ints") if node.attributes.get(each)), "")
    labels = np.arange(len(names)) if names else numbers(node, name or "classlabels_ints")
    return node.literal(labels, INT64)


def best_label(node: Call, labels: Value, scores: Value) -> Value:
    """By the greatest score; a lone one chooses the second class if it is above 0."""
    require(labels.size == max(scores.shape[1], 2), f"it has {labels.size} classes and {scores.shape[1]} scores")
    if scores.shape[1] == 1:
        return node.emit(Gather(0), labels, node.cast(node.apply("less", 0, node.squeeze(scores, [1])), INT32))
    return node.emit(Gather(0), labels, node.emit(ArgReduce("max", (1,), keep=False), scores))


def transformed(node: Call, scores: Value) -> Value:
    match post_transform(node):
        case "LOGISTIC":
            return node.apply("sigmoid", scores)
        case "SOFTMAX":
            return node.emit(Softmax(1), scores)
        case "SOFTMAX_ZERO":
            is_zero = node.apply("less_equal", node.apply("abs", scores), 1e-7)
            return node.emit(Softmax(1), node.apply("where", is_zero, -math.inf, scores))
        case "PROBIT":  # by Winitzki's approximation of the inverse error function
            x = node.apply("sub", node.apply("mul", scores, 2), 1)
            log = node.apply("log1p", node.apply("neg", node.apply("mul", x, x)))
            v = node.apply("add", node.apply("mul", log, 0.5), 2 / (3.14159 * 0.147))
            root = node.apply("sqrt", node.apply("sub", node.apply("mul", v, v), node.apply("div", log, 0.147)))
            return node.apply(
                "mul", node.apply("sqrt", node.apply("mul", node.apply("sub", root, v), 2)), node.apply("sign", x)
            )
    return scores


def post_transform(node: Call) -> str:
    return node.choice("post_transform", *POST_TRANSFORMS)


def both_scores(node: Call, score: Value, is_probability: bool) -> Value:
    """Of two classes, from that of the second."""
    if post_transform(node) == "PROBIT":
        raise Unsupported("PROBIT is not defined for the one score of two classes")
    pair = node.concat([node.apply("sub", int(is_probability), score), score], 1)
    return transformed(node, pair) if post_transform(node) == "LOGISTIC" and not is_probability else pair


@translates(ML + "ZipMap", note="Gives its tensor.")
def zip_map(node: Call) -> Value:
    return node.input()


@translates(ML + "Scaler")
def scaler(node: Call) -> Value:
    centred = node.apply("sub", node.cast(node.input(), FLOAT32), _floats(node, "offset", default=[0]))
    return node.apply("mul", centred, _floats(node, "scale", default=[1]))


@translates(ML + "Normalizer")
def normalizer(node: Call) -> Value:
    x, norm = node.cast(node.input(0, [1, 2]), FLOAT32), node.choice("norm", "MAX", "L1", "L2")
    terms = x if norm == "MAX" else node.apply("abs", x) if norm == "L1" else node.apply("mul", x, x)
    total = node.reduce("max" if norm == "MAX" else "sum", terms, [-1])
    length = node.apply("sqrt", total) if norm == "L2" else total
    return node.apply("where", node.apply("equal", length, 0), x, node.apply("div", x, length))


@translates(ML + "Binarizer")
def binarizer(node: Call) -> Value:
    x = node.input() if node.input().dtype.is_float else node.cast(node.input(), FLOAT64)
    return node.cast(node.apply("less", node.real("threshold", 0.0), x), node.input().dtype)


@translates(ML + "Imputer")
def imputer(node: Call) -> Value:
    x, kind = node.input(), "float" if node.input().dtype.is_float else "int64"
    missing = node.real("replaced_value_float", 0.0) if x.dtype.is_float else node.integer("replaced_value_int64", 0)
    is_missing = node.apply("is_nan", x) if math.isnan(missing) else node.apply("equal", x, missing)
    return node.apply("where", is_missing, node.literal(numbers(node, f"imputed_value_{kind}s"), x.dtype), x)


@translates(ML + "ArrayFeatureExtractor")
def extract_features(node: Call) -> Value:
    x = node.input(0, range(1, MAX_RANK))
    x = node.unsqueeze(x, [0] * (len(x.shape) == 1))
    return node.gather(Gather(len(x.shape) - 1), x, node.reshape(node.input(1), (-1,)))


@translates(ML + "FeatureVectorizer")
def vectorize_features(node: Call) -> Value:
    widths, parts = node.integers("inputdimensions"), [samples(node.given(x)) for x in node.all_inputs()]
    require(len(widths) == len(parts), "it needs a width for each input")
    return node.concat([node.pad(x, [(0, 0), (0, n - x.shape[1])]) for x, n in zip(parts, widths, strict=True)], 1)


@translates(ML + "OneHotEncoder", note="Not of strings. An unknown category gives zeros.")
def one_hot_encoder(node: Call) -> Value:
    x = node.unsqueeze(node.cast(node.input(), INT64), [-1])
    return node.cast(node.apply("equal", x, node.literal(numbers(node, "cats_int64s"), INT64)), FLOAT32)


@translates(ML + "LabelEncoder", note="Not of strings.")
def label_encoder(node: Call) -> Value:
    def listed(role: str) -> tuple[NDArray[Any], Any]:
        for kind, dtype, default in (("int64", INT64, -1), ("float", FLOAT32, -0.0), ("tensor", None, -1)):
            if (name := f"{role}_{kind}{'s' * bool(dtype)}") in node.attributes:
                return np.asarray(numbers(node, name), dtype), numbers(node, f"default_{kind}", [default])
        raise Unsupported("the type string is not supported")

    (keys, _), (values, default), x = listed("keys"), listed("values"), node.unsqueeze(node.input(), [-1])
    require(keys.size == values.size > 0 and default.size == 1, "it needs a value for each key")
    is_equal = node.apply("equal", x, node.literal(keys, x.dtype))
    if np.isnan(keys).any():
        is_equal = node.apply("where", node.literal(np.isnan(keys)), node.apply("is_nan", x), is_equal)
    places = node.reduce("min", node.apply("where", is_equal, node.indices(keys.shape, 0), keys.size), [-1], keep=False)
    return node.emit(Gather(0), node.literal(np.append(values, default), DTYPES[values.dtype.name]), places)


def _linear(node: Call, x: Value, bias: NDArray[Any]) -> Value:
    weights = _floats(node, "coefficients", (-1, x.shape[1]))
    bias = np.resize(bias, weights.shape[0]) if bias.size < 2 else bias
    return node.emit(MatMul(transpose_b=True), x, weights, node.literal(bias, FLOAT32))


@translates(ML + "LinearRegressor")
def linear_regressor(node: Call) -> Value:
    return of_targets(node, _linear(node, samples(node), numbers(node, "intercepts", [0])))


def of_targets(node: Call, scores: Value) -> Value:
    return transformed(node, scores) if scores.shape[1] > 1 or post_transform(node) == "PROBIT" else scores


@translates(ML + "LinearClassifier", note=BY_POSITION)
def linear_classifier(node: Call) -> list[Value]:
    scores = _linear(node, samples(node), numbers(node, "intercepts", [0]))
    label = best_label(node, class_labels(node), scores)
    return [label, transformed(node, scores) if scores.shape[1] > 1 else both_scores(node, scores, True)]


def _kernels(node: Call, x: Value, vectors: Value) -> Value:
    """Between each sample and each support vector."""
    kind, parameters = (
        node.choice("kernel_type", "LINEAR", "POLY", "RBF", "SIGMOID"),
        numbers(node, "kernel_params", [0] * 3),
    )
    require(parameters.size == 3 and np.isfinite(parameters).all(), "it needs three kernel_params")
    gamma, offset, degree = parameters.tolist()
    if kind == "RBF":  # from the differences, since expanding their squares would cancel
        squares = node.apply("squared_difference", node.unsqueeze(x, [2]), node.transpose(vectors, (1, 0)))
        return node.apply("exp", node.apply("mul", node.reduce("sum", squares, [1], keep=False), -gamma))
    products = node.emit(MatMul(transpose_b=True), x, vectors)
    if kind == "LINEAR":
        return products
    line = node.apply("add", node.apply("mul", products, gamma), offset)
    return node.apply("tanh", line) if kind == "SIGMOID" else node.apply("pow", line, parameters=[degree])


@translates(ML + "SVMRegressor")
def vector_regressor(node: Call) -> Value:
    x = samples(node)
    if node.integer("n_supports", 0):
        x = _kernels(node, x, _floats(node, "support_vectors", (-1, x.shape[1])))
    y = _linear(node, x, numbers(node, "rho", [0]))
    return (
        node.apply("where", node.apply("less", 0, y), 1, node.literal(-1, FLOAT32))
        if node.integer("one_class", 0)
        else y
    )


@translates(ML + "SVMClassifier", note=BY_POSITION)
def vector_classifier(node: Call) -> list[Value]:
    """Each pair of classes has a score, and gives one of them its vote."""
    x, labels, counts = samples(node), class_labels(node), node.integers("vectors_per_class", ())
    if not any(counts):
        scores = _linear(node, x, numbers(node, "rho")[:1])
        return [best_label(node, labels, scores), transformed(node, scores)]
    classes, total, given = labels.size, sum(counts), numbers(node, "coefficients")
    fits = len(counts) == classes > 1 and min(counts) >= 0 and given.size == (classes - 1) * total
    require(fits, "its coefficients do not suit its classes")
    check_tensor(node.name, (classes, classes, total + classes), FLOAT32)
    (first, second), owners, given = (
        np.triu_indices(classes, 1),
        np.repeat(range(classes), counts),
        given.reshape(-1, total),
    )
    weights = given[second - 1] * (owners == first[:, None]) + given[first] * (owners == second[:, None])
    kernels = _kernels(node, x, _floats(node, "support_vectors", (total, x.shape[1])))
    scores = _linear(node.given(coefficients=weights), kernels, numbers(node, "rho"))

    wins, losses = (np.eye(classes, dtype=np.float32)[side] for side in (first, second))
    is_won = node.cast(node.apply("less", 0, scores), FLOAT32)
    votes = node.emit(MatMul(), is_won, node.literal(wins - losses), node.literal(losses.sum(axis=0)))
    label = best_label(node, labels, votes)
    if not numbers(node, "prob_a", ()).size:
        return [
            label,
            transformed(node, scores) if classes > 2 else both_scores(node, scores, post_transform(node) != "NONE"),
        ]
    odds = node.apply(
        "add", node.apply("mul", scores, _floats(node, "prob_a", first.shape)), _floats(node, "prob_b", first.shape)
    )
    shares = node.apply("clip", node.apply("sigmoid", node.apply("neg", odds)), parameters=(1e-7, 1 - 1e-7))
    sources = np.full((classes, classes), 2 * first.size, np.int32)  # the zero, for the diagonal
    sources[first, second], sources[second, first] = np.arange(2 * first.size).reshape(2, -1)
    both = node.pad(node.concat([shares, node.apply("sub", 1, shares)], 1), [(0, 0), (0, 1)])
    return [label, transformed(node, node.emit(CouplePairs(), node.emit(Gather(1), both, node.literal(sources))))]
