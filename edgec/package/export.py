"""Gathers a library's files, and puts them in the output folder without harming what else is there."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from edgec.errors import UsageError
from edgec.ir.binary import Binary
from edgec.package.archive import write_archive
from edgec.package.build_systems import write_cmake_package, write_pkg_config
from edgec.package.contract import Member
from edgec.package.header import write_header
from edgec.package.manifest import FORMAT, digest, listed_files, write_manifest
from edgec.package.signature import MARK
from edgec.package.transaction import Transaction

_CURES = {
    errno.ENOSPC: "Free some space, or choose another folder.",
    errno.EDQUOT: "Free some space, or choose another folder.",
    errno.EFBIG: "Raise the limit on file size, or choose another folder.",
}


def library_files(binary: Binary, members: Sequence[Member], extras: Mapping[str, bytes]) -> dict[str, bytes]:
    """By path in the output folder."""
    name = binary.name
    files = {
        f"lib{name}.a": write_archive(members),
        f"{name}.h": write_header(binary).encode(),
        f"{name}Config.cmake": write_cmake_package(binary).encode(),
        f"{name}.pc": write_pkg_config(binary).encode(),
        **extras,
    }
    return {**files, f"{name}.json": write_manifest(binary, members, files).encode()}


def check_folder(folder: Path) -> None:
    """Refuses, before a long compile, a folder that can be seen not to work."""
    existing = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not os.path.isdir(existing):
        raise UsageError(f"cannot write to {folder}: {existing} is not a folder. Choose another folder.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise UsageError(f"cannot write to {folder}: it is read-only. Make it writable, or choose another folder.")


def write_library(folder: Path, name: str, files: Mapping[str, bytes]) -> None:
    """Also removes the files of the last build of this name that this one lacks, unless they were edited."""
    check_folder(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        transaction = Transaction(folder, name)
        with transaction.exclusive():
            manifest = folder / f"{name}.json"
            earlier = listed_files(manifest.read_bytes()) if manifest.is_file() else {}
            for path in files:
                _check_replaceable(folder, path, name, is_listed=path in earlier)
            stale = [path for path in earlier if path not in files and _is_unedited(folder, path, earlier[path])]
            transaction.replace(files, stale)
    except OSError as error:
        cure = _CURES.get(error.errno or 0, "Make it writable, or choose another folder.")
        raise UsageError(f"cannot write to {folder}: {error.strerror}. {cure}") from None


def _check_replaceable(folder: Path, path: str, name: str, is_listed: bool) -> None:
    file, cure = folder / path, "Move it, or choose another name or folder."
    if file.parent != folder and (file.parent.is_symlink() or file.parent.is_file()):
        raise UsageError(f"{file.parent} is in the way of a folder that this build writes. {cure}")
    if not file.exists():
        return
    if not file.is_file():
        raise UsageError(f"{file} is in the way of a file that this build writes. {cure}")
    if not is_listed and not _looks_generated(file, name):
        raise UsageError(f"{file} was not written by edgec, and this build would replace it. {cure}")


def _looks_generated(file: Path, name: str) -> bool:
    """For a file whose manifest is gone. An archive has no room for a mark, but starts with its symbols."""
    with file.open("rb") as stream:
        start = stream.read(1 << 20 if file.suffix == ".a" else 512)
    if file.suffix == ".whl" and start.startswith(b"PK") and f"{name}/__init__.py".encode() in start:
        return True  # its name holds a digest of this very build
    if file.suffix == ".so" and MARK.encode() in file.read_bytes()[-4096:]:
        return True
    if file.suffix == ".a" and re.search(rf"{name}_(\w+_)?run\0".encode(), start):
        return True
    return not start or MARK.encode() in start or FORMAT.encode() in start


def _is_unedited(folder: Path, path: str, expected: str) -> bool:
    """Also false for a path that leads out of the folder, since anyone may have written the manifest."""
    file = folder / path
    return (
        os.path.isfile(file)
        and str(file.resolve()) == f"{folder.resolve()}/{path}"
        and digest(file.read_bytes()) == expected
    )
