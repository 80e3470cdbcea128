"""`edgec run`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from edgec.cli import options
from edgec.cli.console import print_json, print_table, progress

JSON_VERSION = 1


@click.command("run", cls=options.InputsTogether)
@options.source
@options.target
@options.board
@click.option(
    "-i",
    "--input",
    "inputs",
    metavar="FILE...",
    multiple=True,
    help="A .npy file for each input, in order or as NAME=FILE.npy; or one .npz file that holds them all.",
)
@click.option(
    "-o",
    "--output",
    metavar="FILE.npz",
    required=True,
    type=options.FILE,
    help="Receives the outputs, in order.",
)
@options.sizes
@options.entry
@options.build
@options.as_json
def command(
    inputs: tuple[str, ...], output: Path, sizes: dict[str, int], entry_name: str | None, as_json: bool, **build: Any
) -> None:
    """Compile SOURCE and run it once, in the emulator or on a board.

    \b
    Examples:
      edgec run kws.tflite --target cortex-a76 --input features.npy -o scores.npz
      edgec run kernels.py:matmul --board pi5.toml --input a.npy b.npy -o c.npz
    """
    options.require_one(build["target"], build["board"])
    from edgec.devices.arguments import trimmed_outputs, whole_inputs
    from edgec.devices.connect import open_device
    from edgec.devices.device import find_entry
    from edgec.driver.arrays import check_output, match_inputs, read_inputs, write_outputs
    from edgec.driver.compiler import compile
    from edgec.errors import UsageError
    from edgec.package.signature import inputs_of, shape_text

    given = read_inputs(inputs)
    check_output(output, given)
    with open_device(build.pop("board"), build.pop("target")) as device, progress() as advance:
        binary = compile(**build, target=device.target.name, progress=advance).binary
        entry, *others = binary.entries
        if entry_name or entry.name == binary.name:
            entry = find_entry(binary, entry_name)
        elif others:
            first = entry.name.removeprefix(f"{binary.name}_")
            raise UsageError(f"{build['source']} has several kernels. Choose one, as in {build['source']}:{first}.")
        arrays = whole_inputs(entry, match_inputs(inputs_of(entry), given), sizes)
        advance("Running", 0, 0)
        results = device.load(binary, entry.name).run(arrays, parallel=entry.threads > 1, zeroed=True)
    trimmed = trimmed_outputs(entry, results)
    results = [array for _, array in trimmed]
    keys = write_outputs(output, [port for port, _ in trimmed], results)
    named = dict(zip(keys, results, strict=True))
    if as_json:
        facts = {"board": device.name, "target": device.target.name, "emulated": device.emulated, "file": str(output)}
        outputs = [{"name": key, "dtype": array.dtype.name, "shape": array.shape} for key, array in named.items()]
        print_json({"version": JSON_VERSION, **facts, "outputs": outputs})
        return
    print_table(("Output", "Type", "Shape"), [(key, each.dtype, shape_text(each.shape)) for key, each in named.items()])
