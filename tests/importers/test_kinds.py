"""Files that are not models, or not sound ones: each message names the file, the cause and the cure."""

import gzip
import io
import os
import pickle
import zipfile

import pytest

from edgec.errors import ModelError
from edgec.importers import load_model
from edgec.importers.limits import MAX_FILE_BYTES
from tests.support.command import edgec
from tests.support.onnx_models import OnnxNet
from tests.support.tflite_cases import case


def zipped(*names):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name in names:
            archive.writestr(name, "{}")
    return content.getvalue()


FOREIGN = {
    "empty.tflite": (b"", "empty.*download"),
    "short.tflite": (b"\x1c\0\0\0TF", "cut off.*download"),
    "lfs.tflite": (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "LFS pointer.*git lfs pull"),
    "lfs.onnx": (b"version https://git-lfs.github.com/spec/v1\n", "LFS pointer"),
    "page.tflite": (b"\n\n<!DOCTYPE html>\n<html>", "web page.*raw file"),
    "page.onnx": (b"\xef\xbb\xbf<html>", "web page"),
    "model.h5": (b"\x89HDF\r\n\x1a\n", "Keras.*TFLiteConverter"),
    "model.keras": (zipped("metadata.json", "config.json"), "Keras.*TFLiteConverter"),
    "model.pt": (zipped("model/data.pkl"), "PyTorch.*torch.onnx.export"),
    "old.pth": (pickle.dumps(1, protocol=2), "PyTorch.*torch.onnx.export"),
    "model.safetensors": (b'\x02\0\0\0\0\0\0\0{"', "weights but no graph"),
    "model.tflite.gz": (gzip.compress(b"x", mtime=0), "archive. Unpack"),
    "frozen.pb": (b"\x0a\x10input", "TensorFlow graph.*TFLiteConverter"),
    "notes.txt": (b"hello", "neither a TFLite nor an ONNX"),
}


@pytest.mark.parametrize("name", FOREIGN)
def test_a_file_of_another_kind(tmp_path, name):
    content, message = FOREIGN[name]
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ModelError, match=f"{name}: .*{message}"):
        load_model(tmp_path / name)


def test_paths_that_are_no_ordinary_files(tmp_path):
    os.mkfifo(tmp_path / "pipe.tflite")
    for name, message in [
        ("missing.onnx", "cannot be read"),
        ("pipe.tflite", "not an ordinary file"),
        ("", "a folder"),
    ]:
        with pytest.raises(ModelError, match=message):
            load_model(tmp_path / name)
    (tmp_path / "saved_model.pb").touch()
    with pytest.raises(ModelError, match=r"SavedModel.*TFLiteConverter"):
        load_model(tmp_path)


def test_a_file_over_the_limit_is_not_read(tmp_path):
    with (tmp_path / "huge.tflite").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(ModelError, match="limit is 2 GiB"):
        load_model(tmp_path / "huge.tflite")


@pytest.mark.parametrize("name", ["Modèle final.TFLITE", "model.bin", "model", "model.onnx"])
def test_tflite_is_known_by_its_content(tmp_path, name):
    (tmp_path / name).write_bytes(case("TANH", "float32", 0).content())
    assert [node.label for node in load_model(tmp_path / name).nodes] == ["TANH"]


@pytest.mark.parametrize("name", ["Modèle final.ONNX", "model.pb", "model"])
def test_onnx_is_known_by_its_content(tmp_path, name):
    net = OnnxNet(tmp_path)
    net.save(net("Tanh", net.input(2, 3))).rename(tmp_path / name)
    assert [node.label for node in load_model(tmp_path / name).nodes] == ["Tanh"]


def test_the_command_exits_2_and_keeps_the_last_output(tmp_path):
    path, content = tmp_path / "model.tflite", case("TANH", "float32", 0).content()
    command = ("compile", path, "--target", "cortex-a53", "-o", tmp_path / "out")
    path.write_bytes(content)
    edgec(*command)
    archive = (tmp_path / "out/libmodel.a").read_bytes()
    path.write_bytes(content[: len(content) // 2])
    assert "cut off" in edgec(*command, status=2).stderr
    assert (tmp_path / "out/libmodel.a").read_bytes() == archive
