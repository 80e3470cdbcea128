"""Finds the runner, the monitor and the wheels' thread pool. Releases carry them; a checkout builds them at need."""

from __future__ import annotations

import contextlib
import hashlib
import importlib.util
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import Literal

from edgec.devices import zig_build
from edgec.errors import DeviceError
from edgec.resources import data_folder

Program = Literal["runner", "monitor", "support"]


def cache_folder() -> Path:
    user_cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.path.expanduser(os.environ.get("EDGEC_CACHE_DIR") or f"{user_cache}/edgec"))


def runner_is_available() -> bool:
    return _shipped("runner").is_file() or importlib.util.find_spec("ziglang") is not None


@cache
def program(name: Program) -> bytes:
    if _shipped(name).is_file():
        return _shipped(name).read_bytes()
    sources = [Path(zig_build.__file__), *sorted(data_folder("runtime_c").glob("*/*.*"))]
    version = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:16]
    kept = cache_folder() / "programs" / f"{name}-{version}"
    with contextlib.suppress(OSError):
        sealed = kept.read_bytes()
        if sealed[:32] == hashlib.sha256(sealed[32:]).digest():  # a damaged one is built again
            return sealed[32:]
    if not runner_is_available():
        raise DeviceError(f"a checkout of edgec builds its {name} with zig. Run: pip install ziglang")
    try:
        content = zig_build.build(name, data_folder("runtime_c"))
    except subprocess.CalledProcessError as error:
        raise DeviceError(f"cannot build the {name}: {error.stderr.strip()}") from None
    with contextlib.suppress(OSError):  # without a cache, it is built each time
        kept.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=kept.parent, delete=False) as draft:
            draft.write(hashlib.sha256(content).digest() + content)
        os.replace(draft.name, kept)
    return content


def _shipped(name: Program) -> Path:
    return data_folder("runtime_c") / "built" / name
