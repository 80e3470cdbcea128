"""Builds for a GPU, and holds each kernel to `ptxas`."""

import importlib.util
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import edgec
from edgec.devices.emulator import Emulator
from edgec.devices.gpu.machine import EmulatedGpu
from tests.support.needs import need_tool

GPU = "sm_87"


def ptxas():
    """The one in the package nvidia-cuda-nvcc, or else on the path."""
    spec = importlib.util.find_spec("nvidia")
    found = [
        path for folder in (spec.submodule_search_locations if spec else ()) for path in Path(folder).rglob("ptxas")
    ]
    return found[0] if found else need_tool("ptxas")


def assert_assembles(library):
    with tempfile.TemporaryDirectory() as folder:
        for ptx in library.binary.gpu.modules:
            Path(folder, "kernel.ptx").write_text(ptx)
            done = subprocess.run(
                [ptxas(), f"-arch={GPU}", "-v", "kernel.ptx"], cwd=folder, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stderr
            assert set(re.findall(r"(\d+) bytes spill", done.stderr)) == {"0"}, done.stderr


def built(kernel, **options):
    library = edgec.build(kernel, GPU, **options)
    assert_assembles(library)
    return library


def instructions(library):
    return [layer.instruction for layer in library.binary.entries[0].layers]


def small(shape, dtype, seed=0):
    """Whole numbers, whose sums of products are exact in any order."""
    low, high = (-3, 4) if "float" in dtype else (np.iinfo(dtype).min, np.iinfo(dtype).max + 1)
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


def counted(library, *inputs, monkeypatch):
    """The outputs, and how many warps ran each instruction."""
    made, start = [], EmulatedGpu.__init__
    with monkeypatch.context() as patch:
        patch.setattr(EmulatedGpu, "__init__", lambda self, *rest: (start(self, *rest), made.append(self))[0])
        return Emulator(GPU).run(library.binary, inputs), made[0].counts
