"""What the importer makes of a whole file: shapes, custom operators, and everything that it refuses."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import edgec
from edgec import te
from edgec.errors import ModelError, UsageError
from edgec.importers import limits
from edgec.importers.settings import ModelSettings
from edgec.importers.tflite import load_tflite
from edgec.importers.unsupported import UnsupportedOperators
from tests.support.command import edgec as command
from tests.support.tflite_fuzzing import damaged, is_accepted
from tests.support.tflite_models import TfliteNet, compiled


def chain():
    """Tensors: 0 is the input, 1 a constant, 2 their sum, and 3 the output."""
    net = TfliteNet()
    x, offset = net.input([1, 4, 3], "float32", name="image"), net.constant(np.ones(3, np.float32))
    net.add("ADD", [x, offset], [total := net.tensor("float32")], "Add")
    net.add("TANH", [total], [net.output("float32")])
    return net


def quantized_by(scale, zero):
    def change(net):
        net.graph.tensors[0] = net.graph.tensors[net.tensor("int8", (scale, zero), [1, 4, 3])]

    return change


FAULTS = {
    "refers to tensor 9, but there are only 4": lambda net: setattr(net.graph.operators[0], "inputs", [0, 9]),
    "an output refers to tensor -1": lambda net: setattr(net.graph, "outputs", [-1]),
    "refers to buffer 7": lambda net: setattr(net.graph.tensors[1], "buffer", 7),
    "or 16 bytes, but its buffer has 12": lambda net: setattr(net.graph.tensors[1], "shape", [4]),
    "cyclic": lambda net: setattr(net.graph.operators[0], "inputs", [0, 3]),
    "has a value already": lambda net: setattr(net.graph.operators[1], "outputs", [2]),
    "nothing writes": lambda net: setattr(net.graph.tensors[1], "buffer", 0),
    "input 1 is missing": lambda net: setattr(net.graph.operators[0], "inputs", [0]),
    "do not broadcast": lambda net: setattr(net.graph.tensors[0], "shape", [1, 4, 2]),
    "a code that the file does not list": lambda net: setattr(net.graph.operators[0], "opcodeIndex", 5),
    "no outputs": lambda net: setattr(net.graph, "outputs", []),
    "no graph": lambda net: setattr(net.model, "subgraphs", []),
    "negative size": lambda net: setattr(net.graph.tensors[0], "shape", [-1, 3]),
    "over the limit of 1 GiB": lambda net: setattr(net.graph.tensors[0], "shape", [2**30, 2**30, 3]),
    "9 axes, and the limit is 8": lambda net: setattr(net.graph.tensors[0], "shape", [1] * 9),
    "a scale outside": quantized_by(float("nan"), 0),
    "zero points that do not fit": quantized_by(0.1, 200),
    "2 scales for axis 0": quantized_by([0.1, 0.2], 0),
    "Edge TPU.*edgetpu_compiler": lambda net: net.add("edgetpu-custom-op", [0], []),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_damaged_file(message):
    net = chain()
    FAULTS[message](net)
    with pytest.raises(ModelError, match=message):
        load_tflite(net.content())


def test_a_file_cut_off_anywhere():
    content = chain().content()
    for size in range(8, len(content) - 24, 4):  # the last bytes are padding, and tables that nothing reads
        with pytest.raises(ModelError, match="damaged"):
            load_tflite(content[:size])


def test_a_signalling_nan_as_a_scale_gives_no_warning():
    net = chain()
    quantized_by(0.1, 0)(net)
    assert not is_accepted(net.content().replace(np.float32(0.1).tobytes(), b"\x01\x00\x80\x7f"))


@pytest.mark.parametrize(("label", "message"), [("BROADCAST_TO", "35 axes"), ("RESHAPE", "35 axes")])
def test_an_output_of_very_many_axes_is_refused(label, message):
    net = TfliteNet()
    net.add(label, [net.input([1], "float32"), net.constant([1] * 35)], [net.output("float32")])
    with pytest.raises(ModelError, match=message):
        load_tflite(net.content())


def test_a_signalling_nan_as_a_bias_gives_no_warning():
    net = TfliteNet()
    bias = np.frombuffer(b"\x01\x00\x80\x7f" * 4, np.float32)
    inputs = [net.input([1, 3], "float32"), net.constant(np.ones((4, 3), np.float32)), net.constant(bias)]
    net.add("FULLY_CONNECTED", inputs, [net.output("float32")], "FullyConnected")
    assert is_accepted(net.content())


def test_too_many_operators(monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODES", 1)
    with pytest.raises(ModelError, match="2 operators, and the limit is 1"):
        load_tflite(chain().content())


def test_random_damage_is_refused_or_harmless():
    assert {is_accepted(damaged(number)) for number in range(1500)} == {True, False}


def test_every_unsupported_operator_is_in_one_message(tmp_path):
    net = TfliteNet()
    x, shape = net.input([4], "float32"), net.input([1], "int32")
    net.add("SEGMENT_SUM", [x, net.constant(0)], [total := net.tensor("float32", shape=[4])])
    net.add("Whiten", [total], [white := net.tensor("float32", shape=[4])])
    net.add("TANH", [white], [net.output("float32")])
    net.add("TANH", [net.input([4], "int32")], [net.output("int32")])
    net.add("RESHAPE", [x, shape], [net.output("float32")])
    with pytest.raises(UnsupportedOperators) as caught:
        load_tflite(net.content())
    assert caught.value.reasons == {
        "SEGMENT_SUM": "not supported",
        "RESHAPE": "its shape must be known at compile time, and must not depend on an input's values",
        "TANH": "int32 is not supported, only float32, int8, uint8, int16",
        "Whiten": "a custom operator that has no definition",
    }
    assert caught.value.counts["TANH"] == 2
    (tmp_path / "model.tflite").write_bytes(net.content())
    message = command("compile", tmp_path / "model.tflite", "--target", "cortex-a76", "-o", tmp_path, status=2).stderr
    assert all(word in message for word in ["model.tflite", *caught.value.reasons, "edgec.custom_operator"])


def test_a_custom_operator_gets_its_options():
    @edgec.custom_operator("TfliteTestScale")
    def scale(node):
        (x,) = node.inputs
        return te.compute(x.shape, lambda *at: x[at] * node.attributes["factor"])

    net = TfliteNet()
    operator = net.add("TfliteTestScale", [net.input([5], "float32")], [net.output("float32")])
    operator.customOptions = list(flexbuffers.Dumps({"factor": 2.5}))
    x = np.arange(5, dtype=np.float32)
    np.testing.assert_array_equal(compiled(net.content(), "cortex-a53")(x)[0], x * 2.5)


def test_shapes_follow_the_inputs():
    net = chain()
    port = net.schema.TensorMapT(name="picture", tensorIndex=0)
    net.model.signatureDefs = [net.schema.SignatureDefT(inputs=[port])]
    for name in ("image", "picture"):
        assert load_tflite(net.content(), ModelSettings({name: (2, 7, 3)})).outputs[0].shape == (2, 7, 3)
    with pytest.raises(UsageError, match="Did you mean 'image'"):
        load_tflite(net.content(), ModelSettings({"imag": (2, 7, 3)}))
    with pytest.raises(UsageError, match="give it 3 sizes"):
        load_tflite(net.content(), ModelSettings({"image": (7, 3)}))
    with pytest.raises(UsageError, match=r"do not broadcast.*--shape"):
        load_tflite(net.content(), ModelSettings({"image": (1, 7, 5)}))


def test_an_open_size_needs_a_shape_unless_it_is_the_batch():
    net = chain()
    net.graph.tensors[0].shapeSignature = [-1, 4, 3]
    assert load_tflite(net.content()).inputs[0].shape == (1, 4, 3)
    net.graph.tensors[0].shape, net.graph.tensors[0].shapeSignature = [1, 1, 3], [-1, -1, 3]
    with pytest.raises(UsageError, match=r"axis 1 of input 'image'.*--shape image=1xNx3"):
        load_tflite(net.content())


def test_data_stored_after_the_flatbuffer():
    net, start = chain(), 4096
    buffer = net.model.buffers[1]
    buffer.data, buffer.offset, buffer.size = None, start, 12
    content = net.content().ljust(start, b"\0") + np.float32([1, 2, 3]).tobytes()
    assert load_tflite(content).nodes[0].inputs[1].data.tolist() == [1, 2, 3]
    with pytest.raises(ModelError, match="cut off before the data"):
        load_tflite(content[:-1])
