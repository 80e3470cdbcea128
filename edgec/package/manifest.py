"""`NAME.json`: the header's facts for tools, and a digest of every other file of the build."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass, replace
from typing import Any

from edgec.ir.binary import Binary, Entry, FrameView, Layer, Port
from edgec.ir.sizes import Size, SizeVariable, Symbolic, parse
from edgec.package.contract import Member
from edgec.version import VERSION

FORMAT = "edgec-library"
FORMAT_VERSION = 1
SIZED_VERSION = 2  # of a library that takes numbers or strides: sizes may be text, and ports have more fields
_SIZED_FIELDS = ("strides", "by_value", "size", "requirements", "length_of", "holds", "grows")


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def write_manifest(binary: Binary, members: Sequence[Member], files: Mapping[str, bytes]) -> str:
    manifest = {
        "format": FORMAT,
        "version": SIZED_VERSION if any(map(_is_sized, binary.entries)) else FORMAT_VERSION,
        "edgec": VERSION,
        "name": binary.name,
        "target": binary.target,
        "features": sorted(binary.features),
        "code_bytes": sum(member.code_bytes for member in members),
        "constant_bytes": sum(member.constant_bytes for member in members),
        **({"gpu": {"host": binary.gpu.host, "constant_bytes": len(binary.gpu.constants)}} if binary.gpu else {}),
        "entries": list(map(entry_fields, binary.entries)),
        "files": {path: digest(files[path]) for path in sorted(files)},
    }
    return json.dumps(manifest, indent=2) + "\n"


def _is_sized(entry: Entry) -> bool:
    return entry.grows or any(port.by_value or port.strides or port.length_of or port.holds for port in entry.ports)


def entry_fields(entry: Entry) -> dict[str, Any]:
    left_out = () if _is_sized(entry) else _SIZED_FIELDS

    def plain(value: Any) -> Any:
        if isinstance(value, Port) and value.size:
            return plain(replace(value, size=None)) | {"size": [value.size.least, value.size.largest]}
        if isinstance(value, Symbolic):
            return str(value)
        if is_dataclass(value):
            return {name: plain(each) for name, each in vars(value).items() if name not in left_out}
        return list(map(plain, value)) if isinstance(value, tuple) else value

    return dict(plain(entry))


def read_entry(fields: Mapping[str, Any]) -> Entry:
    """The inverse of `entry_fields`, after a trip through JSON."""
    known = {port["name"]: SizeVariable(port["name"], *port["size"]) for port in fields["ports"] if port.get("size")}

    def sizes(texts: Sequence[str | int] | None) -> tuple[Size, ...]:
        return tuple(parse(text, known.values()) for text in texts or ())

    def port(own: Mapping[str, Any]) -> Port:
        size = known[own["name"]] if own.get("size") else None
        own = {**own, "frame": own.get("frame") and FrameView(**own["frame"])}
        own = {**own, "length_of": tuple(own.get("length_of") or ()) or None}
        return Port(**{**own, "shape": sizes(own["shape"]), "strides": sizes(own.get("strides")) or None, "size": size})

    def layer(own: Mapping[str, Any]) -> Layer:
        return Layer(**{**own, "operators": tuple(own["operators"]), "macs": parse(own["macs"], known.values())})

    parts = {"ports": tuple(map(port, fields["ports"])), "layers": tuple(map(layer, fields["layers"]))}
    return Entry(**{**fields, **parts, "requirements": sizes(fields.get("requirements"))})


def listed_files(content: bytes) -> dict[str, str]:
    """The files and digests that a manifest lists; none if it is damaged or is some other file."""
    try:
        manifest = json.loads(content)
        return dict(manifest["files"]) if manifest["format"] == FORMAT else {}
    except (ValueError, KeyError, TypeError, RecursionError):
        return {}
