"""`edgec tune`."""

from __future__ import annotations

import re
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from edgec.cli import options
from edgec.cli.console import print_json, warn
from edgec.driver.options import user_path
from edgec.errors import UsageError

if TYPE_CHECKING:
    from edgec.tuning.result import TuningResult

_SECONDS_IN = {"": 1, "s": 1, "m": 60, "h": 3600}


def _parse_time(_ctx: click.Context, _param: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) *([smh]?)", text.strip().lower())
    if not found or not float(found[1]):
        raise click.BadParameter(f"{text!r} is not a length of time. Write 90s, 10m or 1.5h.")
    return float(found[1]) * _SECONDS_IN[found[2]]


def _load_rules(_ctx: click.Context, _param: click.Parameter, words: tuple[str, ...]) -> list[Any]:
    rules: list[Any] = []
    for word in words:
        from edgec.driver.user_code import run_file

        file, _, name = word.rpartition(":")
        rule = run_file(user_path(file, "--rule")).get(name) if file else None
        if not callable(rule):
            raise UsageError(f"--rule {word} names no function. Write it as FILE.py:function.")
        rules.append(rule)
    return rules


@click.command("tune", cls=options.InputsTogether)
@options.source
@options.target
@click.option("--board", metavar="BOARD", multiple=True, help="A profile, a TOML file or ssh://user@host. May repeat.")
@click.option(
    "--records",
    metavar="FILE",
    required=True,
    type=options.FILE,
    help="Append results here, and resume from what is here.",
)
@click.option(
    "--trials",
    metavar="N",
    type=click.IntRange(0),
    help="Stop when FILE holds N trials of SOURCE. By default, 64 for each distinct layer.",
)
@click.option("--time", "seconds", metavar="TIME", callback=_parse_time, help="Stop after 90s, 10m or 1.5h.")
@click.option("--seed", metavar="N", type=int, default=0, help="Seeds the search.")
@options.inputs
@options.sizes
@options.model
@options.operators
@options.frame
@options.threads
@options.fp16
@options.optimize
@options.quantize_activations
@click.option(
    "--rule", "rules", metavar="FILE.py:function", multiple=True, callback=_load_rules, help="Add a sketch rule."
)
@click.option("--jobs", metavar="N", type=int, help="Local build processes. By default, one for each core, up to 8.")
@click.option("--cluster", metavar="ADDRESS", help="Build on the workers of this Dask scheduler.")
@options.as_json
def command(inputs: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Search for faster schedules of SOURCE, and record them for `edgec compile --records`.

    SOURCE is a TFLite, ONNX or GGUF model or kernel.py[:function]. Without a real board, costs are estimates. After an
    interruption, the same command resumes.

    \b
    Examples:
      edgec tune kws.tflite --board pi5.toml --records pi5.jsonl --time 10m
      edgec tune kws.tflite --board ssh://pi@one --board ssh://pi@two --records pi5.jsonl
      edgec tune kernels.py:matmul --target cortex-a53 --records a53.jsonl --trials 200
    """
    options.require_one(settings["target"], settings["board"])
    from edgec.cli.tuning_display import progress_display
    from edgec.driver.arrays import read_inputs
    from edgec.driver.tune import tune

    settings["inputs"] = read_inputs(inputs) if inputs else None
    latest: list[TuningResult] = []
    try:
        with progress_display() as show:

            def progress(result: TuningResult) -> None:
                latest[:] = [result]
                show(result)

            result = tune(**settings, progress=progress)
    except KeyboardInterrupt:
        for result in latest:
            _print(result, as_json)
        click.echo("The finished trials are saved, and the same command resumes.", err=True)
        raise
    _print(result, as_json)
    if not result.new_trials and result.budget and result.trials >= result.budget:
        click.echo(f"The records already hold {result.trials} trials. Raise --trials to search further.", err=True)


def _print(result: TuningResult, as_json: bool) -> None:
    from edgec.cli.tuning_display import print_closing_table

    if as_json:
        totals = {name: getattr(result, name) for name in ("unit", "default_cost", "cost", "speedup")}
        print_json({**asdict(result), **totals})
    else:
        print_closing_table(result)
    if result.wrong:
        warn(f'{result.wrong} schedule(s) gave a WRONG RESULT. Please report the records with "kind":"wrong".')
