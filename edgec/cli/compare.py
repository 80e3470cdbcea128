"""`edgec compare`, and what `edgec quantize` shares with it."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgec.cli import options
from edgec.cli.console import print_json, print_table, progress, shortened
from edgec.errors import UsageError

if TYPE_CHECKING:
    from edgec.driver.quantize import Comparison
    from edgec.driver.report.comparison import Table

JSON_VERSION = 1
DATA = "A folder of pictures, a .npy file whose first axis counts the samples, or a .npz file with one for each input."


def shared_options(command: Callable[..., None]) -> Callable[..., None]:
    target = click.option("--target", metavar="CORE", default="cortex-a76", help="Estimate cycles on this core.")
    report = click.option("--report", metavar="FILE.html", type=options.FILE, help="Also write a page with a plot.")
    return target(options.shapes(options.pictures(report(options.as_json(command)))))


@click.command("compare")
@click.argument("reference", type=options.FOLDER)
@click.argument("model", type=options.FOLDER)
@click.option("--data", metavar="DATA", required=True, type=options.FOLDER, help=DATA)
@click.option("--labels", metavar="FILE", type=options.FILE, help="Each sample's class, for the top-1 accuracy.")
@shared_options
def command(
    reference: Path,
    model: Path,
    data: Path,
    labels: Path | None,
    target: str,
    shapes: dict[str, tuple[int, ...]],
    report: Path | None,
    as_json: bool,
    **pictures: Any,
) -> None:
    """Run REFERENCE and MODEL on the same data, and show how far they differ, at the outputs and layer by layer.

    \b
    Example:
      edgec compare net.onnx net_int8.onnx --data photos --mean 127.5 --std 127.5 --report net.html
    """
    from edgec.devices.board import load_core
    from edgec.driver.quantize import compare
    from edgec.driver.report import comparison as shown
    from edgec.images.preprocessing import Preprocessing

    check_report(report)
    with progress() as advance:
        result = compare(reference, model, data, labels, load_core(target), shapes, Preprocessing(**pictures), advance)
    if report:
        write_file(report, shown.write_comparison(f"{model.name} against {reference.name}", result).encode())
    if as_json:
        print_json(described(result))
        return
    layers = shown.layers_table(result)
    layers = layers._replace(rows=[[shortened(name), *rest] for name, *rest in layers.rows])
    print_tables(layers, shown.outputs_table(result), shown.totals_table(result))
    click.echo(f"On {result.differences.samples} samples. {shown.ESTIMATE}")


def print_tables(*tables: Table) -> None:
    for table in (each for each in tables if each.rows):
        print_table(*table, right=table.numbers)
        click.echo()


def described(comparison: Comparison, **more: object) -> object:
    found = comparison.differences
    sides = [
        {"bytes": size, "estimated_cycles": cycles and round(cycles), "accuracy": accuracy}
        for size, cycles, accuracy in zip(
            comparison.file_bytes, comparison.cycles, found.accuracy or (None, None), strict=True
        )
    ]
    facts = {"version": JSON_VERSION, **more, "target": comparison.target, "samples": found.samples}
    layers = [{"name": name, "error": error} for name, error in found.layers.items()]
    return _finite(
        {
            **facts,
            "reference": sides[0],
            "model": sides[1],
            "outputs": list(map(asdict, found.outputs)),
            "layers": layers,
        }
    )


def _finite(value: object) -> object:
    """JSON has no infinity."""
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def check_report(path: Path | None) -> None:
    from edgec.package.export import check_folder

    if path and os.path.isfile(path) and path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{path} is not a web page, and the report would replace it. Choose another name.")
    if path:
        check_folder(path.parent)


def write_file(path: Path, content: bytes) -> None:
    from edgec.package.transaction import replace_file

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, content)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}. Choose another place.") from None
