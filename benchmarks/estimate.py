"""Prints, as Markdown, the built-in estimate of each model over the ruler's cycles. Neither counts cache misses."""

import argparse
from pathlib import Path

from ruler.libraries import measure_library
from ruler.timing import CORES

import edgec
from edgec.devices.emulator import Emulator


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--target", choices=CORES, action="append")
    args = parser.parse_args()
    cores = args.target or list(CORES)
    print(f"| Model | {' | '.join(cores)} |\n| --- |{' ---: |' * len(cores)}")
    for model in args.models:
        ratios = []
        for core in cores:
            library = edgec.compile(model, core, name="net")
            ratios.append(Emulator(core).measure(library.binary).total.cycles / measure_library(library).cycles)
        print(f"| {model.stem} | {' | '.join(f'{ratio:.3f}' for ratio in ratios)} |", flush=True)


if __name__ == "__main__":
    main()
