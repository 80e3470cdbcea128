"""Counts the sequences that requantise the layers of 8-bit models, and the CPU time that finding them takes.

python benchmarks/requantization.py MODEL...
"""

from __future__ import annotations

import sys
import time
from collections import Counter
from pathlib import Path

from edgec.graph.program import define_program
from edgec.importers import load_model
from edgec.ir.printer import to_script


def sequence_of(script: str) -> str:
    if "rounding_shr" not in script and "mul_high" in script:
        return "sqdmulh, shrn, sqshrn" if script.count(">>") > 1 else "sqdmulh, uzp1, sqshrn"
    if "float64" in script or "left_shift" in script or script.count("mul_high") > 1:
        return "reference"
    return "multiply, ssra, srshl" if ">> 31" in script else "multiply, srshl"


def main() -> None:
    for path in map(Path, sys.argv[1:]):
        nodes = [
            node
            for node in load_model(path).nodes
            if node.label in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "ADD", "MEAN") and len(node.inputs) > 1
        ]
        start = time.process_time()
        programs = [define_program([node], node.outputs)[0] for node in nodes]
        print(f"{path.name}: {time.process_time() - start:.2f} s")
        for sequence, count in sorted(Counter(sequence_of(to_script(program)) for program in programs).items()):
            print(f"  {count:3} {sequence}")


if __name__ == "__main__":
    main()
