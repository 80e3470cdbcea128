"""Small GGUF models with random weights, compiled, against NumPy and llama.cpp."""

import numpy as np
import pytest

import edgec
from tests.support.gguf_models import WORDS, error, exact_logits, llama_cpp_logits, write_model

K_SIZES = {"width": 256, "hidden": 256, "depth": 64, "layers": 1}
GEMMA = {"attention.sliding_window": 4, "rope.scaling.type": "linear", "rope.scaling.factor": 8.0}
FLOAT_ERROR, INTEGER_ERROR = 0.005, 0.035  # about llama.cpp's own


def tokens_of(count):
    return np.random.default_rng(1).integers(0, WORDS, count, "int32")


def fed(library, tokens, counts):
    """The logits after each call, and the places of their tokens."""
    ends = np.cumsum(counts)
    return np.array([library.run(tokens[end - n : end])[0] for n, end in zip(counts, ends, strict=True)]), ends - 1


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("family", "kind", "core", "more"),
    [
        ("qwen2", "Q4_0", "cortex-a76", {}),
        slow("llama", "F16", "cortex-a76", {"tensors": {"rope_freqs.weight": np.linspace(1, 8, 8, dtype="float32")}}),
        slow("qwen3", "BF16", "cortex-a72", {"depth": 32, "tied": False}),
        slow("gemma3", "F32", "cortex-a76", {"layers": 7, "settings": GEMMA}),
        slow("gemma3", "Q8_0", "cortex-a53", {"layers": 6, "settings": GEMMA}),  # llama.cpp needs a global layer
        slow("llama", "Q5_0", "cortex-a72", {}),
        slow("qwen3", "Q4_K", "cortex-a76", K_SIZES),
        slow("llama", "Q5_K", "cortex-a510", K_SIZES),
        slow("qwen2", "Q6_K", "cortex-a55", K_SIZES),
    ],
)
def test_a_prompt_and_then_single_tokens(tmp_path, family, kind, core, more):
    path, tokens = write_model(tmp_path / "model.gguf", family, kind, **more), tokens_of(28)
    got, places = fed(edgec.compile(path, core, context=32), tokens, [19, 1, 1, 7])
    limit = INTEGER_ERROR if kind.startswith("Q") else FLOAT_ERROR
    assert error(got, exact_logits(path, tokens)[places]) < limit
    if (theirs := llama_cpp_logits(path, tokens)) is not None:
        assert error(got, theirs[places]) < 1.5 * limit


@pytest.mark.slow
def test_a_full_context_refuses_tokens_and_loses_nothing(tmp_path):
    path, tokens = write_model(tmp_path / "model.gguf", kind="Q8_0", layers=1), tokens_of(21)
    library, wanted = edgec.compile(path, "cortex-a76", context=21), exact_logits(path, tokens)
    library.run(tokens[:18])
    with pytest.raises(edgec.EdgecError, match="full"):
        library.run(tokens[:4])
    assert error(library.run(tokens[18:])[0], wanted[-1]) < INTEGER_ERROR
    with pytest.raises(edgec.EdgecError, match="full"):
        library.run(tokens[:1])
    library.reset()
    assert error(library.run(tokens[:2])[0], wanted[1]) < INTEGER_ERROR
    with pytest.raises(edgec.EdgecError, match="index"):
        library.run(np.array([WORDS], "int32"))


@pytest.mark.slow
def test_a_long_context(tmp_path):
    path, tokens = write_model(tmp_path / "model.gguf", kind="F16"), tokens_of(2048)
    got, places = fed(edgec.compile(path, "cortex-a76"), tokens, [64] * 31 + [63, 1])
    assert error(got, exact_logits(path, tokens)[places]) < FLOAT_ERROR


@pytest.mark.slow
def test_threads_and_the_check(tmp_path):
    path = write_model(tmp_path / "model.gguf", width=256, hidden=512, depth=64)
    edgec.compile(path, "cortex-a76", context=256, threads=4).check()
