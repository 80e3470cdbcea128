"""Prints, as Markdown, what models cost in edgec beside what they cost in the fastest of LiteRT, ONNX Runtime and MNN.

python benchmarks/models.py MODELS... [--target CORE]... [--fp16] [--chart FILE.svg]
python benchmarks/models.py MODELS... --board BOARD
"""

import argparse
import statistics
import sys
from pathlib import Path

from ruler.chart import draw_chart
from ruler.estimate import Estimate
from ruler.libraries import measure_library
from ruler.peers import PEERS, measure_peer
from ruler.timing import CORES, RulerError

import edgec
from edgec.devices.connect import open_device
from edgec.devices.measurement import Timing
from edgec.errors import EdgecError
from edgec.target import load_target

SIZES = ("Code (B)", "Constants (B)", "Workspace (B)")


def row(*cells: object) -> None:
    print("| " + " | ".join(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in cells) + " |", flush=True)


def heading(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    row("Model", *columns)
    row("---", *["---:"] * len(columns))


def sizes(library: edgec.Library) -> tuple[int, int, int]:
    return library.code_bytes, library.constant_bytes, library.workspace_bytes


def fastest_peer(library: edgec.Library, model: Path, fp16: bool) -> tuple[str, Estimate] | None:
    """MNN gets only float models of one input: it miscomputes quantised ones. ONNX Runtime has no switch for fp16."""
    entry, found = library.binary.entries[0], {}
    inputs = [port.dtype for port in entry.ports if port.access == "read"]
    is_float = inputs == ["float32"] and all(layer.operand_dtype.is_float for layer in entry.layers if layer.macs)
    for peer in [PEERS[model.suffix], *["MNN"] * is_float]:
        try:
            found[peer] = measure_peer(library.target, model, peer, fp16)
        except RulerError as error:
            print(f"{peer} cannot run {model.name}: {error}", file=sys.stderr)
    return min(found.items(), key=lambda each: with_memory(each[1], library.target), default=None)


def with_memory(estimate: Estimate, core: str) -> int:
    return estimate.cycles + round(estimate.l2_misses * load_target(core).model.l2.miss_cycles)


def compare(models: list[Path], core: str, records: Path | None, fp16: bool, failures: list[str]) -> dict[str, float]:
    """Prints one core's table, and returns the ratio of each model that a peer can run too."""
    heading(
        f"{core}, estimated with L2 misses:", "Cycles", "Peer", "Its cycles", "Ratio", "L1D misses", "Peer's", *SIZES
    )
    ratios = {}
    for model in models:
        try:
            library = edgec.compile(model, core, name="net", records=records, fp16=fp16)
            ours = measure_library(library)
        except (EdgecError, RulerError) as error:
            failures.append(f"{model.name} on {core}: {error}")
            continue
        cycles, against = with_memory(ours, core), ("", "", "", ours.l1d_misses, "")
        if found := fastest_peer(library, model, fp16):
            name, peer = found
            ratio = ratios[model.stem] = with_memory(peer, core) / cycles
            against = name, with_memory(peer, core), f"{ratio:.2f}", ours.l1d_misses, peer.l1d_misses
        row(model.stem, cycles, *against, *sizes(library))
    if ratios:
        print(f"\nGeometric mean {statistics.geometric_mean(ratios.values()):.2f}, worst {min(ratios.values()):.2f}.")
    return ratios


def time_on_board(models: list[Path], board: str, records: Path | None, failures: list[str]) -> None:
    with open_device(board) as device:
        if device.estimates:
            raise EdgecError(f"{board} has no [ssh] table, so it cannot be timed. Use --target for estimates.")
        caveat = ", emulated, so these times are not a speed" if device.emulated else ""
        heading(f"{device.name} ({device.target.name}){caveat}:", "Median (ms)", "Spread", *SIZES)
        for model in models:
            try:
                library = edgec.compile(model, device.target.name, name="net", records=records)
                timing = device.measure(library.binary).total
            except EdgecError as error:
                failures.append(f"{model.name}: {error}")
                continue
            assert isinstance(timing, Timing)
            row(model.stem, f"{timing.seconds * 1e3:.3f}", f"{timing.spread:.1%}", *sizes(library))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path, help=".tflite and .onnx files, or folders of them")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--target", action="append", choices=CORES, help="may be repeated; cortex-a76 if left out")
    where.add_argument("--board", help="time edgec on this board instead")
    parser.add_argument("--records", type=Path, help="tuning records to compile with")
    parser.add_argument("--fp16", action="store_true", help="both sides compute in half precision")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the ratios")
    args = parser.parse_args()
    files = [file for path in args.models for file in (sorted(path.iterdir()) if path.is_dir() else [path])]
    models = [file for file in files if file.suffix in PEERS]
    if not models:
        parser.error("found no .tflite or .onnx file")
    if args.board and (args.chart or args.fp16):
        parser.error("--chart and --fp16 are for ratios to the peers, which --board does not run")
    failures: list[str] = []
    ratios: dict[str, dict[str, float]] = {}
    try:
        if args.board:
            time_on_board(models, args.board, args.records, failures)
        for core in [] if args.board else args.target or ["cortex-a76"]:
            for model, ratio in compare(models, core, args.records, args.fp16, failures).items():
                ratios.setdefault(model, {})[core] = ratio
    except EdgecError as error:
        failures.append(str(error))
    except FileNotFoundError as error:
        failures.append(f"{error.filename} is missing. benchmarks/ruler/README.md lists the tools that are needed.")
    if args.chart and ratios:
        args.chart.write_text(draw_chart(ratios), encoding="utf-8")
    for failure in failures:
        print(failure, file=sys.stderr)
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
