"""Builds HTML in which every plain string is text, so that no name from a model can become markup."""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence
from pathlib import Path

from edgec.package.signature import NOTICE

_HEAD = f"""\
<!doctype html>
<!-- {NOTICE} -->
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""


class Markup(str):
    """HTML that has been escaped already."""


def tag(name: str, *children: object, **attributes: object) -> Markup:
    """In an attribute's name, `_` stands for `-`; one at the end is dropped, as in `class_`."""
    pairs = "".join(f' {key.rstrip("_").replace("_", "-")}="{_escape(value)}"' for key, value in attributes.items())
    inside = "".join(child if isinstance(child, Markup) else _escape(child) for child in children)
    return Markup(f"<{name}{pairs}>{inside}</{name}>")


def _escape(value: object) -> str:
    text = f"{value:.1f}" if isinstance(value, float) else str(value)
    return html.escape(text.encode(errors="replace").decode().replace("\0", ""))


def table(heading: Sequence[str], rows: Iterable[Sequence[object]], numbers: Sequence[int] = ()) -> Markup:
    """`numbers` lists the columns to align right."""

    def row(cell: str, values: Sequence[object]) -> Markup:
        return tag(
            "tr", *(tag(cell, v, class_="number") if i in numbers else tag(cell, v) for i, v in enumerate(values))
        )

    body = tag("tbody", *(row("td", values) for values in rows))
    return tag("div", tag("table", tag("thead", row("th", heading)), body), class_="scroll")


def meter(share: float) -> Markup:
    bar = tag("span", tag("span", style=f"width:{min(share, 1):.1%}"), class_="meter")
    return tag("span", f"{share:.1%}" if share < 0.1 else f"{share:.0%}", bar)


def page(title: str, parts: Iterable[Markup]) -> str:
    style = tag("style", Markup(Path(__file__).with_name("style.css").read_text(encoding="utf-8")))
    return "\n".join([_HEAD, tag("title", title), style, tag("h1", title), *parts, "</html>\n"])
