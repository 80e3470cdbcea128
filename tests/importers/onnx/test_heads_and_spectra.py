"""Detectors' heads, spectra and their neighbours, as machine code against ONNX Runtime."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import edgec
from edgec.errors import ModelError
from edgec.importers.__init__ import load_model
from tests.support.command import edgec as command
from tests.support.onnx_models import MS, F, OnnxNet, assert_agree

CORES = ("cortex-a76", "cortex-a53")


def top_k(net, pick):
    shape = [pick(1, 3), pick(5, 130, 1000), pick(1, 2)]
    x = net.fed(net.rng.integers(-9, 9, shape).astype(pick("float32", "int32", "int64")))
    return net("TopK", x, [pick(1, 4, 5)], axis=1, largest=pick(0, 1), outputs=2)


def suppressed(net, pick, batch=1):
    count = pick(7, 60)
    boxes, scores = (
        net.fed(F(net.rng.random((batch, count, 4)))),
        net.fed(F(net.rng.integers(0, 9, (batch, 3, count)) / 8)),
    )
    return (
        boxes,
        scores,
        net("NonMaxSuppression", boxes, scores, [pick(2, 100)], F([0.3]), F([0.25]), center_point_box=pick(0, 1)),
    )


def suppression(net, pick):
    return [suppressed(net, pick, batch=2)[2]]


def detections(net, pick):
    """What exporters put after the suppression."""
    boxes, scores, kept = suppressed(net, pick)
    which = net("Slice", net("Gather", kept, 2, axis=1), [0], [9], [0])
    rows = net("Concat", net("Cast", kept, to=1), net("Unsqueeze", net("GatherND", scores, kept), [1]), axis=1)
    corners = net("Mul", net("Gather", net("Squeeze", boxes, [0]), which), F([640, 480, 640, 480]))
    return [net("Transpose", rows), corners, net("ReduceSum", corners, [0]), net("Shape", kept)]


def selection(net, pick):
    x = net.fed(F(net.rng.integers(0, pick(1, 3), (4, 3, 2))))
    chosen = net("Compress", x, net.input(3, dtype="bool"), axis=1)
    return [net("NonZero", x), net("Softmax", chosen, axis=1), *net("Unique", x, axis=0, sorted=pick(0, 1), outputs=4)]


def scatters(net, pick):
    x, reduction = net.input(5, 6), pick("add", "mul", "max", "min")
    places, rows = net.fed(net.rng.integers(-6, 6, (4, 3))), net.fed(net.rng.integers(-5, 5, (7, 1)))
    return [
        net("ScatterElements", x, places, net.input(4, 3), axis=1, reduction=reduction),
        net("ScatterND", x, rows, net.input(7, 6), reduction=reduction),
    ]


def grid_sample(net, pick):
    options = {"mode": pick("bilinear", "nearest", "bicubic"), "padding_mode": pick("zeros", "border", "reflection")}
    return [net("GridSample", net.input(2, 5, 6, 7), net.input(2, 3, 4, 2), align_corners=pick(0, 1), **options)]


def roi_align(net, pick):
    corners = np.sort(net.rng.uniform(-2, 18, (5, 2, 2)), axis=1).reshape(5, 4)
    options = {"sampling_ratio": pick(0, 2), "coordinate_transformation_mode": pick("half_pixel", "output_half_pixel")}
    inputs = net.input(2, 6, 8, 7), net.fed(F(corners)), net.fed(np.int64([0, 1, 1, 0, 1]))
    return [
        net("RoiAlign", *inputs, output_height=3, output_width=2, spatial_scale=0.5, mode=pick("avg", "max"), **options)
    ]


def pooled_places(net, pick):
    x = net.fed(F(net.rng.integers(0, 4, (2, 3, 7, 6))))
    options = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1], "storage_order": pick(0, 1)}
    return net("MaxPool", x, ceil_mode=pick(0, 1), outputs=2, **options)


def spectrogram(net, pick):
    length = pick(16, 64, 400, 512)
    return [
        net("STFT", net.input(2, 900, 1), 160, net(pick("HannWindow", "HammingWindow"), length), onesided=pick(1, 1, 0))
    ]


def einsum(net, pick):
    equations = ["b...ij,b...kj->b...ik", "ii,ij,jk", "iji->j", "ab,cd->dabc", "bhqd,bhkd,kq->bd", "...i,i", "ij->"]
    sizes, outputs = {letter: pick(1, 2, 3, 5) for letter in "abcdhijkq"}, []
    for equation in equations:
        terms = [term.replace("...", "ac") for term in equation.partition("->")[0].split(",")]
        outputs.append(net("Einsum", *(net.input(*map(sizes.get, term)) for term in terms), equation=equation))
    return outputs


def quantized_lstm(net, pick):
    sides, dtype, by_row = pick(1, 2), pick("int8", "uint8"), pick((), (24,))
    weights = [net.random(sides, depth, 24, dtype=dtype) for depth in (5, 6)]
    zeros = np.full((sides, *by_row), 0 if dtype == "int8" else 120, dtype)
    scales = [each for _ in weights for each in (F(net.rng.uniform(0.002, 0.006, zeros.shape)), zeros)]
    inputs = net.input(4, 1, 5), *weights, net.random(sides, 48), None, None, None, None, *scales
    return net(
        MS + "DynamicQuantizeLSTM", *inputs, hidden_size=6, direction=("forward", "bidirectional")[sides - 1], outputs=3
    )


MAKERS = [top_k, suppression, detections, selection, scatters, grid_sample, roi_align, pooled_places, spectrogram]
MAKERS += [einsum, quantized_lstm]


def built(folder, maker, seed):
    net = OnnxNet(folder, seed=seed)
    net.save(*maker(net, lambda *choices: choices[net.rng.integers(len(choices))]))
    return net


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 12))])
@pytest.mark.parametrize("maker", MAKERS)
def test_like_the_runtime(tmp_path, maker, seed):
    net = built(tmp_path, maker, seed)
    assert_agree(net.compiled(CORES[seed % 2]), net.expected(), 1e-4)


@pytest.mark.parametrize("length", [1, 2, 7, 24, 34, 97, 256])
def test_transforms_of_any_length(tmp_path, length):
    net = OnnxNet(tmp_path, opset=20)
    real, both = net.input(2, length, 1), net.input(2, length, 2)
    net.save(net("DFT", real), net("DFT", both, inverse=1))
    x, z = net.feed[real][..., 0], net.feed[both] @ [1, 1j]
    assert_agree(net.interpreted(), [F(np.stack([y.real, y.imag], -1)) for y in (np.fft.fft(x), np.fft.ifft(z))])


@pytest.mark.parametrize("dtype", ["int16", "uint16"])
@pytest.mark.parametrize("groups", [1, 8])
def test_16_bit_activations_meet_their_weights_as_integers(tmp_path, dtype, groups):
    net = OnnxNet(tmp_path, opset=21)
    zero, step = np.asarray(300 + 32768 * (dtype == "uint16"), dtype), F(1e-4)

    def rounded(x):
        return net("DequantizeLinear", net("QuantizeLinear", x, step, zero), step, zero)

    scales = F(net.rng.uniform(5e-4, 1e-3, 8))
    w = net("DequantizeLinear", net.random(8, 8 // groups, 3, 3, dtype="int8"), scales, axis=0)
    bias = net("DequantizeLinear", net.random(8, dtype="int32") * 999, scales * step, axis=0)
    net.save(
        net(
            "QuantizeLinear",
            net("Conv", rounded(net.input(1, 8, 5, 6)), w, bias, group=groups, pads=[1] * 4),
            step,
            zero,
        )
    )
    assert [node.inputs[0].dtype for node in net.optimized().nodes if node.operator.pattern == "anchor"] == [dtype]
    assert np.abs(net.compiled()[0].astype(int) - net.expected()[0]).max() <= 1


def test_a_length_follows_the_outputs_in_c_and_is_cut_off_elsewhere(tmp_path):
    net = OnnxNet(tmp_path)
    net.save(net("NonZero", net.fed(F([[0, 1, 0], [2, 0, 3]]))), net("Neg", "x0"))
    options = net.path, "--target", "cortex-a53"
    command("compile", *options, "-o", tmp_path, "--check")
    header = " ".join((tmp_path / "model.h").read_text().split())
    assert "int64_t *t0_0, float *t1_0, int32_t *t0_0_length, void *workspace" in header.replace("( ", "(")
    np.save(tmp_path / "x.npy", net.feed["x0"])
    command("run", *options, "--input", tmp_path / "x.npy", "-o", tmp_path / "y.npz")
    assert_agree(list(np.load(tmp_path / "y.npz").values()), net.expected())


@pytest.mark.parametrize(
    "after",
    [
        lambda net, x: net("ReduceMean", x),
        lambda net, x: net("Concat", x, x, axis=0),
        lambda net, x: net("Slice", x, [0], [-1], [0]),
        lambda net, x: net("Gather", x, -1),
        lambda net, x: net("Reshape", x, [-1]),
        lambda net, x: net("CumSum", x, 0, reverse=1),
    ],
)
def test_what_needs_a_length_at_compile_time_is_refused(tmp_path, after):
    net = OnnxNet(tmp_path)
    with pytest.raises(ModelError, match="depends on the data"):
        load_model(net.save(after(net, net("Compress", net.input(5, 2), net.input(5, dtype="bool"), axis=0))))


def test_narrow_types_cross_a_port_as_themselves_or_as_bits(tmp_path):
    net = OnnxNet(tmp_path, opset=21)
    x = net.random(40).astype(ml_dtypes.bfloat16)
    net.save(net("Add", net.fed(x), x[::-1].copy()))
    net.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.BFLOAT16
    library = edgec.compile(net.save(), target="cortex-a53")
    for given in (x, x.view(np.uint16)):
        np.testing.assert_array_equal(library.run(given)[0], x + x[::-1], strict=True)
