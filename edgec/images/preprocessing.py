"""What lies between a picture and a model's input. Calibration and `--frame` share it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from edgec.errors import UsageError

FITS = ("stretch", "crop", "letterbox")
ORDERS = ("rgb", "bgr")
LETTERBOX_GREY = 114  # what YOLO detectors are trained with
LUMA = (0.299, 0.587, 0.114)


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
    scale: float
    offset: float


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
        shared = (min if self.fit == "crop" else max)(size / room for size, room in pairs)
        spans = []
        for size, room in pairs:
            shown = max(1, round(size / shared)) if self.fit == "letterbox" else room
            start, scale = (room - shown) // 2, shared if self.fit == "crop" else size / shown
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
