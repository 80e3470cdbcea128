"""Measures one warm single-thread inference of a peer: LiteRT with XNNPACK, ONNX Runtime or MNN."""

import hashlib
import json
import platform
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from .estimate import CACHE, HERE, Estimate, measure
from .timing import RulerError

WHEELS = {  # and the library in each
    "LiteRT": ("ai-edge-litert==2.4.1", "ai_edge_litert/libLiteRt.so"),
    "ONNX Runtime": ("onnxruntime==1.32.0", "onnxruntime/capi/libonnxruntime.so.1.32.0"),
    "MNN": ("mnn==3.6.1", "_mnncengine.cpython-311-aarch64-linux-gnu.so"),
}
PEERS = {".tflite": "LiteRT", ".onnx": "ONNX Runtime"}  # the runtime of each format
METHOD = ("estimate.py", "timing.py", "plugin.c", "peer_driver.c")


def fetch(requirement: str, machine: str = "aarch64") -> Path:
    """The unpacked wheel."""
    folder = CACHE / f"{requirement.replace('==', '-')}-{machine}".removesuffix("-aarch64")
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=CACHE) as draft:
            pip = [sys.executable, "-m", "pip", "download", "-qq", "--no-deps", "--only-binary=:all:", "-d", draft]
            platforms = [f"--platform=manylinux_2_{glibc}_{machine}" for glibc in (17, 27, 28)]
            subprocess.run([*pip, "--python-version=3.11", *platforms, requirement], check=True)
            zipfile.ZipFile(next(Path(draft).glob("*.whl"))).extractall(Path(draft, "files"))
            Path(draft, "files").rename(folder)
    return folder


def converted_for_mnn(model: Path, result: Path) -> Path:
    """By the converter's native module, since its Python front end reports usage. That needs Python 3.11."""
    words = ["-f", model.suffix[1:].upper(), "--modelFile", model.resolve(), "--MNNModel", result]
    convert = [sys.executable, "-c", "import sys, _tools; _tools.mnnconvert(sys.argv)", *words]
    subprocess.run(convert, cwd=fetch(WHEELS["MNN"][0], platform.machine()), capture_output=True, check=False)
    if not result.exists():
        raise RulerError("MNN cannot convert it")
    return result


def measure_peer(cpu: str, model: Path, peer: str = "", fp16: bool = False) -> Estimate:
    """The figures are kept, since they change only with the model, the peer and the method."""
    requirement, library = WHEELS[peer or PEERS[model.suffix]]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in (model, *(HERE / name for name in METHOD))))
    saved = CACHE / "peers" / f"{requirement.replace('==', '-')}-{cpu}{'-fp16' * fp16}-{digest.hexdigest()[:16]}.json"
    if not saved.exists():
        saved.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            driver, draft = Path(folder, "peer_driver"), Path(folder, "figures")
            compiler = ["aarch64-linux-gnu-gcc", "-std=gnu11", "-O2", HERE / "peer_driver.c"]
            subprocess.run([*compiler, "-o", driver, "-ldl", "-rdynamic"], check=True)
            file = converted_for_mnn(model, Path(folder, "model.mnn")) if peer == "MNN" else model
            variables = ["ORT_DISABLE_TELEMETRY=1", *["FP16=1"] * fp16]
            draft.write_text(
                json.dumps(measure(cpu, [driver, fetch(requirement) / library, file], variables)._asdict())
            )
            draft.replace(saved)
    return Estimate(**json.loads(saved.read_text()))
