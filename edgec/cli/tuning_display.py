"""What `edgec tune` shows: live progress on a terminal, plain lines elsewhere, and the closing table."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta

import click
from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from edgec.cli.console import print_table, printable, shortened
from edgec.records.record import format_cost
from edgec.tuning.result import LayerResult, TuningResult

_HEADING = ("#", "layer", "operators", "calls", "trials", "default", "tuned", "speed-up")
_FIRST_NUMBER = 3  # the columns from here on are aligned right
_LINE_SECONDS = 10


@contextmanager
def progress_display() -> Iterator[Callable[[TuningResult], None]]:
    if not sys.stderr.isatty():
        yield _PlainLines()
        return
    console = Console(stderr=True)
    live = Live(console=console, transient=True, redirect_stdout=False, refresh_per_second=2)
    click.echo("Measuring the default schedules first.", err=True)
    with ExitStack() as shown:

        def show(result: TuningResult) -> None:
            live.update(live_view(result, console.height))
            if not live.is_started:  # any sooner, it would erase a login's prompt
                shown.enter_context(live)

        yield show


def live_view(result: TuningResult, height: int) -> Group:
    """The costliest layers that fit the screen, and the time left."""
    columns = [
        Column(name, justify="right" if place >= _FIRST_NUMBER else "left", no_wrap=place >= _FIRST_NUMBER)
        for place, name in enumerate(_HEADING)
    ]
    table = Table(*columns, box=None, pad_edge=False)
    costliest = sorted(enumerate(result.layers), key=lambda each: -each[1].calls * (each[1].default_cost or 0))
    for number, layer in sorted(costliest[: max(1, height - 5)], key=lambda each: each[0]):
        cells = _row(number, layer, result)
        table.add_row(*(Text(printable(cell), no_wrap=True, overflow="ellipsis") for cell in cells))
    total = result.budget or result.seconds + (result.seconds_left or 0)
    done = result.trials if result.budget else result.seconds
    return Group(table, ProgressBar(total, done, width=60), Text(), Text(_status(result)))


class _PlainLines:
    """A line for each new winner, and one for the whole run every few seconds."""

    def __init__(self) -> None:
        self._costs: dict[int, float] = {}
        self._last_line = 0.0

    def __call__(self, result: TuningResult) -> None:
        for number, layer in enumerate(result.layers):
            if layer.cost is not None and layer.cost != self._costs.setdefault(number, layer.cost):
                self._costs[number] = layer.cost
                best = f"{format_cost(layer.cost, result.method)}, {_speedup(layer.default_cost, layer.cost)}"
                click.echo(printable(f"#{number} {shortened(layer.name)}: {best} (trial {layer.trials})"), err=True)
        if result.seconds - self._last_line >= _LINE_SECONDS:
            self._last_line = result.seconds
            click.echo(_status(result), err=True)


def print_closing_table(result: TuningResult) -> None:
    rows = [_row(number, layer, result) for number, layer in enumerate(result.layers)]
    calls = sum(layer.calls for layer in result.layers)
    costs = (format_cost(cost or None, result.method) for cost in (result.default_cost, result.cost))
    rows.append(["", "total", "", str(calls), str(result.trials), *costs, _speedup(result.default_cost, result.cost)])
    print_table(_HEADING, rows, right=range(_FIRST_NUMBER, len(_HEADING)))
    source = "estimates, not timings" if result.method == "estimate" else "timings on the board"
    click.echo(f"{result.new_trials} new trials in {_clock(result.seconds)} for {result.target}. Costs are {source}.")


def _row(number: int, layer: LayerResult, result: TuningResult) -> list[str]:
    costs = (format_cost(cost, result.method) for cost in (layer.default_cost, layer.cost))
    names = (shortened(layer.name), shortened("+".join(layer.operators)))
    return [str(number), *names, str(layer.calls), str(layer.trials), *costs, _speedup(layer.default_cost, layer.cost)]


def _status(result: TuningResult) -> str:
    trials = f"{result.trials}/{result.budget}" if result.budget is not None else str(result.trials)
    left = "" if result.seconds_left is None else f", about {_clock(result.seconds_left)} left"
    return f"{trials} trials, {result.speedup:.2f}x the default{left}"


def _speedup(default: float | None, tuned: float | None) -> str:
    return f"{default / tuned:.2f}x" if default and tuned else "-"


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(min(seconds, 1e9))))
