"""Replaces a set of files in a folder so that, even after `kill -9`, they are all old or all new.

A rename replaces one file only, and the folder itself cannot be swapped, since it may hold anything else. So for a
moment every file becomes a link through one further link, and a single rename turns them all:

    libNAME.a -> .NAME.edgec/current/libNAME.a        current -> old, and then current -> new
    NAME.h    -> .NAME.edgec/current/NAME.h

Then the real files are moved over their links. The next build does that for one that was killed.
"""

from __future__ import annotations

import errno
import fcntl
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

_NO_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL)


class Transaction:
    """Paths are relative to the folder."""

    def __init__(self, folder: Path, name: str) -> None:
        self.folder = folder
        self.stage = folder / f".{name}.edgec"

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Keeps other builds out, and leaves only plain files behind, on entry and on exit."""
        descriptor = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            with suppress(OSError):  # some network file systems cannot lock a folder
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            self._settle()
            try:
                yield
            finally:
                self._settle()
        finally:
            os.close(descriptor)

    def replace(self, files: Mapping[str, bytes], stale: Iterable[str]) -> None:
        """Writes `files` and removes `stale`. Call it inside `exclusive`."""
        paths = [*files, *stale]
        self.stage.mkdir()
        for path, content in files.items():
            with _with_parent(self.stage / "new" / path).open("wb") as stream:
                stream.write(content)
                stream.flush()
                os.fsync(stream.fileno())
        try:
            os.symlink("old", self.stage / "next")
        except OSError as error:
            if error.errno not in _NO_LINKS:
                raise
            self._replace_without_links(files, paths)
            return
        os.symlink("new", self.stage / "last")
        for path in paths:
            self._keep_old(path)
            os.symlink(self._link_text(path), _with_parent(self.stage / "links" / path))
        (self.stage / "paths").write_text("\0".join(paths), encoding="utf-8")
        os.replace(self.stage / "next", self.stage / "current")
        for path in paths:
            os.replace(self.stage / "links" / path, _with_parent(self.folder / path))
        os.replace(self.stage / "last", self.stage / "current")

    def _link_text(self, path: str) -> str:
        return "../" * path.count("/") + f"{self.stage.name}/current/{path}"

    def _keep_old(self, path: str) -> None:
        if (self.folder / path).exists():
            old, kept = (self.folder / path).resolve(), _with_parent(self.stage / "old" / path)
            try:
                os.link(old, kept)
            except OSError:
                shutil.copy2(old, kept)

    def _replace_without_links(self, files: Mapping[str, bytes], paths: list[str]) -> None:
        """On FAT and the like, a killed build may leave files missing, but never old ones beside new ones."""
        for path in paths:
            self._remove(path)
        for path in files:
            os.replace(self.stage / "new" / path, _with_parent(self.folder / path))

    def _remove(self, path: str) -> None:
        (self.folder / path).unlink(missing_ok=True)
        for parent in Path(path).parents[:-1]:
            with suppress(OSError):  # it holds other files
                (self.folder / parent).rmdir()

    def _settle(self) -> None:
        if (self.stage / "current").is_symlink():
            for path in (self.stage / "paths").read_text(encoding="utf-8").split("\0"):
                link, real = self.folder / path, self.stage / "current" / path
                if link.is_symlink() and os.readlink(link) == self._link_text(path):
                    if real.exists():
                        os.replace(real, link)
                    else:
                        self._remove(path)
            (self.stage / "current").unlink()
        if self.stage.exists():
            shutil.rmtree(self.stage)


def replace_file(path: Path, content: bytes) -> None:
    """Replaces one file whole or not at all, and follows a link to it."""
    if path.exists() and not path.is_file():  # such as /dev/null, which a rename would destroy
        path.write_bytes(content)
        return
    real = _with_parent(Path(os.path.realpath(path)))
    draft = real.with_name(f".edgec-{os.urandom(8).hex()}")
    try:
        draft.write_bytes(content)
        os.replace(draft, real)
    finally:
        draft.unlink(missing_ok=True)


def _with_parent(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
