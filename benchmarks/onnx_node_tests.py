"""Runs the onnx package's node tests as AArch64 code: `python -m benchmarks.onnx_node_tests [--target CORE]`."""

import argparse
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

from tests.support.onnx_node_cases import node_cases, refusal_of, run_compiled, run_interpreted


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="cortex-a76")
    parser.add_argument("--operators", nargs="+", default=(), help="only the cases that have one of these")
    parser.add_argument("--interpret", action="store_true", help="evaluate the imported graph, and compile nothing")
    options = parser.parse_args()
    run = run_interpreted if options.interpret else partial(run_compiled, target=options.target)
    tally: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for case in node_cases(options.operators):
            try:
                reason = refusal_of(case, run, Path(folder))
                verdict = "refused" if reason else "passed"
            except Exception as error:
                verdict, reason = "wrong" if isinstance(error, AssertionError) else "failed", repr(error)
            tally[verdict] += 1
            if reason:
                print(f"{verdict}: {case.name}: {' '.join(reason.split()):.300}", flush=True)
    print(f"Of {tally.total()} cases:", ", ".join(f"{count} {verdict}" for verdict, count in sorted(tally.items())))
    return 1 if tally["wrong"] or tally["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
