"""Arguments and options that several subcommands take. Each is a decorator."""

from __future__ import annotations

import re
from pathlib import Path

import click

from edgec.driver.options import MAX_THREADS
from edgec.driver.user_code import run_file
from edgec.errors import UsageError


def _parse_shapes(_ctx: click.Context, _param: click.Parameter, words: tuple[str, ...]) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}
    for word in words:
        name, _, sizes = word.rpartition("=")
        parts = re.split(r"\s*[x,\N{MULTIPLICATION SIGN}]\s*", sizes.lower().strip(" ()[],"))
        if not name or not all(re.fullmatch(r"[0-9]{1,12}", part) and int(part) for part in parts):
            raise click.BadParameter(
                f"{word!r} is not an input's name and its positive sizes. Write input=1x3x8x8 or input=1,3,8,8."
            )
        if name in shapes:
            raise click.BadParameter(f"{name!r} has two shapes. Give it one.")
        shapes[name] = tuple(map(int, parts))
    return shapes


def _run_operator_files(_ctx: click.Context, _param: click.Parameter, paths: tuple[Path, ...]) -> None:
    for path in paths:
        run_file(path)


source = click.argument("source")
target = click.option("--target", metavar="CORE", help="The core, such as cortex-a76. See `edgec targets`.")
board = click.option(
    "--board",
    metavar="BOARD",
    help="A profile such as rpi5 (see `edgec boards`), a TOML file, or ssh://user@host:port.",
)
shapes = click.option(
    "--shape",
    "shapes",
    metavar="INPUT=1x3x8x8",
    multiple=True,
    callback=_parse_shapes,
    help="Fix the shape of a model's input. A symbolic batch is 1 otherwise.",
)
operators = click.option(
    "--operators",
    metavar="FILE.py",
    multiple=True,
    type=click.Path(dir_okay=False, path_type=Path),
    callback=_run_operator_files,
    expose_value=False,
    help="First run this file, which defines operators with edgec.custom_operator.",
)
records = click.option(
    "--records", metavar="FILE", type=click.Path(dir_okay=False, path_type=Path), help="Use these tuning records."
)
threads = click.option(
    "--threads",
    metavar="N",
    type=click.IntRange(1, MAX_THREADS),
    default=1,
    help="Above 1, add NAME_run_parallel, which uses up to N threads.",
)
fp16 = click.option("--fp16", is_flag=True, help="Compute a float model in half precision, on a core that can.")
cache = click.option(
    "--cache/--no-cache", default=True, show_default=False, help="Reuse an unchanged build (the default)."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object on standard output.")


def require_one(target: str | None, board: object) -> None:
    """At least one. With both, --target says which of the board's cores is meant."""
    if not target and not board:
        raise UsageError("say where the code will run: --target cortex-a76, say, or --board rpi5.")
