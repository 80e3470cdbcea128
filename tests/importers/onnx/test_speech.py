"""Speech models as their publishers ship them, with options alone."""

import io
import subprocess
import wave
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import edgec
from tests.support.firmware import call
from tests.support.needs import CHECKOUT, need_download, need_module, need_tool
from tests.support.onnx_models import onnx_runtime

pytestmark = pytest.mark.slow
A76, END = "cortex-a76", 50257


def speech():
    said = subprocess.run(
        ["espeak-ng", "-s140", "--stdout", "The quick brown fox jumps over the lazy dog."],
        capture_output=True,
        check=True,
    )
    with wave.open(io.BytesIO(said.stdout)) as clip:
        x = np.frombuffer(clip.readframes(clip.getnframes()), np.int16)
        count = len(x) * 16000 // clip.getframerate()
    return (np.fft.irfft(np.fft.rfft(x)[: count // 2 + 1], count) * count / len(x) * 0.8).astype(np.int16)


def log_mel(clip):
    x = np.pad(np.pad(clip / 32768, (0, 480000 - len(clip))), 200, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(x, 400)[:-1:160] * np.hanning(401)[:-1]
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(8) / step, 82)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(step * (mels - 15)))
    bands = [np.interp(np.arange(201) * 40, edges[i : i + 3], [0, 2 / (edges[i + 2] - edges[i]), 0]) for i in range(80)]
    levels = np.log10(np.maximum(bands @ np.abs(np.fft.rfft(frames)).T ** 2, 1e-10))
    return np.float32((np.maximum(levels, levels.max() - 8) + 4) / 4)[None]


def reference_tokens(encoder, decoder, clip):
    session = need_module("onnxruntime").InferenceSession(decoder)
    feed = {x.name: np.zeros((1, 6, 0, 64), np.float32) for x in session.get_inputs() if x.name.startswith("past")}
    feed["encoder_hidden_states"] = onnx_runtime(encoder, {"input_features": log_mel(clip)})[0]
    names, tokens = [y.name for y in session.get_outputs() if y.name.startswith("present")], []
    while END not in tokens:
        feed["input_ids"] = np.int64([tokens[-1:] or [50258, 50259, 50359, 50363]])
        logits, *present = session.run(["logits", *names], feed | {"use_cache_branch": np.array([bool(tokens)])})
        feed |= {
            name.replace("present", "past_key_values"): x for name, x in zip(names, present, strict=True) if x.size
        }
        tokens.append(int(logits[0, -1, : END + 1].argmax()))
    return tokens[:-1]


@pytest.mark.parametrize("kind", ["", "_quantized"])
def test_the_example_transcribes_a_clip(tmp_path, kind):
    need_tool("espeak-ng")
    encoder, decoder = (
        need_download("Xenova/whisper-tiny", f"onnx/{name}{kind}.onnx")
        for name in ("encoder_model", "decoder_model_merged")
    )
    shapes = {"input_features": (1, 80, 3000)}
    edgec.compile(encoder, A76, name="encoder", shapes=shapes, keep=["last_hidden_state"]).export(tmp_path)
    shapes = {"input_ids": (1, (1, 4)), "encoder_hidden_states": (1, 1500, 384)}
    shapes |= {"past*.decoder.*": (1, 6, (0, 448), 64), "past*.encoder.*": (1, 6, 1500, 64)}
    state = {"present.*": "past_key_values.*"}
    library = edgec.compile(decoder, A76, name="decoder", shapes=shapes, keep=["logits"], state=state)
    assert library.constant_bytes < 1.05 * decoder.stat().st_size
    library.export(tmp_path)
    flags = ["-O2", "-Wall", "-Wextra", "-Werror", "-static", "-I.", CHECKOUT / "examples/transcribe/transcribe.c"]
    call(need_tool("aarch64-linux-gnu-gcc"), *flags, "libencoder.a", "libdecoder.a", "-lm", cwd=tmp_path)
    command = [need_tool("qemu-aarch64"), "-cpu", A76, tmp_path / "a.out"]
    tokens = subprocess.run(command, input=speech().tobytes(), capture_output=True, check=True).stdout.split()
    wanted = reference_tokens(encoder, decoder, speech())
    assert list(map(int, tokens))[: 3 if kind else None] == wanted[: 3 if kind else None]


def test_a_voice_detector_streams():
    if not (package := find_spec("silero_vad")):  # importing it would need PyTorch
        pytest.skip("needs the package silero-vad")
    need_tool("espeak-ng")
    path, shapes = Path(package.origin).with_name("data") / "silero_vad.onnx", {"input": (1, 576), "state": (2, 1, 128)}
    library = edgec.compile(path, A76, shapes=shapes, values={"sr": 16000}, state={"stateN": "state"})
    state, clip = np.zeros((2, 1, 128), np.float32), np.float32(speech() / 32768)
    for start in range(0, 512 * 12, 512):
        chunk = clip[None, start : start + 576]
        wanted, state = onnx_runtime(path, {"input": chunk, "state": state, "sr": np.array(16000)})
        np.testing.assert_allclose(library.run(chunk)[0], wanted, atol=1e-4)
    assert wanted > 0.9
