"""`edgec quantize`."""

from __future__ import annotations

import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from edgec.cli import Failure, compare, options
from edgec.cli.console import print_json, printable, progress, shortened
from edgec.errors import ModelError, UsageError


@click.command("quantize")
@click.argument("model", type=options.FOLDER)
@click.option("--calibration", metavar="DATA", required=True, type=options.FOLDER, help=compare.DATA)
@click.option("-o", "--output", metavar="OUT", required=True, type=options.FILE, help="Receives the new model.")
@click.option("--max-error", metavar="E", type=float, default=0.05, help="Of each output. By default, 0.05.")
@compare.shared_options
def command(
    model: Path,
    calibration: Path,
    output: Path,
    max_error: float,
    target: str,
    shapes: dict[str, tuple[int, ...]],
    report: Path | None,
    as_json: bool,
    **pictures: Any,
) -> None:
    """Write MODEL with 8-bit layers, in its own format and with the same inputs and outputs.

    An output's error is the root mean square of its difference from the float model's, over that of the float
    model's. The layers that would pass --max-error stay float. If too many must, it says what can be met, and exits 1.

    \b
    Example:
      edgec quantize net.onnx --calibration photos --mean 123.7,116.3,103.5 --std 58.4,57.1,57.4 -o net_int8.onnx
    """
    from edgec.devices.board import load_core
    from edgec.driver.quantize import quantize
    from edgec.driver.report import comparison as shown
    from edgec.images.preprocessing import Preprocessing

    if not 0 < max_error < math.inf:
        raise UsageError(f"--max-error must be above 0, such as 0.05, not {max_error:g}.")
    _check_output(output, model)
    compare.check_report(report)
    with progress() as advance:
        result = quantize(model, calibration, max_error, load_core(target), shapes, Preprocessing(**pictures), advance)
    if result.content:
        compare.write_file(output, result.content)
    if report:
        compare.write_file(
            report, shown.write_comparison(f"{model.name} in 8 bits", result.comparison, result).encode()
        )
    if as_json:
        facts: dict[str, object] = {
            "met": bool(result.content),
            "max_error": max_error,
            "file": str(output) if result.content else None,
        }
        facts |= {"float_layers": result.chosen.float_layers, "options": list(map(asdict, result.options))}
        print_json(compare.described(result.comparison, **facts))
    else:
        tables = shown.outputs_table(result.comparison), shown.totals_table(result.comparison)
        compare.print_tables(*tables, *[shown.options_table(result)] * (len(result.options) > 1))
        click.echo(f"On {result.comparison.differences.samples} samples that calibration did not see. {shown.ESTIMATE}")
    if not result.content:
        fastest = result.options[0]
        raise Failure(
            f"--max-error {max_error:g} cannot be met unless nearly all of the work stays float, so nothing was "
            f"written. With every layer in 8 bits, the worst output's error is {fastest.error:.2g}, at an estimated "
            f"{fastest.speedup:.1f} times the speed: --max-error {shown.rounded_up(fastest.max_error)} accepts that. "
            "More samples, and more typical ones, may help.",
            1,
        )
    if not as_json:
        names = ", ".join(map(shortened, result.chosen.float_layers))
        click.echo(
            printable(
                f"Wrote {output}, with " + (f"these layers in float: {names}" if names else "every layer in 8 bits.")
            )
        )


def _check_output(output: Path, model: Path) -> None:
    from edgec.importers.kinds import kind_of
    from edgec.package.export import check_folder

    check_folder(output.parent)
    if {output.suffix.lower(), model.suffix.lower()} == {".onnx", ".tflite"}:
        raise UsageError(f"the new model has the format of {model}. Give {output} the suffix {model.suffix}.")
    if output.is_file() and output.stat().st_size:
        if model.exists() and output.samefile(model):
            raise UsageError(f"{output} is the float model, which would be lost. Choose another name.")
        try:
            kind_of(output)
        except ModelError:
            raise UsageError(f"{output} is not a model, and would be replaced. Choose another name.") from None
