"""`NAME.json`: the header's facts for tools, and a digest of every other file of the build."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from edgec.ir.binary import Binary, Entry, FrameView, Layer, Port
from edgec.package.contract import Member
from edgec.version import VERSION

FORMAT = "edgec-library"
FORMAT_VERSION = 1


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def write_manifest(binary: Binary, members: Sequence[Member], files: Mapping[str, bytes]) -> str:
    manifest = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "edgec": VERSION,
        "name": binary.name,
        "target": binary.target,
        "features": sorted(binary.features),
        "code_bytes": sum(member.code_bytes for member in members),
        "constant_bytes": sum(member.constant_bytes for member in members),
        "entries": [asdict(entry) for entry in binary.entries],
        "files": {path: digest(files[path]) for path in sorted(files)},
    }
    return json.dumps(manifest, indent=2) + "\n"


def read_entry(fields: Mapping[str, Any]) -> Entry:
    """The inverse of `asdict`, after a trip through JSON."""
    ports = tuple(Port(**{**port, "shape": tuple(port["shape"])}) for port in fields["ports"])
    ports = tuple(replace(p, frame=FrameView(**p.frame)) if isinstance(p.frame, dict) else p for p in ports)
    layers = tuple(Layer(**{**layer, "operators": tuple(layer["operators"])}) for layer in fields["layers"])
    return Entry(**{**fields, "ports": ports, "layers": layers})


def listed_files(content: bytes) -> dict[str, str]:
    """The files and digests that a manifest lists; none if it is damaged or is some other file."""
    try:
        manifest = json.loads(content)
        return dict(manifest["files"]) if manifest["format"] == FORMAT else {}
    except (ValueError, KeyError, TypeError, RecursionError):
        return {}
