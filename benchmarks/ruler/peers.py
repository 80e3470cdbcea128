"""Measures one warm single-thread inference of a peer: LiteRT with XNNPACK for .tflite, ONNX Runtime for .onnx."""

import hashlib
import json
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from .estimate import CACHE, HERE, Estimate, measure

PEERS = {  # by the model's suffix: the wheel, and the library in it
    ".tflite": ("ai-edge-litert==2.4.1", "ai_edge_litert/libLiteRt.so"),
    ".onnx": ("onnxruntime==1.32.0", "onnxruntime/capi/libonnxruntime.so.1.32.0"),
}
METHOD = ("estimate.py", "timing.py", "plugin.c", "peer_driver.c")


def fetch(requirement: str) -> Path:
    """The unpacked AArch64 wheel."""
    folder = CACHE / requirement.replace("==", "-")
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=CACHE) as draft:
            pip = [sys.executable, "-m", "pip", "download", "-qq", "--no-deps", "--only-binary=:all:", "-d", draft]
            platforms = [f"--platform=manylinux_2_{glibc}_aarch64" for glibc in (27, 28)]
            subprocess.run([*pip, "--python-version=3.11", *platforms, requirement], check=True)
            zipfile.ZipFile(next(Path(draft).glob("*.whl"))).extractall(Path(draft, "files"))
            Path(draft, "files").rename(folder)
    return folder


def measure_peer(cpu: str, model: Path) -> Estimate:
    """The figures are kept, since they change only with the model, the peer and the method."""
    requirement, library = PEERS[model.suffix]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in (model, *(HERE / name for name in METHOD))))
    saved = CACHE / "peers" / f"{requirement.replace('==', '-')}-{cpu}-{digest.hexdigest()[:16]}.json"
    if not saved.exists():
        saved.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            driver, draft = Path(folder, "peer_driver"), Path(folder, "figures")
            source = HERE / "peer_driver.c"
            subprocess.run(["aarch64-linux-gnu-gcc", "-std=gnu11", "-O2", source, "-o", driver, "-ldl"], check=True)
            estimate = measure(cpu, [driver, fetch(requirement) / library, model], ["ORT_DISABLE_TELEMETRY=1"])
            draft.write_text(json.dumps(estimate._asdict()))
            draft.replace(saved)
    return Estimate(**json.loads(saved.read_text()))
