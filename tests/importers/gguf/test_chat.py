"""The chat example, on a real model under QEMU."""

import sys

import pytest

import edgec
from tests.support.firmware import call
from tests.support.needs import CHECKOUT, need_download, need_module, need_shared, need_tool

EXAMPLE = CHECKOUT / "examples/chat"


@pytest.mark.slow
def test_it_answers_and_remembers(tmp_path):
    need_module("jinja2")
    need_download("HuggingFaceTB/SmolLM2-135M-Instruct", "model.safetensors")
    model, pool = tmp_path / "model.gguf", CHECKOUT / "runtime_c/pool"
    call(sys.executable, need_shared("ruler/make_gguf"), "--type", "q4_0", model)
    edgec.compile(model, "cortex-a76", context=128, threads=4).export(tmp_path)
    call(sys.executable, EXAMPLE / "vocabulary.py", model, tmp_path)
    flags = ["-O2", "-Wall", "-Wextra", "-Werror", "-static", "-pthread", f"-I{tmp_path}", f"-I{pool}"]
    sources = [EXAMPLE / "chat.c", pool / "edgec_pool.c", tmp_path / "libmodel.a", "-lm"]
    call(need_tool("aarch64-linux-gnu-gcc"), *flags, *sources, "-o", tmp_path / "chat")
    questions = "What is the capital of France?\nAnd of Italy?\n"
    said = call(need_tool("qemu-aarch64"), "-cpu", "cortex-a76", tmp_path / "chat", "0", "10", input=questions)
    first, second = said.splitlines()
    assert "Paris" in first
    assert "Rome" in second
