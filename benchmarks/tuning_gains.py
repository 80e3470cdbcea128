"""Tunes models by the estimate, and has the ruler judge the result: `python -m benchmarks.tuning_gains MODEL...`.

It also prints the tuner's pace, and the decisions that won wherever a layer gained over 10%.
"""

import argparse
import contextlib
import sys
import tempfile
import time
from pathlib import Path

import psutil

import edgec
from benchmarks.ruler.libraries import measure_library
from edgec.records import Records

SLOWEST_ALLOWED, NOTABLE_GAIN = 1.01, 1.1


def tune(model: Path, core: str, records: Path, trials: int) -> str:
    """Returns the pace. Build processes are killed at the end, so their CPU time is read as they go."""
    spent: dict[int, float] = {}
    others, began = psutil.Process().children(recursive=True), time.process_time()
    last_look = 0.0

    def look(result) -> None:
        nonlocal last_look
        if result.seconds - last_look > 5 or result.trials >= trials:
            last_look = result.seconds
            for child in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    spent[child.pid] = 0 if child in others else sum(child.cpu_times()[:2])

    result = edgec.tune(model, core, records=records, trials=trials, jobs=2, progress=look)
    cpu = time.process_time() - began + sum(spent.values())
    return f"{result.trials} | {result.new_trials / result.seconds:.1f} | {cpu / max(1, result.new_trials):.2f}"


def notable_gains(records: Records) -> list[str]:
    lines = []
    for key in records.workloads():
        default = next(record for record in records.of(key) if record.kind == "winner")
        winner = records.winners(key)[0]
        if 1 / winner.relative_cost > NOTABLE_GAIN:
            changes = [
                f"{name} {default.decisions.get(name, '-')} -> {value}"
                for name, value in winner.decisions.items()
                if default.decisions.get(name) != value
            ]
            costs = f"{winner.default_cost:,.0f} -> {winner.cost:,.0f} estimated cycles"
            lines.append(f"{winner.layer[-48:]}: {costs}: {', '.join(changes)}")
    return lines


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--target", default="cortex-a76")
    parser.add_argument("--trials", type=int, default=160, help="for each model")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="write MODEL.jsonl here")
    options = parser.parse_args()
    print("| Model | Default (cycles) | Tuned (cycles) | Gain | Trials | Trials a second | CPU-seconds a trial |")
    print("| --- |" + " ---: |" * 6)
    passed, notes = True, []
    with tempfile.TemporaryDirectory() as scratch:
        for model in options.models:
            records = Path(options.keep or scratch, f"{model.stem}.jsonl")
            pace = tune(model, options.target, records, options.trials)
            default, tuned = (
                measure_library(edgec.compile(model, options.target, name="net", records=each)).cycles
                for each in (None, records)
            )
            print(f"| `{model.stem}` | {default:,} | {tuned:,} | {default / tuned - 1:.1%} | {pace} |", flush=True)
            passed &= tuned <= SLOWEST_ALLOWED * default
            notes += [f"{model.stem}: {line}" for line in notable_gains(Records.load(records))]
    print("", *notes, sep="\n")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
