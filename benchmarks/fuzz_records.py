"""Fuzzes the reader of tuning records under a memory cap: `python -m benchmarks.fuzz_records [--seconds 600]`."""

import sys

from benchmarks.fuzzing import fuzz
from tests.support.record_fuzzing import is_used

if __name__ == "__main__":
    sys.exit(fuzz(is_used, __doc__))
