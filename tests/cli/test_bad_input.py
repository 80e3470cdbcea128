"""Bad input exits 2 with the file, the cause and the cure, and leaves the last good output as it was."""

import io
import os
import re
import shutil
import struct
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import tflite
from onnx import helper

from edgec.importers import limits
from tests.support.command import edgec
from tests.support.firmware import call
from tests.support.samples import digits_model

A76 = ("--target", "cortex-a76")
OUT = ("--name", "net", "-o", "out")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    folder = tmp_path_factory.mktemp("good")
    edgec("compile", digits_model(folder), *A76, "--name", "net", "-o", folder / "out")
    return folder


@pytest.fixture(autouse=True)
def beside_a_good_build(good, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(good, tmp_path / "work"))
    yield
    assert contents(tmp_path / "work/out") == contents(good / "out")


def refused(*words, says):
    result = edgec(*words, status=2)
    assert re.search(says, result.stderr, re.DOTALL), result.stderr
    assert result.stdout == ""


def digits():
    return bytearray(Path("digits.tflite").read_bytes())


def edited(vector, index, value):
    """The digits model with one number changed, through the view that the schema's reader gives."""
    content = digits()
    vector(tflite.Model.GetRootAs(content).Subgraphs(0))[index] = value
    return content


def zipped(*names):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, "{}")
    return stream.getvalue()


def onnx_model(*nodes, initializers=(), shape=(4,)):
    ports = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)] for name in "xy"]
    nodes = [helper.make_node(operator, inputs, outputs) for operator, inputs, outputs in nodes]
    return helper.make_model(helper.make_graph(nodes, "g", *ports, initializers)).SerializeToString()


def with_weights(**fields):
    weights = onnx.TensorProto(name="w", data_type=onnx.TensorProto.FLOAT, dims=[4], **fields)
    return onnx_model(("Add", "xw", "y"), initializers=[weights])


def external(location):
    Path("../outside.bin").write_bytes(bytes(16))
    entry = onnx.StringStringEntryProto(key="location", value=location)
    return with_weights(data_location=onnx.TensorProto.EXTERNAL, external_data=[entry])


LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 53936\n"
BAD_MODELS = {
    "empty.tflite": (lambda: b"", "empty"),
    "empty.onnx": (lambda: b"", "empty"),
    "cut.tflite": (lambda: digits()[:2000], "cut off.*again"),
    "cut.onnx": (lambda: onnx_model(("Relu", "x", "y"))[:30], "cut off.*again"),
    "pointer.tflite": (lambda: LFS, "Git LFS.*git lfs pull"),
    "pointer.onnx": (lambda: LFS, "Git LFS.*git lfs pull"),
    "page.tflite": (lambda: b"\n<!DOCTYPE html>\n<html><body>model</body></html>", "web page.*[Dd]ownload"),
    "model.h5": (lambda: b"\x89HDF\r\n\x1a\n" + bytes(600), "Keras.*[Cc]onvert"),
    "model.keras": (lambda: zipped("metadata.json", "config.json", "model.weights.h5"), "Keras.*[Cc]onvert"),
    "model.pt": (lambda: zipped("archive/data.pkl", "archive/version"), "PyTorch.*[Ee]xport"),
    "index.tflite": (lambda: edited(lambda graph: graph.Operators(0).InputsAsNumpy(), 1, 999), "999.*again"),
    "buffer.tflite": (lambda: edited(lambda graph: graph.Tensors(1).ShapeAsNumpy(), 0, 49), "weights0.*bytes.*again"),
    "buffer.onnx": (lambda: with_weights(raw_data=struct.pack("3f", 1, 2, 3)), "'w'.*again"),
    "cycle.tflite": (lambda: edited(lambda graph: graph.Operators(0).InputsAsNumpy(), 0, 6), "cycl.*again"),
    "cycle.onnx": (lambda: onnx_model(("Add", "xy", "t"), ("Relu", "t", "y")), "cycl.*again"),
    "missing.onnx": (lambda: external("absent.bin"), r"absent\.bin"),
    "outside.onnx": (lambda: external("../outside.bin"), "outside the model's folder"),
    "huge.onnx": (lambda: onnx_model(("Relu", "x", "y"), shape=[1 << 20] * 2), "limit of 1 GiB"),
    "unknown.onnx": (lambda: onnx_model(("Bernoulli", "x", "t"), ("Multinomial", "t", "y")), "Bern.*Multi.*custom"),
}


@pytest.mark.parametrize("name", BAD_MODELS)
def test_a_bad_model(name):
    make, message = BAD_MODELS[name]
    Path(name).write_bytes(make())
    refused("compile", name, *A76, *OUT, says=f"{name}.*{message}")


def test_a_model_that_is_absent_or_a_folder_or_too_large():
    refused("compile", "absent.tflite", *A76, *OUT, says=r"absent\.tflite")
    refused("compile", "absent.py:f", *A76, *OUT, says=r"absent\.py: No such file")
    refused("compile", "out", *A76, *OUT, says="out.*folder")
    os.truncate("digits.tflite", limits.MAX_FILE_BYTES + 1)
    refused("compile", "digits.tflite", *A76, *OUT, says=r"digits\.tflite.*limit")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "--target cortex-a76"),
        ("--target cortex-a67", "Did you mean cortex-a"),
        ("--target rpi5", "Its core is cortex-a76; or use --board rpi5"),
        ("--board rpi-5", "Did you mean 'rpi5'"),
        ("--board pi.toml", r"pi\.toml: unknown key 'traget'. Did you mean 'target'"),
        ("--board rpi5 --shape pixel=1x64", "Did you mean '?pixels"),
        ("--board rpi5 --shape 1x64", "Write input=1x3x8x8"),
        ("--board rpi5 --shape pixels=1x-64", "and its sizes"),
        ("--board rpi5 --shape pixels=1x64 --shape pixels=2x64", "two shapes"),
        ("--board rpi5 --records digits.npy", r"digits\.npy is not a file of tuning records"),
        ("--board rpi5 --operators absent.py", r"absent\.py"),
        ("--board rpi5 --threads 0", "--threads"),
        ("--board rpi4 --fp16", "cortex-a72 has no fp16"),
    ],
)
def test_a_bad_option(words, message):
    Path("pi.toml").write_text('traget = "cortex-a76"\n')
    refused("compile", "digits.tflite", *words.split(), *OUT, says=message)


def saved(array, cut=None):
    np.save(stream := io.BytesIO(), array, allow_pickle=True)
    return stream.getvalue()[:cut]


BAD_ARRAYS = {
    "int8 8x8, but the input 'pixels' is int8 1x64. Reshape it to": saved(np.zeros((8, 8), "int8")),
    "int8 2x64, but .* Save an array of that shape": saved(np.zeros((2, 64), "int8")),
    r"float32 1x64, but .* Quantise it: round\(x / 0.0039": saved(np.zeros((1, 64), "float32")),
    r"int64 1x64, but .*astype\('int8'\)": saved(np.zeros((1, 64), "int64")),
    "not a whole": saved(np.zeros((1, 64), "int8"), cut=-5),
    "not a whole NumPy": b"",
    "not a whole NumPy array": b"1,2,3\n",
    "array of numbers": saved(np.array([{}], object)),
    "numpy.save": b"PK\x03\x04 cut off",
}


@pytest.mark.parametrize("message", BAD_ARRAYS)
def test_a_bad_input_array(message):
    Path("x.npy").write_bytes(BAD_ARRAYS[message])
    refused("run", "digits.tflite", *A76, "--input", "x.npy", "-o", "out/y.npz", says=f"x.npy .*{message}")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "'pixels', int8 1x64"),
        ("--input digits.npy digits.npy", "2 were given"),
        ("--input pixel=digits.npy", "Did you mean 'pixels'"),
        ("--input absent.npy", r"absent\.npy: No such file"),
    ],
)
def test_the_wrong_inputs(words, message):
    refused("run", "digits.tflite", *A76, *words.split(), "-o", "out/y.npz", says=message)


@pytest.mark.parametrize("path", ["digits.tflite", "digits.npy", "out/net.h", "model.keras"])
def test_the_outputs_of_a_run_replace_no_other_kind_of_file(path):
    Path("model.keras").write_bytes(zipped("config.json"))
    before = Path(path).read_bytes()
    refused("run", "digits.tflite", *A76, "--input", "digits.npy", "-o", path, says=f"{path} is not an .npz file")
    assert Path(path).read_bytes() == before


@pytest.mark.parametrize("command", ["run -o y.npz", "bench"])
def test_an_input_that_holds_an_index_out_of_range(command):
    Path("pick.py").write_text(
        "from edgec import te\ni = te.placeholder((1,), 'int32', name='i')\n"
        "pick = te.create_prim_func([i, te.compute((1,), lambda k: i[i[k]])])"
    )
    np.save("i.npy", np.array([9], "int32"))
    refused(*command.split(), "pick.py", *A76, "--input", "i.npy", says="outside its buffer. Check the inputs")


def test_an_output_folder_that_is_a_file():
    refused("compile", "digits.tflite", *A76, "-o", "digits.npy/out", says=r"digits\.npy is not a folder")


def test_a_read_only_output_folder(monkeypatch):
    if os.geteuid() == 0:  # whom permissions do not stop
        monkeypatch.setattr(os, "access", lambda path, mode: os.stat(path).st_mode >> 6 & mode == mode)
    os.chmod("out", 0o555)
    refused("compile", "digits.tflite", *A76, *OUT, says="out: it is read-only. Make it writable")
    os.chmod("out", 0o755)


def test_an_output_folder_with_no_room():
    words = (sys.executable, "-Bm", "edgec", "compile", "digits.tflite", "--target", "cortex-a53", *OUT)
    assert "cannot write to out: File too large" in call("sh", "-c", 'ulimit -f 4; "$@" 2>&1', "sh", *words, status=2)
