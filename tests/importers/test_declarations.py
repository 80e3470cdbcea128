"""What a file says and the library does not do is never passed over in silence."""

import warnings

import pytest
from onnx import TensorProto, helper

from edgec.importers import load_model
from edgec.importers.settings import ModelSettings
from edgec.importers.tflite import load_tflite
from tests.support.command import edgec
from tests.support.onnx_models import OnnxNet
from tests.support.tflite_models import TfliteNet


def declaring(folder, shape):
    net = OnnxNet(folder)
    net.graph.output.append(helper.make_tensor_value_info(net("Relu", net.input(2, 3)), TensorProto.FLOAT, shape))
    return net.save()


@pytest.mark.parametrize("shape", [[2, 4], [6], ["n", 2], [2, 3, 1]])
def test_a_contradicted_onnx_output_is_named_by_every_build(shape, tmp_path):
    for _ in ("built", "cached"):
        said = edgec("compile", declaring(tmp_path, shape), "--target", "cortex-a76", "-o", tmp_path / "out").stderr
        assert said.count("declares the output 't0_0'") == 1
        assert "give [2, 3]" in said


@pytest.mark.parametrize("shape", [[2, 3], ["n", 3], [None, -1], None])
def test_open_sizes_contradict_nothing(shape, tmp_path):
    with warnings.catch_warnings(action="error"):
        load_model(declaring(tmp_path, shape))


def test_a_contradicted_tflite_output():
    net = TfliteNet()
    net.add("RELU", [net.input((2, 3), "float32", name="x")], [net.output("float32", shape=(2, 4))])
    with pytest.warns(UserWarning, match=r"as \[2, 4\], but its operators give \[2, 3\]"):
        load_tflite(net.content())
    with warnings.catch_warnings(action="error"):
        load_tflite(net.content(), ModelSettings({"x": (5, 3)}))


def test_where_onnx_runtime_departs_from_the_specification(tmp_path):
    net = OnnxNet(tmp_path)
    net.save(net("ConvTranspose", net.input(1, 2, 4, 4), net.random(2, 2, 1, 1), strides=[2, 2], auto_pad="SAME_UPPER"))
    with pytest.warns(UserWarning, match=r"the size \[8, 8\].*ONNX Runtime gives it \[7, 7\]"):
        assert load_model(net.path).outputs[0].shape == (1, 2, 8, 8)
    assert net.expected()[0].shape == (1, 2, 7, 7)


@pytest.mark.parametrize("field", ["builtinCode", "deprecatedBuiltinCode"])
def test_either_field_may_hold_an_operators_code(field):
    net = TfliteNet()
    net.add("RELU", [net.input((3,), "float32")], [net.output("float32")])
    setattr(net.model.operatorCodes[0], field, 0)
    assert [node.label for node in load_tflite(net.content()).nodes] == ["RELU"]
