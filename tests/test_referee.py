"""Whole models, judged from outside against LiteRT and ONNX Runtime by the referee beside the checkout."""

import os
import shlex
import sys

import pytest

from tests.support.firmware import call
from tests.support.needs import need_module, need_shared, need_tool
from tests.support.samples import digits_model


@pytest.mark.parametrize(
    ("model", "core"),
    [
        ("digits", "cortex-a55"),
        ("kws_ref_model.tflite", "cortex-a76"),
        ("pretrainedResnet_quant.tflite", "cortex-a53"),
        ("ad01_int8.tflite", "cortex-a72"),
        ("okay_nabu.tflite", "cortex-a76"),
        ("mnist-8.onnx", "cortex-a76"),
        ("micro_kws_m_static_qdq.onnx", "cortex-a76"),
    ],
)
def test_the_referee_passes(tmp_path, model, core):
    referee = need_shared("referee/check")
    need_tool("qemu-aarch64")
    need_tool("aarch64-linux-gnu-gcc")
    need_module("ai_edge_litert")
    need_module("onnxruntime")
    path = digits_model(tmp_path) if model == "digits" else need_shared(f"models/{model}")
    environment = os.environ | {"EDGEC": shlex.join([sys.executable, "-m", "edgec"])}
    assert "1 of 1 models hold" in call(sys.executable, referee, path, "--cpu", core, env=environment)
