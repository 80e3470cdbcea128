"""Fuzzes the ONNX importer under a memory cap: `python -m benchmarks.fuzz_onnx [--seconds 600]`."""

import random
import sys
import tempfile
from pathlib import Path

from benchmarks.fuzzing import fuzz
from tests.support.onnx_fuzzing import damaged, is_accepted, seed_models

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        seeds = seed_models(Path(name))
        sys.exit(fuzz(lambda number: is_accepted(damaged(seeds, random.Random(number)), Path(name)), __doc__))
