"""GGUF files that edgec must refuse, and every type's weights."""

import gguf
import numpy as np
import pytest

import edgec
from edgec.graph.block_weights import gather
from edgec.graph.builder import GraphBuilder
from edgec.importers import load_model
from edgec.importers.gguf.blocks import FORMATS
from edgec.importers.gguf.file import File
from tests.support.gguf_models import write_model


@pytest.mark.parametrize("kind", FORMATS)
def test_each_type_holds_the_weights_that_the_package_reads(tmp_path, kind):
    path = write_model(tmp_path / "model.gguf", kind=kind, layers=0, width=512, words=5)
    tensor, builder = gguf.GGUFReader(path).tensors[0], GraphBuilder()
    rows = gather(builder, File(path).matrix(tensor.name, 5, 512), builder.literal(np.arange(5)))
    wanted = gguf.dequantize(tensor.data, tensor.tensor_type)
    np.testing.assert_allclose(rows.data, wanted, 0, 1e-3 * np.abs(wanted).max() if "K" in kind else 0)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"family": "mamba"}, "architecture is 'mamba', and edgec reads llama, qwen2"),
        ({"kind": "Q4_1"}, "type Q4_1. edgec reads F32"),
        ({"settings": {"expert_count": 8}}, "mixture of experts"),
        ({"settings": {"rope.scaling.type": "yarn"}}, "scaled by 'yarn'"),
        ({"settings": {"attention.head_count": [4, 4]}}, "head_count is a list"),
        ({"settings": {"block_count": None}}, "llama.block_count is missing"),
        ({"settings": {"block_count": 3}}, "lacks the tensor blk.2.attn_norm.weight"),
        ({"settings": {"feed_forward_length": 64}}, r"ffn_gate.weight has the shape \[96, 64\]"),
        ({"heads": (4, 3)}, "4 heads do not divide into 3 groups"),
        ({"tensors": {"blk.0.attn_sinks.weight": np.ones(4, "float32")}}, "'blk.0.attn_sinks.weight'"),
    ],
)
def test_a_refusal_names_its_cause(tmp_path, model, message):
    with pytest.raises(edgec.ModelError, match=message):
        load_model(write_model(tmp_path / "model.gguf", **model))


def test_a_file_that_is_cut_off_anywhere_is_refused(tmp_path):
    content = (path := write_model(tmp_path / "model.gguf", layers=1)).read_bytes()
    for length in [*range(1, 1400, 23), len(content) // 2, len(content) - 1]:
        path.write_bytes(content[:length])
        with pytest.raises(edgec.ModelError, match=r"damaged.*Download"):
            load_model(path)


def test_damage_to_the_table_of_contents_gives_a_clear_error_or_a_graph(tmp_path):
    path = write_model(tmp_path / "model.gguf", layers=1, settings={"names": ["a", "bc"], "numbers": [1, 2]})
    content, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    for place in rng.integers(0, gguf.GGUFReader(path).data_offset, 200):
        path.write_bytes(content[:place] + bytes([rng.choice([0, 1, 127, 255])]) + content[place + 1 :])
        try:
            load_model(path)
        except edgec.ModelError:
            refused += 1
    assert refused > 100


def test_a_scale_that_is_not_finite_is_refused(tmp_path):
    path = write_model(tmp_path / "model.gguf", layers=1)
    gguf.GGUFReader(path, "r+").tensors[0].data[3, :2] = 255
    with pytest.raises(edgec.ModelError, match=r"token_embd\.weight holds infinities or NaN"):
        np.asarray(File(path).matrix("token_embd.weight", None, 64).scales[0].data)


def test_options_that_do_not_apply_are_refused(tmp_path):
    path = write_model(tmp_path / "model.gguf", layers=1)
    with pytest.raises(edgec.UsageError, match="Give only its context"):
        edgec.compile(path, "cortex-a76", shapes={"tokens": (4,)})
    with pytest.raises(edgec.UsageError, match="context must be a whole number from 1"):
        edgec.compile(path, "cortex-a76", context=0)
