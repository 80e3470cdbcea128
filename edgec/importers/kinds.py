"""Tells from its first bytes what a file is, and what to do if it is not a model that edgec reads."""

from __future__ import annotations

import re
import stat
from pathlib import Path
from typing import Literal

from edgec.errors import ModelError
from edgec.importers.limits import MAX_FILE_BYTES, MAX_GGUF_BYTES

_HEAD_BYTES = 4096
_FROM_KERAS = "Convert it to .tflite with tf.lite.TFLiteConverter"
_FROM_PYTORCH = "Export it to .onnx with torch.onnx.export"

# A pattern for the start of the file, what the file then is, and the cure. The first that matches counts.
_FOREIGN = [
    (rb"version https://git-lfs", "a Git LFS pointer, not the model", "Fetch the model with `git lfs pull`"),
    (rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml|!--)", "a web page, not a model", "Download the raw file"),
    (rb"\x89HDF\r\n", "a Keras model in HDF5", _FROM_KERAS),
    (rb"PK\x03\x04.*(metadata\.json|config\.json|\.weights\.h5)", "a Keras model", _FROM_KERAS),
    (rb"PK\x03\x04.*(\.pkl|/version|/byteorder|/archive_format|/data/)", "a PyTorch model", _FROM_PYTORCH),
    (rb"\x80[\x02-\x05]", "a pickle, such as a PyTorch checkpoint", _FROM_PYTORCH),
    (rb"PK\x03\x04|\x1f\x8b|\xfd7zXZ|BZh|.{257}ustar", "an archive", "Unpack it, and give the .tflite or .onnx inside"),
    (rb".{3}\x00{5}\{\"", "a safetensors file, which holds weights but no graph", _FROM_PYTORCH),
    (rb".{4}ORTM", "in ONNX Runtime's own format", "Use the .onnx file that it was made from"),
    (rb".{4}ET\d\d", "an ExecuTorch program", _FROM_PYTORCH),
]


def kind_of(path: Path) -> Literal["tflite", "onnx", "gguf"]:
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        if (path / "saved_model.pb").exists():
            raise ModelError(f"this folder is a TensorFlow SavedModel. {_FROM_KERAS}.")
        raise ModelError("this is a folder. Give the .tflite or .onnx file itself.")
    if not stat.S_ISREG(status.st_mode):
        raise ModelError("this is not an ordinary file. Save the model to one first.")
    if status.st_size == 0:
        raise ModelError("the file is empty. Export or download the model again.")
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if status.st_size > (limit := MAX_GGUF_BYTES if head[:4] == b"GGUF" else MAX_FILE_BYTES):
        raise ModelError(
            f"the file has {status.st_size:,} bytes, and the limit is {limit >> 30} GiB. Quantise or split the model."
        )
    if head[:4] == b"GGUF":
        return "gguf"
    if head[4:8] == b"TFL3":
        return "tflite"
    for pattern, kind, cure in _FOREIGN:
        if re.match(pattern, head, re.DOTALL):
            raise ModelError(f"this is {kind}. {cure}.")
    suffix = path.suffix.lower()
    if suffix == ".pb" and not re.match(rb"\x08[\x03-\x7f]", head):
        raise ModelError(f"this is a TensorFlow graph. {_FROM_KERAS}.")
    # ONNX has no signature, but writers put the version first.
    if suffix == ".onnx" or re.match(rb"\x08[\x03-\x7f][\x12\x1a\x22\x28\x32\x3a\x42]", head):
        return "onnx"
    if suffix == ".gguf":
        raise ModelError("the file is damaged or is not a GGUF model: it lacks the mark GGUF. Download it again.")
    if suffix == ".tflite":
        raise ModelError(
            "the file is cut off or is not a TFLite model: it lacks the mark TFL3. Export or download it again."
        )
    raise ModelError("this is neither a TFLite nor an ONNX model. Export the model in one of those formats.")
