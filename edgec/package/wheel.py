"""Writes a wheel for the board, with a shared library for each core."""

from __future__ import annotations

import base64
import hashlib
import io
import json
import keyword
import sys
import zipfile
from collections.abc import Sequence
from pathlib import Path

from edgec.devices.programs import program
from edgec.errors import UsageError
from edgec.ir.binary import Binary
from edgec.package.header import capability_bits
from edgec.package.manifest import digest, entry_fields
from edgec.package.shared import write_shared
from edgec.package.signature import NOTICE
from edgec.target import load_target
from edgec.version import VERSION

_TAG = "py3-none-manylinux2014_aarch64"


def check_module_name(name: str) -> None:
    if keyword.iskeyword(name) or name in sys.stdlib_module_names or name.lower().strip("_") in ("numpy", "pip"):
        raise UsageError(f"Python could not import a wheel named {name}. Use another name, such as '{name}_model'.")


def write_wheel(binaries: Sequence[Binary]) -> dict[str, bytes]:
    """One file, by its name. Its version is a digest, so that pip always takes a new build for a new one."""
    name = binaries[0].name
    check_module_name(name)
    if len({binary.target for binary in binaries}) < len(binaries) or any(each.name != name for each in binaries):
        raise UsageError("a wheel holds libraries of one name, each for another core.")
    runtime = Path(__file__).with_name("wheel_runtime.py").read_bytes()
    files = {
        f"{name}/__init__.py": f"# {NOTICE}\n".encode() + runtime,
        f"{name}/libraries.json": json.dumps(list(map(_described, binaries)), indent=1).encode(),
        f"{name}/support.so": program("support"),
        **{f"{name}/{binary.target}.so": write_shared(binary) for binary in binaries},
    }
    stem = "_".join(filter(None, name.lower().split("_")))
    version = f"0+h{digest(b''.join(files.values()))[:8]}"
    folder, cores = f"{stem}-{version}.dist-info", ", ".join(binary.target for binary in binaries)
    files[f"{folder}/METADATA"] = (
        f"Metadata-Version: 2.1\nName: {stem}\nVersion: {version}\nSummary: Compiled by edgec for {cores}\n"
        "Requires-Python: >=3.10\nRequires-Dist: numpy\n"
    ).encode()
    files[f"{folder}/WHEEL"] = (
        f"Wheel-Version: 1.0\nGenerator: edgec {VERSION}\nRoot-Is-Purelib: false\nTag: {_TAG}\n".encode()
    )
    record = [f"{path},sha256={_record_digest(content)},{len(content)}\n" for path, content in files.items()]
    files[f"{folder}/RECORD"] = "".join([*record, f"{folder}/RECORD,,\n"]).encode()
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for path, data in files.items():
            member = zipfile.ZipInfo(path)
            member.external_attr = 0o100644 << 16
            archive.writestr(member, data, zipfile.ZIP_DEFLATED, 1)
    return {f"{stem}-{version}-{_TAG}.whl": content.getvalue()}


def _record_digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")


def _described(binary: Binary) -> dict[str, object]:
    target = load_target(binary.target)
    return {
        "name": binary.name,
        "target": binary.target,
        "part": target.tables["part"],
        "in_order": target.in_order,
        "features": {feature: capability_bits(feature) for feature in sorted(binary.features)},
        "entries": [entry_fields(entry) | {"layers": []} for entry in binary.entries],
    }
