"""Input shapes, external data, and the message for each kind of bad file."""

import re

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import edgec
from edgec import te
from edgec.errors import DeviceError, ModelError, UsageError
from edgec.graph import custom
from edgec.importers import load_model
from edgec.importers.settings import ModelSettings
from edgec.importers.unsupported import UnsupportedOperators
from tests.support.onnx_models import OnnxNet, assert_agree


@pytest.fixture
def net(tmp_path):
    (tmp_path / "model").mkdir()
    return OnnxNet(tmp_path / "model")


def refusal(path, shapes=None, kind=ModelError):
    with pytest.raises(kind) as caught:
        load_model(path, ModelSettings(shapes or {}))
    return str(caught.value)


def declared(net, **dimensions):
    return net.save(*(net("Neg", net.fed(np.zeros(1, np.float32), dims, name)) for name, dims in dimensions.items()))


@pytest.mark.parametrize("batch", ["N", None, -1, "unk__12"])
def test_an_open_batch_is_one_unless_given(net, batch):
    path = declared(net, x=[batch, 3])
    assert load_model(path, None).inputs[0].shape == (1, 3)
    assert load_model(path, ModelSettings({"x": (4, 3)})).outputs[0].shape == (4, 3)


def test_a_named_size_carries_to_other_inputs(net):
    path = declared(net, ids=["batch", "length"], mask=["batch", "length"], state=["length", "batch", 8])
    assert [value.shape for value in load_model(path, ModelSettings({"ids": (2, 5)})).inputs] == [
        (2, 5),
        (2, 5),
        (5, 2, 8),
    ]


def test_other_open_dimensions_are_named_with_the_option_to_give(net):
    message = refusal(declared(net, image=["N", 3, "height", None], **{"a b": ["steps", "batch"]}))
    assert "input 'image' leaves dimensions 'height' and number 3 open" in message
    assert "--shape image=1x3xHEIGHTxD3 --shape 'a b=STEPSx1'" in message


def test_a_shape_must_suit_an_input(net):
    path = declared(net, image=["N", 3])
    assert "Did you mean 'image'?" in refusal(path, {"imag": (1, 3)}, UsageError)
    assert "gives 1x4 for input 'image', which the model declares as Nx3" in refusal(
        path, {"image": (1, 4)}, UsageError
    )
    assert "over the limit" in refusal(path, {"image": (1 << 40, 3)})


def test_one_message_lists_everything_unsupported(net):
    x = net.input(1, 1, 4, 4)
    pooled = net("Dropout", x, np.float32(0.5), np.True_, outputs=2)
    moving = net("Reshape", x, net.fed(np.int64([16])))
    net("RandomNormalLike", x)  # nothing reads it
    with pytest.raises(UnsupportedOperators) as caught:
        load_model(net.save(net("acme.Blur", net("Relu", net("RandomUniformLike", x))), *pooled, moving), None)
    assert list(caught.value.reasons) == ["Dropout", "RandomUniformLike", "Reshape", "acme.Blur"]
    assert "shape must be known at compile time" in str(caught.value)
    assert caught.value.counts["Relu"] == 1


def test_a_custom_operator_gets_inputs_and_attributes(net, monkeypatch):
    monkeypatch.setattr(custom, "_DEFINITIONS", {})

    @edgec.custom_operator("acme.Gain")
    def gain(node):
        x, offset = node.inputs
        return te.compute(x.shape, lambda i, j: x[i, j] * node.attributes["gain"] + offset[j])

    offset = net.random(5)
    net.save(net("Relu", net("acme.Gain", net.input(3, 5), offset, gain=2.0)))
    assert_agree(net.compiled(), [np.maximum(net.feed["x0"] * 2 + offset, 0)])


@pytest.mark.parametrize("index", [5, -6, 1 << 32])
def test_an_index_outside_its_table_makes_the_run_fail(net, index):
    net.save(net("Gather", net.random(5, 4), net.fed(np.int64([-5, index]))))
    with pytest.raises(DeviceError, match="index"):
        net.compiled()


def test_nodes_may_come_in_any_order(net):
    y = net("Exp", net("Neg", net.input(4)))
    net.graph.node.reverse()
    net.save(y)
    assert_agree(net.interpreted(), [np.exp(-net.feed["x0"])])


def test_a_sparse_constant_is_read(net):
    values, indices = (
        helper.make_tensor("s", TensorProto.FLOAT, [2], [1, 2]),
        onnx.numpy_helper.from_array(np.int64([1, 5])),
    )
    net.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2, 3]))
    net.save(net("Add", net.input(2, 3), "s"))
    assert_agree(net.interpreted(), net.expected())


def with_external_data(net, location="weights.bin"):
    """Saves the weights beside the model, and has the model look for them at `location`."""
    weights = net.random(4, 6)
    y = net("MatMul", net.input(2, 4), weights)
    (net.path.parent / "weights.bin").write_bytes(bytes(8) + weights.tobytes())
    onnx.external_data_helper.set_external_data(net.graph.initializer[0], location, offset=8, length=weights.nbytes)
    net.graph.initializer[0].ClearField("raw_data")
    net.save(y)
    return net.feed["x0"] @ weights


def test_external_data_is_read(net):
    expected = with_external_data(net)
    assert_agree(net.interpreted(), [expected])


def test_external_data_is_found_through_the_links_of_a_download_cache(net, tmp_path):
    expected = with_external_data(net)
    (tmp_path / "blobs").mkdir()
    for number, path in enumerate([net.path, net.path.with_name("weights.bin")]):
        path.symlink_to(path.rename(tmp_path / "blobs" / str(number)))
    assert_agree(net.interpreted(), [expected])


def test_missing_or_short_external_data_is_refused(net):
    with_external_data(net)
    net.path.with_name("weights.bin").write_bytes(bytes(50))
    assert "up to byte 104, but that file has 50 bytes" in refusal(net.path)
    net.path.with_name("weights.bin").unlink()
    assert "'weights.bin', which is missing" in refusal(net.path)


@pytest.mark.parametrize("location", ["../other.bin", "..\\other.bin", "{folder}/other.bin", "link.bin"])
def test_external_data_outside_the_folder_is_refused(net, tmp_path, location):
    with_external_data(net, location.format(folder=tmp_path))
    net.path.with_name("link.bin").symlink_to(net.path.with_name("weights.bin").rename(tmp_path / "other.bin"))
    assert "outside the model's folder" in refusal(net.path)


def cycle(net):
    net("Neg", net("Add", net.input(2), "t1_0"))
    return "t1_0"


def written_twice(net):
    y = net("Neg", net.input(2))
    net.graph.node.append(net.graph.node[0])
    return y


def stored(net, **fields):
    net.graph.initializer.append(TensorProto(name="w", **{"data_type": TensorProto.FLOAT, **fields}))
    return net("Add", net.input(1), "w")


def old_opset(net):
    net.model.opset_import[0].version = 6
    return net("Neg", net.input(2))


def future_opset(net):
    net.model.opset_import[0].version = 1000
    return net("Neg", net.input(2))


def endless_function(net):
    body = [helper.make_node("F", ["a"], ["b"], domain="mine")]
    net.model.functions.append(helper.make_function("mine", "F", ["a"], ["b"], body, net.model.opset_import))
    return net("mine.F", net.input(2))


def too_many_nodes(net):
    y = net("Neg", net.input(2))
    net.graph.node.extend([onnx.NodeProto()] * 100_000)
    return y


BAD_MODELS = {
    "has a cycle: 't0_0' depends on itself": cycle,
    "'t0_0' is written twice": written_twice,
    "'nowhere' is read, but it is no input": lambda n: n("Neg", "nowhere"),
    "needs 24 bytes but has 8": lambda n: stored(n, dims=[2, 3], raw_data=bytes(8)),
    "needs 24 bytes but has 4": lambda n: stored(n, dims=[2, 3], float_data=[1]),
    "negative size": lambda n: stored(n, dims=[-1]),
    "float32[1048576, 1048576], over the limit": lambda n: stored(n, dims=[1 << 20] * 2),
    "the type float8e5m2 is not supported": lambda n: stored(n, data_type=TensorProto.FLOAT8E5M2),
    "float32[1073741824, 4], over the limit": lambda n: n("ConstantOfShape", [1 << 30, 4]),
    "has 9 axes": lambda n: n("Reshape", n.input(1), [1] * 9),
    "nest deeper than the limit": endless_function,
    "100,001 operators": too_many_nodes,
    "uses opset 6": old_opset,
    "opset 1000 is newer": future_opset,
    "the Add node that makes 't0_0' is invalid: the shapes [2] and [3] do not": lambda n: n(
        "Add", n.input(2), n.input(3)
    ),
    "inputs mix float32 and int32": lambda n: n("Add", n.input(2), np.int32(1)),
    "its input W is missing": lambda n: n("Conv", n.input(1, 1, 3)),
    "attribute axis has the wrong type": lambda n: n("Softmax", n.input(2), axis="last"),
    "do not suit 3 channels": lambda n: n("Conv", n.input(1, 3, 5), n.random(2, 2, 1)),
    "an index lies outside an axis of 2": lambda n: n("Gather", n.input(2), [2]),
}


@pytest.mark.parametrize("message", BAD_MODELS)
def test_a_bad_model_is_refused_with_its_cause(net, message):
    with pytest.raises(ModelError, match=rf"(?s)model\.onnx.*{re.escape(message)}"):
        load_model(net.save(BAD_MODELS[message](net)), None)


def test_a_file_cut_off_anywhere_is_refused(net):
    net.model.opset_import.pop()
    whole = net.save(net("MatMul", net.input(2, 4), net.random(4, 3))).read_bytes()
    for length in range(16, len(whole)):
        net.path.write_bytes(whole[:length])
        assert "cut off" in refusal(net.path)
