"""Prints what one library for a range of sizes costs, beside a library for each size alone. Cycles are estimates.

python benchmarks/sizes.py minilm.onnx --shape input_ids=1x1..256 --at 8 --at 100 --at 256
python benchmarks/sizes.py yunet.onnx --shape input=1x3x32..640x32..640 --at 64,96 --at 320,320 --at 480,640
"""

from collections import Counter

import click

import edgec
from edgec.cli import options
from edgec.devices.device import sample_inputs
from edgec.devices.emulator import Emulator


def cycles_by_operator(library: edgec.Library, arrays: list) -> Counter:
    (entry,), found = library.binary.entries, Counter()
    measurement = Emulator(library.target).measure(library.binary, arrays, layers=True)
    for layer, cost in zip(entry.layers, measurement.layers, strict=True):
        found["+".join(layer.operators)] += round(cost.value)
    return found


@click.command(help=__doc__)
@click.argument("model")
@click.option("--target", default="cortex-a76")
@click.option("--at", multiple=True, required=True, help="A value for each size, in the order of the arguments.")
@click.option("--layers", is_flag=True, help="Also list the kinds of layer that differ most.")
@options.model
def main(model: str, target: str, at: tuple[str, ...], layers: bool, **settings) -> None:
    ranged = edgec.compile(model, target, cache=True, **settings)
    (entry,) = ranged.binary.entries
    print(f"{ranged.code_bytes:,} bytes of code.\n\n| Sizes | Cycles | Fixed | Ratio |\n| --- | ---: | ---: | ---: |")
    for point in at:
        arrays = sample_inputs(entry, sizes=dict(zip(entry.sizes, map(int, point.split(",")), strict=True)))
        given = arrays[: len(arrays) - len(entry.sizes)]
        shapes = {port.name: array.shape for port, array in zip(entry.ports, given, strict=False)}
        fixed = edgec.compile(model, target, cache=True, **settings | {"shapes": shapes})
        ours, theirs = cycles_by_operator(ranged, arrays), cycles_by_operator(fixed, given)
        print(f"| {point} | {ours.total():,} | {theirs.total():,} | {ours.total() / theirs.total():.3f} |", flush=True)
        for kind, _ in (ours - theirs).most_common(6 * layers):
            print(f"| {kind} | {ours[kind]:,} | {theirs[kind]:,} | |")


if __name__ == "__main__":
    main()
