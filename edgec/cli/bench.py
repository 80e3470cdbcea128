"""`edgec bench`."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from edgec.cli import options
from edgec.cli.console import print_json, print_table, printable, progress

if TYPE_CHECKING:
    from edgec.devices.device import Device
    from edgec.devices.measurement import Cost, Measurement
    from edgec.ir.binary import Entry, Layer

JSON_VERSION = 1
_LEAST_NOTED_SHARE = 0.02  # of the total, for a layer's scalar loops to be worth a line
_MOST_SHARE = 10  # of the peak. Beyond it, the data cut the loops short, and the count of multiplies does not hold.


@click.command("bench", cls=options.InputsTogether)
@options.source
@options.target
@options.board
@options.inputs
@options.sizes
@options.entry
@options.build
@options.as_json
def command(
    inputs: tuple[str, ...], sizes: dict[str, int], entry_name: str | None, as_json: bool, **build: Any
) -> None:
    """Time each layer of SOURCE on a board, or estimate its cycles without one.

    \b
    Examples:
      edgec bench kws.tflite --board ssh://pi@pi5.local
      edgec bench kws.tflite --target cortex-a53 --json
    """
    options.require_one(build["target"], build["board"])
    from edgec.devices.arguments import check_sizes, named_sizes, sizes_in, whole_inputs
    from edgec.devices.connect import open_device
    from edgec.devices.device import find_entry, sample_inputs
    from edgec.driver.arrays import match_inputs, read_inputs
    from edgec.driver.compiler import compile
    from edgec.driver.sources import Source
    from edgec.package.signature import inputs_of

    given = read_inputs(inputs) if inputs else None
    entries = []
    with open_device(build.pop("board"), build.pop("target")) as device, progress() as advance:
        library = compile(**build, target=device.target.name, progress=advance)
        binary = library.binary
        if given is None and Source.parse(build["source"]).is_kernel_file:
            library.job.require_fixed_work()
        known = {size.name for entry in binary.entries for size in entry.sizes}
        for entry in [find_entry(binary, entry_name)] if entry_name else binary.entries:
            advance("Estimating" if device.estimates else "Timing", 0, 0)
            own = {name: n for name, n in sizes.items() if name not in known or name in map(str, entry.sizes)}
            if given is None:
                check_sizes(entry, wanted := named_sizes(entry, own))
                arrays = sample_inputs(entry, sizes=wanted)
            else:
                arrays = whole_inputs(entry, match_inputs(inputs_of(entry), given), own)
            chosen, measurement = sizes_in(entry, arrays), device.measure(binary, arrays, entry.name, layers=True)
            entries.append(_describe(device, entry.at(chosen), measurement, library.job.scalar_notes))
            entries[-1] |= {"sizes": {size.name: value for size, value in chosen.items()}} if chosen else {}
    if as_json:
        facts = {"board": device.name, "target": device.target.name, "emulated": device.emulated}
        unit = "estimated cycles" if device.estimates else "seconds"
        print_json({"version": JSON_VERSION, **facts, "estimated": device.estimates, "unit": unit, "entries": entries})
        return
    for described in entries:
        _print_entry(device, described)


def _describe(device: Device, entry: Entry, measurement: Measurement, scalar: dict[str, list[str]]) -> dict[str, Any]:
    whole = sum(cost.value for cost in measurement.layers) or 1
    # A board times the layers of a model one by one, on one core.
    layer_threads = entry.threads if device.estimates or len(entry.layers) == 1 else 1
    layers = [
        {
            "name": layer.name,
            "operators": list(layer.operators),
            "instruction": layer.instruction,
            "scalar": scalar.get(layer.symbol, []),
            "tuned": layer.tuned,
            "share_of_total": cost.value / whole,
            **_figures(device, [layer], cost, layer_threads),
        }
        for layer, cost in zip(entry.layers, measurement.layers, strict=True)
    ]
    total = _figures(device, list(entry.layers), measurement.total, entry.threads)
    return {"name": entry.name, "threads": entry.threads, "total": total, "layers": layers}


def _figures(device: Device, layers: list[Layer], cost: Cost, threads: int) -> dict[str, Any]:
    cycles = cost.core_cycles if device.estimates or not device.emulated else None
    fewest = [device.target.model.peak_cycles(layer.macs, layer.operand_dtype) for layer in layers if layer.macs]
    share = sum(fewest) / cycles / min(threads, device.cores) if cycles and fewest and all(fewest) else None
    share = share if share and share <= _MOST_SHARE else None
    return {"value": cost.value, **asdict(cost), "macs": sum(layer.macs for layer in layers), "share_of_peak": share}


def _print_entry(device: Device, entry: dict[str, Any]) -> None:
    def percent(share: float | None) -> str:
        return "-" if share is None else f"{share:.1%}"

    def cells(row: dict[str, Any]) -> list[str]:
        if device.estimates:
            cost = [f"{row['cycles']:,.0f}", f"{row['cache_cycles']:,.0f}"]
        else:
            cost = [f"{row['seconds'] * 1e6:,.2f}", percent(row["spread"])]
        return [*cost, percent(row.get("share_of_total", 1)), percent(row["share_of_peak"])]

    threads = f", {entry['threads']} threads" if entry["threads"] > 1 else ""
    threads += "".join(f", {name}={value}" for name, value in entry.get("sizes", {}).items())
    click.echo(printable(f"{entry['name']} for {device.target.name} on {device.name}{threads}"))
    rows = [
        [index, "+".join(row["operators"]) or row["name"], *cells(row), row["instruction"] + " (tuned)" * row["tuned"]]
        for index, row in enumerate(entry["layers"])
    ]
    cost = ["Estimated cycles", "Cache misses add"]
    if not device.estimates:
        cost = ["Emulated microseconds" if device.emulated else "Microseconds", "Spread"]
    heading = ["Layer", "Operators", *cost, "Of total", "Of peak", "Runs on"]
    print_table(heading, [*rows, ["Total", "", *cells(entry["total"]), ""]], right=(2, 3, 4, 5))
    for index, row in enumerate(entry["layers"]):
        for note in row["scalar"] if row["share_of_total"] >= _LEAST_NOTED_SHARE else ():
            click.echo(printable(f"Layer {index}: {note}."))
    if device.estimates:
        click.echo("These are estimates from a model of the core, not timings.")
    elif device.emulated:
        click.echo("This board is emulated: its times say nothing of a real board's speed.")
    if repeats := sum(row.get("repeats", 0) for row in entry["layers"]) or entry["total"].get("repeats"):
        click.echo(f"Trials repeated because the board throttled or its clock moved: {repeats}.")
