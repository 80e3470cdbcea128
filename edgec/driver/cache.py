"""Remembers the results of builds on disk. Whatever goes wrong here is a miss, never an error."""

from __future__ import annotations

import hashlib
import io
import json
import os
import sys
import zipfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from edgec.devices.programs import cache_folder
from edgec.package.transaction import replace_file
from edgec.resources import data_folder

LIMIT_BYTES = 1 << 30  # beyond this, the entries that were used least recently go
_DEPENDENCIES = ("islpy", "llvmlite", "numpy", "onnx", "tflite", "unicorn")
Files = dict[str, bytes]


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@cache
def _compiler_digest() -> str:
    """Covers edgec's own source, so that an edited compiler never finds what it built before."""
    package = Path(__file__).resolve().parents[1]
    sources = (path for path in package.rglob("*") if path.suffix in (".py", ".css", ".ll"))
    files = [*sorted(sources), *sorted(data_folder("targets").iterdir())]
    versions = [sys.version, *map(metadata.version, _DEPENDENCIES)]
    return _digest([*versions, *((path.name, file_digest(path)) for path in files if path.is_file())])


def _digest(facts: Iterable[object]) -> str:
    return hashlib.sha256(json.dumps(list(facts)).encode()).hexdigest()


class BuildCache:
    """The parts of one build. `describe` gives, as JSON values, all that they depend on; or None, to keep nothing."""

    def __init__(self, describe: Callable[[], list[object] | None]) -> None:
        self._describe = describe
        self._key = self._current_key()

    def _current_key(self) -> str | None:
        try:
            facts = self._describe()
            return None if facts is None else _digest([_compiler_digest(), *facts])
        except (OSError, metadata.PackageNotFoundError):
            return None

    def remember(self, part: str, make: Callable[[], Files]) -> Files:
        if self._key is None:
            return make()
        path = cache_folder() / "builds" / f"{self._key}.{part}"
        if (files := _read(path)) is not None:
            return files
        files = make()
        if self._current_key() == self._key:  # a source that was saved during the build would poison the entry
            with suppress(OSError):
                _write(path, files)
                _trim(path.parent)
        return files


def _seal(path: Path, content: bytes | memoryview) -> bytes:
    """The first bytes of an entry, which vouch for the others."""
    digest = hashlib.sha256(path.name.encode())
    digest.update(memoryview(content)[32:])
    return digest.digest()


def _read(path: Path) -> Files | None:
    try:
        content = path.read_bytes()
    except OSError:
        return None
    if content[:32] != _seal(path, content):
        return None
    with suppress(OSError):
        os.utime(path)
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def _write(path: Path, files: Mapping[str, bytes]) -> None:
    buffer = io.BytesIO()
    buffer.seek(32)
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    buffer.getbuffer()[:32] = _seal(path, buffer.getbuffer())
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    replace_file(path, buffer.getvalue())


def _trim(folder: Path) -> None:
    total = 0
    for status, path in sorted(((path.stat(), path) for path in folder.iterdir()), key=lambda e: -e[0].st_mtime):
        total += status.st_size
        if total > LIMIT_BYTES:
            path.unlink(missing_ok=True)
