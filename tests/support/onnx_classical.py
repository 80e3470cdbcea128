"""Random models of ai.onnx.ml. Each maker adds operators to a net, and returns their outputs."""

import numpy as np

from tests.support.onnx_models import ML, F

FEATURES = 5


def floats(net, count):
    return net.random(count).tolist()


def preparation(net, pick):
    x, whole = net.input(4, FEATURES), net.fed(net.rng.integers(0, 5, (4, 2)))
    filled = net(ML + "Imputer", net("Log", x), imputed_value_floats=floats(net, FEATURES), replaced_value_float=np.nan)
    return [
        net(
            ML + "Normalizer",
            net(ML + "Scaler", filled, offset=floats(net, FEATURES), scale=[2.0] * FEATURES),
            norm=pick("MAX", "L1", "L2"),
        ),
        net(ML + "Binarizer", net(ML + "ArrayFeatureExtractor", x, [3, 0]), threshold=0.2),
        net(ML + "OneHotEncoder", whole, cats_int64s=[3, 1, 4]),
        net(ML + "LabelEncoder", whole, keys_int64s=[4, 0], values_floats=[0.5, 7.0], default_float=-2.0),
        net(ML + "FeatureVectorizer", x, x, inputdimensions=[3, 7]),
    ]


def linear(net, pick):
    x, rows, transform = net.input(9, FEATURES), pick(1, 2, 4), pick("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO")
    options = {
        "coefficients": floats(net, rows * FEATURES),
        "intercepts": floats(net, rows),
        "post_transform": transform,
    }
    classifier = net(ML + "LinearClassifier", x, classlabels_ints=[7, 3, 9, 1][: max(rows, 2)], outputs=2, **options)
    return [*classifier, net(ML + "LinearRegressor", x, targets=rows, **options)]


def support_vectors(net, pick):
    x, counts = net.input(9, FEATURES), [pick(1, 2, 5) for _ in range(pick(2, 3, 4))]
    total, pairs = sum(counts), len(counts) * (len(counts) - 1) // 2
    kernel = {"kernel_type": pick("LINEAR", "POLY", "RBF", "SIGMOID"), "kernel_params": [0.2, 0.5, 3.0]}
    kernel["support_vectors"] = floats(net, total * FEATURES)
    options = {
        "coefficients": floats(net, total * (len(counts) - 1)),
        "rho": floats(net, pairs),
        "vectors_per_class": counts,
    }
    options |= pick({}, {"prob_a": floats(net, pairs), "prob_b": floats(net, pairs)})
    return [
        *net(ML + "SVMClassifier", x, classlabels_ints=[7, 3, 9, 1][: len(counts)], outputs=2, **kernel, **options),
        net(
            ML + "SVMRegressor",
            x,
            coefficients=floats(net, total),
            rho=[0.3],
            n_supports=total,
            one_class=pick(0, 0, 1),
            **kernel,
        ),
    ]


def random_trees(net, prefix, targets, count, depth, modes, weigh):
    """The attributes of `count` trees. Thresholds are whole numbers, so that inputs meet them."""
    nodes, leaves = [], []

    def grow(tree, first, room):
        nodes.append(node := [tree, len(nodes) - first, 0, 0.0, "LEAF", 0, 0, 0])
        if room and (room == depth or net.rng.random() < 0.8):
            node[2:5] = (
                int(net.rng.integers(FEATURES)),
                float(net.rng.integers(-2, 3)),
                f"BRANCH_{net.rng.choice(modes)}",
            )
            node[5:] = grow(tree, first, room - 1), grow(tree, first, room - 1), int(net.rng.integers(2))
        else:
            leaves.extend((tree, node[1], target, float(weigh())) for target in targets)
        return node[1]

    for tree in range(count):
        grow(tree, len(nodes), depth)
    names = "treeids nodeids featureids values modes truenodeids falsenodeids missing_value_tracks_true"
    columns = [*zip(*nodes, strict=True), *zip(*leaves, strict=True)]
    keys = [
        *(f"nodes_{n}" for n in names.split()),
        *(f"{prefix}_{n}" for n in ("treeids", "nodeids", "ids", "weights")),
    ]
    return dict(zip(keys, map(list, columns), strict=True))


def forest(net, pick):
    x = net.fed(F(np.where(net.rng.random((30, FEATURES)) < 0.1, np.nan, net.rng.integers(-4, 5, (30, FEATURES)) / 2)))
    modes, classes = pick(["LEQ"], ["LT"], ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]), pick(2, 2, 3)
    is_vote, targets = pick(True, False), [0] if classes == 2 else range(classes)
    trees = random_trees(
        net, "class", targets, 11, 4, modes, lambda: net.rng.random() / 11 if is_vote else net.rng.normal()
    )
    trees |= (
        {}
        if is_vote
        else {"post_transform": "LOGISTIC" if classes == 2 else "SOFTMAX", "base_values": floats(net, len(targets))}
    )
    options = random_trees(net, "target", range(classes), 3, 5, modes, net.rng.normal) | {
        "base_values": floats(net, classes)
    }
    return [
        *net(ML + "TreeEnsembleClassifier", x, classlabels_int64s=[0, 1, 5][:classes], outputs=2, **trees),
        net(
            ML + "TreeEnsembleRegressor",
            x,
            n_targets=classes,
            aggregate_function=pick("SUM", "AVERAGE", "MIN", "MAX"),
            **options,
        ),
    ]


MAKERS = [preparation, linear, support_vectors, forest]
