"""The passes and the plan together, on public models, against the runtimes that the models were made for."""

import numpy as np
import pytest

from edgec.graph.optimize import optimize
from edgec.importers import load_model
from edgec.importers.settings import ModelSettings
from tests.support.graphs import kinds, random_inputs
from tests.support.needs import need_module, need_shared
from tests.support.onnx_models import onnx_runtime
from tests.support.plans import PlannedModel


def macs(graph):
    return sum(node.operator.macs(node.inputs, node.outputs) for node in graph.nodes)


def test_a_model_with_dead_channels_shrinks_and_keeps_its_logits():
    path, litert = need_shared("models/vww_96_int8.tflite"), need_module("ai_edge_litert.interpreter")
    reference = litert.Interpreter(
        str(path),
        experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    reference.allocate_tensors()
    graph = load_model(path)
    logits = graph.nodes[-1].inputs[0]
    optimized = optimize(type(graph)(graph.inputs, (logits,), graph.nodes))
    assert macs(optimized) < 0.55 * macs(graph)
    model, rng = PlannedModel(optimized), np.random.default_rng(0)
    assert model.entry.workspace_bytes <= 55_296
    (index,) = (tensor["index"] for tensor in reference.get_tensor_details() if tensor["name"] == logits.name)
    for image in (*random_inputs(graph, rng), np.full(graph.inputs[0].shape, 127, np.int8)):
        reference.set_tensor(reference.get_input_details()[0]["index"], image)
        reference.invoke()
        np.testing.assert_array_equal(model.run([image])[0], reference.get_tensor(index), strict=True)


@pytest.mark.parametrize(("name", "shapes"), [("mnist-8", None), ("yunet_n_dynamic", {"input": (1, 3, 32, 64)})])
def test_an_nchw_model_is_left_with_one_transpose(name, shapes):
    path = need_shared(f"models/{name}.onnx")
    graph = optimize(load_model(path, ModelSettings(shapes or {})))
    assert kinds(graph).count("Transpose") == 1
    inputs = random_inputs(graph, np.random.default_rng(0))
    expected = onnx_runtime(path, {graph.inputs[0].name: inputs[0]})
    for got, want in zip(PlannedModel(graph).run(inputs), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-4 * np.abs(want).max() + 1e-6, strict=True)
