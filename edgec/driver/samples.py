"""Reads the DATA of `quantize` and `compare`: a folder of pictures, or arrays whose first axis counts the samples."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from edgec.driver.arrays import read_arrays, shape_cure
from edgec.driver.options import Progress
from edgec.driver.sources import Shapes
from edgec.errors import UsageError
from edgec.images.preprocessing import Layout, Preprocessing
from edgec.runtimes.extras import import_extra
from edgec.runtimes.native import Socket

Array = NDArray[Any]


@dataclass(frozen=True)
class Samples(Sequence[list[Array]]):
    """Each is an array for each of a model's inputs, made when it is asked for."""

    names: Sequence[str]  # the files' paths within the folder, or else numbers
    shapes: dict[str, tuple[int, ...]]
    columns: Sequence[Callable[[int], Array]]

    def __len__(self) -> int:
        return len(self.names)

    @overload
    def __getitem__(self, index: int) -> list[Array]: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[list[Array]]: ...
    def __getitem__(self, index: int | slice) -> list[Array] | Sequence[list[Array]]:
        chosen = range(len(self))[index]
        return [self[each] for each in chosen] if isinstance(chosen, range) else [get(chosen) for get in self.columns]


def read_samples(
    path: Path, inputs: Sequence[Socket], shapes: Shapes, how: Preprocessing, progress: Progress
) -> Samples:
    """The samples hold real values, except where arrays are given in an input's own integer type."""
    if unknown := [name for name in shapes if all(name != each.name for each in inputs)]:
        raise UsageError(f"--shape names {unknown[0]!r}, but the inputs are {[each.name for each in inputs]}.")
    fixed = {name: tuple(size if isinstance(size, int) else None for size in shape) for name, shape in shapes.items()}
    inputs = [replace(each, shape=fixed.get(each.name, each.shape)) for each in inputs]  # the data settles a range
    if path.is_dir():
        return _pictures(path, inputs, how, progress)
    if path.suffix.lower() in (".jpg", ".jpeg", ".png"):
        raise UsageError(f"{path} is one picture. Give the folder that holds all of them.")
    arrays = read_arrays(str(path))
    names = [each.name for each in inputs]
    if set(names) <= set(arrays):
        ordered = [arrays[name] for name in names]
    elif len(arrays) == len(inputs) and (len(arrays) == 1 or all(key.startswith("arr_") for key in arrays)):
        ordered = list(arrays.values())
    else:
        raise UsageError(f"{path} must hold an array for each of the inputs {names}. Save them with numpy.savez.")
    ordered = [_stacked(path, array, each) for array, each in zip(ordered, inputs, strict=True)]
    if len(counts := {len(array) for array in ordered}) > 1 or 0 in counts:
        raise UsageError(f"{path} holds {[len(each) for each in ordered]} samples. Give each input as many, and some.")
    columns = [_column(path, array, each, how) for array, each in zip(ordered, inputs, strict=True)]
    found = {name: array.shape[1:] for name, array in zip(names, ordered, strict=True)}
    return Samples(list(map(str, range(len(ordered[0])))), found, columns)


def _spelt(shape: Sequence[int | str | None]) -> str:
    return "x".join("?" if size is None else str(size) for size in shape)


def _stacked(path: Path, array: Array, socket: Socket) -> Array:
    """As [sample, *the input's shape]."""
    wanted = socket.shape
    has_batch = bool(wanted) and wanted[0] in (1, None)
    for stack in (array, array[:, None]) if has_batch and array.ndim else (array,):
        pairs = zip(stack.shape[1:], wanted, strict=False)
        if stack.ndim == len(wanted) + 1 and all(size == (said or size) for size, said in pairs):
            return stack
    one = wanted[has_batch:]
    cure = "Save an array of that shape"
    if array.ndim and None not in one:
        cure = shape_cure(array.shape, (len(array), *(size or 1 for size in one)))
    elif array.ndim == 4 and {array.shape[1], array.shape[3]} & {one[0], one[-1]}:
        order = (0, 3, 1, 2) if one[0] == array.shape[3] else (0, 2, 3, 1)
        cure = f"Its axes are in another order, as between NHWC and NCHW: use array.transpose{order}"
    raise UsageError(
        f"{path} holds {_spelt(array.shape)}, but N samples of the input {socket.name!r} are "
        f"{_spelt(['N', *one])}. {cure}."
    )


def _column(path: Path, array: Array, socket: Socket, how: Preprocessing) -> Callable[[int], Array]:
    if array.dtype.kind not in "fiub":
        raise UsageError(f"{path} holds {array.dtype}. Save numbers.")
    takes_reals = socket.dtype.startswith("float") or socket.scale
    if array.dtype.kind == "f" and (bad := [i for i, each in enumerate(array) if not np.isfinite(each).all()]):
        raise UsageError(f"sample {bad[0]} of {path} holds NaN or infinity. Leave it out.")
    if how.mean or how.std:
        if not (layout := Layout.of(array.shape[1:])):
            raise UsageError(f"--mean and --std are for pictures, and {path} holds none. Leave them out.")
        if array.dtype.kind == "f" and array.max() <= 1:
            raise UsageError(f"{path} holds at most {array.max():g}, but --mean and --std expect 0 to 255. Scale it.")
        return lambda index: _normalised(array[index], layout, socket, how)
    if not takes_reals and not np.array_equal(array.astype(socket.dtype), array):
        raise UsageError(
            f"{path} holds {array.min():g} to {array.max():g} as {array.dtype}, which does not fit the input "
            f"{socket.name!r}. Save it as {socket.dtype}."
        )
    dtype = socket.dtype if not socket.scale or array.dtype == socket.dtype else np.float32
    return lambda index: np.array(array[index], dtype, order="C")


def _normalised(pixels: Array, layout: Layout, socket: Socket, how: Preprocessing) -> Array:
    """`pixels` are in the input's shape and order of channels."""
    raw = how.mean is None and how.std is None
    dtype = socket.dtype if raw or not socket.scale else "float32"
    terms = np.array(how.affine(layout.channels, dtype, None, 0), np.float32)
    gain, bias = terms[:, :, None, None] if layout.channels_first else terms
    result = pixels * gain + bias
    if not dtype.startswith("float"):
        result = np.rint(result).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.ascontiguousarray(result, dtype)


def _pictures(folder: Path, inputs: Sequence[Socket], how: Preprocessing, progress: Progress) -> Samples:
    import_extra("PIL", "onnx")
    from edgec.images.pictures import picture_files, picture_size, read_picture

    if len(inputs) != 1:
        raise UsageError(f"{folder} is a folder, but the model has {len(inputs)} inputs. Give an .npz file.")
    (socket,), files = inputs, picture_files(folder)
    shape = tuple(size or (1 if axis == 0 else 0) for axis, size in enumerate(socket.shape))
    if len(shape) == 4 and shape.count(0) == 2 and len(sizes := set(map(picture_size, files))) == 1:
        sides = iter(sizes.pop())
        shape = tuple(size or next(sides) for size in shape)
    if 0 in shape:
        example = _spelt([size or "N" for size in shape])
        raise UsageError(f"the input {socket.name!r} has no fixed size. Give one with --shape {socket.name}={example}.")
    if not (layout := Layout.of(shape)):
        raise UsageError(
            f"{folder} is a folder of pictures, but the input {socket.name!r} is {_spelt(shape)}, which is not one "
            "picture of 1 or 3 channels. Give a .npy file."
        )
    if socket.dtype.startswith("float") and how.mean is None and how.std is None:
        message = "the model gets pixels of 0 to 255. If it was trained on another range, give --mean and --std."
        warnings.warn(message, stacklevel=1)
    pictures: list[Array] = []
    for file in files:
        progress("Reading pictures", len(pictures), len(files))
        pictures.append(read_picture(file, layout, how).reshape(shape))
    names = [file.relative_to(folder).as_posix() for file in files]
    return Samples(names, {socket.name: shape}, [lambda index: _normalised(pictures[index], layout, socket, how)])
