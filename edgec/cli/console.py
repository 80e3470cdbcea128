"""What subcommands print. Results go to standard output; progress goes to standard error, and only to a terminal."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import click

_NAME_WIDTH = 32


def printable(text: str) -> str:
    """Names come from files, so their control characters must not reach the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def shortened(name: str) -> str:
    """TFLite names a layer after every operator that was fused into it."""
    return name if len(name) <= _NAME_WIDTH else f"{name[: _NAME_WIDTH - 3]}..."


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def print_table(heading: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[int] = ()) -> None:
    """Plain columns that survive a pipe. `right` lists the columns to align right."""
    lines = [[printable(str(cell)) for cell in row] for row in (heading, *rows)]
    widths = [max(len(line[column]) for line in lines) for column in range(len(heading))]
    for number, line in enumerate(lines):
        cells = [cell.rjust(widths[i]) if i in right else cell.ljust(widths[i]) for i, cell in enumerate(line)]
        click.secho("  ".join(cells).rstrip(), bold=number == 0 or None)


def warn(message: str) -> None:
    click.secho(f"Warning: {printable(message)}", err=True, fg="yellow")


@contextmanager
def progress() -> Iterator[Callable[[str, int, int], None]]:
    """Gives `advance(activity, done, total)`, where a total of 0 means unknown.

    The bar appears at the first call, since it would erase a login's prompt, and is itself erased at the end.
    """
    if not sys.stderr.isatty():
        yield lambda activity, done, total: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn())
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task("", total=None)
    with ExitStack() as shown:

        def advance(activity: str, done: int, total: int) -> None:
            count = f" {done}/{total}" if total else ""
            bar.update(task, description=printable(activity) + count, completed=done, total=total or done + 1)
            if not bar.live.is_started:
                shown.enter_context(bar)

        yield advance
