"""The command line that the fuzzers share: numbered cases, for a stretch of CPU time, under a memory cap."""

import argparse
import resource
import time
import traceback
from collections import Counter
from collections.abc import Callable
from pathlib import Path

MEMORY_CAP = 4 << 30
SLOW_SECONDS = 5


def fuzz(is_accepted: Callable[[int], bool], description: str) -> int:
    """`is_accepted` runs one case, and raises if it ends in neither a success nor a clean refusal."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seconds", type=float, default=600, help="of CPU time")
    parser.add_argument("--first", type=int, default=0, help="the number of the first case, which is its seed")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    tally: Counter[str] = Counter()
    number, end = options.first, time.process_time() + options.seconds
    while (start := time.process_time()) < end:
        try:
            tally["accepted" if is_accepted(number) else "refused"] += 1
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
