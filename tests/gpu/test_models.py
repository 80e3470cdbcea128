"""Whole models, run from their PTX and compared with their formats' own runtimes."""

import json

import numpy as np
import pytest

import edgec
from tests.support import command
from tests.support.gpu import GPU, assert_assembles
from tests.support.needs import need_shared
from tests.support.onnx_models import onnx_runtime

SLOW = pytest.mark.slow


def assert_products_use(library, instruction):
    layers = [layer for layer in library.binary.entries[0].layers if layer.macs]
    assert len(layers) > 2
    assert {layer.instruction for layer in layers} == {instruction}
    assert_assembles(library)


@pytest.mark.parametrize(
    "name",
    [
        "kws_ref_model",
        *(pytest.param(name, marks=SLOW) for name in ("pretrainedResnet_quant", "ad01_int8", "vww_96_int8")),
    ],
)
def test_an_int8_tflite_model_is_exact(name):
    path = need_shared(f"models/{name}.tflite")
    library = edgec.compile(path, GPU)
    assert_products_use(library, "mma_s8")
    assert "LiteRT are exactly equal" in library.check(runtime=True)


def test_a_float_onnx_model_in_half_precision():
    path = need_shared("models/mnist-8.onnx")
    library, x = edgec.compile(path, GPU, fp16=True), np.random.default_rng(0).random((1, 1, 28, 28), np.float32)
    assert_products_use(library, "mma_f16")
    (expected,) = onnx_runtime(path, {library.binary.entries[0].ports[0].name: x})
    np.testing.assert_allclose(library.run(x)[0], expected, atol=4e-3 * np.abs(expected).max())


@SLOW
def test_the_command_compiles_checks_and_runs(tmp_path):
    path = need_shared("models/mnist-8.onnx")
    said = command.edgec(
        "compile", path, "--target", GPU, "--host", "x86_64", "--name", "net", "-o", tmp_path, "--check", "--emit"
    )
    assert "Check passed" in said.output
    assert json.loads((tmp_path / "net.json").read_text())["gpu"]["host"] == "x86_64"
    np.save(tmp_path / "x.npy", x := np.random.default_rng(0).random((1, 1, 28, 28), np.float32))
    command.edgec("run", path, "--target", GPU, "-i", tmp_path / "x.npy", "-o", tmp_path / "y.npz")
    (got,) = np.load(tmp_path / "y.npz").values()
    np.testing.assert_allclose(got, onnx_runtime(path, {"Input3": x})[0], rtol=1e-4, atol=1e-5)
    assert "cannot time" in command.edgec("bench", path, "--target", GPU, status=2).output
