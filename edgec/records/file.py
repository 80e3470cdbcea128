"""Reads, appends to and rewrites a JSON Lines file of records, while other processes do the same."""

from __future__ import annotations

import codecs
import fcntl
import json
import os
import re
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from edgec.errors import UsageError
from edgec.records.record import RECORD_VERSION, VERSION_FIELD, Record, record_from_json

MAX_FILE_BYTES = 1 << 30
MAX_LINE_CHARACTERS = 16 << 20
MAX_NESTING = 32

_OPENING = f'{{"{VERSION_FIELD}":'
_STARTS = re.compile(rf'(?=\{{\s*"{VERSION_FIELD}"\s*:)')
_UTF16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


@dataclass
class Contents:
    """A file's distinct records, in order."""

    records: list[Record] = field(default_factory=list)
    newer_lines: list[str] = field(default_factory=list)  # in a later version of the format; a rewrite keeps them
    damaged_lines: list[int] = field(default_factory=list)


def parse(data: bytes, name: str) -> Contents:
    # Records are written in ASCII, so dropping NULs and byte order marks reads UTF-16 too, even after `cat`.
    for noise in (b"\0", codecs.BOM_UTF8, *_UTF16):
        data = data.replace(noise, b"")
    contents, seen, foreign = Contents(), set(), False
    for number, raw in enumerate(data.splitlines(), start=1):
        line = raw.decode(errors="replace").strip()
        for value in _objects(line) if line else ():
            version = value.get(VERSION_FIELD) if value else None
            if type(version) is int and version > RECORD_VERSION:
                contents.newer_lines.append(json.dumps(value, separators=(",", ":")))
            elif value and version == RECORD_VERSION and (record := record_from_json(value)):
                if record.identity not in seen:
                    seen.add(record.identity)
                    contents.records.append(record)
            elif contents.damaged_lines[-1:] != [number]:
                contents.damaged_lines.append(number)
                foreign = foreign or not (_STARTS.match(line) or _OPENING.startswith(line))
    if foreign and not contents.records and not contents.newer_lines:
        if data.startswith(b"version https://git-lfs"):
            raise UsageError(f"{name} is a Git LFS pointer, not the tuning records. Fetch them with `git lfs pull`.")
        raise UsageError(f"{name} is not a file of tuning records. Give a file that `edgec tune` wrote, or a new name.")
    return contents


def _objects(line: str) -> list[dict[str, Any] | None]:
    """The line's JSON objects, with None for a damaged part. Joining files can put several on one line."""
    if whole := _object(line):
        return [whole]
    return [_object(part) for part in _STARTS.split(line) if part]


def _object(text: str) -> dict[str, Any] | None:
    try:
        value = json.loads(text) if len(text) <= MAX_LINE_CHARACTERS else None
    except (ValueError, RecursionError):
        return None
    if not isinstance(value, dict):
        return None
    level: list[Any] = [value]
    for _ in range(MAX_NESTING):
        inner = (item for outer in level for item in (outer.values() if isinstance(outer, dict) else outer))
        if not (level := [item for item in inner if isinstance(item, dict | list)]):
            return value
    return None


def read(path: Path) -> Contents:
    try:
        with path.open("rb") as file:
            return _read(file, path)
    except FileNotFoundError:
        raise UsageError(f"{path} does not exist. `edgec tune SOURCE --records {path}` makes it.") from None
    except OSError as error:
        raise UsageError(f"cannot read the records in {path}: {error.strerror}. Give a readable file.") from None


def _read(file: BinaryIO, path: Path) -> Contents:
    data = bytearray()
    too_large = os.fstat(file.fileno()).st_size > MAX_FILE_BYTES
    while not too_large and (chunk := file.read(1 << 22)):
        data += chunk
        too_large = len(data) > MAX_FILE_BYTES
    if too_large:
        raise UsageError(
            f"{path} is over {MAX_FILE_BYTES >> 20} MiB, the limit for tuning records. "
            "Cut it into parts with `split -C`, and run `edgec records prune` on each."
        )
    return parse(bytes(data), str(path))


def append(path: Path, records: Iterable[Record]) -> None:
    """Creates the file if need be. The records are on the disk when this returns."""
    text = "".join(record.line + "\n" for record in records)
    with _locked(path) as file:
        encoding = _UTF16.get(file.read(2), "ascii")
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - 2))
        if text and size and not file.read().endswith("\n".encode(encoding)):
            text = "\n" + text
        file.write(text.encode(encoding))
        file.flush()
        os.fsync(file.fileno())


def rewrite(path: Path, change: Callable[[Contents], Contents]) -> Contents:
    """Replaces the file whole or not at all, losing nothing that a running tuner appends."""
    with _locked(path) as file:
        contents = change(_read(file, path))
        lines = [*(record.line for record in contents.records), *dict.fromkeys(contents.newer_lines)]
        real = path.resolve()
        descriptor, temporary = tempfile.mkstemp(dir=real.parent, prefix=f".{real.name}.")
        try:
            with open(descriptor, "w", encoding="ascii", newline="\n") as new:
                new.writelines(line + "\n" for line in lines)
                new.flush()
                os.fchmod(descriptor, stat.S_IMODE(os.fstat(file.fileno()).st_mode))
                os.fsync(descriptor)
            os.replace(temporary, real)
        finally:
            Path(temporary).unlink(missing_ok=True)
        return contents


@contextmanager
def _locked(path: Path) -> Iterator[BinaryIO]:
    try:
        if path.exists() and not path.is_file():
            raise UsageError(f"cannot write records to {path}: it is not a regular file. Give the name of a file.")
        path.parent.mkdir(parents=True, exist_ok=True)
        while True:
            with path.open("a+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                # A rewrite may have replaced the file while this process waited for the lock.
                if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    file.seek(0)
                    yield file
                    return
    except OSError as error:
        raise UsageError(
            f"cannot write records to {path}: {error.strerror}. Give a file in a writable folder that has room."
        ) from None
