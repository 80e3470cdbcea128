"""Fuzzes the ONNX importer under a memory cap: `python -m benchmarks.fuzz_onnx [--seconds 600]`."""

import argparse
import random
import resource
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

from tests.support.onnx_fuzzing import damaged, is_accepted, seed_models

MEMORY_CAP = 4 << 30
SLOW_SECONDS = 5


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="of CPU time")
    parser.add_argument("--first", type=int, default=0, help="the number of the first case, which is its seed")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    tally: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        seeds, number = seed_models(folder), options.first
        end = time.process_time() + options.seconds
        while (start := time.process_time()) < end:
            try:
                tally["accepted" if is_accepted(damaged(seeds, random.Random(number)), folder) else "refused"] += 1
            except Exception as error:
                tally["failed"] += 1
                place = traceback.extract_tb(error.__traceback__)[-1]
                print(f"case {number}: {Path(place.filename).name}:{place.lineno}: {error!r:.200}", flush=True)
            if (spent := time.process_time() - start) > SLOW_SECONDS:
                tally["slow"] += 1
                print(f"case {number}: took {spent:.0f} s", flush=True)
            number += 1
    print(", ".join(f"{count:,} {verdict}" for verdict, count in sorted(tally.items())))
    return 1 if tally["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
