"""The operators of language models, compiled, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest

import edgec
from tests.support.onnx_models import MS, F, OnnxNet, assert_agree


@pytest.fixture
def net(tmp_path):
    return OnnxNet(tmp_path, opset=21)


def agree(net, *outputs, target="cortex-a76", tolerance=1e-5, **options):
    library = edgec.compile(net.save(*outputs), target, **options)
    assert_agree(library.run(*net.feed.values()), net.expected(), tolerance)
    return library


def nbits(net, x, columns, depth, block=32, bits=4, zeros=None, **attributes):
    blocks = -(-depth // block)
    points = {
        None: None,
        "packed": net.random(columns, -(-blocks * bits // 8), dtype="uint8"),
        "float": net.random(columns, blocks) + 8,
    }[zeros]
    parts = net.random(columns, blocks, block * bits // 8, dtype="uint8"), net.random(columns, blocks), points
    return net(MS + "MatMulNBits", x, *parts, K=depth, N=columns, block_size=block, bits=bits, **attributes)


@pytest.mark.parametrize(
    ("target", "rows", "columns", "depth", "block", "bits", "zeros"),
    [
        ("cortex-a76", 5, 19, 96, 32, 4, None),
        ("cortex-a76", 1, 32, 200, 128, 4, "packed"),
        ("cortex-a72", 7, 12, 48, 16, 4, "float"),
        ("cortex-a53", 3, 9, 64, 64, 8, "packed"),
        ("cortex-a510", 18, 10, 64, 32, 2, None),
    ],
)
def test_few_bit_weights(net, target, rows, columns, depth, block, bits, zeros):
    y = nbits(net, net.input(2, rows, depth), columns, depth, block, bits, zeros)
    exact = agree(net, y, target=target)
    rounded = agree(net, target=target, tolerance=2e-2, quantize_activations=True)
    assert ["fmla" in each.binary.entries[0].layers[-1].instruction for each in (exact, rounded)] == [True, False]


def test_a_file_may_ask_for_integer_products(net):
    library = agree(net, nbits(net, net.input(4, 256), 128, 256, accuracy_level=4), tolerance=2e-2)
    assert library.binary.entries[0].layers[-1].instruction == "sdot_lane"
    assert library.constant_bytes < 0.65 * 128 * 256


@pytest.mark.parametrize("dtype", ["uint8", "int4", "uint4"])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_rows_of_a_quantised_table(net, dtype, has_zeros):
    def integers(*shape):
        return net.random(*shape, dtype="uint8").astype(getattr(ml_dtypes, dtype, dtype))

    data, zeros = (integers(11, 32), integers(11, 2)) if dtype == "uint8" else (integers(11, 64), integers(11, 4))
    indices = net.fed(np.array([[3, -1], [0, 10]]))
    agree(net, net(MS + "GatherBlockQuantized", data, indices, net.random(11, 4), *[zeros] * has_zeros, block_size=16))


@pytest.mark.parametrize(
    ("dtype", "axis", "block"), [("int4", 0, 32), ("uint4", 0, 64), ("int8", 1, 0), ("uint8", 0, -1)]
)
def test_dequantised_weights_stay_packed(net, dtype, axis, block):
    own, (depth, columns) = getattr(ml_dtypes, dtype, dtype), (250, 96)
    factors = (-(-depth // block), columns) if block > 0 else () if block else (columns,)
    data, zeros = (np.asarray(net.random(*shape, dtype="uint8")).astype(own) for shape in ((depth, columns), factors))
    scales = np.abs(net.random(*factors)).astype(F)
    weights = net("DequantizeLinear", data, scales, zeros, axis=axis, block_size=max(block, 0))
    library = agree(net, net("MatMul", net.input(3, depth), weights))
    assert library.constant_bytes < (0.8 if "4" in dtype else 1.1) * depth * columns


def test_blocks_across_the_product_are_widened(net):
    data = net.random(64, 96, dtype="int8").astype(ml_dtypes.int4)
    weights = net("DequantizeLinear", data, net.random(64, 3), axis=1, block_size=32)
    agree(net, net("MatMul", net.input(3, 64), weights))


@pytest.mark.parametrize("quantize", [False, True])
def test_an_embedding_that_is_also_the_output_layer_is_stored_once(net, quantize):
    table, scale, zero = net.constant(net.random(401, 64, dtype="uint8")), F(0.01), np.uint8(119)
    rows = net("DequantizeLinear", net("Gather", table, net.fed(np.array([400, 7]))), scale, zero)
    logits = net("MatMul", net("Tanh", rows), net("Transpose", net("DequantizeLinear", table, scale, zero)))
    library = agree(net, logits, tolerance=1e-2 if quantize else 1e-5, quantize_activations=quantize)
    assert library.constant_bytes < 1.2 * 401 * 64
    with pytest.raises(edgec.EdgecError, match="index"):
        library.run(np.array([401, 0]))  # a row that only pads the last tile


@pytest.mark.parametrize(
    ("lengths", "new", "past", "total", "attributes"),
    [
        ([5], 5, 0, 5, {"do_rotary": 1}),
        ([7], 1, 6, 7, {"do_rotary": 1, "rotary_interleaved": 1, "local_window_size": 3}),
        ([9], 3, 6, None, {"softcap": 2.0, "scale": 0.5}),
        ([7, 4], 1, 6, None, {"do_rotary": 1, "local_window_size": 3}),
        ([4], 1, 10, 4, {}),
    ],
    ids=["prompt", "window", "more", "ragged", "shared_buffer"],
)
def test_grouped_query_attention(net, lengths, new, past, total, attributes):
    batch = len(lengths)
    parts = (
        [net.input(batch, new, heads * 16) for heads in (6, 2, 2)] if past else [net.input(batch, new, 160), None, None]
    )
    pasts = [net.input(batch, 2, past, 16) if past else None for _ in "kv"]
    counts = net.fed(np.array(lengths, "int32") - 1), np.int32(total) if total else net.fed(np.int32(max(lengths)))
    angles = [net.random(12, 8) for _ in range(2 * ("do_rotary" in attributes))]
    kind = MS + "GroupQueryAttention"
    agree(net, *net(kind, *parts, *pasts, *counts, *angles, num_heads=6, kv_num_heads=2, outputs=3, **attributes))


@pytest.mark.parametrize(("mask", "past", "causal"), [(None, 0, 0), ("flags", 4, 0), ("lengths", 0, 0), (None, 4, 1)])
def test_multi_head_attention(net, mask, past, causal):
    flags = np.arange(3 + past) < np.array([[3 + past], [2]])
    given = mask and net.fed((flags if mask == "flags" else flags.sum(1)).astype("int32"))
    parts = [net.input(2, 3, 32) for _ in "qkv"]
    rest = net.random(96), given, net.input(1, 4, 3, 3 + past), *(net.input(2, 4, past, 8) for _ in "kv" if past)
    results = net(MS + "MultiHeadAttention", *parts, *rest, num_heads=4, unidirectional=causal, outputs=3)
    agree(net, *results[: 3 if past else 1])


def test_attention_with_its_projections(net):
    mask = net.fed(np.array([[1, 1, 0], [1, 1, 1]], "int32"))
    agree(net, net(MS + "Attention", net.input(2, 3, 16), net.random(16, 48) / 4, net.random(48), mask, num_heads=2))


def test_rotary_embeddings(net):
    kind, places = MS + "RotaryEmbedding", net.fed(np.array([[4, 0, 2]]))
    agree(
        net,
        net(kind, net.input(1, 3, 32), places, net.random(6, 8), net.random(6, 8)),
        net(kind, net.input(1, 2, 3, 16), net.fed(np.array([2])), net.random(6, 8), net.random(6, 8), interleaved=1),
        net(kind, net.input(1, 3, 32), places, net.random(6, 4), net.random(6, 4), num_heads=2, rotary_embedding_dim=8),
    )


def test_normalisations(net):
    x, skip, vectors = net.input(2, 3, 20), net.input(2, 3, 20), [net.random(20) for _ in range(3)]
    agree(
        net,
        net("SimplifiedLayerNormalization", x, vectors[0], epsilon=0.1),
        *net(MS + "SkipLayerNormalization", x, skip, *vectors, epsilon=0.1, outputs=4)[::3],
        *net(MS + "SkipSimplifiedLayerNormalization", x, skip, *vectors[:2], outputs=4)[::3],
    )
