"""What a test needs from outside the checkout. Without it the test skips with the reason.

`.ci/run` installs every tool and module, so under CI=true the lack of one fails instead. It cannot provide `../shared`
or a download, so those always skip.
"""

import importlib
import os
import shutil
from pathlib import Path
from types import ModuleType
from typing import NoReturn

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]
SHARED = CHECKOUT.parent / "shared"


def missing(reason: str) -> NoReturn:
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(f"{reason}, and CI must run every test", pytrace=False)
    pytest.skip(reason, allow_module_level=True)


def need_tool(*names: str) -> str:
    """The path of the first of these programs that is installed."""
    folders = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin"])
    for name in names:
        if found := shutil.which(name, path=folders):
            return found
    missing(f"{' or '.join(names)} is not installed")


def need_module(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        missing(f"the Python module {name} is not installed")


def need_arm64_python(cpu: str = "cortex-a76") -> list[str]:
    """The command that runs Debian's arm64 Python, with NumPy and pip, under QEMU."""
    if not (root := os.environ.get("EDGEC_ARM64_ROOT")):
        missing("EDGEC_ARM64_ROOT does not name a folder that `.ci/arm64-python` has filled")
    return [need_tool("qemu-aarch64"), "-L", root, "-cpu", cpu, f"{root}/usr/bin/python3"]


def need_shared(relative: str) -> Path:
    """A file in the folder `shared` beside the checkout, such as "models/mnist-8.onnx"."""
    path = SHARED / relative
    if not path.exists():
        pytest.skip(f"../shared/{relative} is not beside the checkout", allow_module_level=True)
    return path


def need_download(repository: str, name: str) -> Path:
    """A file of a public model on Hugging Face."""
    hub = need_module("huggingface_hub")
    try:
        return Path(hub.hf_hub_download(repository, name))
    except OSError as error:
        pytest.skip(f"cannot download {name} of {repository}: {error}", allow_module_level=True)
