"""What lies between a picture and a model's input. Calibration and `--frame` share it."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from edgec.errors import UsageError

FITS = ("stretch", "crop", "letterbox")
FORMATS = ("rgb", "bgr", "gray", "nv12", "i420", "yuyv")
COLORSPACES = ("jpeg", "bt601", "bt709")
ORDERS = ("rgb", "bgr")
LETTERBOX_GREY = 114  # what YOLO detectors are trained with
LUMA = (0.299, 0.587, 0.114)


class Frame(NamedTuple):
    """What a camera delivers."""

    format: str
    width: int
    height: int
    colorspace: str = "jpeg"

    @staticmethod
    def parse(text: str) -> Frame:
        found = re.fullmatch(
            r"(\w+):([0-9]{1,5})[x,*\N{MULTIPLICATION SIGN}]([0-9]{1,5})(?::(\w+))?", str(text).lower()
        )
        if not found or found[1] not in FORMATS or (found[4] or "jpeg") not in COLORSPACES:
            raise UsageError(
                f"cannot read the frame {text!r}. Write FORMAT:WIDTHxHEIGHT, such as nv12:1280x720, with one of "
                f"{', '.join(FORMATS)}; and perhaps then :{' or :'.join(COLORSPACES[1:])}."
            )
        frame = Frame(found[1], int(found[2]), int(found[3]), found[4] or "jpeg")
        halved = {"nv12": frame[1:3], "i420": frame[1:3], "yuyv": frame[1:2]}.get(frame.format, ())
        if not 0 < min(frame[1:3]) <= max(frame[1:3]) <= 16384 or any(size % 2 for size in halved):
            raise UsageError(f"a frame of {frame.format} needs {'even ' * bool(halved)}sizes up to 16384, not {text}.")
        return frame

    @property
    def shape(self) -> tuple[int, ...]:
        """As OpenCV and Picamera2 have it."""
        if self.format in ("nv12", "i420"):
            return self.height * 3 // 2, self.width
        return self.height, self.width, *{"gray": (), "yuyv": (2,)}.get(self.format, (3,))

    def __str__(self) -> str:
        return f"{self.format}:{self.width}x{self.height}:{self.colorspace}".removesuffix(":jpeg")


class Layout(NamedTuple):
    """How an input holds one picture."""

    height: int
    width: int
    channels: int
    channels_first: bool

    @staticmethod
    def of(shape: Sequence[int]) -> Layout | None:
        sizes = tuple(shape[1:] if len(shape) == 4 and shape[0] == 1 else shape)
        if len(sizes) == 3 and sizes[2] in (1, 3) and sizes[0] != 3:
            return Layout(sizes[0], sizes[1], sizes[2], False)
        if len(sizes) == 3 and sizes[0] in (1, 3):
            return Layout(sizes[1], sizes[2], sizes[0], True)
        return None


class Span(NamedTuple):
    """Along one axis: the model's pixels from `start` to `stop` show the picture, at `offset + scale * position`."""

    start: int
    stop: int
    scale: Fraction
    offset: Fraction


@dataclass(frozen=True)
class Preprocessing:
    """`mean` and `std` are in the order red, green, blue, on the scale of 0 to 255."""

    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    order: str = "rgb"
    fit: str = "stretch"

    def __post_init__(self) -> None:
        for name, choices in (("order", ORDERS), ("fit", FITS)):
            if getattr(self, name) not in choices:
                raise UsageError(f"{name} must be one of {', '.join(choices)}, not {getattr(self, name)!r}.")
        for name, least in (("mean", -math.inf), ("std", 0)):
            if (given := getattr(self, name)) is not None:
                object.__setattr__(self, name, _numbers(name, given, least))
        if self.mean and self.std and max(self.std) < 1 and max(self.mean) > 0 and max(self.mean) < 1:
            mean, std = (",".join(f"{255 * each:.6g}" for each in numbers) for numbers in (self.mean, self.std))
            raise UsageError(f"mean and std are on the scale of 0 to 255, not 0 to 1. Give --mean {mean} --std {std}.")

    def affine(
        self, channels: int, dtype: str, scale: float | None, zero_point: int
    ) -> tuple[list[float], list[float]]:
        """A gain and a bias for each of the input's channels, from a pixel to what is stored, before rounding."""
        if self.mean is None and self.std is None and dtype in ("uint8", "int8"):  # pixels fill the type's range
            return [1.0] * channels, [-128.0 * (dtype == "int8")] * channels
        mean, std = (self._by_channel(each, channels) for each in (self.mean or [0], self.std or [1]))
        gains = [1 / (each * (scale or 1)) for each in std]
        return gains, [zero_point - centre * gain for centre, gain in zip(mean, gains, strict=True)]

    def _by_channel(self, numbers: Sequence[float], channels: int) -> list[float]:
        if len(set(numbers)) == 1:
            return [numbers[0]] * channels
        if channels == 1:
            raise UsageError("the model takes grey pictures. Give one number each for mean and std.")
        return list(numbers[:: -1 if self.order == "bgr" else 1])

    def spans(self, height: int, width: int, layout: Layout) -> tuple[Span, Span]:
        """Down and across, for a picture of this size. It is centred."""
        pairs = ((height, layout.height), (width, layout.width))
        shared = (min if self.fit == "crop" else max)(Fraction(size, room) for size, room in pairs)
        spans = []
        for size, room in pairs:
            shown = max(1, round(size / shared)) if self.fit == "letterbox" else room
            start, scale = (room - shown) // 2, shared if self.fit == "crop" else Fraction(size, shown)
            spans.append(Span(start, start + shown, scale, (size - scale * shown) / 2 - scale * start))
        return spans[0], spans[1]


def _numbers(name: str, given: Sequence[float] | float, least: float) -> tuple[float, ...]:
    try:
        numbers = (float(given),) if isinstance(given, int | float) else tuple(map(float, given))
    except (TypeError, ValueError):
        numbers = ()
    if len(numbers) not in (1, 3) or not all(least < each < math.inf for each in numbers):
        raise UsageError(f"{name} must be one number or three{', above 0' * (least == 0)}, not {given!r}.")
    return numbers
