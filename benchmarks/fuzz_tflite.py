"""Fuzzes the TFLite importer under a memory cap: `python -m benchmarks.fuzz_tflite [--seconds 600]`."""

import sys

from benchmarks.fuzzing import fuzz
from tests.support.tflite_fuzzing import damaged, is_accepted

if __name__ == "__main__":
    sys.exit(fuzz(lambda number: is_accepted(damaged(number)), __doc__))
