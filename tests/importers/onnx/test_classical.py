"""ai.onnx.ml, on random models, against ONNX Runtime."""

import pytest

from edgec.errors import ModelError
from edgec.importers import load_model
from tests.support.onnx_classical import FEATURES, MAKERS, random_trees
from tests.support.onnx_models import ML, OnnxNet, assert_agree


@pytest.mark.parametrize("maker", MAKERS)
def test_like_the_runtime(tmp_path, maker):
    for seed in range(12):
        net = OnnxNet(tmp_path, seed=seed)
        net.save(*maker(net, lambda *choices, net=net: choices[net.rng.integers(len(choices))]))
        assert_agree(net.interpreted() if seed else net.compiled(), net.expected(), 1e-4)


def test_named_classes_come_out_as_positions_and_a_map_as_its_tensor(tmp_path):
    net, names = OnnxNet(tmp_path), {"classlabels_strings": ["cat", "dog", "eel"]}
    weights = net.random(3, FEATURES)
    label, scores = net(
        ML + "LinearClassifier", net.input(4, FEATURES), coefficients=weights.ravel().tolist(), outputs=2, **names
    )
    net.save(label, net(ML + "ZipMap", scores, **names))
    with pytest.warns(UserWarning, match="by its position in .'cat', 'dog', 'eel'"):
        results = net.interpreted()
    assert_agree(results, [(scores := net.feed["x0"] @ weights.T).argmax(axis=1), scores])


def test_a_tree_with_a_cycle_is_refused(tmp_path):
    net = OnnxNet(tmp_path)
    trees = random_trees(net, "target", [0], 1, 2, ["LEQ"], net.rng.normal)
    trees["nodes_truenodeids"][0] = 0
    with pytest.raises(ModelError, match="cyclic"):
        load_model(net.save(net(ML + "TreeEnsembleRegressor", net.input(1, FEATURES), n_targets=1, **trees)))
