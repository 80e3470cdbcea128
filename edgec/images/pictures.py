"""Reads a folder of pictures as a model would see them."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from edgec.errors import UsageError
from edgec.images.preprocessing import LETTERBOX_GREY, Layout, Preprocessing

_SUFFIXES = {
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".bmp",
    ".gif",
    ".webp",
    ".tif",
    ".tiff",
    ".ppm",
    ".pgm",
    ".avif",
    ".heic",
}


def picture_files(folder: Path) -> list[Path]:
    """In order of name, with those of subfolders. Hidden files, which macOS leaves beside pictures, do not count."""
    files = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        files += [Path(parent, name) for name in names if name[0] != "." and Path(name).suffix.lower() in _SUFFIXES]
    if not files:
        raise UsageError(f"{folder} holds no pictures. Put JPEG or PNG files there, or give a .npy file.")
    return sorted(files)


@contextmanager
def _opened(file: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(file) as picture:
            yield ImageOps.exif_transpose(picture)  # a phone stores a picture on its side
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        reason = "it is in no known format" if isinstance(error, UnidentifiedImageError) else error
        raise UsageError(f"cannot read the picture {file}: {reason}. Remove it, or save it as JPEG or PNG.") from None


def picture_size(file: Path) -> tuple[int, int]:
    with _opened(file) as picture:
        return picture.height, picture.width


def read_picture(file: Path, layout: Layout, how: Preprocessing) -> NDArray[Any]:
    """Bytes, with the layout's sizes and order of axes."""
    with _opened(file) as picture:
        if picture.mode.startswith("I;16"):  # converting would clip it
            picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
        picture = picture.convert("RGBA" if picture.mode == "P" else picture.mode).convert(
            "RGB" if layout.channels == 3 else "L"
        )
    down, across = how.spans(picture.height, picture.width, layout)
    top, bottom, left, right = (
        float(span.offset + span.scale * end) for span in (down, across) for end in (span.start, span.stop)
    )
    size = across.stop - across.start, down.stop - down.start
    shown = np.asarray(picture.resize(size, Image.Resampling.BILINEAR, (left, top, right, bottom)))
    pixels = np.full((layout.height, layout.width, layout.channels), LETTERBOX_GREY, np.uint8)
    pixels[down.start : down.stop, across.start : across.stop] = np.atleast_3d(shown)[
        ..., :: -1 if how.order == "bgr" else 1
    ]
    return pixels.transpose(2, 0, 1) if layout.channels_first else pixels
