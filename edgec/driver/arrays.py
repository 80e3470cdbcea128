"""Reads a run's inputs from NumPy's files, and writes its outputs to one."""

from __future__ import annotations

import difflib
import io
import math
import os
import tokenize
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgec.errors import UsageError
from edgec.ir.binary import Port
from edgec.ops.shapes import MAX_TENSOR_BYTES
from edgec.package.export import check_folder
from edgec.package.signature import is_quantized, shape_text
from edgec.package.transaction import replace_file

_DAMAGED = (ValueError, EOFError, TypeError, OverflowError, MemoryError, SyntaxError, tokenize.TokenError)
_DAMAGED_ZIP = (zipfile.BadZipFile, zlib.error, RuntimeError)


@dataclass(frozen=True)
class GivenArray:
    file: str
    array: NDArray[Any]
    name: str | None = None  # of the input that it is for
    loosely_named: bool = False  # the names in an .npz file count only if they are the inputs'

    @staticmethod
    def of(given: ArrayLike | GivenArray) -> GivenArray:
        return given if isinstance(given, GivenArray) else GivenArray("the array", np.asarray(given))


def read_inputs(words: Sequence[str]) -> list[GivenArray]:
    given = []
    for word in words:
        name, _, file = ("", "", word) if os.path.exists(word) else word.rpartition("=")
        for key, array in read_arrays(file).items():
            given.append(GivenArray(file, array, key or name or None, loosely_named=bool(key)))
    return given


def read_arrays(file: str) -> dict[str, NDArray[Any]]:
    """The one array of an .npy file has the name ""."""
    try:
        loaded = np.load(os.path.expanduser(file), mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"": loaded}
        with loaded:
            if any(member.file_size > MAX_TENSOR_BYTES + (1 << 16) for member in loaded.zip.infolist()):
                raise UsageError(f"{file} holds an array above the limit of {MAX_TENSOR_BYTES:,} bytes.")
            return {key: np.asarray(loaded[key]) for key in loaded.files}
    except OSError as error:
        raise UsageError(
            f"cannot read {file}: {error.strerror or 'it is not a regular file'}. Check the path."
        ) from None
    except (*_DAMAGED, *_DAMAGED_ZIP):
        raise UsageError(f"{file} is not a whole NumPy array of numbers. Write it with numpy.save.") from None


def match_inputs(ports: Sequence[Port], given: Sequence[GivenArray]) -> list[NDArray[Any]]:
    """An array for each port: by name where it has one, and otherwise in order."""
    names = [port.name for port in ports]
    if len(given) != len(ports):
        wanted = "; ".join(f"{port.name!r}, {port.dtype} {shape_text(port.shape)}" for port in ports)
        raise UsageError(
            f"give --input one array for each input ({wanted or 'there is none'}); {len(given)} were given."
        )
    named: dict[int, GivenArray] = {}
    unnamed = []
    for each in given:
        if each.name in names:
            if named.setdefault(names.index(each.name), each) is not each:
                raise UsageError(f"{each.file}: the input {each.name!r} is given twice. Give it once.")
        elif each.name is None or (each.loosely_named and (len(ports) == 1 or each.name.startswith("arr_"))):
            unnamed.append(each)
        else:
            close = difflib.get_close_matches(each.name, names, n=1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise UsageError(f"{each.file}: no input is named {each.name!r}.{hint} The inputs are {names}.")
    return [_fitted(port, named.get(index) or unnamed.pop(0)) for index, port in enumerate(ports)]


def _fitted(port: Port, given: GivenArray) -> NDArray[Any]:
    array = given.array
    if port.by_value:
        return array
    if len(port.shape) == array.ndim:  # the entry checks the sizes that the run chooses
        sizes = zip(port.shape, array.shape, strict=True)
        port = replace(port, shape=tuple(own if isinstance(own, int) else given for own, given in sizes))
    if array.dtype.name == port.dtype and array.shape == port.shape:
        return np.array(array, port.dtype)  # in native byte order
    if array.shape != port.shape:
        cure = shape_cure(array.shape, port.shape)
    elif is_quantized(port) and array.dtype.kind == "f":
        cure = f"Quantise it: round(x / {port.scale:.9g}) + {port.zero_point}, clipped, as {port.dtype}"
    else:
        cure = f"Convert it with astype({port.dtype!r})"
    raise UsageError(
        f"{given.file} holds {array.dtype} {shape_text(array.shape)}, but the input {port.name!r} is "
        f"{port.dtype} {shape_text(port.shape)}. {cure}."
    )


def shape_cure(given: tuple[int, ...], wanted: tuple[int, ...]) -> str:
    """A reshape is advised only where the same elements in another order are not the likelier mistake."""
    if math.prod(given) != math.prod(wanted):
        return "Save an array of that shape"
    have, want = ([size for size in shape if size > 1] for shape in (given, wanted))
    if have == want or sorted(have) != sorted(want):
        return f"Reshape it to {wanted}"
    free = [axis for axis, size in enumerate(given) if size > 1]
    ones = [axis for axis, size in enumerate(given) if size == 1]
    order = []
    for size in wanted:
        if pool := [axis for axis in (ones if size == 1 else free) if given[axis] == size and axis not in order]:
            order.append(pool[0])
    order += [axis for axis in ones if axis not in order]
    then = "" if len(given) == len(wanted) else f".reshape{wanted}"
    return f"Its axes are in another order, as between NHWC and NCHW: use array.transpose{tuple(order)}{then}"


def check_output(path: Path, given: Sequence[GivenArray]) -> None:
    """Refuses, before a long compile, a place that cannot be written or holds another file, such as the model."""
    if not path.exists():
        check_folder(path.parent)
    elif path.is_file() and path.suffix.lower() != ".npz" and path.stat().st_size and not _holds_arrays(path):
        raise UsageError(f"{path} is not an .npz file, and the outputs would replace it. Choose another name.")
    elif any(path.samefile(os.path.expanduser(each.file)) for each in given):
        raise UsageError(f"{path} holds the inputs, and the outputs would replace it. Choose another name.")


def _holds_arrays(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return all(name.endswith(".npy") for name in archive.namelist())
    except (*_DAMAGED, *_DAMAGED_ZIP):
        return False


def write_outputs(path: Path, ports: Sequence[Port], arrays: Sequence[NDArray[Any]]) -> list[str]:
    """Replaces the file whole, and returns the arrays' keys: the outputs' names, made distinct and safe to unzip."""
    keys: list[str] = []
    for port in ports:
        key = "".join(c if c.isprintable() and c not in "/\\" else "_" for c in port.name)[:200] or "output"
        while key in keys:
            key += f"_{len(keys)}"
        keys.append(key)
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for key, array in zip(keys, arrays, strict=True):
            with archive.open(zipfile.ZipInfo(f"{key}.npy"), "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, array)
    try:
        replace_file(path, content.getvalue())
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}. Choose another place.") from None
    return keys
