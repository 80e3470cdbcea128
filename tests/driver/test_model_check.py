"""The check names the layer at fault, and blames no good build."""

import re
from dataclasses import replace

import numpy as np
import pytest

import edgec
from edgec.driver import pipeline
from edgec.graph import half
from edgec.graph.rewriting import Rewriter
from edgec.importers.onnx import model as onnx_model
from tests.support.command import edgec as command
from tests.support.needs import need_download, need_module
from tests.support.onnx_models import F, OnnxNet
from tests.support.samples import digits_model

A76 = "cortex-a76"


def chain(folder, depth=3):
    """Layers of one shape, which share a kernel, and a softmax that hides their errors."""
    net = OnnxNet(folder)
    x, names = net.input(4, 8), []
    for _ in range(depth):
        names.append(x := net("Relu", net("MatMul", x, net.random(8, 8))))
    net.save(net("Softmax", net("Mul", x, F(1000))))
    return net, names


class Saboteur(Rewriter):
    """Changes the weights of one product."""

    def __init__(self, graph, layer=1):
        super().__init__(graph)
        self.victim = [node for node in graph.nodes if node.label == "MatMul"][layer]

    def visit(self, node):
        inputs = [self.current(value) for value in node.inputs]
        if node is self.victim:
            inputs[1] = replace(inputs[1], data=inputs[1].data + 1)
        self.emit(node, node.operator, inputs)


@pytest.mark.parametrize("layer", range(3))
def test_a_fault_in_one_layer_is_named(layer, tmp_path, monkeypatch):
    (net, _), plan = chain(tmp_path), pipeline.partition_entries
    monkeypatch.setattr(pipeline, "partition_entries", lambda graph, *rest: plan(Saboteur(graph, layer).run(), *rest))
    library = edgec.compile(net.path, A76)
    name = library.binary.entries[0].layers[layer].name
    with pytest.raises(edgec.CompileError, match=rf"layer {layer}, '{name}' \(MatMul.*a bug in edgec"):
        library.check()


def test_a_fault_in_a_pass_is_traced_to_its_layer(tmp_path, monkeypatch):
    net, names = chain(tmp_path)
    optimize = pipeline.optimize
    monkeypatch.setattr(pipeline, "optimize", lambda graph, *how: optimize(Saboteur(graph).run(), *how))
    with pytest.raises(edgec.CompileError, match=f"first layer to drift is '{names[1]}'.*graph passes"):
        edgec.compile(net.path, A76).check()


def test_only_the_runtime_sees_a_fault_in_the_importer(tmp_path, monkeypatch):
    need_module("onnxruntime")
    net, _ = chain(tmp_path)
    assert "ONNX Runtime" in edgec.compile(net.path, A76).check(runtime=True)
    monkeypatch.setattr(onnx_model, "with_input_scales", lambda graph: Saboteur(graph).run())
    library = edgec.compile(net.path, A76)
    library.check()
    with pytest.raises(edgec.CompileError, match=r"differs from ONNX Runtime.*the importer"):
        library.check(runtime=True)


def test_the_command_checks_given_inputs_against_litert_on_threads(tmp_path):
    need_module("ai_edge_litert")
    words = ("--check-runtime", "--input", tmp_path / "digits.npy", "--threads", 2, "-o", tmp_path / "out")
    said = command("compile", digits_model(tmp_path), "--target", A76, *words).stdout
    assert re.search("on the given inputs.*and LiteRT are exactly equal", said)


@pytest.mark.slow
def test_dynamic_quantisation_that_magnifies_a_last_bit_is_no_fault(tmp_path):
    need_module("onnxruntime")
    net = OnnxNet(tmp_path)
    x = net.input(512, 96)
    for _ in range(14):
        x = net("com.microsoft.DynamicQuantizeMatMul", x, net.random(96, 96, dtype="int8") // 2, F(0.02))
        x = net("LayerNormalization", net("Sin", x), np.ones(96, F))
    net.save(x)
    library = edgec.compile(net.path, A76)
    assert np.abs(library.run(*net.feed.values())[0] - net.expected()[0]).max() > 0.1  # far beyond any tolerance
    assert "layers within" in library.check(*net.feed.values(), runtime=True)


def power(net, x):
    real, imaginary = (net("MatMul", x, net.random(16, 8)) for _ in range(2))
    return net("Add", net("Mul", real, real), net("Pow", imaginary, F(2)))


STRETCHES = {
    "log spectrum": lambda net, x: net("Log", net("Add", power(net, x), F(1e-12))),
    "log mel": lambda net, x: net("Log", net("Max", net("MatMul", power(net, x), abs(net.random(8, 4))), F(1e-12))),
    "root mean square": lambda net, x: net("Sqrt", net("ReduceMean", net("Mul", y := dense(net, x), y))),
    "gram matrix": lambda net, x: net("MatMul", y := dense(net, x), net("Transpose", y)),
    "gate": lambda net, x: net("Mul", dense(net, x), dense(net, x)),
    "tiny weights": lambda net, x: net("MatMul", x, net.random(16, 8) * F(1e-8)),
}


def dense(net, x):
    return net("MatMul", x, net.random(16, 8))


@pytest.mark.parametrize("stretch", STRETCHES)
def test_fp16_keeps_the_range_of_squares_sums_and_logarithms(stretch, tmp_path):
    net = OnnxNet(tmp_path)
    net.save(STRETCHES[stretch](net, net.input(4, 16)))
    library, plain = edgec.compile(net.path, A76, fp16=True), net.feed["x0"]
    for loudness in (300, 1, 1e-3):
        net.feed["x0"] = plain * F(loudness)
        (got,), (wanted,) = library.run(net.feed["x0"]), net.expected()
        np.testing.assert_allclose(got, wanted, rtol=0, atol=5e-3 * np.abs(wanted).max())


def test_the_check_holds_fp16_to_float32(tmp_path, monkeypatch):
    net, names = chain(tmp_path)
    library = edgec.compile(net.path, A76, fp16=True)
    with pytest.raises(edgec.CompileError, match=f"'{names[0]}'.*differs from float32.*leave fp16 out"):
        library.check(net.feed["x0"] * F(20000))
    net = OnnxNet(tmp_path)
    net.save(STRETCHES["tiny weights"](net, net("Mul", net.input(4, 16), F(1e4))))
    edgec.compile(net.path, A76, fp16=True).check()
    monkeypatch.setattr(half, "_fits", lambda *_: True)
    with pytest.raises(edgec.CompileError, match="leave fp16 out"):
        edgec.compile(net.path, A76, fp16=True).check()


@pytest.mark.slow
@pytest.mark.parametrize("tokens", [16, 64, 256])
def test_a_quantised_transformer_passes(tokens):
    path = need_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    assert "layers within" in edgec.compile(path, A76, shapes={"input_ids": (1, tokens)}).check(runtime=True)
