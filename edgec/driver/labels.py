"""Reads the right class of each sample."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from edgec.driver.arrays import read_arrays
from edgec.errors import UsageError
from edgec.text_files import decode_text

_FORM = "Give a class's number on each line, in the samples' order or after a picture's name."


def read_labels(path: Path, names: Sequence[str]) -> list[int]:
    if path.suffix.lower() == ".npy":
        array = read_arrays(str(path))[""].squeeze()
        labels = list(map(int, array.argmax(axis=1) if array.ndim == 2 else array.reshape(-1)))
    else:
        labels = _from_text(path, names)
    if len(labels) != len(names):
        raise UsageError(f"{path} has {len(labels)} labels for {len(names)} samples. {_FORM}")
    return labels


def _from_text(path: Path, names: Sequence[str]) -> list[int]:
    rows = []
    for number, line in enumerate(decode_text(path.read_bytes()).split("\n"), start=1):
        if found := re.fullmatch(r"""\s*(?:["']?(.*?)["']?\s*[\s,;]\s*)?["']?([0-9]{1,9})["']?[\s,;]*""", line):
            rows.append(((found[1] or "").replace("\\", "/"), int(found[2])))
        elif line.strip(" \t,;") and number > 1:  # the first may be a heading
            raise UsageError(f"line {number} of {path} is {line[:60]!r}. {_FORM}")
    if not any(name for name, _ in rows):
        return [label for _, label in rows]
    given = {key: label for name, label in rows for key in (PurePosixPath(name).name, name)}
    keys = [next((k for k in (n, PurePosixPath(n).name, PurePosixPath(n).stem) if k in given), None) for n in names]
    if None in keys:
        raise UsageError(f"{path} has no label for {names[keys.index(None)]}. {_FORM}")
    return [given[key] for key in keys if key]
