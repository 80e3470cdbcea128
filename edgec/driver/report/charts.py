"""The report's drawings, as inline SVG."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from edgec.driver.report.markup import Markup, tag
from edgec.plan.entry import Allocation
from edgec.records import Curve

_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 960, 84, 16, 26, 40
_COLORS = 6


class _Frame:
    """Axes from 0 to `x_limit` and from 0 to `y_limit`."""

    def __init__(self, x_limit: float, y_limit: float, height: int) -> None:
        self.x_limit, self.y_limit, self.height = x_limit or 1, y_limit or 1, height

    def x(self, value: float) -> float:
        return _LEFT + (_WIDTH - _LEFT - _RIGHT) * value / self.x_limit

    def y(self, value: float) -> float:
        return self.height - _BOTTOM - (self.height - _TOP - _BOTTOM) * value / self.y_limit

    def draw(self, marks: Sequence[Markup], x_title: str, y_title: str, y_label: Callable[[float], str]) -> Markup:
        """Step i of the horizontal axis spans from i to i + 1."""
        axes = [
            tag("text", y_title, x=4, y=13),
            tag("text", x_title, x=self.x(self.x_limit / 2), y=self.height - 4, text_anchor="middle"),
        ]
        for value in _ticks(self.y_limit, 5):
            axes.append(tag("line", x1=self.x(0), x2=self.x(self.x_limit), y1=self.y(value), y2=self.y(value)))
            axes.append(tag("text", y_label(value), x=_LEFT - 8, y=self.y(value) + 4, text_anchor="end"))
        for step in sorted({int(value) for value in _ticks(self.x_limit, 24) if value < self.x_limit}):
            axes.append(tag("text", step, x=self.x(step + 0.5), y=self.y(0) + 17, text_anchor="middle"))
        view = f"0 0 {_WIDTH} {self.height}"
        return tag("svg", *axes, *marks, viewBox=view, role="img", aria_label=f"{y_title} by {x_title}")


def _ticks(limit: float, most: int) -> Iterator[float]:
    power = 10 ** math.floor(math.log10(limit / most))
    step = next(power * factor for factor in (1, 2, 5, 10) if limit / (power * factor) <= most)
    return (step * count for count in range(int(limit / step) + 1))


def memory_plan(allocations: Sequence[Allocation], layers: int, workspace_bytes: int) -> Markup:
    frame = _Frame(layers, workspace_bytes, 340)
    boxes = []
    for number, part in enumerate(allocations):
        left, bottom = frame.x(part.first), frame.y(part.offset)
        top = min(frame.y(part.offset + part.nbytes), bottom - 4)  # the smallest must still show
        width, height = frame.x(part.last + 1) - left, bottom - top
        about = f"{part.name}\n{part.nbytes:,} bytes at {part.offset:,}, layers {part.first} to {part.last}"
        size = {"width": width, "height": height}
        boxes.append(tag("rect", tag("title", about), x=left, y=top, **size, class_=f"color{number % _COLORS}"))
        if height > 14 and width > 8 * len(label := f"{part.nbytes:,}"):
            boxes.append(tag("text", label, x=left + width / 2, y=top + height / 2 + 4, class_="inside"))
    return frame.draw(boxes, "layer", "offset in bytes", lambda value: f"{value:,.0f}")


def layer_errors(errors: Mapping[str, float]) -> Markup:
    """Errors above 1 are drawn at the top edge."""
    frame = _Frame(len(errors), min(1, 1.1 * max(errors.values())), 260)
    bars = []
    for index, (name, error) in enumerate(errors.items()):
        left, top = frame.x(index), frame.y(min(error, frame.y_limit))
        size = {"width": frame.x(index + 1) - left, "height": frame.y(0) - top}
        bars.append(tag("rect", tag("title", f"{name}\n{error:.4f}"), x=left, y=top, **size, class_="color0"))
    return frame.draw(bars, "tensor", "error", lambda value: f"{value:.3g}")


def tuning_curve(curve: Curve) -> Markup:
    """Trials far slower than the default are drawn at the top edge."""
    frame = _Frame(len(curve.costs), 2 * curve.default, 220)
    heights = [frame.y(min(cost, frame.y_limit)) for cost in curve.costs]
    marks = [tag("circle", cx=frame.x(trial + 0.5), cy=height, r=2.5) for trial, height in enumerate(heights)]
    ends = f"{frame.x(0):.1f},{frame.y(curve.default):.1f} {frame.x(frame.x_limit):.1f},{frame.y(curve.default):.1f}"
    steps = [
        f"{frame.x(trial + end):.1f},{frame.y(min(best, curve.default)):.1f}"
        for trial, best in enumerate(curve.best)
        for end in (0, 1)
    ]
    marks += [tag("polyline", points=ends, class_="default"), tag("polyline", points=" ".join(steps), class_="best")]
    return frame.draw(marks, "trial", curve.unit, lambda value: f"{value:,.0f}" if value >= 100 else f"{value:.3g}")
