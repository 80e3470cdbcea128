"""`edgec compile`."""

from __future__ import annotations

import json
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgec.cli import options
from edgec.cli.console import print_json, printable, progress, shortened
from edgec.errors import UsageError

if TYPE_CHECKING:
    from edgec.driver.library import Library


@click.command("compile", cls=options.InputsTogether)
@options.source
@click.option(
    "--target",
    "targets",
    metavar="CORE",
    multiple=True,
    help="The core, such as cortex-a76. See `edgec targets`. With --wheel it may repeat.",
)
@options.board
@click.option("-o", "--output", metavar="DIR", required=True, type=options.FOLDER, help="Where to write.")
@click.option("--name", metavar="NAME", help="Names the files and starts each symbol. By default, from SOURCE.")
@options.build
@click.option(
    "--host", type=click.Choice(["aarch64", "x86_64"]), default="aarch64", help="For a GPU: the CPU that launches it."
)
@click.option("--check", is_flag=True, help="Run the library in the emulator, and check each of its layers.")
@click.option("--check-runtime", is_flag=True, help="The same, and compare a model with LiteRT or ONNX Runtime too.")
@click.option("-i", "--input", "inputs", metavar="FILE...", multiple=True, help="Check on these, not on random inputs.")
@click.option("--report", is_flag=True, help="Also write NAME.html: sizes, costs, the memory plan, inner loops.")
@click.option("--emit", is_flag=True, help="Also write NAME_emit/: each kernel's IR, trace, LLVM IR and assembly.")
@click.option("--example", is_flag=True, help="Also write NAME_example/main.c.")
@click.option("--self-test", is_flag=True, help="Also write NAME_selftest.c, a known-answer test for the device.")
@click.option("--shared", is_flag=True, help="Also write libNAME.so.")
@click.option(
    "--wheel", is_flag=True, help="Also write a wheel, for Python on the board, with a library for each core."
)
@options.as_json
def command(
    output: Path, check: bool, check_runtime: bool, inputs: tuple[str, ...], as_json: bool, **build: Any
) -> None:
    """Compile SOURCE into libNAME.a, NAME.h and the manifest NAME.json.

    SOURCE is a TFLite, ONNX or GGUF model or kernel.py[:function]. The files in DIR are replaced all together or not at
    all. With --json, the manifest is printed.

    \b
    Examples:
      edgec compile kws.tflite --target cortex-a76 --name kws -o out --check
      edgec compile face.onnx --board rpi4 --shape input=1x3x320x320 -o out --report
      edgec compile kernels.py:matmul --target cortex-a53 --threads 4 -o out
      edgec compile net.onnx --target cortex-a76 --target cortex-a72 --frame nv12:1280x720 --wheel -o out
    """
    first, *others = dict.fromkeys(build.pop("targets")) or [None]
    options.require_one(first, build["board"])
    if others and not build["wheel"]:
        raise UsageError("only a wheel holds code for several cores. Add --wheel, or give one --target.")
    from edgec.driver.arrays import read_inputs
    from edgec.driver.compiler import compile
    from edgec.package.export import check_folder

    check_folder(output)
    extras = {name: build.pop(name) for name in ("example", "self_test", "report", "emit", "shared", "wheel")}
    given = read_inputs(inputs)
    with progress() as advance:
        library, *rest = libraries = [compile(**build, target=target, progress=advance) for target in (first, *others)]
        checked = libraries if check or check_runtime or given else []
        verdicts = [each.check(*given, runtime=check_runtime) for each in checked]
        extras["wheel"] = rest or extras["wheel"]
        paths = library.export(output, **extras)
    if as_json:
        print_json(json.loads((output / f"{library.name}.json").read_bytes()))
        return
    parts = (path.relative_to(output).parts for path in paths)
    written = dict.fromkeys(top + "/" * bool(below) for top, *below in parts)
    click.echo(f"Wrote {', '.join(written)} in {printable(str(output))}")
    for each, verdict in zip_longest(libraries, verdicts):
        _print_summary(each, has_records=build["records"] is not None)
        if verdict:
            click.echo(f"Check passed: {verdict}.")


def _print_summary(library: Library, has_records: bool) -> None:
    entries = library.binary.entries
    sizes = {
        "code": library.code_bytes,
        "constants": library.constant_bytes,
        "workspace": library.workspace_bytes,
        "stack": max(entry.stack_bytes for entry in entries),
    }
    if parallel := max(entry.parallel_workspace_bytes for entry in entries):
        sizes["parallel workspace"] = parallel
    if state := max(entry.state_bytes for entry in entries):
        sizes["state"] = state
    click.echo(f"For {library.target}: " + ", ".join(f"{part} {size:,} B" for part, size in sizes.items()))
    if has_records:
        layers = [layer for entry in entries for layer in entry.layers]
        tuned = [layer for layer in layers if layer.tuned]
        some = 0 < len(tuned) < len(layers)
        click.echo(f"{len(tuned)} of {len(layers)} layers use a tuning record" + (":" if some else "."))
        for layer in tuned if some else ():
            click.echo(printable(f"  {shortened(layer.name)} ({' + '.join(layer.operators)})"))
