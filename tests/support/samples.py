"""Small sources for tests of the driver and the command: kernels, and the example model."""

import functools
import runpy
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

from edgec import te
from tests.support.needs import CHECKOUT

MATMUL_FILE = """
from edgec import te

A = te.placeholder((5, 12), "int8", name="A")
B = te.placeholder((12, 7), "int8", name="B")
k = te.reduce_axis((0, 12), name="k")
C = te.compute((5, 7), lambda i, j: te.sum(A[i, k].astype("int32") * B[k, j].astype("int32"), axis=k), name="C")
matmul = te.create_prim_func([A, B, C])
"""


def matmul():
    """The kernel of MATMUL_FILE, two inputs and their product."""
    exec(MATMUL_FILE, names := {})
    random = np.random.default_rng(0)
    a, b = (random.integers(-128, 128, shape, dtype="int8") for shape in ((5, 12), (12, 7)))
    return names["matmul"], a, b, a.astype("int32") @ b


def scaled(factor=3, dtype="int32", name="scale"):
    x = te.placeholder((37,), dtype, name="x")
    return te.create_prim_func([x, te.compute((37,), lambda i: x[i] * factor, name="y")], name=name)


@functools.cache
def _trained_digits() -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as folder, mock.patch("sys.argv", ["train.py", f"{folder}/digits.tflite"]):
        runpy.run_path(str(CHECKOUT / "examples/digits/train.py"), run_name="__main__")
        return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def digits_model(folder: Path) -> Path:
    """Writes digits.tflite, and digits.npy, which is an image of a 2."""
    for name, content in _trained_digits().items():
        (folder / name).write_bytes(content)
    return folder / "digits.tflite"
