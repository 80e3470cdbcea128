"""Builds the native programs of `runtime_c/`. The wheel's build runs this too, so it imports no edgec."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path

_FLAGS = "-std=c11 -O2 -Wall -Wextra -Werror -fno-stack-protector -s"
_ALONE = "-ffreestanding -nostdlib -static -fno-pic"
PROGRAMS = {
    "support": "-target aarch64-linux-gnu.2.17 -shared -fPIC -pthread pool/edgec_pool.c wheel/core.c",
    "runner": f"{_ALONE} -target aarch64-linux-none runner/entry.S runner/call_with.S runner/linux.c runner/protocol.c "
    "runner/serve.c runner/trial.c",
    "monitor": f"{_ALONE} -target aarch64-freestanding-none -T board.ld baremetal/start.S runner/call_with.S "
    "runner/monitor.c",
}


def build(name: str, runtime_c: Path) -> bytes:
    """Raises `CalledProcessError` with the compiler's output."""
    with tempfile.TemporaryDirectory() as folder:
        scripts = (runtime_c / "baremetal" / script for script in ("virt.ld", "sections.ld"))
        Path(folder, "board.ld").write_bytes(b"".join(map(Path.read_bytes, scripts)))  # zig takes only one
        words = [str(runtime_c / word) if "/" in word else word for word in PROGRAMS[name].split()]
        caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), folder)
        command = [sys.executable, "-m", "ziglang", "cc", *_FLAGS.split(), *words, "-o", name]
        subprocess.run(command, cwd=folder, env=os.environ | caches, check=True, capture_output=True, text=True)
        return Path(folder, name).read_bytes()
