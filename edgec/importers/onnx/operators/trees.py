"""ai.onnx.ml's ensembles of trees, with every kind of test turned into the one that `Forest` has."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec.importers.onnx.call import Call
from edgec.importers.onnx.operators.classical import (
    BY_POSITION,
    POST_TRANSFORMS,
    best_label,
    both_scores,
    class_labels,
    numbers,
    of_targets,
    samples,
    transformed,
)
from edgec.importers.onnx.table import ML, translates
from edgec.ir.dtypes import FLOAT32, FLOAT64
from edgec.ops.forest import Forest
from edgec.ops.operator import Value
from edgec.ops.shapes import check_tensor, require

_MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")
_MOST_DEPTH = 4096


def _forest(
    node: Call,
    modes: NDArray[Any],
    thresholds: NDArray[Any],
    children: NDArray[Any],
    roots: NDArray[Any],
    leaves: NDArray[Any],
    kind: str,
    kept: NDArray[Any] | slice = slice(None),
) -> Value:
    """Leaves are numbered first, and then the `kept` nodes of the attributes. A true test takes the first child."""
    x = samples(node, FLOAT64 if node.input().dtype == FLOAT64 else FLOAT32)
    features, count = numbers(node, "nodes_featureids"), len(leaves)
    tracks = numbers(node, "nodes_missing_value_tracks_true", ())
    require(tracks.size in (0, features.size), "its lists of nodes differ in length")
    features, nan_is_true = (
        features[kept],
        (np.resize(tracks, features.size)[kept] != 0) | (modes == _MODES.index("NEQ")),
    )
    fits = all(((each >= 0) & (each < end)).all() for each, end in ((features, x.shape[1]), (modes, len(_MODES))))
    require(fits and all(((n >= 0) & (n < count + modes.size)).all() for n in (children, roots)), "a node is malformed")

    def at_most(limits: NDArray[Any], is_strict: Any = False) -> NDArray[Any]:
        """The greatest number of x's type that is at most, or below, each limit."""
        near = limits.astype(x.dtype)
        return np.where((near > limits) | ((near == limits) & is_strict), np.nextafter(near, -np.inf), near)

    swaps = np.isin(modes, [_MODES.index(mode) for mode in ("GTE", "GT", "NEQ")])
    children, nan_is_first = np.where(swaps[:, None], children[:, ::-1], children), nan_is_true != swaps
    limits = at_most(thresholds, np.isin(modes, [_MODES.index("LT"), _MODES.index("GTE")]))
    columns = features + x.shape[1] * (nan_is_first & (modes < _MODES.index("EQ")))
    tests = [(0, 0.0, n, n) for n in range(count)] + list(zip(columns, limits, *children.T, strict=True))
    members = numbers(node, "membership_values", ())
    sets = iter(np.split(members, np.flatnonzero(np.isnan(members)) + 1))
    for index in np.flatnonzero(modes >= _MODES.index("EQ")):  # two tests for each value, and one for NaN
        values = (
            next(sets, members[:0])[:-1] if modes[index] == _MODES.index("MEMBER") else thresholds[index : index + 1]
        )
        (inside, outside), feature = children[index], features[index]
        following = outside
        for value in np.sort(values)[::-1, None]:
            tests += [
                (feature, at_most(value, True)[0], outside, inside),
                (feature, at_most(value)[0], len(tests), following),
            ]
            following = len(tests) - 1
        tests[count + index] = feature, np.inf, following, inside if nan_is_first[index] else outside
    columns, limits, *sides = map(np.array, zip(*tests, strict=True))
    heights = np.zeros(len(tests), np.int64)
    for level in range(_MOST_DEPTH + 1):
        heights[count:] = 1 + np.maximum(heights[sides[0]], heights[sides[1]])[count:]
        if heights.max() <= level:
            break
    require(heights.max() <= _MOST_DEPTH and roots.size and count, "its trees are empty, cyclic or too deep")
    combination: Any = {"MIN": "min", "MAX": "max"}.get(kind, "sum")
    shares = (leaves / roots.size if kind == "AVERAGE" else leaves).astype(x.dtype)
    return node.emit(
        Forest(columns, limits.astype(x.dtype), np.stack(sides, 1), roots, heights[roots], shares, combination), x
    )


def _columns(node: Call, prefix: str, *names: str) -> list[NDArray[Any]]:
    columns = [numbers(node, f"{prefix}_{name}") for name in names]
    require(len({column.size for column in columns}) == 1, f"its lists of {prefix} differ in length")
    return [
        column if name in ("values", "splits", "weights") else column.astype(np.int64)
        for column, name in zip(columns, names, strict=True)
    ]


def _leaves(
    count: int, width: int, rows: NDArray[Any], targets: NDArray[Any], weights: NDArray[Any], kind: str
) -> NDArray[Any]:
    check_tensor("leaves", (count, width), FLOAT64)
    require(((rows >= 0) & (rows < count) & (targets >= 0) & (targets < width)).all(), "a leaf is malformed")
    leaves = np.full((count, width), {"MIN": np.inf, "MAX": -np.inf}.get(kind, 0.0))
    {"MIN": np.minimum, "MAX": np.maximum}.get(kind, np.add).at(leaves, (rows, targets), weights)
    return leaves


def _scored(node: Call, scores: Value, kind: str) -> Value:
    """A target that no leaf gives a score has 0."""
    is_unset = kind in ("MIN", "MAX") and node.apply("equal", node.apply("abs", scores), math.inf)
    return node.apply("where", is_unset, 0, scores) if is_unset else scores


def _listed_forest(node: Call, prefix: str, width: int, kind: str = "SUM") -> Value:
    """From the older operators' lists, where a node is known by its tree and its number in that."""
    trees, ids, _, thresholds, true, false = _columns(
        node, "nodes", "treeids", "nodeids", "featureids", "values", "truenodeids", "falsenodeids"
    )
    spelled = [mode.removeprefix("BRANCH_") for mode in node.several("nodes_modes", str)]
    require(len(spelled) == ids.size > 0 and set(spelled) <= {"LEAF", *_MODES}, "its nodes_modes are malformed")
    modes = np.array([_MODES.index(mode) if mode != "LEAF" else -1 for mode in spelled])
    is_test, order = modes >= 0, np.argsort(modes >= 0, kind="stable")
    number = dict(zip(zip(trees[order].tolist(), ids[order].tolist(), strict=True), itertools.count(), strict=False))

    def numbered(trees: NDArray[Any], ids: NDArray[Any]) -> NDArray[Any]:
        return np.array([number.get(key, -1) for key in zip(trees.tolist(), ids.tolist(), strict=True)], np.int64)

    owners, places, targets, weights = _columns(node, prefix, "treeids", "nodeids", "ids", "weights")
    leaves = _leaves(int((~is_test).sum()), width, numbered(owners, places), targets * (width > 1), weights, kind)
    children = np.stack([numbered(trees[is_test], side[is_test]) for side in (true, false)], 1)
    firsts = np.unique(trees, return_index=True)[1]
    scores = _forest(
        node, modes[is_test], thresholds[is_test], children, numbered(trees[firsts], ids[firsts]), leaves, kind, is_test
    )
    scores, base = _scored(node, scores, kind), numbers(node, "base_values", ())[-width:]
    return node.cast(node.apply("add", scores, node.literal(base, scores.dtype)) if base.size else scores, FLOAT32)


@translates(ML + "TreeEnsembleRegressor")
def tree_regressor(node: Call) -> Value:
    kind = node.choice("aggregate_function", "SUM", "AVERAGE", "MIN", "MAX")
    return of_targets(node, _listed_forest(node, "target", node.integer("n_targets"), kind))


@translates(ML + "TreeEnsembleClassifier", note=BY_POSITION)
def tree_classifier(node: Call) -> list[Value]:
    labels = class_labels(node)
    if labels.size != 2 or np.unique(numbers(node, "class_ids")).size > 1:
        scores = _listed_forest(node, "class", labels.size)
        return [best_label(node, labels, scores), transformed(node, scores)]
    score, is_probability = _listed_forest(node, "class", 1), bool((numbers(node, "class_weights") >= 0).all())
    return [
        best_label(node, labels, node.apply("sub", score, 0.5 * is_probability)),
        both_scores(node, score, is_probability),
    ]


@translates(ML + "TreeEnsemble")
def tree_ensemble(node: Call) -> Value:
    codes = node.integer("aggregate_function", 1), node.integer("post_transform", 0)
    require(0 <= codes[0] < 4 and 0 <= codes[1] < 5, "its aggregate_function or post_transform is unknown")
    kind, (targets, weights) = (
        ("AVERAGE", "SUM", "MIN", "MAX")[codes[0]],
        _columns(node, "leaf", "targetids", "weights"),
    )
    names = "modes", "splits", "featureids", "truenodeids", "falsenodeids", "trueleafs", "falseleafs"
    modes, thresholds, _, *links = _columns(node, "nodes", *names)
    children = np.stack(links[:2], 1) + targets.size * (np.stack(links[2:], 1) == 0)
    leaves = _leaves(targets.size, node.integer("n_targets"), np.arange(targets.size), targets, weights, kind)
    scores = _forest(
        node, modes, thresholds, children, numbers(node, "tree_roots").astype(np.int64) + targets.size, leaves, kind
    )
    return of_targets(node.given(post_transform=POST_TRANSFORMS[codes[1]]), _scored(node, scores, kind))
