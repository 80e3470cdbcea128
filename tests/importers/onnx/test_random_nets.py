"""Whole networks against ONNX Runtime: the importer, the graph's passes, the schedules and the code together."""

import pytest

from tests.support.onnx_models import assert_agree
from tests.support.onnx_random_nets import random_net


@pytest.mark.parametrize("seed", range(8))
def test_a_random_network_agrees_with_onnx_runtime(seed, tmp_path):
    net = random_net(tmp_path, seed)
    assert_agree(net.compiled(["cortex-a76", "cortex-a53"][seed % 2]), net.expected(), tolerance=1e-4)
