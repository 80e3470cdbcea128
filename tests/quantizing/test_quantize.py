"""`edgec quantize`, held to the formats' own runtimes on data that it never saw."""

import json
import re

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import edgec
from tests.support.command import edgec as command
from tests.support.needs import need_module
from tests.support.onnx_models import F, OnnxNet, onnx_runtime
from tests.support.tflite_models import TfliteNet, reference

RNG = np.random.default_rng(0)
SHAPE = (1, 8, 8, 8)
UNSEEN = RNG.uniform(-1, 1, (8, *SHAPE)).astype(F)


@pytest.fixture(autouse=True)
def calibration_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("data.npy", np.random.default_rng(1).uniform(-1, 1, (24, *SHAPE[1:])).astype(F))


def quantize(model, *words, status=0):
    out = f"int8{model.suffix}"
    result = command("quantize", model, "--calibration", "data.npy", "-o", out, "--json", *words, status=status)
    return model.with_name(out), json.loads(result.stdout), result.stderr


def error(got, wanted):
    return np.linalg.norm(np.subtract(got, wanted)) / np.linalg.norm(wanted)


def unseen(path):
    if path.suffix == ".tflite":
        run = reference(path.read_bytes())
        return np.array([run(x)[0] for x in UNSEEN])
    return np.array([onnx_runtime(path, {"x0": x})[0] for x in UNSEEN])


def assert_compiles_to_integers(path):
    library = edgec.compile(path, "cortex-a76")
    assert any("sdot" in layer.instruction for layer in library.binary.entries[0].layers)
    assert error(library.run(UNSEEN[0])[0], unseen(path)[0]) < 0.02


def conv(net, x, gains=1, bias=0):
    weights = net.random(8, 8, 1, 1) / F(3) * np.reshape(gains, (-1, 1, 1, 1)).astype(F)
    return net("Conv", x, weights, np.broadcast_to(bias, 8).astype(F))


def finish(net, y, shape=SHAPE):
    net.graph.output.append(helper.make_tensor_value_info(y, TensorProto.FLOAT, shape))
    return net.save()


@pytest.mark.parametrize("opset", [7, 19])
def test_old_opsets_and_batch_normalisation_just_work(opset, tmp_path):
    net = OnnxNet(tmp_path, opset)
    x = net.input(*SHAPE)
    for _ in range(2):
        statistics = (1 + abs(net.random(8)), net.random(8), net.random(8) / 4, 1 + abs(net.random(8)))
        x = net("Relu", net("BatchNormalization", conv(net, x), *statistics))
    if opset == 7:  # as old exporters write it
        net.model.ir_version = 3
        net.graph.input.extend(
            helper.make_tensor_value_info(c.name, c.data_type, c.dims) for c in net.graph.initializer
        )
    path, facts, _ = quantize(finish(net, x))
    written = onnx.load(path)
    onnx.checker.check_model(written, full_check=True)
    assert (written.graph.input[:], written.graph.output[:]) == (net.graph.input[:1], net.graph.output[:])
    assert {node.op_type for node in written.graph.node} == {"Conv", "Relu", "QuantizeLinear", "DequantizeLinear"}
    assert facts["float_layers"] == [] and facts["model"]["estimated_cycles"] < facts["reference"]["estimated_cycles"]
    assert error(unseen(path), unseen(net.path)) == pytest.approx(facts["outputs"][0]["error"], rel=0.3)
    assert_compiles_to_integers(path)


@pytest.mark.parametrize("bias", [(), (1, 24), (2, 24)])
def test_a_gemm_may_have_any_bias(bias, tmp_path):
    net = OnnxNet(tmp_path)
    x = net("Reshape", conv(net, net.input(*SHAPE)), np.int64([2, 256]))
    path, *_ = quantize(finish(net, net("Gemm", x, net.random(256, 24), net.random(*bias)), (2, 24)))
    assert error(unseen(path), unseen(net.path)) < 0.05


@pytest.mark.slow
def test_attention_over_tokens_takes_an_array_for_each_input(tmp_path):
    net = OnnxNet(tmp_path)
    ids, mask = (net.fed(np.ones((1, 6), dtype), ["batch", "length"]) for dtype in ("int64", "float32"))
    x = net("Gather", net.random(50, 16), ids)
    query, key, value = (net("Add", net("MatMul", x, net.random(16, 16) / 6), net.random(16) / 9) for _ in range(3))
    scores = net(
        "Add", net("MatMul", query, net("Transpose", key, perm=[0, 2, 1])), net("Mul", net("Sub", mask, F(1)), F(1e30))
    )
    finish(net, net("Add", x, net("MatMul", net("Softmax", scores), value)), ["batch", "length", 16])
    tokens, masks = RNG.integers(0, 50, (31, 6)), (np.arange(6) < RNG.integers(3, 7, (31, 1))).astype(F)
    np.savez("both.npz", x1=masks[1:], x0=tokens[1:])
    command("quantize", net.path, "--calibration", "both.npz", "-o", "int8.onnx")
    (got,) = edgec.compile("int8.onnx", "cortex-a76", shapes={"x0": (1, 6)}).run(tokens[:1], masks[:1])
    assert 0 < error(got, onnx_runtime(net.path, {"x0": tokens[:1], "x1": masks[:1]})[0]) < 0.05


def with_an_outlier(folder):
    """One channel of the fifth layer is huge and unused, which leaves the others no steps."""
    net = OnnxNet(folder)
    x = net.input(*SHAPE)
    for _ in range(4):
        x = conv(net, x)
    x = conv(net, x, gains=[300] + [1] * 7)
    last = net("Conv", x, net.random(8, 8, 1, 1) * (np.arange(8) > 0).reshape(8, 1, 1).astype(F))
    return finish(net, last), last


def test_only_the_harmful_layer_stays_float(tmp_path):
    model, harmful = with_an_outlier(tmp_path)
    path, facts, _ = quantize(model, "--max-error", "0.08", "--report", "report.html")
    assert facts["float_layers"] == [harmful] and facts["options"][0]["error"] > 0.3
    assert error(unseen(path), unseen(model)) < 0.08
    assert "<svg" in (tmp_path / "report.html").read_text()


def test_a_limit_that_cannot_be_met_gives_one_that_can(tmp_path):
    model, _ = with_an_outlier(tmp_path)
    path, facts, said = quantize(model, "--max-error", "1e-4", status=1)
    assert not facts["met"] and not path.exists() and "cannot be met" in said
    assert quantize(model, "--max-error", re.search(r"--max-error (\S+) accepts", said)[1])[1]["float_layers"] == []


def onnx_detector(folder, joined):
    net = OnnxNet(folder)
    x = net("Relu", conv(net, net("Relu", conv(net, net.input(*SHAPE)))))
    if joined:  # one layer gives both
        y = net("Clip", conv(net, x, gains=[300] * 4 + [0.8] * 4, bias=[320] * 4 + [0.3] * 4), F(0), F(640))
    else:
        y = net("Concat", net("Mul", net("Sigmoid", conv(net, x)), F(640)), net("Sigmoid", conv(net, x, 3)), axis=1)
    return finish(net, y, (1, 8 if joined else 16, 8, 8))


def tflite_detector(folder, joined, half=False):
    need_module("ai_edge_quantizer")
    net = TfliteNet()

    def layer(x, gains=1, bias=0, relu=0):
        weights = (net.rng.standard_normal((8, 1, 1, 8)) / 3 * np.reshape(gains, (-1, 1, 1, 1))).astype(F)
        w, y = net.constant(weights.astype(np.float16) if half else weights), net.tensor("float32", shape=SHAPE)
        if half:
            net.add("DEQUANTIZE", [w], [w := net.tensor("float32", shape=weights.shape)])
        operands = [x, w, net.constant(np.broadcast_to(bias, 8).astype(F))]
        net.add("CONV_2D", operands, [y], "Conv2D", strideW=1, strideH=1, fusedActivationFunction=relu)
        return y

    x = net.input(SHAPE, "float32", name="x")
    for _ in range(3):
        x = layer(x, relu=1, bias=0.1)
    if joined:
        net.graph.outputs.append(layer(x, [300] * 4 + [0.8] * 4, [320] * 4 + [0.3] * 4))
    else:
        parts = [layer(x, 300, 320), layer(x, 0.8, 0.3)]
        net.add("CONCATENATION", parts, [net.output("float32", shape=(1, 8, 8, 16))], "Concatenation", axis=3)
    (folder / "model.tflite").write_bytes(net.content())
    return folder / "model.tflite"


@pytest.mark.parametrize("joined", [False, True])
@pytest.mark.parametrize("make", [onnx_detector, tflite_detector])
def test_a_detector_keeps_its_scores_beside_its_boxes(make, joined, tmp_path):
    model = make(tmp_path, joined)
    path, facts, _ = quantize(model)
    axis = 2 if make is onnx_detector else 4
    (boxes, scores), (true_boxes, true_scores) = (np.split(unseen(each), 2, axis) for each in (path, model))
    assert true_boxes.max() > 300 and true_scores.max() < 3 and len(facts["outputs"][0]["parts"]) == 2
    assert error(boxes, true_boxes) < 0.05 and error(scores, true_scores) < 0.05
    assert (true_scores > 0.55).sum() > 20 and (scores[true_scores > 0.55] > 0.5).all()
    assert (scores[true_scores < 0.45] < 0.5).all()
    assert_compiles_to_integers(path)


def test_tflite_with_half_weights_keeps_its_ports(tmp_path):
    model = tflite_detector(tmp_path, joined=False, half=True)
    path, *_ = quantize(model, "--max-error", "0.2")
    before, after = (edgec.compile(each, "cortex-a76").binary.entries[0].ports for each in (model, path))
    assert before == after and error(unseen(path), unseen(model)) < 0.05


def test_compare_shows_where_one_scale_lost_the_scores(tmp_path):
    tools, model = need_module("onnxruntime.quantization"), onnx_detector(tmp_path, joined=False)
    feeds = iter({"x0": x} for x in UNSEEN)
    tools.quantize_static(model, "naive.onnx", type("Reader", (), {"get_next": lambda _: next(feeds, None)})())
    facts = json.loads(command("compare", model, "naive.onnx", "--data", "data.npy", "--json").stdout)
    (output,) = facts["outputs"]
    assert output["error"] < 0.05 and output["parts"]["[:, 8:16]"] > 0.5
    assert [layer["name"] for layer in facts["layers"] if layer["error"] > 0.2] == [output["name"]]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("model.onnx -o model.onnx", "would be lost"),
        ("model.onnx -o data.npy", "is not a model"),
        ("model.onnx -o x.tflite", "the suffix .onnx"),
        ("model.onnx -o x.onnx --report data.npy", "not a web page"),
        ("model.onnx -o x.onnx --max-error 0", "above 0"),
        ("model.onnx -o x.onnx --mean 0.5 --std 0.25", "--mean 127.5 --std 63.75"),
        ("data.npy -o x.onnx", "data.npy: "),
        ("cut.onnx -o x.onnx", "cut.onnx: "),
        ("rounded.onnx -o x.onnx", "quantised already"),
        ("plain.onnx -o x.onnx", "nothing to gain"),
    ],
)
def test_mistakes_cost_nothing(words, message, tmp_path):
    for name, kind in (("rounded", "DynamicQuantizeLinear"), ("plain", "Relu")):
        net = OnnxNet(tmp_path)
        net.save(net(kind, net.input(*SHAPE))).rename(f"{name}.onnx")
    (tmp_path / "cut.onnx").write_bytes(onnx_detector(tmp_path, True).read_bytes()[:300])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in command("quantize", "--calibration", "data.npy", *words.split(), status=2).stderr
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}
