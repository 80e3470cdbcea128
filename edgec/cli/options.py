"""Arguments and options that several subcommands take."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from edgec.driver.options import GOALS, MAX_THREADS, user_path
from edgec.driver.user_code import run_file
from edgec.errors import UsageError
from edgec.images.preprocessing import FITS, FORMATS, ORDERS


class _UserPath(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(user_path(value, "a file's name"), param, ctx)


FILE = _UserPath(dir_okay=False, path_type=Path)
FOLDER = _UserPath(path_type=Path)


class InputsTogether(click.Command):
    """Lets one --input take several files."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words: list[str] = []
        for word in args:
            follows_file = words[-2:-1] in (["--input"], ["-i"]) and word.lower().endswith((".npy", ".npz"))
            if word.startswith("--input="):
                words += word.split("=", 1)
            else:
                words += ["--input", word] if follows_file and not word.startswith("-") else [word]
        return super().parse_args(ctx, words)


def _parse_shapes(_ctx: click.Context, param: click.Parameter, words: tuple[str, ...]) -> dict[str, tuple[Any, ...]]:
    takes_ranges, shapes = ".." in (param.metavar or ""), dict[str, tuple[Any, ...]]()
    size = r"[0-9]{1,9}(\.\.[0-9]{1,9})?" if takes_ranges else r"[1-9][0-9]{0,8}"
    for word in words:
        name, _, sizes = word.rpartition("=")
        parts = re.split(r"\s*[x,\N{MULTIPLICATION SIGN}]\s*", sizes.lower().strip(" ()[],"))
        if not name or not all(re.fullmatch(size, part) for part in parts):
            ranged = ", or ids=1x1..128 for a range" * takes_ranges
            raise click.BadParameter(f"{word!r} is not an input's name and its sizes. Write input=1x3x8x8{ranged}.")
        if name in shapes:
            raise click.BadParameter(f"{name!r} has two shapes. Give it one.")
        shapes[name] = tuple(tuple(map(int, part.split(".."))) if "." in part else int(part) for part in parts)
    return shapes


def _parse_values(_ctx: click.Context, _param: click.Parameter, words: tuple[str, ...]) -> dict[str, Any]:
    values = {}
    for word in words:
        name, _, numbers = word.rpartition("=")
        try:
            values[name] = json.loads(f"[{numbers.lower()}]")
        except ValueError:
            raise click.BadParameter(f"{word!r} is not an input's name and its value. Write rate=16000.") from None
    return values


def _parse_state(_ctx: click.Context, _param: click.Parameter, words: tuple[str, ...]) -> dict[str, str]:
    if wrong := [word for word in words if word.count("=") != 1]:
        raise click.BadParameter(f"{wrong[0]!r} is not an output and the input that it feeds. Write h_next=h.")
    return dict(word.split("=") for word in words)


def _parse_sizes(_ctx: click.Context, _param: click.Parameter, words: tuple[str, ...]) -> dict[str, int]:
    for word in words:
        if not re.fullmatch(r"\w+=[0-9]{1,12}", word):
            raise click.BadParameter(f"{word!r} is not a size's name and its value. Write n=128.")
    return {name: int(value) for name, value in (word.split("=") for word in words)}


def _run_operator_files(_ctx: click.Context, _param: click.Parameter, paths: tuple[Path, ...]) -> None:
    for path in paths:
        run_file(path)


source = click.argument("source")
target = click.option("--target", metavar="CORE", help="The core, such as cortex-a76. See `edgec targets`.")
board = click.option(
    "--board",
    metavar="BOARD",
    help="A profile such as rpi5 (see `edgec boards`), a TOML file, ssh://user@host:port, or local.",
)
_context = click.option(
    "--context", metavar="TOKENS", type=int, help="How many tokens a GGUF model remembers. By default, 2048 at most."
)
shapes = click.option(
    "--shape",
    "shapes",
    metavar="INPUT=1x3x8x8",
    multiple=True,
    callback=_parse_shapes,
    help="Fix the shape of a model's input. A symbolic batch is 1 otherwise.",
)
_ranges = click.option(
    "--shape",
    "shapes",
    metavar="INPUT=1x1..128",
    multiple=True,
    callback=_parse_shapes,
    help="The shape of a model's input. A range is a size chosen at run time. An open batch is 1 otherwise.",
)
_values = click.option(
    "--value", "values", metavar="INPUT=N", multiple=True, callback=_parse_values, help="Make an input a constant."
)
_keep = click.option("--keep", metavar="TENSOR", multiple=True, help="Only these tensors are outputs, in this order.")
_state = click.option(
    "--state",
    metavar="OUTPUT=INPUT",
    multiple=True,
    callback=_parse_state,
    help="Feed an output to an input on the next call, inside the library. A * stands for any text.",
)
operators = click.option(
    "--operators",
    metavar="FILE.py",
    multiple=True,
    type=FILE,
    callback=_run_operator_files,
    expose_value=False,
    help="First run this file, which defines operators with edgec.custom_operator.",
)
_records = click.option("--records", metavar="FILE", type=FILE, help="Use these tuning records.")
threads = click.option(
    "--threads",
    metavar="N",
    type=click.IntRange(1, MAX_THREADS),
    default=1,
    help="Above 1, add NAME_run_parallel, which uses up to N threads.",
)
fp16 = click.option("--fp16", is_flag=True, help="Compute a float model in half precision, on a core that can.")
quantize_activations = click.option(
    "--quantize-activations",
    is_flag=True,
    help="Round what meets 4- or 8-bit weights to int8, by blocks, even where the file asks for floats.",
)
optimize = click.option(
    "--optimize",
    type=click.Choice(GOALS),
    default="speed",
    help="With size, a model's constants are not enlarged to make it faster.",
)
_cache = click.option(
    "--cache/--no-cache", default=True, show_default=False, help="Reuse an unchanged build (the default)."
)
inputs = click.option(
    "-i", "--input", "inputs", metavar="FILE...", multiple=True, help="Inputs, as for `edgec run`. Random by default."
)
sizes = click.option(
    "--size",
    "sizes",
    metavar="NAME=N",
    multiple=True,
    callback=_parse_sizes,
    help="The value of a size that is chosen at run time, where no input tells it.",
)
entry = click.option("--entry", "entry_name", metavar="NAME", help="One of a model's signatures.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object on standard output.")


def _parse_numbers(_ctx: click.Context, _param: click.Parameter, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(word) for word in re.split(r"[\s,]+", text.strip(" ()[],"))]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not one number or three. Write 127.5 or 123.7,116.3,103.5.") from None


def pictures(command: Callable[..., None]) -> Callable[..., None]:
    """How a picture becomes a model's input."""
    numbers: dict[str, Any] = {"metavar": "R,G,B", "callback": _parse_numbers}
    for option in (
        click.option("--fit", type=click.Choice(FITS), default="stretch", help="For a picture of another shape."),
        click.option("--order", type=click.Choice(ORDERS), default="rgb", help="The model's order of colours."),
        click.option("--std", **numbers, help="See --mean."),
        click.option("--mean", **numbers, help="The model gets (pixel - mean) / std, for pixels of 0 to 255."),
    ):
        command = option(command)
    return command


def frame(command: Callable[..., None]) -> Callable[..., None]:
    return click.option(
        "--frame",
        metavar="INPUT=nv12:1280x720",
        multiple=True,
        callback=lambda _, __, words: dict(word.rpartition("=")[::2] for word in words),
        help=f"Make the input a camera's frame, in one of {', '.join(FORMATS)}.",
    )(pictures(command))


def model(command: Callable[..., None]) -> Callable[..., None]:
    """The options that go to `model_settings`."""
    return _ranges(_values(_keep(_state(_context(command)))))


def build(command: Callable[..., None]) -> Callable[..., None]:
    """The options that go to `edgec.compile`, besides the source, the core and the name."""
    return model(operators(_records(threads(fp16(optimize(quantize_activations(frame(_cache(command)))))))))


def require_one(target: str | None, board: object) -> None:
    """At least one. With both, --target says which of the board's cores is meant."""
    if not target and not board:
        raise UsageError("say where the code will run: --target cortex-a76, say, or --board rpi5.")
