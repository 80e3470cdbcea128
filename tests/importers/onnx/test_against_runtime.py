"""Float operators against ONNX Runtime, over the options and opsets that the onnx package's node tests leave out."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.support.onnx_models import OnnxNet, assert_agree

F = np.float32


def conv(net, rank, groups, depth, multiplier, kind="Conv", **attributes):
    kernel = net.rng.integers(1, 4, rank).tolist()
    x = net.input(2, groups * depth, *net.rng.integers(5, 9, rank).tolist())
    channels = (groups * multiplier, depth) if kind == "Conv" else (groups * depth, multiplier)
    return net(kind, x, net.random(*channels, *kernel), net.random(groups * multiplier), group=groups, **attributes)


def recurrent(net, kind, gates, sides=1, state=1, peepholes=False, **attributes):
    steps, batch, features, hidden = 5, 2, 3, 6
    weights = [net.random(sides, gates * hidden, depth) / 2 for depth in (features, hidden)]
    x, initial = net.input(steps, batch, features), [net.input(sides, batch, hidden) for _ in range(state)]
    rest = [net.random(sides, 2 * gates * hidden), None, *initial, *[net.random(sides, 3 * hidden)] * peepholes]
    return net(kind, x, *weights, *rest, hidden_size=hidden, outputs=1 + state, **attributes)


def batch_norm(net, x, channels):
    return net("BatchNormalization", x, *(net.random(channels) for _ in range(3)), net.random(channels) ** 2 + F(0.1))


def shape_arithmetic(net):
    x = net.input(2, 6, 4)
    half = net("Div", net("Gather", net("Shape", x), np.int64(1)), np.int64(2))
    return net("Reshape", x, net("Concat", net("Unsqueeze", half, [0]), np.zeros(0, np.int64), [-1], axis=0))


def mobile_block(net):
    x = net.input(1, 8, 9, 9)
    y = net("Clip", batch_norm(net, net("Conv", x, net.random(16, 8, 1, 1)), 16), F(0), F(6))
    y = net("HardSwish", net("Conv", net("Pad", y, [0, 0, 1, 1, 0, 0, 1, 1]), net.random(16, 1, 3, 3), group=16))
    gate = net("HardSigmoid", net("Conv", net("GlobalAveragePool", y), net.random(16, 16, 1, 1) / 8))
    y = net("Add", x, net("Conv", net("Mul", y, gate), net.random(8, 16, 1, 1)))
    return net("Gemm", net("Flatten", net("GlobalMaxPool", y)), net.random(5, 8), net.random(5), transB=1)


def attention(net):
    x, mask = net.input(1, 7, 12), net("Trilu", np.full((7, 7), -1e4, F), np.int64(1))
    x = net("LayerNormalization", x, net.random(12), net.random(12))
    heads = net("Transpose", net("Reshape", net("MatMul", x, net.random(12, 36) / 4), [0, 0, 9, 4]), perm=[0, 2, 1, 3])
    q, k, v = net("Split", heads, axis=1, num_outputs=3, outputs=3)
    weights = net("Softmax", net("Add", net("MatMul", q, net("Transpose", k, perm=[0, 1, 3, 2])), mask))
    return net("Reshape", net("Transpose", net("MatMul", weights, v), perm=[0, 2, 1, 3]), [1, 7, -1])


def branch(net):
    x = net.input(1, 5)
    sides = {
        f"{side}_branch": helper.make_graph(
            [helper.make_node(kind, [x], [side])],
            side,
            [],
            [helper.make_tensor_value_info(side, TensorProto.FLOAT, None)],
        )
        for side, kind in (("then", "Neg"), ("else", "Abs"))
    }
    return net("If", net("Equal", net("Size", x), np.int64(5)), **sides)


def local_function(net):
    leaky = helper.make_node("LeakyRelu", ["a"], ["b"])
    leaky.attribute.append(helper.make_attribute_ref("alpha", 1, ref_attr_name="slope"))
    body = [leaky, helper.make_node("Clip", ["b", "low", "high"], ["c"])]
    function = helper.make_function("mine", "F", ["a", "low", "high"], ["c"], body, net.model.opset_import, ["slope"])
    net.model.functions.append(function)
    net.model.opset_import.append(helper.make_opsetid("mine", 1))
    return net("mine.F", net("mine.F", net.input(9), F(-0.2), slope=0.5), None, F(0.3))


def resize(net, scales, **attributes):
    return net("Resize", net.input(1, 5, 7, 10), None, F([1, 1, *scales]), **attributes)


CASES = {
    "conv 1-D": (19, lambda n: conv(n, 1, 1, 3, 5, strides=[2], pads=[2, 1])),
    "conv 3-D": (19, lambda n: conv(n, 3, 1, 2, 4, auto_pad="SAME_LOWER", strides=[1, 2, 3])),
    "conv grouped": (19, lambda n: conv(n, 2, 3, 2, 4, dilations=[2, 1], pads=[0, 1, 2, 0])),
    "conv depthwise": (19, lambda n: conv(n, 2, 5, 1, 2, auto_pad="SAME_UPPER", strides=[2, 2])),
    "transposed": (
        19,
        lambda n: conv(n, 2, 2, 3, 2, "ConvTranspose", strides=[2, 3], pads=[1, 0, 0, 1], output_padding=[1, 2]),
    ),
    "transposed dilated": (19, lambda n: conv(n, 1, 1, 3, 4, "ConvTranspose", strides=[2], dilations=[3])),
    "max pool": (
        19,
        lambda n: n(
            "MaxPool", n.input(1, 5, 8, 9), kernel_shape=[3, 2], strides=[2, 3], pads=[1, 0, 1, 1], ceil_mode=1
        ),
    ),
    "average pool": (
        19,
        lambda n: n(
            "AveragePool",
            n.input(1, 5, 8),
            kernel_shape=[3],
            strides=[2],
            pads=[1, 1],
            ceil_mode=1,
            count_include_pad=1,
        ),
    ),
    "lstm": (19, lambda n: recurrent(n, "LSTM", 4, 2, 2, True, direction="bidirectional", clip=1.5)),
    "lstm coupled": (
        7,
        lambda n: recurrent(
            n,
            "LSTM",
            4,
            state=2,
            input_forget=1,
            activations=["HardSigmoid", "Tanh", "Softsign"],
            activation_alpha=[0.3],
            activation_beta=[0.4],
        ),
    ),
    "gru": (19, lambda n: recurrent(n, "GRU", 3, direction="reverse")),
    "gru as PyTorch's": (19, lambda n: recurrent(n, "GRU", 3, 2, direction="bidirectional", linear_before_reset=1)),
    "rnn": (19, lambda n: recurrent(n, "RNN", 1, activations=["Relu"])),
    "softmax before 13": (11, lambda n: n("Softmax", n.input(2, 3, 5))),
    "slice before 10": (9, lambda n: n("Slice", n.input(4, 9), starts=[-7], ends=[100], axes=[1])),
    "slice backwards": (19, lambda n: n("Slice", n.input(4, 9), [-20, 7], [-(2**63), -(2**63)], [0, 1], [-1, -3])),
    "pad before 11": (10, lambda n: n("Pad", n.input(3, 4), pads=[1, 0, 0, 2], value=1.5)),
    "clip before 11": (7, lambda n: n("Clip", n.input(19), min=-0.5, max=0.25)),
    "split before 13": (11, lambda n: n("Split", n.input(2, 7), split=[3, 4], axis=-1, outputs=2)),
    "squeeze before 13": (11, lambda n: n("Unsqueeze", n("Squeeze", n.input(1, 3, 1)), axes=[-1, 0])),
    "reduce before 13": (11, lambda n: n("ReduceSum", n.input(3, 4, 5), axes=[0, -1], keepdims=0)),
    "integer mean": (19, lambda n: n("ReduceMean", n.input(6, 7, dtype="int32"), [1])),
    "upsample": (7, lambda n: n("Upsample", n.input(1, 3, 4, 5), scales=[1.0, 1.0, 2.0, 3.0], mode="linear")),
    "resize in opset 10": (10, lambda n: n("Resize", n.input(1, 3, 7, 10), F([1, 1, 0.6, 1.7]))),
    "resize nearest": (
        19,
        lambda n: resize(n, [2, 3], coordinate_transformation_mode="asymmetric", nearest_mode="floor"),
    ),
    "resize by 0.7": (19, lambda n: resize(n, [1.5, 0.7], mode="linear")),
    "resize integers": (19, lambda n: n("Resize", n.input(1, 2, 6, 9, dtype="uint8"), None, None, [1, 2, 9, 6])),
    "instance norm": (19, lambda n: n("InstanceNormalization", n.input(2, 5, 17), n.random(5), n.random(5))),
    "gather": (19, lambda n: n("Gather", n.input(4, 6, 5), [[5, -1], [0, 2]], axis=1)),
    "gather of a range": (19, lambda n: n("Gather", n.input(7, 3), [[6, 4], [2, 0]])),
    "integer power": (19, lambda n: n("Pow", n.fed(np.int32([2, -3, 7, 0, 1])), n.fed(np.int32([30, 5, 0, 3, 99])))),
    "negative power": (19, lambda n: n("Pow", n("Abs", n.input(11)), F(-1.5))),
    "casts": (
        19,
        lambda n: [
            n("Cast", n("Mul", n.input(21), F(20)), to=to)
            for to in (TensorProto.INT8, TensorProto.INT64, TensorProto.BOOL)
        ],
    ),
    "through float16": (19, lambda n: n("Cast", n("Cast", n.input(21), to=TensorProto.FLOAT16), to=TensorProto.FLOAT)),
    "shape arithmetic": (19, shape_arithmetic),
    "mobile block": (19, mobile_block),
    "attention": (19, attention),
    "branch": (19, branch),
    "local function": (19, local_function),
}


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_onnx_runtime(name, tmp_path):
    opset, build = CASES[name]
    net = OnnxNet(tmp_path, opset)
    outputs = build(net)
    net.save(*([outputs] if isinstance(outputs, str) else outputs))
    assert_agree(net.compiled(), net.expected())


def test_a_float16_model_keeps_its_types_at_the_edges(tmp_path):
    net = OnnxNet(tmp_path)
    y = net("Tanh", net("MatMul", net.input(3, 8, dtype="float16"), net.random(8, 5, dtype="float16")))
    net.graph.output.append(helper.make_tensor_value_info(y, TensorProto.FLOAT16, None))
    net.save()
    assert_agree(net.compiled(), net.expected(), 2e-3)


def test_no_transposes_are_left_between_convolutions(tmp_path):
    net = OnnxNet(tmp_path)
    net.save(mobile_block(net))
    assert [type(node.operator).__name__ for node in net.optimized().nodes].count("Transpose") == 1
