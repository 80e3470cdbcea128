"""Whichever layers of a random network go to 8 bits, the file is sound, close to the float one, and edgec reads it."""

import numpy as np
import onnx
import pytest

from edgec.errors import ModelError
from edgec.quantizing.onnx_format import OnnxModel
from edgec.runtimes.native import open_runtime
from tests.support.needs import need_module
from tests.support.onnx_random_nets import random_net


@pytest.mark.parametrize("seed", [*range(12), 126, *(pytest.param(n, marks=pytest.mark.slow) for n in range(12, 126))])
def test_any_mixture_of_layers(seed, tmp_path):
    need_module("onnxruntime")
    net = random_net(tmp_path, seed)
    inputs = list(net.feed.values())
    if any(node.op_type == "QuantizeLinear" for node in net.graph.node):
        with pytest.raises(ModelError, match="quantised already"):
            OnnxModel(net.path)
        return
    model = OnnxModel(net.path)
    runtime = open_runtime(model.content, exposed=True)
    wanted = runtime.run(inputs)
    ranges = {name: (x.min(initial=0), x.max(initial=0)) for name, x in (runtime.tensors() | net.feed).items()}
    layers = [step for step in model.steps if step.kind == "heavy"]
    for chosen in filter(None, (layers, layers[::2], layers[1::2])):
        net.path.write_bytes(content := model.quantized(model.with_cheap_steps(chosen), ranges))
        written = onnx.ModelProto.FromString(content)
        assert [each.name for each in written.graph.output] == [each.name for each in net.graph.output]
        assert any(node.op_type == "QuantizeLinear" for node in written.graph.node)
        for outputs in (open_runtime(content).run(inputs), net.interpreted()):
            for got, exact in zip(outputs, wanted, strict=True):
                assert np.linalg.norm(got - exact) <= 0.15 * np.linalg.norm(exact) + 1e-3
